"""Which files belong to a task, and their hash."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import TYPE_CHECKING, Any

from seatrial.errors import TaskError
from seatrial.tasks.source import problem, read_text

if TYPE_CHECKING:
    from pathspec import PathSpec

    Rules = PathSpec[Any]

HASHED_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
HASHED_FOLDERS = ("environment", "tests", "solution", "steps")
_UPLOADED = ("tests", "solution", "steps")
_IGNORE_FILE = ".harborignore"
_IGNORE_SCOPE = re.compile(r"(steps/[^/]+/)?(tests|solution)(/|$)")
_LITTER = re.compile(r"/__pycache__/|(\.pyc|/\.DS_Store|\.sw[op]|~)(/|$)")


class TaskFiles:
    """The files under `root`, less those that a `.harborignore` excludes.

    Names are strings relative to `root`, and the disk is asked once about each. Making a `Path`
    for every question would be most of the time that loading takes.
    """

    def __init__(self, root: Path) -> None:
        self.root, self._base = root, f"{root}/"
        self._modes: dict[str, int | None] = {}
        self._rules: dict[str, Rules | None] = {}

    def _mode(self, name: str) -> int | None:
        """Of a link itself. 0 for what is missing, and None if it cannot be told."""
        if name not in self._modes:
            try:
                self._modes[name] = os.lstat(self._base + name).st_mode
            except OSError as error:
                self._modes[name] = 0 if isinstance(error, FileNotFoundError) else None
        return self._modes[name]

    def has(self, name: str) -> bool:
        """A dangling link counts."""
        return bool(self._mode(name))

    def is_link(self, name: str) -> bool:
        return S_ISLNK(self._mode(name) or 0)

    def is_file(self, name: str) -> bool:
        mode = self._mode(name)
        return (self.root / name).is_file() if mode is None or S_ISLNK(mode) else S_ISREG(mode)

    def is_dir(self, name: str) -> bool:
        mode = self._mode(name)
        return (self.root / name).is_dir() if mode is None or S_ISLNK(mode) else S_ISDIR(mode)

    def target(self, name: str) -> str | None:
        """Where `name` leads, or None if that is outside the task."""
        target = Path(os.path.realpath(self.root / name))
        return str(target.relative_to(self.root)) if target.is_relative_to(self.root) else None

    def require_inside(self, name: str) -> None:
        if self.target(name) is None:
            cause = "links to a place outside the task; copy the files in"
            raise TaskError(problem(self.root / name, cause))

    def walk(self, folder: str) -> Iterator[str]:
        """Files, links and folders, parents first. Links are not followed."""
        for child in sorted(os.listdir(self._base + folder)) if self.is_dir(folder) else ():
            if self.is_ignored(name := f"{folder}/{child}" if folder else child):
                continue
            if self.is_link(name) or self.is_file(name):
                yield name
            elif self.is_dir(name):
                yield name
                yield from self.walk(name)

    @cached_property
    def uploaded(self) -> list[str]:
        """All that may go into a sandbox as it stands."""
        return [name for folder in _UPLOADED for name in self.walk(folder)]

    def is_ignored(self, name: str) -> bool:
        if self._matches(name):
            return True
        # A link must not bring back what was excluded.
        target = self.target(name) if self.is_link(name) else None
        return target is not None and self._matches(target)

    def _matches(self, name: str) -> bool:
        parts = name.split("/")
        rules: list[tuple[int, Rules]] = []
        for depth in range(1, len(parts)):
            if (spec := self._rules_in("/".join(parts[:depth]))) is not None:
                rules.append((depth, spec))
            # The deepest file with an opinion decides, and an excluded folder stays excluded.
            for start, spec in reversed(rules):
                slash = "/" if depth + 1 < len(parts) or self.is_dir(name) else ""
                excluded = spec.check_file("/".join(parts[start : depth + 1]) + slash).include
                if excluded:
                    return True
                if excluded is not None:
                    break
        return parts[-1] == _IGNORE_FILE

    def _rules_in(self, folder: str) -> "Rules | None":
        if folder not in self._rules:
            in_scope = _IGNORE_SCOPE.match(folder)
            self._rules[folder] = self.read_rules(f"{folder}/{_IGNORE_FILE}") if in_scope else None
        return self._rules[folder]

    def read_rules(self, name: str) -> "Rules | None":
        if not self.has(name):
            return None
        from pathspec import GitIgnoreSpec, PathSpec  # Slow to import, and seldom needed.

        self.require_inside(name)
        lines = read_text(path := self.root / name).splitlines()
        for number, line in enumerate(lines, 1):
            try:
                GitIgnoreSpec.from_lines([line])
            except (ValueError, re.error):
                raise TaskError(problem(path, f"invalid pattern {line!r}", number)) from None
        # The two differ on negation. Harbor uses one for each file, and our hash must match its.
        if path.name == _IGNORE_FILE:
            return GitIgnoreSpec.from_lines(lines)
        return PathSpec.from_lines("gitignore", lines)

    def digests(self) -> dict[str, str]:
        names = [*HASHED_FILES, *(name for folder in HASHED_FOLDERS for name in self.walk(folder))]
        gitignore = self.read_rules(".gitignore")
        found = {}
        for name in sorted(names):
            skipped = _LITTER.search(name) if gitignore is None else gitignore.match_file(name)
            leads_out = self.is_link(name) and self.target(name) is None
            if not skipped and not leads_out and self.is_file(name):
                found[name] = file_digest(self.root / name)
        return found


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_hash(digests: Mapping[str, str]) -> str:
    lines = "".join(f"{name}\0{content}\n" for name, content in sorted(digests.items()))
    return f"sha256:{hashlib.sha256(os.fsencode(lines)).hexdigest()}"
