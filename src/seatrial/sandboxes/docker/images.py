"""Pulling and building with the `docker` command, which has the user's logins and BuildKit."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from seatrial.errors import ImageError
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.images import Build, Image, Images, is_loopback, registry_of
from seatrial.sandboxes.options import SandboxOptions
from seatrial.sandboxes.programs import run_program


class DockerImages(Images):
    def __init__(self, options: SandboxOptions, engine: Engine, engine_has_mirror: bool) -> None:
        super().__init__(options, engine.endpoint.host)
        self._engine = engine
        self._mirror = None if engine_has_mirror else options.registry_mirror

    async def find(self, name: str) -> Image | None:
        for candidate in filter(None, (name, self._mirrored(name))):
            if found := await self._engine.inspect(f"/images/{quote(candidate)}/json"):
                return Image(candidate, found["Id"], found.get("Config") or {})
        return None

    async def pull(self, reference: str) -> None:
        if mirrored := self._mirrored(reference):
            with suppress(ImageError):  # As with any mirror, the origin is tried next.
                return await self._docker(f"pull {mirrored}", "pull", "--quiet", "--", mirrored)
        return await self._docker(f"pull {reference}", "pull", "--quiet", "--", reference)

    async def build(self, build: Build) -> None:
        contexts = dict(build.named_contexts)
        for base in build.base_images:
            mirrored = self._mirrored(base)
            if mirrored and not await self._engine.inspect(f"/images/{quote(base)}/json"):
                name = _hub_path(base).removeprefix("library/").removesuffix(":latest")
                contexts[name] = f"docker-image://{mirrored}"
        arguments = replace(build, named_contexts=contexts).arguments(self.options)
        await self._docker(f"build {build.context}", "build", "--progress=plain", *arguments)

    async def tag(self, image: Image, reference: str) -> None:
        await self._docker(f"name an image {reference}", "tag", image.id, reference)

    async def push(self, reference: str) -> None:
        await self._docker(f"push {reference}", "push", "--quiet", reference)

    async def is_in_registry(self, reference: str) -> bool:
        plain = ["--insecure"] if is_loopback(registry_of(reference) or "") else []
        with suppress(ImageError):
            await self._docker("look", "manifest", "inspect", *plain, reference)
            return True
        return False

    def _mirrored(self, reference: str) -> str | None:
        if self._mirror is None or registry_of(reference):
            return None
        return f"{self._mirror.rpartition('://')[2].rstrip('/')}/{_hub_path(reference)}"

    async def _docker(self, purpose: str, *arguments: str) -> None:
        if not shutil.which("docker"):
            raise ImageError(
                f"cannot {purpose}: install the `docker` command and its buildx plugin"
            )
        # The legacy builder would drop the bodies of heredocs without a word.
        env = os.environ | self.options.build_args | {"DOCKER_BUILDKIT": "1"}
        if (done := await run_program(["docker", *arguments], env=env)).status:
            raise ImageError(f"cannot {purpose}:\n{done.complaint}")


def _hub_path(reference: str) -> str:
    path = re.sub(r"^(index\.)?docker\.io/", "", reference)
    return path if "/" in path else f"library/{path}"
