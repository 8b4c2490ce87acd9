"""The `daytona` and `prime` providers: a machine for each sandbox, for as long as that lives."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from seatrial.errors import SandboxError, UsageError, how_to_install
from seatrial.sandboxes.base import Capacity, Sandbox, SandboxSpec
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.cloud import sizing
from seatrial.sandboxes.cloud.api import Cloud, Order
from seatrial.sandboxes.cloud.fleet import Fleet
from seatrial.sandboxes.cloud.images import NoImages
from seatrial.sandboxes.cloud.link import Link
from seatrial.sandboxes.cloud.options import Budget, CloudOptions
from seatrial.sandboxes.cloud.remote import Remote
from seatrial.sandboxes.compose import privileges
from seatrial.sandboxes.compose.projects import Projects
from seatrial.sandboxes.conda import short_hash
from seatrial.sandboxes.docker.images import candidates
from seatrial.sandboxes.gpus import Gpu
from seatrial.sandboxes.images import Image
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.provider import OWNER, Provider
from seatrial.sandboxes.recipes import Source
from seatrial.tasks import Environment, Task

_HELPER_IMAGE = "python:3.12-slim"
_OPENING_PATIENCE_SEC = 30
# Only for the scheduler to hand out: each machine brings its own.
_GPUS = tuple(Gpu(str(number), "") for number in range(1024))


class CloudProvider(Provider):
    """It judges tasks and leases machines. A `Remote` makes the sandbox on each."""

    default_concurrency = 16
    is_billed = True
    capacity = Capacity(float("inf"), 1 << 40, _GPUS)

    def __init__(self, name: str, options: SandboxOptions) -> None:
        super().__init__(options)
        self.name, self._settings = name, options.cloud or CloudOptions(Budget(), Budget())
        self._projects = Projects(self, can_mount=True)
        self._account = AsyncExitStack()  # It outlasts the last sweep.
        # By identity, since a verifier's environment may equal the agent's.
        self._orders: dict[int, tuple[Environment, Order]] = {}
        self._held: dict[tuple[int, int], Remote] = {}
        self._said: set[str] = set()

    async def open(self) -> None:
        variable = f"{self.name.upper()}_API_KEY"
        if not (key := os.environ.get(variable, "").strip()):
            raise SandboxError(f"set {variable}")
        try:
            module = await asyncio.to_thread(import_module, f"{__package__}.{self.name}")
        except ImportError as error:
            raise SandboxError(f"{error}; {how_to_install(self.name)}") from None
        cloud: Cloud = getattr(module, self.name.title())()
        self._account.push_async_callback(cloud.close)
        # Another name would orphan the machines of jobs that were killed under this one.
        self.images = NoImages(self.options, f"{self.name}-{short_hash(short_hash(key))}")
        self.images.python = self._settings.helper_image or _HELPER_IMAGE
        self._fleet = Fleet(cloud, self.images.ledger.claim, self.options.notify)
        try:
            await self._fleet.patiently(partial(cloud.find, "seatrial"), _OPENING_PATIENCE_SEC)
        except SandboxError as error:
            self.images.ledger.claim.close(is_settled=True)
            raise SandboxError(f"cannot use the account of {variable}: {error}") from error

    async def close(self) -> None:
        async with self._account:
            await super().close()

    async def obstacles(self, task: Task) -> list[str]:
        if found := await self._projects.obstacles(task):
            return found
        if not shutil.which("docker"):
            return ["install the `docker` command and its buildx plugin; no engine is needed"]
        verifiers = filter(None, (step.verifier_environment for step in task.steps))
        budgets = [(each, self._settings.verifier) for each in verifiers]
        for environment, given in [(task.environment, self._settings.agent), *budgets]:
            try:
                order = await self._order(environment, given)
            except UsageError as error:
                return [str(error)]
            seconds = sizing.lifetime_of(task, environment, self._settings)
            self._orders[id(environment)] = environment, replace(order, lifetime_sec=seconds)
        return []

    async def facts(self) -> dict[str, str]:
        return {}

    async def sources(self, environment: Environment) -> dict[str, Source]:
        return await self._projects.sources(environment) or await super().sources(environment)

    async def create(self, spec: SandboxSpec, environment: Environment) -> Sandbox:
        raise NotImplementedError("ask the provider that `place_for` gives")

    async def prepare(self, environment: Environment) -> Image:
        """Only a machine can get images. This says what kind of machine that will be."""
        return Image("", "", {}, architecture="amd64")

    def suitable_gpus(self, environment: Environment) -> list[Gpu]:
        return list(_GPUS)

    @asynccontextmanager
    async def place_for(self, environment: Environment) -> AsyncIterator[Provider]:
        """An untouched sandbox for comparison goes on the machine that its trial already has."""
        owner = OWNER.get() or object()
        key = id(owner), id(environment)
        if key in self._held:
            yield self._held[key]
            return
        if id(environment) in self._orders:
            order = self._orders[id(environment)][1]
        else:
            order = await self._order(environment, self._settings.agent)
        held = AsyncExitStack()
        try:
            self._held[key] = await self._lease(replace(order, job=self.job), id(owner), held)
            yield self._held[key]
        finally:
            self._held.pop(key, None)
            self._teardowns.start(held.aclose())

    async def _lease(self, order: Order, owner: int, held: AsyncExitStack) -> Remote:
        machine = await held.enter_async_context(self._fleet.lease(order, owner))
        scratch = Path(held.enter_context(self.images.ledger.claim.temporary_folder()))
        link, python = Link(self._fleet, machine), self.images.python
        await held.enter_async_context(link.open(candidates(python, self.options.registry_mirror)))
        remote = Remote(self, self._projects, link, scratch)
        held.push_async_callback(remote.close)
        held.push_async_callback(link.close)  # First: nothing there is worth tidying at a price.
        await remote.open()
        return remote

    async def _order(self, environment: Environment, given: Budget) -> Order:
        project, cloud = await self._projects.get(environment), self._fleet.cloud
        for path in privileges.mounted_paths(project.model) if project else ():
            if project and not path.resolve().is_relative_to(project.task_folder):
                raise UsageError(f"it mounts {path}, and only the task's folder goes to the cloud")
        services = project.services if project else {"main": {}}
        budget = sizing.budget_for(environment, services, given, self.options, self._warn)
        if budget.gpu:
            need = "GPUs need a dind_image with the NVIDIA Container Toolkit"
            found = [] if self._settings.dind_image else [f"{need}; set one in --env-params"]
            if found := found + cloud.gpu_obstacles(budget):
                raise UsageError("; ".join(found))
            self._warn(f"{need}, and are billed even if {self._settings.dind_image} lacks it")
        kinds = () if self.options.ignore_gpu_type else environment.config.gpu_types
        assert budget.cpu and budget.memory_mb
        return Order(
            image=self._settings.dind_image or cloud.default_image,
            cpus=budget.cpu,
            memory_mb=budget.memory_mb,
            storage_mb=budget.storage_mb,
            gpus=budget.gpu or 0,
            gpu_types=(budget.gpu_type,) if budget.gpu_type else kinds,
            lifetime_sec=sizing.UNLIMITED_SEC,
            job=self.job,
        )

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.options.notify(f"warning: {message}")

    async def _sweep(self, claim: Claim) -> bool:
        return await self._fleet.sweep(claim) and await super()._sweep(claim)
