"""What a container has changed in its image's files, as the engine tells it."""

import asyncio
import os
import posixpath
import stat
import sys
import tarfile
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import IO

from seatrial.sandboxes.base import Change
from seatrial.sandboxes.docker.container import DockerContainer
from seatrial.sandboxes.images import Image

_DELETED = 2


async def find(container: DockerContainer) -> dict[str, Change]:
    # The engine compares every file of the image, which takes longer than a short trial.
    if container.engine.endpoint.is_local and os.geteuid() == 0:
        driver = (await container.inspect()).get("GraphDriver")
        if driver and driver["Name"] == "overlay2":
            with suppress(OSError, RecursionError):
                return await asyncio.to_thread(_walk, driver["Data"]["UpperDir"])
    listed = await container.engine.call("GET", f"{container.path}/changes") or []
    return {each["Path"]: "removed" if each["Kind"] == _DELETED else "written" for each in listed}


def _walk(upper: str) -> dict[str, Change]:
    """`fwalk` follows no link out to the host, even one that replaces a folder meanwhile."""

    def fail(error: OSError) -> None:
        raise error

    found: dict[str, Change] = {}
    for folder, folders, files, descriptor in os.fwalk(upper, onerror=fail):
        place, marks = folder.removeprefix(upper), os.listxattr(descriptor)
        if "trusted.overlay.redirect" in marks:
            raise OSError("a renamed folder has left its contents in the image")
        if place and "trusted.overlay.opaque" in marks:
            found[place] = "replaced"
        for name in (*folders, *files):
            status = os.lstat(name, dir_fd=descriptor)
            is_whiteout = stat.S_ISCHR(status.st_mode) and not status.st_rdev
            found[f"{place}/{name}"] = "removed" if is_whiteout else "written"
    return found


async def export(
    container: DockerContainer, paths: Collection[str], image: Image, archive: IO[bytes]
) -> None:
    """One pass over all files costs less than a request for each. Volumes are copied whole."""
    wanted = {path.lstrip("/") for path in paths}
    with tarfile.TarFile(mode="w", fileobj=archive) as tar:
        with tempfile.TemporaryFile() as whole:
            async with container.engine.exchange("GET", f"{container.path}/export") as got:
                async for chunk in got.chunks():
                    whole.write(chunk)
            await asyncio.to_thread(_copy, whole, tar, "", wanted.__contains__)
        for volume in image.config.get("Volumes") or ():
            with tempfile.TemporaryFile() as whole:
                if await container.get_archive(volume, whole, sys.maxsize) == "ok":
                    parent = posixpath.dirname(volume.strip("/"))
                    await asyncio.to_thread(_copy, whole, tar, parent, bool)


def _copy(
    source: IO[bytes], target: tarfile.TarFile, parent: str, is_wanted: Callable[[str], bool]
) -> None:
    source.seek(0)
    with tarfile.TarFile(fileobj=source) as tar:
        for member in tar:
            if is_wanted(member.name) and not member.isdev():
                content = tar.extractfile(member) if member.isreg() else None
                member.name, member.pax_headers = posixpath.join(parent, member.name), {}
                if member.islnk():
                    member.linkname = posixpath.join(parent, member.linkname)
                target.addfile(member, content)
