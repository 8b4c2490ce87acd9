"""Pulling and building with the `docker` command, which has the user's logins and BuildKit."""

import asyncio
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from seatrial.errors import ImageError
from seatrial.sandboxes.conda import short_hash
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.images import Build, Image, Images, is_loopback, registry_of
from seatrial.sandboxes.ledger import Entry
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.programs import run_program


class DockerImages(Images):
    _installation = "the `docker` command and its buildx plugin"
    _build_flags: tuple[str, ...] = ("--progress=plain",)

    def __init__(self, options: SandboxOptions, engine: Engine, engine_has_mirror: bool) -> None:
        super().__init__(options, f"{engine.product.lower()}-{short_hash(engine.endpoint.host)}")
        self._engine, self._pushing = engine, asyncio.Lock()
        self._mirror = None if engine_has_mirror else options.registry_mirror

    async def find(self, name: str) -> Image | None:
        for candidate in filter(None, (name, _mirrored(name, self._mirror))):
            if found := await self._engine.inspect(f"/images/{quote(candidate)}/json"):
                config = found.get("Config") or {}
                return Image(candidate, found["Id"], config, architecture=found["Architecture"])
        return None

    async def pull(self, reference: str) -> None:
        failures = []
        for candidate in candidates(reference, self._mirror):
            try:
                return await self._transfer("pull", candidate)
            except ImageError as error:
                failures.append(str(error))
        raise ImageError("\n".join(failures))

    async def build(self, build: Build) -> None:
        await self._build_as(f"build {build.context}", build)

    async def note_made(self, image: Image) -> None:
        size = (await self._engine.call("GET", f"/images/{image.id}/json"))["Size"]
        self.ledger.add("image", image.id, [image.name], size)

    async def remove(self, entry: Entry) -> None:
        """By our names and without force, so that the user's own tags and containers hold it."""
        for name in entry.names:
            path = f"/{entry.kind}s/{quote(name)}"
            found = await self._engine.inspect(path + "/json" * (entry.kind == "image"))
            if found and found.get("Id", entry.id) == entry.id:
                await self._engine.call("DELETE", path)

    async def stored_bytes(self) -> int:
        return int((await self._engine.call("GET", "/system/df", {"type": "image"}))["LayersSize"])

    async def tag(self, image: Image, reference: str) -> None:
        await self._run(f"name an image {reference}", "tag", image.id, reference)

    async def push(self, reference: str) -> None:
        # Images share layers, and a registry may fail when it is given one twice at once.
        async with self._pushing:
            await self._transfer("push", reference)

    async def is_in_registry(self, reference: str) -> bool:
        with suppress(ImageError):
            await self._run("look", "manifest", "inspect", *self._manifest_of(reference))
            return True
        return False

    @property
    def _program(self) -> list[str]:
        return ["docker"]

    def _remote(self, reference: str) -> list[str]:
        """The arguments that name an image in its registry."""
        return ["--", reference]

    def _manifest_of(self, reference: str) -> list[str]:
        plain = ["--insecure"] if is_loopback(registry_of(reference) or "") else []
        return [*plain, reference]

    async def _base_contexts(self, build: Build) -> Mapping[str, str]:
        """Where to take base images from, if not from where the Dockerfile says."""
        contexts = {}
        for base in build.base_images:
            mirrored = _mirrored(base, self._mirror)
            if mirrored and not await self._engine.inspect(f"/images/{quote(base)}/json"):
                name = hub_path(base).removeprefix("library/").removesuffix(":latest")
                contexts[name] = f"docker-image://{mirrored}"
        return contexts

    async def _build_as(self, purpose: str, build: Build) -> None:
        contexts = {**build.named_contexts, **await self._base_contexts(build)}
        arguments = replace(build, named_contexts=contexts).arguments(self.options)
        await self._run(purpose, "build", *self._build_flags, *arguments, **build.secret_env)

    async def _transfer(self, verb: str, reference: str) -> None:
        await self._run(f"{verb} {reference}", verb, "--quiet", *self._remote(reference))

    async def _run(self, purpose: str, /, *arguments: str, **secrets: str) -> None:
        if not shutil.which(self._program[0]):
            raise ImageError(f"cannot {purpose}: install {self._installation}")
        # The legacy builder would drop the bodies of heredocs without a word.
        env = os.environ | self.options.build_args | secrets | {"DOCKER_BUILDKIT": "1"}
        env |= self._engine.client_env
        if (done := await run_program([*self._program, *arguments], env=env)).status:
            steps = done.output[-3000:].decode(errors="replace")  # Podman's builder writes there.
            raise ImageError(f"cannot {purpose}:\n{steps}{done.complaint}")


def candidates(reference: str, mirror: str | None) -> list[str]:
    """As with any mirror, the origin is tried next."""
    return [*filter(None, [_mirrored(reference, mirror)]), reference]


def _mirrored(reference: str, mirror: str | None) -> str | None:
    if mirror is None or registry_of(reference):
        return None
    return f"{mirror.rpartition('://')[2].rstrip('/')}/{hub_path(reference)}"


def hub_path(reference: str) -> str:
    path = re.sub(r"^(index\.)?docker\.io/", "", reference)
    return path if "/" in path else f"library/{path}"
