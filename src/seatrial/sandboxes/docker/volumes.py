"""Host folders as read-only volumes, which also serve an engine on another machine."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from seatrial.sandboxes import transfer
from seatrial.sandboxes.conda import short_hash
from seatrial.sandboxes.docker.container import temporary
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.images import Image
from seatrial.sandboxes.ledger import Ledger, size_of
from seatrial.sandboxes.locks import locked

PREFIX = "seatrial-mount-"


async def volume_of(folder: Path, engine: Engine, image: Image, ledger: Ledger) -> str:
    """Filled once, so `folder` must never change. Any `image` will do."""
    name = PREFIX + short_hash(str(folder))
    # A volume cannot be renamed or labelled later, so an empty one says that it is complete.
    mark = f"{name}-complete"

    async def is_complete() -> bool:
        return all([await engine.inspect(f"/volumes/{each}") for each in (name, mark)])

    async with ledger.gate():
        ledger.use("volume", name)
    if not await is_complete():
        async with locked(ledger.root / "locks" / name):
            if not await is_complete():
                ledger.add("volume", name, [name, mark], await asyncio.to_thread(size_of, folder))
                await engine.remove(f"/volumes/{mark}")
                await fill(name, folder, folder.rglob("*"), engine, image)
                await engine.change("/volumes/create", {"Name": mark})
    return name


async def fill(
    volume: str, folder: Path, paths: Iterable[Path], engine: Engine, image: Image
) -> None:
    host = {"NetworkMode": "none", "Binds": [f"{volume}:/seatrial-volume"]}
    job = {"Image": image.id, "Entrypoint": ["true"], "HostConfig": host}
    async with temporary(engine, "filler", job) as holder:
        await transfer.upload(holder, folder, "/seatrial-volume", only=paths)
