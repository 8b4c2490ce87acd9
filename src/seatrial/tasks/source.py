"""Read a task's text files, and point at a place in them as `file:line: cause`."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seatrial.errors import TaskError

Key = tuple[str | int, ...]

# What completes a TOML document that was cut at a line end, inside a string or an array.
_CLOSERS = ("", '"""', "'''", "]", "]}", "]}]")


def problem(path: Path, cause: str, line: int = 1) -> str:
    return f"{path}:{line}: {cause}"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TaskError(problem(error.filename or path, f"cannot read: {error.strerror}")) from None


def read_text(path: Path) -> str:
    if not path.is_file():
        raise TaskError(problem(path, "not a regular file" if path.exists() else "file is missing"))
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TaskError(problem(path, "not UTF-8 text; save it as UTF-8", line)) from None


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str = field(repr=False)

    def parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            cause, _, place = str(error).partition(" (at ")
            found = re.match(r"line (\d+)", place)
            line = int(found[1]) if found else self.text.rstrip().count("\n") + 1
            raise TaskError(problem(self.path, f"invalid TOML: {cause}", line)) from None

    def problem(self, key: Key, cause: str) -> str:
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        return problem(self.path, f"{name[1:]}: {cause}", self._line(key))

    def _line(self, key: Key) -> int:
        """The line of `key`, or of its nearest parent in the file.

        tomllib keeps no positions, so search for the shortest head of the file that has the key.
        """
        lines = self.text.split("\n")

        def depth_in_head(length: int) -> int:
            for end in range(length, len(lines) + 1):
                for closer in _CLOSERS:
                    with suppress(tomllib.TOMLDecodeError):
                        return _depth(tomllib.loads("\n".join([*lines[:end], closer])), key)
            return 0

        return bisect_left(range(len(lines)), depth_in_head(len(lines)), lo=1, key=depth_in_head)


def _depth(value: Any, key: Key) -> int:
    """How many leading parts of `key` exist in `value`."""
    try:
        return 1 + _depth(value[key[0]], key[1:])
    except (LookupError, TypeError):
        return 0
