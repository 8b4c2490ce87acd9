"""Making each image once, whatever builds and stores it."""

import asyncio
import hashlib
import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from seatrial.errors import ImageError
from seatrial.sandboxes import starter_image
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.dockerfile import Dockerfile
from seatrial.sandboxes.ledger import Entry, Ledger
from seatrial.sandboxes.locks import locked
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.prebuilt import key_of, read_prebuilt
from seatrial.sandboxes.recipes import Recipe, Source

_THROTTLED = re.compile(r"too ?many ?requests|status ?(code)?:? 429", re.I)
_BACK_OFF_SEC = (2, 4, 8, 16, 32, 64)


def architecture_of(machine: str) -> str:
    """As images name it."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


@dataclass(frozen=True)
class Image:
    name: str
    id: str
    config: Mapping[str, Any]
    """The `config` object of the OCI image specification, with Docker's additions."""
    layers: tuple[str, ...] = ()
    """Where the provider mounts them itself: the top one first."""
    architecture: str = architecture_of(os.uname().machine)

    @property
    def user(self) -> str:
        return self.config.get("User") or ""

    @property
    def workdir(self) -> str:
        return self.config.get("WorkingDir") or "/"

    @property
    def entrypoint(self) -> list[str]:
        words: list[str] = self.config.get("Entrypoint") or []
        return words if any(words) else []

    @property
    def env(self) -> dict[str, str]:
        return dict(pair.partition("=")[::2] for pair in self.config.get("Env") or [])


@dataclass(frozen=True)
class Build:
    tag: str
    context: Path
    dockerfile: Path
    named_contexts: Mapping[str, Path | str]
    base_images: set[str]
    flags: tuple[str, ...] = ()
    secret_env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def arguments(self, options: SandboxOptions) -> list[str]:
        """The same for buildah and Docker. The build arguments' values go by the environment."""
        return [
            f"--tag={self.tag}",
            f"--file={self.dockerfile}",
            *(f"--build-context={name}={place}" for name, place in self.named_contexts.items()),
            *(f"--build-arg={name}" for name in options.build_args),
            *self.flags,
            str(self.context),
        ]


def registry_of(reference: str) -> str | None:
    """The registry that `reference` names, or None for Docker Hub."""
    first, slash, _ = reference.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost")
    return first if named and first not in ("docker.io", "index.docker.io") else None


def is_loopback(registry: str) -> bool:
    return re.match(r"(localhost|127(\.\d+){3}|\[::1\])(:|/|$)", registry) is not None


