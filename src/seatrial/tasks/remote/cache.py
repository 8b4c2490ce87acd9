"""The cache of downloads, and its memory of what each reference last stood for."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from seatrial.errors import UsageError

T = TypeVar("T")


class Unreachable(UsageError):
    """No answer came, so an earlier one may stand in."""


def short_hash(*parts: str) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path
    ca_bundle: Path | None
    notify: Callable[[str], None]
    _answers: dict[str, object] = field(default_factory=dict)

    def folder(self, name: str, fill: Callable[[Path], None]) -> Path:
        """The entry `name`. One process fills it, and it appears whole or not at all."""
        entry = self.root / name
        if entry.is_dir():
            return entry
        from filelock import FileLock

        scratch = entry.with_name(f".{entry.name}.partial")
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f".{entry.name}.lock")):
            if not entry.is_dir():
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir(exist_ok=True)
                try:
                    # A fresh name, because the git of a killed process may still be writing.
                    staged = Path(tempfile.mkdtemp(dir=scratch), "files")
                    staged.mkdir()
                    fill(staged)
                    staged.rename(entry)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
        return entry

    def look_up(self, key: str, kind: type[T], ask: Callable[[], T], *, fixed: bool = False) -> T:
        """What `ask` says, or offline what it last said. A `fixed` answer is asked for once."""
        last = None
        with suppress(OSError, msgspec.DecodeError):
            last = msgspec.json.decode(self._answer_path(key).read_bytes(), type=kind)
        if fixed and last is not None:
            return last
        try:
            return self.remember(key, ask())
        except Unreachable as error:
            if last is None:
                raise
            self.notify(f"using what {key} last resolved to, because {error}")
            return last

    def remember(self, key: str, answer: T) -> T:
        self._answers[key] = answer
        return answer

    def save_answers(self) -> None:
        """Call after the downloads, so that no saved answer leads to files that never came."""
        for key, answer in self._answers.items():
            path = self._answer_path(key)
            with suppress(OSError):  # A full cache that is read-only still serves.
                path.parent.mkdir(parents=True, exist_ok=True)
                staged = path.with_suffix(f".{os.urandom(8).hex()}")
                staged.write_bytes(msgspec.json.encode(answer))
                staged.replace(path)

    def _answer_path(self, key: str) -> Path:
        return self.root / "refs" / f"{short_hash(key)}.json"
