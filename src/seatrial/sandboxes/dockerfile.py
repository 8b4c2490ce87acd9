"""The little that we read from a Dockerfile, and add to it."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from seatrial.sandboxes.options import CA_ENV

_CA_CONTEXT, _EMPTY_CONTEXT = "seatrial-ca", "seatrial-empty"
_HEREDOC = re.compile(r"""(?<!<)<<-?\s*["']?([A-Za-z_][\w.-]*)""")


class Dockerfile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = path.read_text("utf-8-sig", "surrogateescape").split("\n")
        self._additions: defaultdict[int, list[str]] = defaultdict(list)

    def images(self) -> set[str]:
        """The images that it starts or copies from."""
        arguments: dict[str, str] = {}
        stages = {"scratch"}
        found = set()
        for _, keyword, words in self._instructions():
            sources = re.findall(
                r"(?:^--from=|^--mount=\S*?\bfrom=)([^\s,]+)", "\n".join(words), re.M
            )
            plain = [word for word in words if not word.startswith("--")]
            if keyword == "ARG":
                pairs = (word.partition("=") for word in plain)
                arguments.update((name, value.strip("\"'")) for name, _, value in pairs if value)
            if keyword == "FROM":
                sources = plain[:1]
            for source in sources:
                name = re.sub(r"\$\{?(\w+)\}?", lambda use: arguments.get(use[1], use[0]), source)
                if name.lower() not in stages and not name.isdigit() and "$" not in name:
                    found.add(name)
            if keyword == "FROM":
                stages.update(alias.lower() for alias in plain[2:3])
        return found

    def amended(
        self, scratch: Path, ca_files: Mapping[str, bytes], *, add_workdirs: bool
    ) -> tuple[Path, dict[str, Path]]:
        """The file to build from, and the named contexts that our additions need."""
        contexts = {name: scratch / name for name in (_CA_CONTEXT, _EMPTY_CONTEXT)}
        for folder in contexts.values():
            folder.mkdir()
        if ca_files:
            self._trust(ca_files, contexts[_CA_CONTEXT])
        if add_workdirs:
            self._create_workdirs()
        if not self._additions:
            return self._path, {}
        lines = (
            "\n".join([line, *self._additions.get(number, [])])
            for number, line in enumerate(self._lines)
        )
        copy = scratch / "Dockerfile"
        copy.write_text("\n".join(lines), "utf-8", "surrogateescape")
        with suppress(FileNotFoundError):
            shutil.copy(f"{self._path}.dockerignore", f"{copy}.dockerignore")
        return copy, contexts

    def _trust(self, ca_files: Mapping[str, bytes], context: Path) -> None:
        """Each stage starts by taking the user's CA bundle from `context`, which this fills."""
        instructions = ["ENV " + " ".join(f"{name}={value}" for name, value in CA_ENV.items())]
        for number, (target, content) in enumerate(ca_files.items()):
            (context / str(number)).write_bytes(content)
            instructions.append(f"COPY --from={_CA_CONTEXT} --chmod=644 {number} {target}")
        for last_line, keyword, _ in self._instructions():
            if keyword == "FROM":
                self._additions[last_line] += instructions

    def _create_workdirs(self) -> None:
        """BuildKit makes a WORKDIR's folder, for the current USER. buildah leaves that to a RUN."""
        owner = ""
        for (last_line, keyword, words), (_, following, _) in pairwise(
            [*self._instructions(), (0, "", [])]
        ):
            if keyword in ("FROM", "USER"):
                owner = f"--chown={words[0]} " if keyword == "USER" and words else ""
            made_anyway = following == "RUN"
            if keyword == "WORKDIR" and not made_anyway:
                self._additions[last_line].append(f"COPY --from={_EMPTY_CONTEXT} {owner}. ./")

    def _instructions(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each one's last line, keyword and words. A `from` in a heredoc's body is none."""
        text = ""
        delimiters: list[str] = []
        for number, line in enumerate(self._lines):
            if delimiters:
                if line.lstrip("\t") == delimiters[0]:
                    del delimiters[0]
            elif line.strip() and not line.lstrip().startswith("#"):
                text += line.rstrip().removesuffix("\\")
                if not line.rstrip().endswith("\\"):
                    keyword, *words = text.split()
                    yield number, keyword.upper(), words
                    # Within quotes, `<<` is the shell's business, or a shift.
                    unquoted = re.sub(r"""(?<![<-])(?<!<< )("[^"]*"|'[^']*')""", "", text)
                    delimiters = [
                        name for name in _HEREDOC.findall(unquoted) if self._has_line(name, number)
                    ]
                    text = ""

    def _has_line(self, text: str, after: int) -> bool:
        return any(line.lstrip("\t") == text for line in self._lines[after + 1 :])