class Images(ABC):
    builder_creates_workdirs = True
    python = starter_image.NAME
    """The image that our own programs run in."""
    before_making: Callable[[], Awaitable[None]] | None = None

    def __init__(self, options: SandboxOptions, store_name: str) -> None:
        self.options = options
        self._store_name = store_name
        self.ledger = Ledger(options.cache_dir, store_name, self.remove)
        self._jobs: dict[Source, asyncio.Task[Image]] = {}
        self._running = Background()
        self._prebuilt = read_prebuilt(options.prebuilt) if options.prebuilt else None

    @abstractmethod
    async def find(self, name: str) -> Image | None:
        """Looks in the local store alone: a cached image never costs a registry a request."""

    @abstractmethod
    async def pull(self, reference: str) -> None: ...

    @abstractmethod
    async def build(self, build: Build) -> None: ...

    @abstractmethod
    async def note_made(self, image: Image) -> None:
        """Add it to the ledger."""

    @abstractmethod
    async def remove(self, entry: Entry) -> None: ...

    @abstractmethod
    async def stored_bytes(self) -> int: ...

    async def adopt_strays(self) -> None:  # noqa: B027
        """Where the whole store is ours: add to the ledger what is missing from it."""

    async def remove_unfinished(self) -> None:  # noqa: B027
        """Where the whole store is ours, and no job runs: remove what failed builds left."""

    def forget(self, *, but: Collection[Source] = ()) -> set[str]:
        """They are looked for again when next needed. Gives the ids that no source now has."""
        found = {s: job.result().id for s, job in self._jobs.items() if _has_succeeded(job)}
        for source in found.keys() - set(but):
            del self._jobs[source]
        return set(found.values()) - {found[source] for source in but if source in found}

    async def get(self, source: Source, seconds: float | None = None) -> Image:
        """Trials that want one image at the same moment share the work, and its failure."""
        job = self._jobs.get(source)
        if job is None or (job.done() and not _has_succeeded(job)):
            job = self._jobs[source] = self._running.start(self._obtain_within(source, seconds))
        return await asyncio.shield(job)

    async def has(self, source: Source) -> bool:
        """Whether `get` would need no pull and no build."""
        if self._prebuilt is not None:
            source = self._prebuilt.get(await asyncio.to_thread(key_of, source), source)
        return bool(await self.find(source if isinstance(source, str) else await self._tag(source)))

    async def close(self) -> None:
        await self._running.cancel()

    async def _tag(self, recipe: Recipe) -> str:
        digest = await asyncio.to_thread(recipe.digest)
        trust = hashlib.sha256(repr(self.options.ca_files).encode()).hexdigest()[:8]
        return f"localhost/seatrial-task:{digest}-{trust}"

    async def _obtain_within(self, source: Source, seconds: float | None) -> Image:
        try:
            async with asyncio.timeout(seconds):
                return await self._obtain(source)
        except TimeoutError:
            remedy = "--build-timeout-multiplier allows more"
            name = source if isinstance(source, str) else source.context
            raise ImageError(f"{name} was not ready in {seconds:g} s; {remedy}") from None

    async def _obtain(self, source: Source) -> Image:
        if self._prebuilt is not None:
            if reference := self._prebuilt.get(await asyncio.to_thread(key_of, source)):
                source = reference
            elif isinstance(source, Recipe):
                cause = f"{self.options.prebuilt} has no image for {source.context} as it is now"
                raise ImageError(f"{cause}; run `seatrial build` again")
        if isinstance(source, Recipe):
            if source.ready_made:
                with suppress(ImageError):
                    return await self.get(source.ready_made)
            tag = await self._tag(source)
            build = partial(self._build, source, tag)
            return await self._stored(
                tag, f"Building {source.context}", build, self.options.rebuild
            )
        if source == starter_image.NAME:
            return await self._stored(source, f"Assembling {source}", self._assemble_starter)
        return await self._stored(source, f"Pulling {source}", partial(self.pull, source))

    async def _stored(
        self, name: str, title: str, make: Callable[[], Awaitable[None]], anew: bool = False
    ) -> Image:
        if not anew and (image := await self._take(name)):
            return image
        key = hashlib.sha256(f"{self._store_name} {name}".encode()).hexdigest()
        async with locked(self.ledger.root / "locks" / key):
            if not anew and (image := await self._take(name)):  # Another job has just made it.
                return image
            self.options.notify(title)
            if self.before_making:
                await self.before_making()
            await self._despite_throttling(make)
            if image := await self._take(name):
                await self.note_made(image)
                return image
        raise ImageError(f"{name} is missing from the image store, just after it was made")

    async def _take(self, name: str) -> Image | None:
        async with self.ledger.gate():
            if image := await self.find(name):
                self.ledger.use("image", image.id)
            return image

    async def _despite_throttling(self, make: Callable[[], Awaitable[None]]) -> None:
        for seconds in _BACK_OFF_SEC:
            try:
                return await make()
            except ImageError as error:
                if not _THROTTLED.search(str(error)):
                    raise
            self.options.notify(f"The registry has had too many requests; waiting {seconds} s")
            await asyncio.sleep(seconds * random.uniform(1, 1.25))
        return await make()

    async def _build(self, recipe: Recipe, tag: str) -> None:
        try:
            dockerfile = Dockerfile(recipe.dockerfile)
        except OSError as error:
            raise ImageError(f"cannot read {recipe.dockerfile}: {error.strerror}") from None
        contexts: dict[str, Path | str] = {}
        for name, source in recipe.named_contexts:
            contexts[name] = (
                f"docker-image://{(await self.get(source)).name}"
                if isinstance(source, Recipe)
                else source
            )
        if starter_image.NAME in (bases := dockerfile.images() - contexts.keys()):
            await self.get(starter_image.NAME)
        flags = (*recipe.flags, *["--no-cache"] * self.options.rebuild)
        with self.ledger.claim.temporary_folder() as scratch:
            file, ours = dockerfile.amended(
                Path(scratch), self.options.ca_files, add_workdirs=not self.builder_creates_workdirs
            )
            secrets = dict(recipe.secret_env)
            await self.build(
                Build(tag, recipe.context, file, contexts | ours, bases, flags, secrets)
            )

    async def _assemble_starter(self) -> None:
        with self.ledger.claim.temporary_folder() as scratch:
            context = Path(scratch)
            await starter_image.write_context(context, self.options)
            await self.build(Build(starter_image.NAME, context, context / "Dockerfile", {}, set()))


def _has_succeeded(job: asyncio.Task[Image]) -> bool:
    return job.done() and not (job.cancelled() or job.exception())
