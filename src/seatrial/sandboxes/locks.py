"""One process at a time fills each part of the cache."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    from filelock import AsyncFileLock  # A warm cache needs no lock.

    path.parent.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(path, run_in_executor=False):
        yield
