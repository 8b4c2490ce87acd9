"""Room for one try, as a Ray task: Ray places it, counts its resources and scales for it."""

import asyncio
import math
import os
import socket
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, closing
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from seatrial.jobs.scheduler import size_of
from seatrial.tasks import Task

Resources = dict[str, float]


class Seat(NamedTuple):
    node: str
    address: str
    gpus: str | None
    """As in CUDA_VISIBLE_DEVICES."""
    port: int

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """On its node. It is free again after this, also if the process is killed."""
        with closing((await asyncio.open_connection("127.0.0.1", self.port))[1]):
            yield


# Ray sends this as code, so the process that holds a seat never imports Seatrial.
@ray.remote(max_calls=0, max_retries=0)
def _hold() -> Iterator[tuple[str, str, str | None, int]]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        gpus = os.environ["CUDA_VISIBLE_DEVICES"] if ray.get_gpu_ids() else None
        node, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
        yield node, address, gpus, server.getsockname()[1]
        with server.accept()[0] as taker:  # Not `ray.get`, which would lend out the CPUs.
            taker.recv(1)


def resources_of(task: Task) -> Resources:
    cpus, memory_mb = size_of(task)
    gpus = max(each.config.gpus for each in task.environments)
    # Above 1, Ray counts only whole CPUs.
    return {"CPU": cpus if cpus < 1 else math.ceil(cpus), "memory": memory_mb << 20, "GPU": gpus}


@asynccontextmanager
async def seat_for(
    task: Task, name: str, preferred: str | None, excluded: Collection[str]
) -> AsyncIterator[Seat]:
    wanted = resources_of(task)
    options: dict[str, Any] = {"num_cpus": wanted["CPU"], "num_gpus": wanted["GPU"]}
    if preferred:
        strategy = NodeAffinitySchedulingStrategy(preferred, soft=True, _spill_on_unavailable=True)
        options["scheduling_strategy"] = strategy
    if excluded:
        options["label_selector"] = {"ray.io/node-id": f"!in({','.join(sorted(excluded))})"}
    holder = _hold.options(name=name, memory=wanted["memory"], **options).remote()
    try:
        yield Seat(*await (await anext(holder)))
    except BaseException:  # It may never have been taken.
        ray.cancel(holder, force=True)
        raise
