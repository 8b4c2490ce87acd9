"""The `podman` provider."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from seatrial.errors import SandboxError
from seatrial.sandboxes.background import Background, uninterrupted
from seatrial.sandboxes.docker.container import temporary
from seatrial.sandboxes.docker.corrections import Corrections
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.docker.podman.engine import LIBPOD, PodmanEngine, find_service
from seatrial.sandboxes.docker.podman.health import run_overdue_checks
from seatrial.sandboxes.docker.podman.images import MISSING_CAPABILITIES, PodmanImages
from seatrial.sandboxes.docker.podman.networks import PodmanNetworks
from seatrial.sandboxes.docker.provider import DockerProvider
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.gateway import network_kind
from seatrial.sandboxes.images import Image
from seatrial.tasks import Environment, Task

if TYPE_CHECKING:
    from seatrial.sandboxes.compose.project import Project


class PodmanProvider(DockerProvider):
    name = "podman"
    _remedy = "Run `systemctl --user start podman.socket`, or set CONTAINER_HOST"
    _images_class, _networks_class = PodmanImages, PodmanNetworks

    async def open(self) -> None:
        await super().open()
        self.capacity = replace(self.capacity, gpus=())
        self._found: Corrections | None = None
        self._probing = asyncio.Lock()
        if self._host.get("networkBackendInfo", {}).get("backend") != "netavark":
            remedy = 'use Podman 5, with network_backend = "netavark" in containers.conf'
            raise SandboxError(f"trials could reach each other on this Podman's networks; {remedy}")

    async def obstacles(self, task: Task) -> list[str]:
        found = [each for part in task.environments for each in self._network_obstacles(part)]
        return [*dict.fromkeys(found), *await super().obstacles(task)]

    def _network_obstacles(self, environment: Environment) -> list[str]:
        kind = network_kind(environment.policies)
        refusal = "the network policy cannot be enforced, as {}; use --env docker"
        if kind == "filtered":
            return [refusal.format("Podman can neither filter a network nor switch its policy")]
        if self.uses_compose(environment):
            if kind == "none":
                return [refusal.format("Podman leaves the host in reach of a task's services")]
            if not self._host["networkBackendInfo"].get("dns", {}).get("path"):
                return ["services could not find each other by name; install aardvark-dns"]
        return []

    def _find_engine(self) -> Engine:
        return PodmanEngine(find_service())

    async def _ask_engine(self) -> None:
        """Both at once, since Podman runs several programs for each answer."""
        own = self._engine.call("GET", f"{LIBPOD}/info")
        self._host = (await asyncio.gather(own, super()._ask_engine()))[0]["host"]

    async def _launch(
        self, project: "Project", name: str, sandbox: DockerSandbox, images: dict[str, Image]
    ) -> None:
        async with Background() as checks:
            checks.start(run_overdue_checks(self._engine, name))
            await super()._launch(project, name, sandbox, images)

    async def _corrections(self, image: Image) -> Corrections:
        async with self._probing:
            if self._found is None:
                leaked = await uninterrupted(self._leaked_variables(image))
                self._found = Corrections(MISSING_CAPABILITIES, leaked)
        return self._found

    async def _leaked_variables(self, image: Image) -> tuple[str, ...]:
        """The service passes on its own proxy settings, and only a container tells which."""
        job = {"Image": image.id, "Entrypoint": ["true"]}
        async with temporary(self._engine, "probe", job) as probe:
            pairs = (await probe.inspect())["Config"]["Env"]
        names = (pair.partition("=")[0] for pair in pairs)
        return tuple(name for name in names if name.lower().endswith("_proxy"))

    @property
    def _holds_limits(self) -> bool:
        return {"cpu", "memory"} <= set(self._host["cgroupControllers"] or [])

    @property
    def _gpu_models(self) -> str:
        return "none that Podman can be given; GPUs take --env docker"
