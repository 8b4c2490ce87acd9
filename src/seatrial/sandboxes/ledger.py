"""What Seatrial has put in its caches, when each thing was last used, and removing it again."""

import asyncio
import itertools
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from seatrial.errors import InfraError, UsageError
from seatrial.sandboxes.claims import Claim, live_claims
from seatrial.sandboxes.conda import short_hash
from seatrial.sandboxes.locks import locked

GIB = 1 << 30
Kind = Literal["image", "volume", "folder"]
_HOMES = ("datasets/git", "datasets/hub", "agents")
_DEFAULT_LIMIT_GB, _HOUR = 100, 3600


class Entry(msgspec.Struct, frozen=True):
    kind: Kind
    id: str
    names: list[str]
    size: int
    last_used: float = 0


def cache_limit() -> float:
    try:
        return float(os.environ.get("SEATRIAL_CACHE_LIMIT_GB") or _DEFAULT_LIMIT_GB) * GIB
    except ValueError:
        raise UsageError("SEATRIAL_CACHE_LIMIT_GB must be a number, such as 50") from None


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                total += status.st_size // status.st_nlink
    return total


class Ledger:
    """For one store of images, and the folders that all stores share."""

    def __init__(
        self, cache_dir: Path, store: str, remove: Callable[[Entry], Awaitable[None]] | None
    ) -> None:
        self.root, self._store, self._remove = cache_dir, store, remove
        self._records = cache_dir / "ledger" / self._store
        self.claims = cache_dir / "claims" / self._store
        self._limit, self._has_grown = cache_limit(), False

    @cached_property
    def claim(self) -> Claim:
        return Claim.new(self.claims)

    def gate(self, *, alone: bool = False) -> AbstractAsyncContextManager[None]:
        """Those who take from the cache share it, and one who removes from it is there alone."""
        return locked(self.root / "locks" / "cache", shared=not alone)

    def use(self, kind: Kind, id: str) -> None:
        """Inside the `gate`. It is then safe from removal for as long as this process lives."""
        if (key := self._key(kind, id)) not in self.claim.used:
            self.claim.use(key)
            with suppress(OSError):  # There is no record of what the user made.
                os.utime(id if kind == "folder" else self._records / key)

    async def use_folders(self, paths: Iterable[Path]) -> None:
        """Those of the cache's folders that hold one of these."""
        for path, home in itertools.product(paths, (self.root / name for name in _HOMES)):
            if home in path.parents:
                folder = str(home / path.relative_to(home).parts[0])
                if self._key("folder", folder) not in self.claim.used:
                    async with self.gate():
                        self.use("folder", folder)

    def release(self, image_ids: Iterable[str]) -> None:
        self.claim.use_only(self.claim.used - {self._key("image", id) for id in image_ids})

    def add(self, kind: Kind, id: str, names: list[str], size: int) -> None:
        """Note that we made it. Nothing else is ever removed."""
        record = self._records / self._key(kind, id)
        known = [name for old in _read(record) for name in old.names]
        if new := [name for name in names if name not in known]:
            self._records.mkdir(parents=True, exist_ok=True)
            record.write_bytes(msgspec.json.encode(Entry(kind, id, known + new, size)))
            self._has_grown = True

    def stored(self) -> list[Entry]:
        """The least recently used first."""
        entries = [entry for record in self._records.glob("*") for entry in _read(record)]
        return sorted(entries, key=lambda entry: entry.last_used)

    def folders(self) -> list[Entry]:
        return [
            Entry("folder", str(folder), [str(folder)], size_of(folder), folder.stat().st_mtime)
            for home in _HOMES
            for folder in self.root.glob(f"{home}/*")
            if folder.is_dir() and not _is_downloading(folder)
        ]

    def has_other_users(self) -> bool:
        own = self.claim.path if "claim" in vars(self) else None
        return any(path != own for path in live_claims(self.root / "claims"))

    def is_used(self, entry: Entry) -> bool:
        key = self._key(entry.kind, entry.id)
        return any(key in keys for keys in live_claims(self.root / "claims").values())

    async def evict(self, entries: Iterable[Entry]) -> AsyncIterator[Entry]:
        """Remove those that nothing uses, one for each turn of the caller's loop."""
        for entry in entries:
            with suppress(InfraError, OSError):  # Such as an image with a container of the user's.
                async with self.gate(alone=True):
                    if self.is_used(entry):
                        continue
                    if entry.kind == "folder":
                        await remove_folder(Path(entry.id))
                    elif self._remove:
                        await self._remove(entry)
                        (self._records / self._key(entry.kind, entry.id)).unlink()
                yield entry

    async def trim(self) -> None:
        """Down to the limit. Sizing the folders takes time, so it is done only now and then."""
        stamp = self.root / "locks" / f"trimmed-{self._store}"
        with suppress(OSError):
            if not self._has_grown and stamp.exists() and _is_recent(stamp):
                return
            stamp.touch()
            entries = self.stored() + await asyncio.to_thread(self.folders)
            if (excess := sum(entry.size for entry in entries) - self._limit) > 0:
                async for entry in self.evict(sorted(entries, key=lambda each: each.last_used)):
                    if (excess := excess - entry.size) <= 0:
                        break

    def _key(self, kind: Kind, id: str) -> str:
        return short_hash(id if kind == "folder" else (self._store, id))


async def remove_folder(folder: Path) -> None:
    """Under another name, so that half of it is never taken for the whole."""
    going = folder.rename(folder.with_name(f".{os.urandom(6).hex()}"))
    await asyncio.to_thread(shutil.rmtree, going)


def _read(record: Path) -> list[Entry]:
    with suppress(OSError, msgspec.DecodeError):
        entry = msgspec.json.decode(record.read_bytes(), type=Entry)
        return [msgspec.structs.replace(entry, last_used=record.stat().st_mtime)]
    return []


def _is_downloading(folder: Path) -> bool:
    drafts = [folder] if folder.name.startswith("tmp") else folder.glob(".*.partial")
    return any(map(_is_recent, drafts))


def _is_recent(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < _HOUR
