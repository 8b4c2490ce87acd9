"""A Ray cluster as the site of a job."""

import asyncio
import random
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import ray
from ray.exceptions import RayError, RayTaskError

from seatrial import grading
from seatrial.errors import InfraError, UsageError
from seatrial.integrations.ray.connection import connect, future_nodes, live_nodes
from seatrial.integrations.ray.node import Node
from seatrial.integrations.ray.outfit import Outfit
from seatrial.integrations.ray.parcels import pack
from seatrial.integrations.ray.seats import Resources, Seat, resources_of, seat_for
from seatrial.jobs.agents import Contestant
from seatrial.jobs.scheduler import Demand, Scheduler
from seatrial.jobs.services import Services
from seatrial.jobs.site import Begin, Tried, Wanted
from seatrial.sandboxes.background import Background, uninterrupted
from seatrial.tasks import Task
from seatrial.tasks.source import reading

# Of each size, for the autoscaler to see. The rest are placed later, when more images are warm.
_MOST_PENDING = 256
_IDLE_SEC = 60  # The autoscaler removes no node that has an actor.
_FREE_LOSSES = 3  # After that, the trial may be what kills its workers.


class Cluster:
    def __init__(self, services: Services, contestant: Contestant) -> None:
        self._settings, self._notify = services.settings, services.options.notify
        self._contestant, self._background = contestant, Background()
        self._nodes: dict[str, Node] = {}
        self._parcels: dict[str, list[object]] = {}
        self._warm: defaultdict[str, set[str]] = defaultdict(set)
        self._unfit: defaultdict[str, set[str]] = defaultdict(set)
        self._able: defaultdict[str, set[str]] = defaultdict(set)
        self._pending: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MOST_PENDING)
        )
        self._losses: Counter[str] = Counter()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(connect, self._settings.ray or "")
        self._outfit = ray.put(Outfit.gather(self._settings, self._contestant))
        self._first, self._future = live_nodes(), future_nodes()
        try:
            for node in [self._node(id, address) for id, (address, _) in self._first.items()]:
                try:
                    await node.opening
                except (UsageError, RayError) as error:
                    raise UsageError(f"--ray: the node {node.address}: {error}") from None
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *failure: object) -> None:
        await uninterrupted(self._background.cancel())

    async def choose(self, task: Task) -> str:
        wanted = resources_of(task)
        without = [task.path / ".git", Path(self._settings.jobs_dir).expanduser().resolve()]
        with reading(task.path):
            parcels = map(ray.put, pack(task.path, task.id, without))
            self._parcels[task.id] = await asyncio.to_thread(list, parcels)
        reasons = defaultdict(list)

        async def ask(id: str, address: str) -> None:
            try:
                async with self._prepared(id, address, task):
                    pass
            except (UsageError, RayError) as reason:
                reasons[textwrap.indent(textwrap.dedent(str(reason)), "  ")].append(address)

        large = {id: address for id, (address, has) in self._first.items() if _holds(has, wanted)}
        await asyncio.gather(*map(ask, large, large.values()))
        if able := len(self._able[task.id]):
            return f"{able} of {len(self._first)} nodes"
        if reasons:
            lines = (f"on {', '.join(addresses)}:\n{why}" for why, addresses in reasons.items())
            raise UsageError("\n".join(lines))
        if any(_holds(kind, wanted) for kind in self._future):
            return "a node that the autoscaler adds"
        size = f"{wanted['CPU']:g} CPUs, {wanted['memory'] / 2**20:g} MiB and {wanted['GPU']} GPUs"
        raise UsageError(f"no node has {size}; add one, or lower --cpus or --memory-mb")

    def scheduler(self, trials: list[Wanted]) -> Scheduler[Wanted]:
        """It holds to `-n`, and leaves the rest to Ray."""
        free = Demand(0, 0)
        most = self._settings.concurrency or len(trials)
        return Scheduler(((trial, free) for trial in trials), free, most)

    async def watch(self, folder: Path) -> None:
        try:
            await asyncio.Future()
        finally:  # Now, so that what the interrupted tries have spent is recorded.
            await self.__aexit__()

    async def run(self, task: Task, name: str, begin: Begin) -> Tried:
        while True:
            trial = None
            try:
                async with (
                    self._seated(task, name) as seat,
                    self._prepared(seat.node, seat.address, task) as node,
                ):
                    (trial := await begin()).on_phase(trial)
                    self._warm[_image(task)].add(node.id)
                    return trial, *await node.run(trial, seat)
            except UsageError as reason:  # From a node that has joined since the start.
                code, message = "sandbox_failed", f"{seat.address} cannot run {task.id}: {reason}"
                if self._able[task.id]:
                    self._notify(message)
                    continue
                self._unfit[task.id].clear()  # Or the next try would wait for ever.
            except RayError as error:
                code = InfraError.code if isinstance(error, RayTaskError) else "worker_lost"
                message = str(error)
                if not trial and self._losses[name] < _FREE_LOSSES:
                    self._losses[name] += 1
                    await asyncio.sleep(self._losses[name])
                    continue
            self._losses[name] += code == "worker_lost"
            (trial := trial or await begin()).on_phase(trial)
            trial.failure = InfraError(code)
            is_spoilt = code == "worker_lost" and self._losses[name] <= _FREE_LOSSES
            return trial, grading.ended_by(code, message), is_spoilt

    @asynccontextmanager
    async def _seated(self, task: Task, name: str) -> AsyncIterator[Seat]:
        async with AsyncExitStack() as held:
            async with self._pending[str(resources_of(task))]:
                warm, able = self._warm[_image(task)], self._able[task.id]
                if able and not warm & able:  # Its attempts then meet, and share one build.
                    warm.add(random.choice(list(able)))
                preferred = random.choice(list(warm & able)) if able else None
                asking = seat_for(task, name, preferred, self._unfit[task.id])
                seat = await held.enter_async_context(asking)
            yield seat

    @asynccontextmanager
    async def _prepared(self, id: str, address: str, task: Task) -> AsyncIterator[Node]:
        node = self._node(id, address)
        node.users += 1
        try:
            if await node.learn(task, self._parcels[task.id]):
                self._warm[_image(task)].add(id)
            self._able[task.id].add(id)
            yield node
        except UsageError:
            self._able[task.id].discard(id)
            self._unfit[task.id].add(id)
            raise
        finally:
            node.users, node.last_used = node.users - 1, time.monotonic()

    def _node(self, id: str, address: str) -> Node:
        if id not in self._nodes:
            self._nodes[id] = Node(id, address, self._outfit, self._contestant.budget, self._notify)
            self._background.start(self._keep(self._nodes[id]))
        return self._nodes[id]

    async def _keep(self, node: Node) -> None:
        try:
            with suppress(UsageError):
                await node.follow(_IDLE_SEC)
        except RayError:
            self._notify(f"Lost the worker on {node.address}. Its trials wait for room on another")
            for able in self._able.values():
                able.discard(node.id)
        finally:
            del self._nodes[node.id]
            await uninterrupted(node.close())


def _holds(node: Resources, wanted: Resources) -> bool:
    return all(node.get(key, 0) >= amount for key, amount in wanted.items())


def _image(task: Task) -> str:
    return task.environment.image or task.id
