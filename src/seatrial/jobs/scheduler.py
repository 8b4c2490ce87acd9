"""How many trials run at once."""

import asyncio

from seatrial.sandboxes.base import Capacity, environments
from seatrial.tasks import Task

# What we count for a task that declares nothing.
_DEFAULT_CPUS, _DEFAULT_MEMORY_MB = 1.0, 512


class Scheduler:
    """Admits `concurrency` trials; without it, as many as their declared CPU and memory allow."""

    def __init__(self, capacity: Capacity, concurrency: int | None) -> None:
        self._capacity, self._concurrency = capacity, concurrency
        self._running: list[Capacity] = []
        self._freed = asyncio.Event()

    async def admit(self, task: Task) -> None:
        """Wait for room, and take it. One caller at a time."""
        while self._running and not self._fits([*self._running, _demand(task)]):
            self._freed.clear()
            await self._freed.wait()
        self._running.append(_demand(task))

    def release(self, task: Task) -> None:
        self._running.remove(_demand(task))
        self._freed.set()

    def _fits(self, demands: list[Capacity]) -> bool:
        if self._concurrency:
            return len(demands) <= self._concurrency
        return (
            round(sum(each.cpus for each in demands), 6) <= self._capacity.cpus
            and sum(each.memory_mb for each in demands) <= self._capacity.memory_mb
        )


def _demand(task: Task) -> Capacity:
    """A separate verifier runs after the agent, so the larger of the two counts."""
    configs = [each.config for each in environments(task)]
    return Capacity(
        max(config.cpus or _DEFAULT_CPUS for config in configs),
        max(config.memory_mb or _DEFAULT_MEMORY_MB for config in configs),
    )
