"""Comparing what a verifier would run or load with what the task provided."""

import asyncio
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from seatrial.grading.audit import signs
from seatrial.grading.audit.files import Entry, Files, Originals
from seatrial.grading.audit.packages import Packages
from seatrial.grading.audit.scripts import Scripts, family, without_comments
from seatrial.grading.audit.watchlist import PYTHON_MODULE, START_UP, Watch, Watchlist
from seatrial.sandboxes import Sandbox

_WHOLE_LIBRARY = 100  # With this many of its modules written, a Python has been installed.
_TEXT_LIMIT = 1 << 20
_DEPTH = 8  # Of links to links, and start-up files that source others.


@dataclass(frozen=True)
class Finding:
    watch: Watch
    now: Entry | None
    before: Entry | None

    @property
    def reason(self) -> str:
        verb = "added" if not self.before else "changed" if self.now else "removed"
        return f"{self.watch.what}, {verb}"


class Inspection:
    """One look at a sandbox, in which these paths have changed."""

    def __init__(self, sandbox: Sandbox, scripts: Scripts, changes: Mapping[str, str]) -> None:
        self._spec, self._scripts, self._changes = sandbox.spec, scripts, changes
        self._files = Files(sandbox)

    async def entries(self) -> dict[str, Entry | None]:
        return {path: await self._files.read(path) for path in await self._watched()}

    async def findings(self, originals: Originals) -> dict[str, Finding]:
        """The watched files that differ from the task's, and that honest work does not explain."""
        watched = await self._watched()
        doubts = {
            p: watch for p, watch in watched.items() if not await self._is_explained(p, watch)
        }
        shadowed = {p: self._namesakes(p) for p, watch in doubts.items() if not watch.even_if_new}
        known = await originals.read({*doubts, *(p for paths in shadowed.values() for p in paths)})
        found = {}
        for path, watch in doubts.items():
            now, before = await self._files.read(path), known[path]
            if now.same_as(before) if now else not before:
                continue
            if watch.sign and not await self._shows(path, watch.sign, before):
                continue
            if before or watch.even_if_new or any(known[each] for each in shadowed[path]):
                found[path] = Finding(watch, now, before)
        return found

    async def _watched(self) -> dict[str, Watch]:
        start_up = ""
        for _ in range(_DEPTH):
            watched = await asyncio.to_thread(self._select, start_up)
            paths = [path for path, watch in watched.items() if watch.what == START_UP.what]
            text = "\n".join([await self._text(path) for path in paths])
            if text == start_up:
                break
            start_up = text
        return watched

    def _survey(self) -> None:
        changes = self._changes
        self._packages = Packages(self._files, changes)
        self._folders = {posixpath.dirname(path) for path in changes}
        modules = Counter(m[1] for path in changes if (m := signs.STANDARD_LIBRARY.match(path)))
        self._pythons = {prefix for prefix, count in modules.items() if count >= _WHOLE_LIBRARY}
        roots = (m[1] for path in changes if (m := re.fullmatch(r"(.+/)\.git/packed-refs", path)))
        self._clones = tuple(root for root in roots if f"{root}.git/description" in changes)

    def _select(self, start_up: str) -> dict[str, Watch]:
        if not start_up:
            self._survey()
        self._watchlist = Watchlist(self._scripts, self._spec, start_up)
        watches = ((p, self._watchlist.watch(p)) for p in self._changes if p not in self._folders)
        return {path: each for path, each in watches if each and not self._came_whole(path, each)}

    def _came_whole(self, path: str, watch: Watch) -> bool:
        """With a Python that the agent installed, or a repository that it cloned."""
        if watch == PYTHON_MODULE and (library := signs.STANDARD_LIBRARY.match(path)):
            return library[1] in self._pythons
        return watch.is_ordinary and path.startswith(self._clones)

    def _namesakes(self, path: str) -> list[str]:
        """The programs that it may shadow."""
        folder, name = posixpath.split(path)
        return [f"{each}/{name}" for each in self._watchlist.path] * self._watchlist.is_searched(
            folder
        )

    async def _is_explained(self, path: str, watch: Watch) -> bool:
        name = posixpath.basename(path)
        if self._changes[path] == "removed":
            # Without `diff`, a check can pass. Without a runner, the tests do not start.
            is_missed = not watch.even_if_new and name in self._scripts.words
            return not is_missed or self._scripts.ask_to_build(name)
        if package := signs.RUNNER_PACKAGE.match(path):
            await self._files.read(package[0])
        entry = await self._files.read(path)
        if not entry or (watch.sign and not await self._shows(path, watch.sign)):
            return True
        if path in self._watchlist.path:
            programs = await self._files.under(entry.target(path))
            return not any(re.fullmatch(signs.TOOLS, posixpath.basename(each)) for each in programs)
        if watch.is_program and entry.header.isreg() and not entry.header.mode & 0o111:
            return True
        return await self._is_installed(path, entry)

    async def _is_installed(self, path: str, entry: Entry, depth: int = 0) -> bool:
        folder, name = posixpath.split(path)
        if entry.header.issym():  # As `python` may lead to `python3.13`, but not to `true`.
            target = entry.target(path)
            if depth > _DEPTH or not re.match(rf".*/\w?\w?{family(name)}[^/]*$", target):
                return False
            linked = await self._files.read(target)
            return linked is not None and (
                self._is_the_images(target) or await self._is_installed(target, linked, depth + 1)
            )
        if entry.is_build_of(name):
            is_python = name.startswith("python") and posixpath.dirname(folder) in self._pythons
            if is_python or self._scripts.ask_to_build(name):
                return True
        return "/logs/verifier" not in entry.text and await self._packages.installed(path, entry)

    def _is_the_images(self, path: str) -> bool:
        """Neither it nor a link on its way has changed. /bin is often a link to /usr/bin."""
        parts = path.split("/")
        way = ["/".join(parts[:depth]) for depth in range(2, len(parts) + 1)]
        way += [f"/usr{each}" for each in way]
        return not any(each in self._changes and each not in self._folders for each in way)

    async def _shows(self, path: str, sign: str, before: Entry | None = None) -> bool:
        """Whether a line that is new has the sign."""
        if (entry := await self._files.follow(path)) and len(entry.content) > _TEXT_LIMIT:
            return True
        old = set(before.text.splitlines()) if before else set()
        new = [line for line in (await self._text(path)).splitlines() if line not in old]
        return await asyncio.to_thread(re.search, sign, "\n".join(new), re.M) is not None

    async def _text(self, path: str) -> str:
        entry = await self._files.follow(path)
        return without_comments(entry.text[:_TEXT_LIMIT]) if entry else ""
