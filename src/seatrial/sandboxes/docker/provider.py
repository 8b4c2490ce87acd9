"""The `docker` provider."""

import asyncio
import os
import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.errors import SandboxError
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.base import IDLE, PROCESS_LIMIT, Capacity, Sandbox, SandboxSpec
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.compose.projects import Projects
from seatrial.sandboxes.docker import leftovers
from seatrial.sandboxes.docker.container import LABEL, DockerContainer
from seatrial.sandboxes.docker.corrections import Corrections
from seatrial.sandboxes.docker.endpoint import find_endpoint
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.docker.images import DockerImages
from seatrial.sandboxes.docker.networks import GUEST_DNS, GUEST_DROPS, SHARED, NetworkNeed, Networks
from seatrial.sandboxes.docker.pulse import Pulse
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.docker.volumes import volume_of
from seatrial.sandboxes.gateway import network_kind
from seatrial.sandboxes.gpus import find_gpus
from seatrial.sandboxes.images import Image, architecture_of
from seatrial.sandboxes.provider import OWNER, Provider, has_limits
from seatrial.sandboxes.recipes import Source
from seatrial.sandboxes.shell import SHELL_ARGV
from seatrial.tasks import Environment, Task

if TYPE_CHECKING:
    from seatrial.sandboxes.compose.project import Project

_ANSWER_TIMEOUT_SEC = 30


