"""Telling what live processes use from what dead ones left, by locks that end with a process."""

import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from seatrial.sandboxes.locks import try_lock


class Claim:
    """A locked file. Its name marks what a process has made, and its lines what it uses."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self._file = path, file
        self.id = path.stem
        self.scratch = path.with_suffix(".files")
        self.used: set[str] = set()

    @classmethod
    def new(cls, folder: Path) -> "Claim":
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{secrets.token_hex(8)}.new"
        try_lock(file := draft.open("ab", buffering=0))
        return cls(draft.rename(draft.with_suffix(".claim")), file)

    @classmethod
    def take_over_dead(cls, folder: Path) -> Iterator["Claim"]:
        for path in folder.glob("*.claim"):
            with suppress(OSError):  # It has just ended, or it is another user's.
                if try_lock(file := path.open("r+b", buffering=0)):
                    file.truncate(0)
                    yield cls(path, file)
                else:
                    file.close()

    def use(self, key: str) -> None:
        if key not in self.used:
            self._file.write(f"{key}\n".encode())
            self.used.add(key)

    def use_only(self, keys: Iterable[str]) -> None:
        self._file.truncate(0)
        self.used = set()
        for key in keys:
            self.use(key)

    def temporary_folder(self) -> tempfile.TemporaryDirectory[str]:
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True)

    def discard(self) -> None:
        """For one that marks nothing but its `scratch`."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.close(is_settled=True)

    def close(self, *, is_settled: bool) -> None:
        """Unless all that it marks is gone, it stays for a later process to take over."""
        with self._file:
            if is_settled and not self.scratch.exists():
                self.path.unlink(missing_ok=True)


def live_claims(root: Path) -> dict[Path, list[str]]:
    """What each uses, for the claims in every folder under `root`."""
    found = {}
    for path in root.glob("*/*.claim"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not try_lock(file, shared=True):
                found[path] = file.read().decode().split()
    return found
