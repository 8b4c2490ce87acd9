"""An episode outside any job, in which the caller is the agent."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from seatrial.jobs.episode import Episode
from seatrial.jobs.services import Services
from seatrial.sandboxes.background import uninterrupted
from seatrial.tasks import Task


@asynccontextmanager
async def visit(task: Task, services: Services, logs: Path | None = None) -> AsyncIterator[Episode]:
    """It has started, and is before its first step. Without `logs`, nothing of it is kept."""
    async with AsyncExitStack() as held:
        folder = logs or Path(held.enter_context(tempfile.TemporaryDirectory(prefix="seatrial-")))
        episode = Episode(task=task, services=services, folder=folder, is_recorded=bool(logs))
        held.push_async_callback(lambda: uninterrupted(episode.close()))
        await episode.start()
        yield episode
