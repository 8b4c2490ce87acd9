"""A sandbox that is a Docker container, perhaps with sidecars."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import IO

from seatrial.errors import SandboxError
from seatrial.sandboxes import transfer
from seatrial.sandboxes.base import Accept, Change, Container, Fetched, Sandbox, SandboxSpec
from seatrial.sandboxes.docker import changes
from seatrial.sandboxes.docker.container import AttachedProcess, DockerContainer, DockerTerminal
from seatrial.sandboxes.docker.relay import relay
from seatrial.sandboxes.images import Images
from seatrial.sandboxes.shell import SHELL_ARGV, Process
from seatrial.sandboxes.terminal import Terminal


class DockerSandbox(Sandbox):
    def __init__(self, spec: SandboxSpec, container: DockerContainer, images: Images) -> None:
        super().__init__(spec)
        self.container, self._images = container, images
        self.binds: list[str] = []
        """The volumes that stand for the spec's mounts."""
        self.sidecars: dict[str, DockerContainer] = {}
        self.undo = AsyncExitStack()
        """Each thing's removal goes here before the thing is made."""
        self._relays = self.undo

    async def open_shell(self, user: str) -> Process:
        _, line = await self.container.spawn(SHELL_ARGV, User=user, WorkingDir="/")
        return AttachedProcess(line)

    async def expect_command(self) -> None:
        """The engine then starts a shell while the sandbox gets its files."""
        await self._shells.expect(self._account(None))

    async def open_terminal(self, argv: Sequence[str], user: str | int | None) -> Terminal:
        details = {"User": self._account(user), "WorkingDir": self.spec.workdir, "Tty": True}
        return DockerTerminal(self.container.engine, *await self.container.spawn(argv, **details))

    async def put_archive(self, archive: IO[bytes]) -> None:
        await self.container.put_archive(archive)

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        return await self.container.get_archive(path, archive, limit)

    async def changes(self) -> Mapping[str, Change]:
        return await changes.find(self.container)

    async def get_files(self, paths: Collection[str], archive: IO[bytes]) -> None:
        await changes.export(self.container, paths, self.spec.image, archive)

    @asynccontextmanager
    async def listen(self, accept: Accept) -> AsyncIterator[int]:
        python = await self._images.get(self._images.python)
        async with relay(self.container, python, accept, self._relays) as port:
            yield port

    async def verifier_view(self, private: Sequence[str]) -> Sandbox:
        """It has shells of its own, since the agent may have meddled with those that it saw."""
        await transfer.reset_folders(self, private)
        view = DockerSandbox(self.spec, self.container, self._images)
        view.passage, view.control, view._relays = self.passage, self.control, self.undo
        view.deadlines = self.deadlines
        return view

    async def is_running(self) -> bool:
        with suppress(SandboxError):
            state = (await self.container.inspect())["State"]
            return bool(state["Running"] or state["OOMKilled"])
        return False

    def service(self, name: str) -> Container:
        return self.sidecars.get(name) or super().service(name)

    async def stop(self) -> None:
        await self.close_shells()
        await self.container.engine.change(f"{self.container.path}/stop", t="0")

    async def destroy(self) -> None:
        await self.undo.aclose()
