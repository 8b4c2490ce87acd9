"""A provider: where sandboxes come from."""

import asyncio
import shutil
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.errors import InfraError
from seatrial.sandboxes import starter_image
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.base import Capacity, Sandbox, SandboxSpec
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.disks import Room, room_at
from seatrial.sandboxes.gpus import Gpu
from seatrial.sandboxes.images import Image, Images
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.recipes import Source, main_source
from seatrial.tasks import Environment, Task

if TYPE_CHECKING:
    from seatrial.sandboxes.docker.pulse import Pulse

OWNER: ContextVar[object] = ContextVar("owner", default=None)
"""Whose the sandboxes are that this task and its children create."""


def has_limits(task: Task) -> bool:
    return any(each.config.cpus or each.config.memory_mb for each in task.environments)


class Provider(ABC):
    name: str
    images: Images
    capacity: Capacity
    architecture = Image.architecture
    storage: Path | None = None
    """Where its images and sandboxes take room, if this machine can see that."""
    pulse: "Pulse | None" = None
    """Of the engine, if it has one."""
    is_billed = False
    default_concurrency: int | None = None
    """Where the `capacity` sets no bound."""
    job = "none"
    """The name of the job that it works for."""
    before_teardown: Callable[[], Awaitable[None]] | None = None

    def __init__(self, options: SandboxOptions) -> None:
        self.options = options
        self._teardowns = Background()
        self._closers = AsyncExitStack()
        self._owners: dict[Sandbox, object] = {}
        self._claims: list[Claim] = []

    @abstractmethod
    async def open(self) -> None:
        """Get ready, or raise a `SandboxError` with the reason why not, and the remedy."""

    @abstractmethod
    async def obstacles(self, task: Task) -> list[str]:
        """Why `task` would not run here as its author meant, each with its remedy."""

    @abstractmethod
    async def create(self, spec: SandboxSpec, environment: Environment) -> Sandbox:
        """Start a sandbox under its first policy, with its workdir. A failure leaves nothing."""

    @abstractmethod
    async def facts(self) -> dict[str, str]:
        """What `doctor` says of this provider."""

    async def sources(self, environment: Environment) -> dict[str, Source]:
        """What each service's image comes from."""
        source = main_source(environment, self.options)
        assert source is not None  # Only a Compose file can stand in for it.
        return {"main": source}

    async def service_images(self, environment: Environment) -> dict[str, Image]:
        seconds = environment.config.build_timeout_sec
        sources = await self.sources(environment)
        images = await asyncio.gather(
            *(self.images.get(each, seconds) for each in sources.values())
        )
        return dict(zip(sources, images, strict=True))

    async def prepare(self, environment: Environment) -> Image:
        """Get every image that `environment` needs, and give the sandbox's own."""
        return (await self.service_images(environment))["main"]

    def place_for(self, environment: Environment) -> AbstractAsyncContextManager["Provider"]:
        """What gets the images for one sandbox and creates it. A cloud leases a machine here."""
        return nullcontext(self)

    def uses_compose(self, environment: Environment) -> bool:
        return environment.compose_file is not None or self.options.overrides_main

    def suitable_gpus(self, environment: Environment) -> list[Gpu]:
        kinds = () if self.options.ignore_gpu_type else environment.config.gpu_types
        return [gpu for gpu in self.capacity.gpus if not kinds or any(map(gpu.is_a, kinds))]

    async def written_by(self, owner: object) -> int:
        """The bytes that its sandboxes take of the `storage`."""
        total = 0
        for sandbox in [each for each, whose in self._owners.items() if whose is owner]:
            with suppress(InfraError, OSError):
                total += await self._written(sandbox)
        return total

    async def make_room(self, needed: Sequence[Task], is_enough: Callable[[Room], bool]) -> None:
        """Remove the least recently used images, also this job's, unless they are `needed` now."""
        if self.storage is None or is_enough(room_at(self.storage)):
            return
        await self.finish_teardowns()
        if is_enough(room_at(self.storage)):
            return
        sources: list[Source] = [starter_image.NAME]
        for task in needed:
            for part in () if await self.obstacles(task) else task.environments:
                sources += (await self.sources(part)).values()
        ledger = self.images.ledger
        with suppress(OSError):
            ledger.release(self.images.forget(but=sources))
            spare = [entry for entry in ledger.stored() if starter_image.NAME not in entry.names]
            async for entry in ledger.evict(spare):
                self.options.notify(f"Removed {entry.names[0]} from the cache, to make room")
                if is_enough(room_at(self.storage)):
                    break

    def discard(self, sandbox: Sandbox) -> None:
        """Close `sandbox`, without making the caller wait."""
        self._teardowns.start(self._tear_down(sandbox))

    async def finish_teardowns(self) -> None:
        await self._teardowns.finish_begun()

    async def take_over_dead(self) -> None:
        """Once it is open: remove what killed processes left."""
        ledger = self.images.ledger
        async with ledger.gate():
            self._claims = [ledger.claim, *Claim.take_over_dead(ledger.claims)]
        for claim in self._claims[1:]:
            self.options.notify(f"Removing what a killed process left on {self.name}")
            await self._sweep(claim)

    async def close(self) -> None:
        async with AsyncExitStack() as last:
            last.push_async_callback(self._settle_claims)
            last.push_async_exit(self._closers)
            if hasattr(self, "images"):  # Not if `open` failed.
                await self.images.close()
            await self._teardowns.finish()
            if self._claims and not ((task := asyncio.current_task()) and task.cancelling()):
                await self.images.ledger.trim()

    async def _written(self, sandbox: Sandbox) -> int:
        """It is asked only if there is a `storage`."""
        return 0

    async def _sweep(self, claim: Claim) -> bool:
        """Remove all that it marks, and give whether that worked."""
        await asyncio.to_thread(shutil.rmtree, claim.scratch, ignore_errors=True)
        return True

    async def _settle_claims(self) -> None:
        """The dead are swept again, since a program that outlived one may have made more."""
        while self._claims:
            claim = self._claims.pop()
            claim.close(is_settled=await self._sweep(claim))

    async def _tear_down(self, sandbox: Sandbox) -> None:
        if self.before_teardown:
            await self.before_teardown()
        self._owners.pop(sandbox, None)
        await sandbox.close()
