"""Podman leaves health checks to systemd's timers. Without them, Compose would wait for ever."""

import asyncio
from contextlib import suppress
from typing import Any

from seatrial.errors import SandboxError
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.docker.engine import PROJECT_LABEL, Engine, labelled
from seatrial.sandboxes.docker.podman.engine import LIBPOD

_POLL_SEC = 0.3


async def run_overdue_checks(engine: Engine, project_name: str) -> None:
    """Until it is cancelled."""
    query, watched = labelled(f"{PROJECT_LABEL}={project_name}"), set()
    async with Background() as watchers:
        while True:
            await asyncio.sleep(_POLL_SEC)
            with suppress(SandboxError):  # Compose reports what is wrong with the engine.
                for each in await engine.call("GET", "/containers/json", query):
                    if each["Id"] not in watched:
                        watched.add(each["Id"])
                        watchers.start(_watch(engine, f"/containers/{each['Id']}"))


async def _watch(engine: Engine, path: str) -> None:
    """Only when no timer has run it for a whole interval, since each run uses up a retry."""
    seen: list[object] = []
    while True:
        pause = _POLL_SEC
        with suppress(SandboxError):  # It may be between two starts.
            found = await engine.call("GET", f"{path}/json")
            check = found["Config"].get("Healthcheck") or {}
            if (check.get("Test") or ["NONE"]) == ["NONE"]:
                return
            if found["State"]["Running"] and _runs(found) == seen:
                await engine.call("GET", f"{LIBPOD}{path}/healthcheck")
                found = await engine.call("GET", f"{path}/json")
            if seen := _runs(found):
                pause = (check.get("Interval") or 30e9) / 1e9
        await asyncio.sleep(pause)


def _runs(container: Any) -> list[object]:
    return (container["State"].get("Health") or {}).get("Log") or []
