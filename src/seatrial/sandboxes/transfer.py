"""Moving files in and out of any sandbox."""

import asyncio
import os
import posixpath
import tarfile
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Protocol, TypeVar

from seatrial.errors import TransferError
from seatrial.sandboxes import archives
from seatrial.sandboxes.archives import Snapshot
from seatrial.sandboxes.base import Container, Sandbox

GIB = 1024**3
_BRIEF = 32 * 1024  # An archive of this size costs less than the change to a thread.
Result = TypeVar("Result")


class Unavailable(Exception):
    """The sandbox has no such path, or it is too large. That is not a fault of ours."""


class _Recipient(Protocol):
    async def put_archive(self, archive: IO[bytes]) -> None: ...


async def send(sandbox: _Recipient, write: Callable[[IO[bytes]], None], size: int = GIB) -> None:
    """Unpack in the sandbox the archive that `write` makes, of about `size` bytes."""
    try:
        with tempfile.TemporaryFile() as archive:
            await _do(partial(write, archive), size)
            archive.seek(0)
            await sandbox.put_archive(archive)
    except OSError as error:
        raise TransferError(f"cannot copy files to the sandbox: {error}") from error


async def upload(
    sandbox: _Recipient, source: Path, target: str, only: Iterable[Path] | None = None
) -> None:
    """Copy a file to `target`, or merge a folder's contents, or `only` those, into it."""
    paths = only if only is not None else source.rglob("*") if source.is_dir() else [source]
    await send(sandbox, lambda archive: archives.pack(archive, source, sorted(paths), target))


async def put(sandbox: _Recipient, entries: Collection[tuple[str, bytes | None]]) -> None:
    """Make these files, or folders where the content is None."""
    size = sum(tarfile.BLOCKSIZE + len(content or b"") for _, content in entries)
    await send(sandbox, lambda archive: archives.pack_contents(archive, entries), size)


async def reset_folders(sandbox: Sandbox, paths: Sequence[str]) -> None:
    """Make each an empty folder of mode 777: a file replaces it, and a new folder that file."""

    async def place(folders: Sequence[str], *contents: bytes | None) -> None:
        await put(sandbox, [(path, content) for path in folders for content in contents])

    try:
        await place(paths, b"", None)
    except TransferError:
        # A parent is no folder; or one is a volume, or being written to, and is only emptied.
        await place([parent for path in paths if (parent := posixpath.dirname(path)) != "/"], None)
        for path in paths:
            with suppress(TransferError):
                await place([path], b"")
        await place(paths, None)


@asynccontextmanager
async def snapshot(
    sandbox: Container, path: str, *, limit: int, exclude: Sequence[str] = ()
) -> AsyncIterator[Snapshot]:
    """A copy of the file or folder at `path`, which lasts as long as the block."""
    with tempfile.TemporaryFile() as archive:
        found = await _fetch(sandbox, path, archive, limit, exclude)
        if found.is_link:  # It may stand for a folder.
            found = await _fetch(sandbox, f"{path}/.", archive, limit, exclude)
        yield found


async def save(found: Snapshot, target: Path) -> None:
    try:
        await _do(partial(found.save, target), found.size)
    except OSError as error:
        raise TransferError(f"cannot write {target}: {error}") from error


async def download(sandbox: Container, path: str, target: Path, *, limit: int = GIB) -> None:
    async with snapshot(sandbox, path, limit=limit) as found:
        await save(found, target)


async def _fetch(
    sandbox: Container, path: str, archive: IO[bytes], limit: int, exclude: Sequence[str]
) -> Snapshot:
    try:
        if archive.seek(0, os.SEEK_END):  # ext4 writes a file out, once it has been truncated.
            archive.seek(0)
            archive.truncate()
        fetched = await sandbox.get_archive(path, archive, limit)
        if fetched == "missing":
            cause = "is a link, and not to a folder" if path.endswith("/.") else "does not exist"
            raise Unavailable(f"{path.removesuffix('/.')} {cause}")
        if fetched == "too_large":
            raise Unavailable(f"{path} is larger than the limit of {limit:,} bytes")
        return await _do(partial(Snapshot, archive, exclude), archive.seek(0, os.SEEK_END))
    except (OSError, tarfile.TarError) as error:
        raise TransferError(f"cannot copy {path} from the sandbox: {error}") from error


async def _do(work: Callable[[], Result], size: int) -> Result:
    return work() if size < _BRIEF else await asyncio.to_thread(work)
