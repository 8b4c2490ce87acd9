"""A sandbox that is a Docker container, perhaps with sidecars."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import IO

from seatrial.errors import SandboxError
from seatrial.sandboxes import transfer
from seatrial.sandboxes.base import Container, Fetched, Sandbox, SandboxSpec
from seatrial.sandboxes.docker.container import AttachedProcess, DockerContainer, DockerTerminal
from seatrial.sandboxes.shell import SHELL_ARGV, Process
from seatrial.sandboxes.terminal import Terminal


class DockerSandbox(Sandbox):
    def __init__(self, spec: SandboxSpec, container: DockerContainer) -> None:
        super().__init__(spec)
        self.container = container
        self.sidecars: dict[str, DockerContainer] = {}
        self.undo = AsyncExitStack()
        """Each thing's removal goes here before the thing is made."""

    async def open_shell(self, user: str) -> Process:
        _, line = await self.container.spawn(SHELL_ARGV, User=user, WorkingDir="/")
        return AttachedProcess(line)

    async def open_terminal(self, argv: Sequence[str], user: str | int | None) -> Terminal:
        details = {"User": self._account(user), "WorkingDir": self.spec.workdir, "Tty": True}
        return DockerTerminal(self.container.engine, *await self.container.spawn(argv, **details))

    async def put_archive(self, archive: IO[bytes]) -> None:
        await self.container.put_archive(archive)

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        return await self.container.get_archive(path, archive, limit)

    async def verifier_view(self, private: Sequence[str]) -> Sandbox:
        """It has shells of its own, since the agent may have meddled with those that it saw."""
        await transfer.reset_folders(self, private)
        view = DockerSandbox(self.spec, self.container)
        view.passage, view.control = self.passage, self.control
        return view

    async def is_running(self) -> bool:
        with suppress(SandboxError):
            state = (await self.container.engine.call("GET", f"{self.container.path}/json"))[
                "State"
            ]
            return bool(state["Running"] or state["OOMKilled"])
        return False

    def service(self, name: str) -> Container:
        return self.sidecars.get(name) or super().service(name)

    async def stop(self) -> None:
        await self.close_shells()
        await self.container.engine.change(f"{self.container.path}/stop", t="0")

    async def destroy(self) -> None:
        await self.undo.aclose()
