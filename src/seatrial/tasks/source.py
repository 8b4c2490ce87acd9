"""Read a task's text files, and point at a place in them as `file:line: cause`."""

import os
import re
import tomllib
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seatrial.errors import TaskError

Key = tuple[str | int, ...]

MIB = 1 << 20
TEXT_LIMIT = MIB  # Of a file that is parsed.
_LOCATED_LIMIT = 20  # Finding a key's line takes several passes over the file.
_TOML_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'
    r"|'{3}.*?'{3,5}|'[^']*'|#[^\n]*|[][{}\n]",
    re.DOTALL,
)


def problem(path: Path, cause: str, line: int = 1) -> str:
    return f"{path}:{line}: {cause}"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TaskError(problem(error.filename or path, f"cannot read: {error.strerror}")) from None


def read_limited(path: Path, limit: int = TEXT_LIMIT) -> str:
    """UTF-8 text, however its editor saved it. Raises `OSError` or `ValueError`."""
    with open(path, "rb", buffering=0) as file:  # Text mode takes twice as long.
        if os.fstat(file.fileno()).st_size > limit:
            raise ValueError(too_large(limit))
        text = file.read().removeprefix(BOM_UTF8).decode()
    return text.replace("\r\n", "\n").replace("\r", "\n")


def too_large(limit: int) -> str:
    return f"larger than the limit of {limit // MIB} MiB; move the bulk to a file of its own"


def read_text(path: Path, limit: int = TEXT_LIMIT) -> str:
    if not path.is_file():
        raise TaskError(problem(path, "not a regular file" if path.exists() else "file is missing"))
    try:
        return read_limited(path, limit)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TaskError(problem(path, "not UTF-8 text; save it as UTF-8", line)) from None
    except ValueError as error:
        raise TaskError(problem(path, str(error))) from None


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str = field(repr=False)
    _located: dict[Key, int] = field(default_factory=dict, repr=False, compare=False)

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
        if key not in self._located:
            if len(self._located) == _LOCATED_LIMIT:
                return f"{self.path}: {name[1:]}: {cause}"
            self._located[key] = self._line(key)
        return problem(self.path, f"{name[1:]}: {cause}", self._located[key])

    def _line(self, key: Key) -> int:
        """The line of `key`, or of its nearest parent in the file.

        tomllib keeps no positions, so search for the shortest head of the file that has the key.
        """
        text = f"{self.text}\n"
        cuts = list(_cuts(text))

        def depth_in_head(cut: tuple[re.Match[str], str]) -> int:
            return _depth(tomllib.loads(text[: cut[0].end()] + cut[1]), key)

        token, _ = cuts[bisect_left(cuts, depth_in_head(cuts[-1]), key=depth_in_head)]
        return text.count("\n", 0, token.start()) + 1


def _cuts(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each line end or multi-line string of valid TOML, with the brackets that are open there."""
    closers = ""
    for token in _TOML_TOKEN.finditer(text):
        if closer := {"[": "]", "{": "}"}.get(token[0]):
            closers = closer + closers
        elif token[0] in ("]", "}"):
            closers = closers[1:]
        elif "\n" in token[0]:
            yield token, closers


def _depth(value: Any, key: Key) -> int:
    """How many leading parts of `key` exist in `value`."""
    try:
        return 1 + _depth(value[key[0]], key[1:])
    except (LookupError, TypeError):
        return 0
