"""Pulling, building and pushing with the `podman` command, pointed at the service's socket."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seatrial.errors import ImageError
from seatrial.sandboxes.background import uninterrupted
from seatrial.sandboxes.docker.images import DockerImages, hub_path
from seatrial.sandboxes.docker.podman.context import self_contained
from seatrial.sandboxes.docker.podman.engine import LIBPOD
from seatrial.sandboxes.images import Build, Image, is_loopback, registry_of

# What Docker allows by default, and Podman or its builder does not.
MISSING_CAPABILITIES = ("AUDIT_WRITE", "MKNOD", "NET_RAW", "SYS_CHROOT")


class PodmanImages(DockerImages):
    builder_creates_workdirs = False
    _installation = "the `podman` command"
    _build_flags = (
        *("--layers", "--force-rm", "--pull=missing", "--http-proxy=false"),
        "--format=docker",  # Only this format has SHELL and HEALTHCHECK.
        f"--cap-add={','.join(MISSING_CAPABILITIES)}",
    )

    async def find(self, name: str) -> Image | None:
        image = await super().find(_qualified(name))
        if image is None and not registry_of(name):  # Where `podman build --tag` puts it.
            image = await super().find(f"localhost/{name}")
        if image is None:
            return None
        # Docker's API, as Podman serves it, leaves the health check out.
        found = await self._engine.call("GET", f"{LIBPOD}/images/{image.id}/json")
        return replace(image, config={**image.config, "Healthcheck": found.get("Healthcheck")})

    async def _build_as(self, purpose: str, build: Build) -> None:
        with self.ledger.claim.temporary_folder() as scratch:
            if not build.dockerfile.is_relative_to(build.context):
                copy = Path(scratch, "context")
                build = await uninterrupted(asyncio.to_thread(self_contained, build, copy))
            await super()._build_as(purpose, build)

    @property
    def _program(self) -> list[str]:
        return ["podman", f"--url={self._engine.endpoint.host}"]

    def _remote(self, reference: str) -> list[str]:
        """Docker, too, needs no TLS from a registry on loopback."""
        mirror = self._mirror or ""
        plain = is_loopback(registry_of(reference) or "") or (
            mirror.startswith("http://")
            and f"http://{reference}".startswith(f"{mirror.rstrip('/')}/")
        )
        return [*["--tls-verify=false"] * plain, "--", _qualified(reference)]

    def _manifest_of(self, reference: str) -> list[str]:
        return self._remote(reference)

    async def _base_contexts(self, build: Build) -> Mapping[str, str]:
        """They are pulled first, since a build could waive TLS only for all registries at once."""
        names = {base: base for base in build.base_images}
        for base in names:
            with suppress(ImageError):  # The build says so, unless it is of an unused stage.
                names[base] = (await self.get(base)).name
        return {base: f"docker-image://{_qualified(name)}" for base, name in names.items()}


def _qualified(reference: str) -> str:
    """Podman would look for a short name in other registries, or refuse to guess."""
    return reference if registry_of(reference) else f"docker.io/{hub_path(reference)}"
