"""The `docker` provider, for the engine of one leased machine."""

import copy
import os
from dataclasses import replace
from pathlib import Path

from seatrial.sandboxes.base import Sandbox, SandboxSpec
from seatrial.sandboxes.claims import Claim
from seatrial.sandboxes.cloud.link import Link
from seatrial.sandboxes.compose import privileges
from seatrial.sandboxes.compose.program import literal, plain
from seatrial.sandboxes.compose.project import Project
from seatrial.sandboxes.compose.projects import Projects
from seatrial.sandboxes.docker import volumes
from seatrial.sandboxes.docker.container import LABEL
from seatrial.sandboxes.docker.endpoint import Endpoint
from seatrial.sandboxes.docker.engine import Engine
from seatrial.sandboxes.docker.images import DockerImages
from seatrial.sandboxes.docker.provider import DockerProvider
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.gpus import Gpu
from seatrial.sandboxes.images import Image
from seatrial.sandboxes.ledger import Ledger
from seatrial.sandboxes.provider import Provider
from seatrial.tasks import Environment


class _Forwarded(Endpoint):
    is_local = False


class Remote(DockerProvider):
    _remedy = "The cloud may have stopped it"

    def __init__(self, cloud: Provider, projects: Projects, link: Link, scratch: Path) -> None:
        """What is noted of its images and volumes goes to `scratch`, since they end with it."""
        super().__init__(cloud.options)
        self.name, self._cloud, self._machine = cloud.name, cloud, link.machine.name
        self._link, self._scratch, self._clouds_projects = link, scratch, projects

    async def open(self) -> None:
        await super().open()
        self._projects, self._engine.labels = self._clouds_projects, {LABEL: self._machine}
        self._closers.callback(self.images.ledger.claim.close, is_settled=True)

    async def create(self, spec: SandboxSpec, environment: Environment) -> Sandbox:
        await self._cloud.images.ledger.use_folders(spec.mounts.values())
        gpus = [Gpu(str(index), "") for index in range(environment.config.gpus)]
        sandbox = await super().create(replace(spec, gpus=gpus), environment)
        sandbox.deadlines = self._link.deadlines
        return sandbox

    def _find_engine(self) -> Engine:
        engine = Engine(_Forwarded(f"unix://{self._link.socket}"))
        engine.is_the_users = False
        engine.silence = f"no answer from Docker on {self._machine} at {self.name}"
        return engine

    def _find_images(self, has_mirror: bool) -> DockerImages:
        images = super()._find_images(has_mirror)
        images.ledger = Ledger(self._scratch, self.name, None)
        images.python = self._cloud.images.python
        return images

    def _follow_pulse(self) -> None:
        """The line has a heartbeat of its own."""

    async def _sweep(self, claim: Claim) -> bool:
        return True

    async def _launch(
        self, project: Project, name: str, sandbox: DockerSandbox, images: dict[str, Image]
    ) -> None:
        project = replace(project, model=copy.deepcopy(project.model))
        for service in project.services.values():
            limits = service.get("deploy", {}).get("resources", {}).get("limits", {})
            for place in (service, limits):
                if float(place.get("cpus", 0)) > self.capacity.cpus:  # The engine would refuse it.
                    place["cpus"] = str(self.capacity.cpus)
        if privileges.mounted_paths(project.model):
            await self._bring_mounts(project, f"{name}-task", sandbox)
        await super()._launch(project, name, sandbox, images)

    async def _bring_mounts(self, project: Project, volume: str, sandbox: DockerSandbox) -> None:
        """Copy what the services mount of the task's folder, and point them at the copy."""
        engine, root = self._engine, project.task_folder
        request = {"Name": volume, "Labels": engine.labels}
        sandbox.undo.push_async_callback(engine.remove, f"/volumes/{volume}")
        copy_root = Path((await engine.change("/volumes/create", request))["Mountpoint"])
        paths: set[Path] = set()
        for entry, key in privileges.mounts(project.model):
            source = Path(plain(entry[key])).resolve()
            paths |= {source, *source.rglob("*")} if os.path.exists(source) else set()
            entry[key] = literal(str(copy_root / source.relative_to(root)))
        await volumes.fill(volume, root, paths, engine, sandbox.spec.image)
