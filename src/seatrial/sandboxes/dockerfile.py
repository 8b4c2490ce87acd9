"""The little that we read from a Dockerfile, and add to it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

_HEREDOC = re.compile(r"""(?<!<)<<-?\s*["']?([A-Za-z_][\w.-]*)""")


class Dockerfile:
    def __init__(self, path: Path) -> None:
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

    def start_each_stage_with(self, instructions: list[str]) -> None:
        for last_line, keyword, _ in self._instructions():
            if keyword == "FROM":
                self._additions[last_line] += instructions

    def create_workdirs(self, empty_context: str) -> None:
        """BuildKit makes a WORKDIR's folder, for the current USER. buildah leaves that to a RUN."""
        owner = ""
        for (last_line, keyword, words), (_, following, _) in pairwise(
            [*self._instructions(), (0, "", [])]
        ):
            if keyword in ("FROM", "USER"):
                owner = f"--chown={words[0]} " if keyword == "USER" and words else ""
            made_anyway = following == "RUN"
            if keyword == "WORKDIR" and not made_anyway:
                self._additions[last_line].append(f"COPY --from={empty_context} {owner}. ./")

    @property
    def is_changed(self) -> bool:
        return bool(self._additions)

    def __bytes__(self) -> bytes:
        lines = (
            "\n".join([line, *self._additions.get(number, [])])
            for number, line in enumerate(self._lines)
        )
        return "\n".join(lines).encode(errors="surrogateescape")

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
