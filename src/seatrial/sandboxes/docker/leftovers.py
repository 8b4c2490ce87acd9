"""Removing all that a process, or a Compose project, has in the engine."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from seatrial.errors import SandboxError
from seatrial.sandboxes.base import ROOT
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.docker.container import LABEL, temporary
from seatrial.sandboxes.docker.engine import Engine, labelled

IMAGE_NOTE = "image"


async def remove(engine: Engine, label: str) -> bool:
    """The containers, networks and volumes with this label. Gives whether there were any."""
    query = labelled(label)
    containers, networks, volumes = await asyncio.gather(
        *(engine.call("GET", path, query) for path in ("/containers/json", "/networks", "/volumes"))
    )
    await asyncio.gather(*(engine.remove(f"/containers/{each['Id']}") for each in containers))
    rest = [f"/networks/{each['Name']}" for each in networks]
    rest += [f"/volumes/{each['Name']}" for each in volumes["Volumes"] or []]
    await asyncio.gather(*map(engine.remove, rest))
    return bool(containers or rest)


async def sweep(engine: Engine, claim: Claim) -> bool:
    """Gives whether all of it is gone."""
    with suppress(SandboxError):
        label = f"{LABEL}={claim.id}"
        has_more = await remove(engine, label) and await remove(engine, label)
        for folder in claim.scratch.glob("*"):
            await remove_copies(engine, folder)
        with suppress(OSError):
            claim.scratch.rmdir()
        return not has_more
    return False


async def remove_copies(engine: Engine, folder: Path) -> None:
    """A folder whose `task` part was mounted in containers, with a note of their image."""
    await asyncio.to_thread(shutil.rmtree, folder / "task", ignore_errors=True)
    if (folder / "task").exists():  # It holds files of root's, which only a container can remove.
        mounts = [{"Type": "bind", "Source": str(folder), "Target": "/copy"}]
        with suppress(SandboxError, OSError):
            job = {
                "Image": (folder / IMAGE_NOTE).read_text(),
                "User": ROOT,
                "Entrypoint": ["rm", "-rf", "/copy/task"],
                "HostConfig": {"NetworkMode": "none", "Mounts": mounts},
            }
            async with temporary(engine, "cleaner", job) as helper:
                await helper.start()
                await engine.change(f"{helper.path}/wait")
    if not (folder / "task").exists():
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
