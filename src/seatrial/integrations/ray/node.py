"""The driver's end of one node's worker."""

import asyncio
import itertools
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from seatrial import __version__
from seatrial.errors import UsageError
from seatrial.grading import Verdict
from seatrial.integrations.ray.parcels import unpack
from seatrial.integrations.ray.seats import Seat
from seatrial.integrations.ray.worker import News, Worker
from seatrial.jobs.directory import patiently
from seatrial.jobs.steps import StepRun
from seatrial.jobs.trial import Trial
from seatrial.models import Budget, Usage
from seatrial.tasks import Task

_NEWS_SEC = 1
# The worker sees all the node's GPUs, and has the event loop that the providers are tested on.
_VARIABLES = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "RAY_USE_UVLOOP": "0"}
_Actor: Any = ray.remote(max_concurrency=100_000, max_task_retries=-1)(Worker)


@ray.remote
def _version_there() -> str:
    try:
        import seatrial
    except ImportError:
        return "no Seatrial"
    return f"Seatrial {seatrial.__version__}"


class Node:
    """Its calls raise `RayError` once the worker is lost."""

    def __init__(
        self, id: str, address: str, outfit: object, budget: Budget, notify: Callable[[str], None]
    ) -> None:
        self.id, self.address, self._budget, self._notify = id, address, budget, notify
        self.users, self.last_used = 0, time.monotonic()
        self._actor: Any = None
        self._live: dict[str, Trial] = {}
        self._lessons: dict[str, asyncio.Task[bool | str]] = {}
        self._spent_here = 0.0
        self.opening = asyncio.create_task(self._open(outfit))

    async def learn(self, task: Task, parcels: list[object]) -> bool:
        """Gives whether its images are warm. Raises `UsageError` if it cannot run here."""

        async def send() -> bool | str:
            for parcel in parcels:
                await self._actor.receive.remote(parcel)
            answer: bool | str = await self._actor.learn.remote(task.id, task.digest)
            return answer

        await self.opening
        if task.id not in self._lessons:
            self._lessons[task.id] = asyncio.create_task(send())
        if isinstance(answer := await self._lessons[task.id], str):
            raise UsageError(answer)
        return answer

    async def run(self, trial: Trial, seat: Seat) -> tuple[Verdict, bool]:
        """Makes `trial` and its folder copies of the worker's."""
        self._live[ticket := uuid.uuid4().hex] = trial
        call = self._actor.run.remote(ticket, trial.task.id, trial.attempt, seat, self._elsewhere)
        try:
            fields, trial.agent.version, verdict, is_spoilt = await call
        except RayError:
            del self._live[ticket]
            raise
        self._update(self._live.pop(ticket), fields)
        for number in itertools.count():
            if not (parcel := await self._actor.read.remote(ticket, number)):
                break
            await patiently(partial(unpack, parcel, trial.folder), trial.folder, self._notify, None)
        return verdict, is_spoilt

    async def follow(self, idle_sec: float) -> None:
        """Until it has been idle for that long."""
        await self.opening
        while self.users or time.monotonic() - self.last_used < idle_sec:
            self._hear(await self._actor.news.remote(self._elsewhere))
            await asyncio.sleep(_NEWS_SEC)

    async def close(self) -> None:
        self.opening.cancel()
        if self._actor:
            with suppress(RayActorError):
                self._hear(await self._actor.close.remote())
            ray.kill(self._actor)

    @property
    def _elsewhere(self) -> float:
        return self._budget.spent_usd - self._spent_here

    async def _open(self, outfit: object) -> None:
        here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        found = await _version_there.options(num_cpus=0, scheduling_strategy=here).remote()
        if found != f"Seatrial {__version__}":
            raise UsageError(f"it has {found}; install {__version__} beside its Ray")
        self._actor = _Actor.options(
            num_cpus=0, scheduling_strategy=here, runtime_env={"env_vars": _VARIABLES}
        ).remote()
        if reason := await self._actor.open.remote(outfit):
            raise UsageError(reason)

    def _hear(self, news: News) -> None:
        notices, progress = news
        for message in notices:
            self._notify(f"{self.address}: {message}")
        for ticket, (phase, usage) in progress.items():
            if trial := self._live.get(ticket):
                if usage != Usage():
                    so_far = StepRun(trial.task.steps[0], 0, trial.folder, usage=usage)
                    self._update(trial, {"steps": [so_far]})
                if phase != trial.phase:
                    trial.phase = phase
                    trial.on_phase(trial)

    def _update(self, trial: Trial, fields: dict[str, Any]) -> None:
        before = trial.usage.cost_usd or 0
        vars(trial).update(fields)
        self._spent_here += (more := (trial.usage.cost_usd or 0) - before)
        self._budget.spent_usd += more
