"""The actor that runs a job's tries on one node, and keeps its providers open between them.

Ray repeats a call whose reply was lost, so each may come twice.
"""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from seatrial.errors import InfraError, UsageError
from seatrial.grading import Verdict
from seatrial.integrations.ray.outfit import Outfit
from seatrial.integrations.ray.parcels import Parcel, pack, unpack
from seatrial.integrations.ray.seats import Seat
from seatrial.jobs.agents import Contestant
from seatrial.jobs.overrides import with_overrides
from seatrial.jobs.services import Services
from seatrial.jobs.site import Machine
from seatrial.jobs.steps import Phase
from seatrial.jobs.trial import Trial
from seatrial.models import Usage
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.gpus import find_gpus
from seatrial.tasks import Task, default_cache_dir
from seatrial.tasks.loading import load_task

Ending = tuple[dict[str, Any], str, Verdict, bool]
"""The trial's fields, the agent's version, the verdict, and whether the try was spoilt."""
News = tuple[list[str], dict[str, tuple[Phase, Usage]]]


@dataclass
class _Try:
    work: asyncio.Task[Ending]
    trial: Trial | None = None
    parcels: Iterator[Parcel] | None = None
    reading: tuple[int, asyncio.Task[Parcel]] | None = None


class Worker:
    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._tries: dict[str, _Try] = {}
        self._notices: list[str] = []
        self._spent_elsewhere = 0.0
        self._work, self._closers, self._is_open = Background(), AsyncExitStack(), False

    async def open(self, outfit: Outfit) -> str | None:
        """Gives the reason why it cannot serve."""
        if self._is_open:
            return None
        claims = default_cache_dir() / "claims" / "ray"
        for each in [claim := Claim.new(claims), *Claim.take_over_dead(claims)]:
            self._closers.callback(each.discard)
        self._home = claim.scratch
        self._home.mkdir(mode=0o700)
        try:
            self._services = Services(outfit.install(self._home), self._notices.append)
            self._closers.push_async_callback(self._services.close)
            self._contestant = Contestant(self._services.settings, self._services.options)
            self._closers.push_async_callback(self._contestant.close)
        except UsageError as error:
            return str(error)
        self._machine, self._is_open = Machine(self._services), True
        self._work.start(self._machine.watch(self._home))
        return None

    async def receive(self, parcel: Parcel) -> None:
        await asyncio.to_thread(unpack, parcel, self._home / "tasks")

    async def learn(self, id: str, digest: str) -> bool | str:
        """Gives whether the task's images are here, or the reason why it cannot run here."""
        settings = self._services.settings
        try:
            task = with_overrides(
                load_task(self._home / "tasks" / id, settings.allow_env), settings
            )
            if await asyncio.to_thread(lambda: task.digest) != digest:
                raise UsageError("its files are not those that the job started with")
            await self._machine.choose(task)
        except UsageError as error:
            return str(error)
        self._tasks[id], provider = task, self._machine.chosen[id]
        for part in task.environments:
            if part.config.gpus and len(provider.suitable_gpus(part)) < len(provider.capacity.gpus):
                return "it has GPUs of another type too, and Ray does not tell them apart"
        with suppress(InfraError):
            sources = [s for e in task.environments for s in (await provider.sources(e)).values()]
            return all([await provider.images.has(source) for source in sources])
        return False

    async def run(self, ticket: str, id: str, attempt: int, seat: Seat, spent: float) -> Ending:
        self._count(spent)
        if not self._is_open:
            raise InfraError("the job has stopped")
        if ticket not in self._tries:
            self._tries[ticket] = _Try(self._work.start(self._run(ticket, id, attempt, seat)))
        return await self._tries[ticket].work

    async def read(self, ticket: str, number: int) -> Parcel:
        """A parcel of an ended try's files. After the last, they are removed."""
        if not (one := self._tries.get(ticket)):
            return []
        folder = self._home / ticket
        if not one.reading or one.reading[0] != number:
            one.parcels = parcels = one.parcels or pack(folder)
            one.reading = number, asyncio.create_task(asyncio.to_thread(lambda: next(parcels, [])))
        if not (parcel := await one.reading[1]):
            self._tries.pop(ticket, None)
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        return parcel

    async def news(self, spent: float) -> News:
        self._count(spent)
        notices, self._notices[:] = self._notices[:], []
        live = {ticket: one.trial for ticket, one in self._tries.items() if one.trial}
        return notices, {ticket: (trial.phase, trial.usage) for ticket, trial in live.items()}

    async def close(self) -> News:
        self._is_open = False
        await self._work.cancel()
        await self._closers.aclose()
        return await self.news(self._spent_elsewhere)

    def _count(self, spent_elsewhere: float) -> None:
        if (more := spent_elsewhere - self._spent_elsewhere) > 0:
            self._contestant.budget.spent_usd += more
            self._spent_elsewhere = spent_elsewhere

    async def _run(self, ticket: str, id: str, attempt: int, seat: Seat) -> Ending:
        task = self._tasks[id]

        async def begin() -> Trial:
            (folder := self._home / ticket).mkdir()
            self._tries[ticket].trial = trial = Trial(
                task=task,
                attempt=attempt,
                agent=self._contestant.agent_for(task),
                new_model=self._contestant.new_model,
                services=self._services,
                gpus=await asyncio.to_thread(find_gpus, seat.gpus) if seat.gpus else (),
                folder=folder,
            )
            return trial

        async with seat.taken():
            trial, verdict, is_spoilt = await self._machine.run(task, f"{id}__{attempt}", begin)
        fields = {name: getattr(trial, name) for name in ("timings", "env", "steps", "gpus")}
        fields["leases"] = {
            name: SimpleNamespace(network_log=lease.network_log)
            for name, lease in trial.leases.items()
        }
        fields["failure"] = trial.failure and InfraError(verdict.issues[-1].code)
        return fields, trial.agent.version, verdict, is_spoilt