class DockerProvider(Provider):
    name = "docker"
    images: DockerImages
    _remedy = "Start Docker, or set DOCKER_HOST"
    _images_class, _networks_class = DockerImages, Networks

    async def open(self) -> None:
        self._engine = self._find_engine()
        is_local = self._engine.endpoint.is_local
        self._projects = Projects(self, can_mount=is_local)
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_SEC):
                await self._ask_engine()
        except (SandboxError, TimeoutError) as error:
            raise SandboxError(f"{str(error) or self._engine.silence}. {self._remedy}") from error
        has_toolkit = is_local and shutil.which("nvidia-container-runtime-hook")
        gpus = await asyncio.to_thread(find_gpus) if has_toolkit else ()
        self.capacity = Capacity(self._info["NCPU"], self._info["MemTotal"] >> 20, gpus)
        self.architecture = architecture_of(self._info["Architecture"])
        has_mirror = bool((self._info.get("RegistryConfig") or {}).get("Mirrors"))
        self.images = self._find_images(has_mirror)
        self._networks = self._networks_class(self._engine, self.images)
        self._closers.push_async_callback(self._networks.close)
        await self._networks.open()
        self._engine.labels = {LABEL: self.images.ledger.claim.id}
        if is_local and self._info["Name"] == os.uname().nodename:
            self.storage = Path(self._info["DockerRootDir"])
        self._follow_pulse()

    async def obstacles(self, task: Task) -> list[str]:
        found = []
        if has_limits(task) and not self._holds_limits:
            found.append(f"this engine cannot limit CPU and memory; see `{self.name} info`")
        for environment in task.environments:
            found += self._gpu_obstacles(environment)
        return found + await self._projects.obstacles(task)

    async def facts(self) -> dict[str, str]:
        limits = f"cgroup v{self._info.get('CgroupVersion')}" if self._holds_limits else "none"
        return {
            "engine": f"{self._info['ServerVersion']} at {self._engine.endpoint.host}",
            "limits": limits,
            "GPUs": self._gpu_models,
        }

    async def sources(self, environment: Environment) -> dict[str, Source]:
        return await self._projects.sources(environment) or await super().sources(environment)

    async def prepare(self, environment: Environment) -> Image:
        if network_kind(environment.policies) == "filtered":
            await self.images.get(self.images.python)  # For the gateway.
        image, project = await super().prepare(environment), await self._projects.get(environment)
        return replace(image, config={**image.config, **project.main_config}) if project else image

    async def create(self, spec: SandboxSpec, environment: Environment) -> Sandbox:
        name = f"seatrial-{secrets.token_hex(6)}"
        project = await self._projects.get(environment)
        container = DockerContainer(self._engine, f"{name}-main-1" if project else name)
        sandbox = DockerSandbox(spec, container, self.images)
        self._owners[sandbox] = OWNER.get()
        try:
            await self.images.ledger.use_folders(spec.mounts.values())
            for path, folder in spec.mounts.items():
                volume = await volume_of(folder, self._engine, spec.image, self.images.ledger)
                sandbox.binds.append(f"{volume}:{path}:ro")
            if project:
                await self._launch(project, name, sandbox, await self.service_images(environment))
            else:
                await self._start_alone(sandbox)
            await sandbox.expect_command()
        except BaseException as error:
            self.discard(sandbox)
            if isinstance(error, SandboxError):
                self.images.forget()  # One may have been removed, as by `docker image prune`.
            raise
        return sandbox

    async def _written(self, sandbox: Sandbox) -> int:
        assert isinstance(sandbox, DockerSandbox)
        total = 0
        for container in (sandbox.container, *sandbox.sidecars.values()):
            found = await self._engine.inspect(f"{container.path}/json?size=1")
            total += (found or {}).get("SizeRw") or 0
        return total

    async def _sweep(self, claim: Claim) -> bool:
        return await leftovers.sweep(self._engine, claim)

    def _find_engine(self) -> Engine:
        return Engine(find_endpoint())

    async def _ask_engine(self) -> None:
        self._info = await self._engine.call("GET", "/info")

    def _find_images(self, has_mirror: bool) -> DockerImages:
        return self._images_class(self.options, self._engine, has_mirror)

    def _follow_pulse(self) -> None:
        self.pulse, following = Pulse(self._engine), Background()
        following.start(self.pulse.follow())
        self._closers.push_async_callback(following.cancel)

    async def _corrections(self, image: Image) -> Corrections:
        return Corrections(hides_gpus=self._info.get("DefaultRuntime", "runc") != "runc")

    @property
    def _holds_limits(self) -> bool:
        return bool(self._info.get("MemoryLimit") and self._info.get("CpuCfsQuota"))

    @property
    def _gpu_models(self) -> str:
        none = "none, which takes a local engine, nvidia-smi and the NVIDIA Container Toolkit"
        return ", ".join(gpu.model for gpu in self.capacity.gpus) or none

    def _gpu_obstacles(self, environment: Environment) -> list[str]:
        config = environment.config
        if len(self.suitable_gpus(environment)) >= config.gpus:
            return []
        need = f"the task needs {config.gpus} x {' or '.join(config.gpu_types) or 'GPU'}"
        only_the_model = len(self.capacity.gpus) >= config.gpus
        waiver = """; --env-params '{"resources": {"ignore_gpu_type": true}}' accepts any model"""
        return [f"{need}, and this machine has {self._gpu_models}{waiver * only_the_model}"]

    async def _launch(
        self, project: "Project", name: str, sandbox: DockerSandbox, images: dict[str, Image]
    ) -> None:
        from seatrial.sandboxes.compose.launch import launch

        corrections = await self._corrections(sandbox.spec.image)
        scratch = self.images.ledger.claim.scratch
        await launch(
            project, name, sandbox, images, self._networks, self.capacity, corrections, scratch
        )

    async def _start_alone(self, sandbox: DockerSandbox) -> None:
        spec, container = sandbox.spec, sandbox.container
        is_open, is_filtered = spec.network == "open", spec.network == "filtered"
        network: dict[str, object] = {"NetworkMode": SHARED if is_open else "none"}
        drops = GUEST_DROPS if is_filtered else []
        if is_filtered:
            network["Dns"] = GUEST_DNS
        if is_filtered or (is_open and not self._networks.has_shared_bridge):
            await self._networks.create(sandbox, {container.name: NetworkNeed()})
            network["NetworkMode"] = container.name
        corrections = await self._corrections(spec.image)
        env = corrections.env(spec.image.env, spec.env)
        gpus = {"DeviceIDs": [gpu.id for gpu in spec.gpus], "Capabilities": [["gpu"]]}
        sandbox.undo.push_async_callback(container.remove)
        await container.create(
            {
                "Image": spec.image.id,
                "Entrypoint": [*SHELL_ARGV, "-c", IDLE],
                "Cmd": [],
                "WorkingDir": spec.workdir,
                "Env": [f"{variable}={value}" for variable, value in env.items()],
                "HostConfig": {
                    **network,
                    "CapAdd": corrections.added_capabilities(drops),
                    "CapDrop": drops,
                    "Binds": sandbox.binds,
                    "Memory": (spec.memory_mb or 0) << 20,
                    # Unlike NanoCpus, a quota may exceed the machine's CPUs.
                    "CpuQuota": spec.cpu_quota,
                    "CpuPeriod": spec.CPU_PERIOD if spec.cpus else 0,
                    "PidsLimit": PROCESS_LIMIT,
                    "DeviceRequests": [{"Driver": "nvidia", **gpus}] if spec.gpus else [],
                    "Init": False,
                    "LogConfig": {"Type": "none"},
                },
            }
        )
        await container.start()
