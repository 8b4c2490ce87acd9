"""Which image an environment runs on, and making each image once."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from seatrial.errors import ImageError
from seatrial.sandboxes import starter_image
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.dockerfile import Dockerfile
from seatrial.sandboxes.locks import locked
from seatrial.sandboxes.options import CA_ENV, SandboxOptions
from seatrial.tasks import Environment

_CA_CONTEXT, _EMPTY_CONTEXT = "seatrial-ca", "seatrial-empty"


@dataclass(frozen=True)
class Image:
    id: str
    config: Mapping[str, Any]
    """The `config` object of the OCI image specification, with Docker's additions."""
    layers: tuple[str, ...] = ()
    """Where the provider mounts them itself: the top one first."""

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

    def arguments(self, options: SandboxOptions) -> list[str]:
        """The same for buildah and Docker. The build arguments' values go by the environment."""
        return [
            f"--tag={self.tag}",
            f"--file={self.dockerfile}",
            *(f"--build-context={name}={place}" for name, place in self.named_contexts.items()),
            *(f"--build-arg={name}" for name in options.build_args),
            str(self.context),
        ]


def registry_of(reference: str) -> str | None:
    """The registry that `reference` names, or None for Docker Hub."""
    first, slash, _ = reference.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost")
    return first if named and first not in ("docker.io", "index.docker.io") else None


def failure_text(log: IO[bytes]) -> str:
    """The end of a builder's output, where the cause is."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 3000))
    return log.read().decode(errors="replace").strip()


class Images(ABC):
    builder_creates_workdirs = True

    def __init__(self, options: SandboxOptions, store_name: str) -> None:
        self.options = options
        self._store_name = store_name
        self._jobs: dict[str, asyncio.Task[Image]] = {}
        self._running = Background()

    @abstractmethod
    async def find(self, name: str) -> Image | None:
        """Looks in the local store alone: a cached image never costs a registry a request."""

    @abstractmethod
    async def pull(self, reference: str) -> None: ...

    @abstractmethod
    async def build(self, build: Build) -> None: ...

    async def get(self, environment: Environment) -> Image:
        context, reference = environment.context, environment.image
        seconds = self.options.build_time.applied_to(environment.config.build_timeout_sec)
        if context and (reference is None or self.options.force_build):
            return await self._once(str(context), lambda: self._built(context), seconds)
        assert reference is not None
        return await self._named(reference, seconds)

    async def close(self) -> None:
        await self._running.cancel()

    async def _named(self, reference: str, seconds: float | None) -> Image:
        if reference == starter_image.NAME:
            action, make = "Assembling", self._assemble_starter
        else:
            action, make = "Pulling", lambda: self.pull(reference)
        title = f"{action} {reference}"
        return await self._once(reference, lambda: self._stored(reference, title, make), seconds)

    async def _once(
        self, key: str, make: Callable[[], Awaitable[Image]], seconds: float | None
    ) -> Image:
        """Trials that want one image at the same moment share the work, and its failure."""

        async def make_in_time() -> Image:
            try:
                async with asyncio.timeout(seconds):
                    return await make()
            except TimeoutError:
                remedy = "--build-timeout-multiplier allows more"
                raise ImageError(f"{key} was not ready in {seconds:g} s; {remedy}") from None

        job = self._jobs.get(key)
        if job is None or (job.done() and (job.cancelled() or job.exception())):
            job = self._jobs[key] = self._running.start(make_in_time())
        return await asyncio.shield(job)

    async def _stored(self, name: str, title: str, make: Callable[[], Awaitable[None]]) -> Image:
        if image := await self.find(name):
            return image
        key = hashlib.sha256(f"{self._store_name} {name}".encode()).hexdigest()
        async with locked(self.options.cache_dir / "locks" / key):
            if image := await self.find(name):  # Another job has just made it.
                return image
            self.options.notify(title)
            await make()
            if image := await self.find(name):
                return image
        raise ImageError(f"{name} is missing from the image store, just after it was made")

    async def _built(self, context: Path) -> Image:
        digest = await asyncio.to_thread(_digest, context, self.options.ca_files)
        tag = f"localhost/seatrial-task:{digest}"
        return await self._stored(tag, f"Building {context}", lambda: self._build(context, tag))

    async def _build(self, context: Path, tag: str) -> None:
        path = context / "Dockerfile"
        dockerfile = Dockerfile(path)
        if starter_image.NAME in (bases := dockerfile.images()):
            await self._named(starter_image.NAME, None)
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            contexts = {name: scratch / name for name in (_CA_CONTEXT, _EMPTY_CONTEXT)}
            for each in contexts.values():
                each.mkdir()
            if self.options.ca_files:
                dockerfile.start_each_stage_with(self._trust_bundle(contexts[_CA_CONTEXT]))
            if not self.builder_creates_workdirs:
                dockerfile.create_workdirs(_EMPTY_CONTEXT)
            if not dockerfile.is_changed:
                return await self.build(Build(tag, context, path, {}, bases))
            (scratch / "Dockerfile").write_bytes(bytes(dockerfile))
            if (ignore_file := context / "Dockerfile.dockerignore").is_file():
                shutil.copy(ignore_file, scratch)
            return await self.build(Build(tag, context, scratch / "Dockerfile", contexts, bases))

    def _trust_bundle(self, context: Path) -> list[str]:
        """Fills `context`, and gives the instructions that take the user's CA bundle from it."""
        instructions = ["ENV " + " ".join(f"{name}={value}" for name, value in CA_ENV.items())]
        for number, (target, content) in enumerate(self.options.ca_files.items()):
            (context / str(number)).write_bytes(content)
            instructions.append(f"COPY --from={context.name} --chmod=644 {number} {target}")
        return instructions

    async def _assemble_starter(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.options.cache_dir) as scratch:
            context = Path(scratch)
            await starter_image.write_context(context, self.options)
            await self.build(Build(starter_image.NAME, context, context / "Dockerfile", {}, set()))


def _digest(context: Path, extra_files: Mapping[str, bytes]) -> str:
    """Of all that a build can see of its context: names, modes, contents and links."""
    digest = hashlib.sha256(repr(extra_files).encode())
    for folder, subfolders, names in os.walk(context):
        subfolders.sort()
        for path in (Path(folder, name) for name in subfolders + sorted(names)):
            content = os.readlink(path) if path.is_symlink() else ""
            if path.is_file() and (not content or path == context / "Dockerfile"):
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            entry = (str(path.relative_to(context)), path.lstat().st_mode, content)
            digest.update(ascii(entry).encode())
    return digest.hexdigest()[:32]
