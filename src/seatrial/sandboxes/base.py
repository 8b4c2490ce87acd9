"""A sandbox: what a provider implements of it, and what is written once above that."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, Protocol
from weakref import WeakSet

from seatrial.errors import BrokenBashError, SandboxError
from seatrial.sandboxes import connections, measuring
from seatrial.sandboxes.gateway import Network, NetworkEvent, Passage, network_kind
from seatrial.sandboxes.gpus import Gpu
from seatrial.sandboxes.images import Image
from seatrial.sandboxes.measuring import Measured
from seatrial.sandboxes.output import ExecResult
from seatrial.sandboxes.shell import Command, Process, becoming
from seatrial.sandboxes.shell_pool import ROOT as ROOT
from seatrial.sandboxes.shell_pool import ShellPool
from seatrial.sandboxes.terminal import Terminal
from seatrial.tasks import Policy

# A first process with no handlers cannot be killed from inside. Ignoring SIGCHLD reaps orphans.
IDLE = "trap '' CHLD; exec sleep infinity"
KEEP_ALIVE = ["sh", "-c", "sleep infinity"]  # The command that Harbor gives a container.
OWN_COMMAND = "seatrial-command"  # In the command line of the parent of a sandbox's `own_command`.
PROCESS_LIMIT = 8192
KILLED = 137
_MEASURE_TIMEOUT_SEC = 30

Fetched = Literal["ok", "missing", "too_large"]
Change = Literal["written", "removed", "replaced"]
"""`replaced` is a folder that keeps nothing of the image's, whose losses are not listed singly."""
Accept = Callable[[socket.socket], None]


@dataclass(frozen=True)
class SandboxSpec:
    image: Image
    env: Mapping[str, str]
    workdir: str
    cpus: float | None
    memory_mb: int | None
    policies: tuple[Policy, ...]
    """Every one that it will be under, starting with the first."""
    gpus: Sequence[Gpu] = ()
    users_limits: Collection[str] = ()
    """Which of `cpus` and `memory_mb` the user has set, which nothing in the task overrules."""
    mounts: Mapping[str, Path] = field(default_factory=dict)
    """Host folders that never change, by the path where they appear, read-only."""

    CPU_PERIOD = 100_000

    @property
    def cpu_quota(self) -> int:
        """Microseconds in each period, or 0 for no limit. The kernel's least is 1000."""
        return max(1000, round(self.cpus * self.CPU_PERIOD)) if self.cpus else 0

    @property
    def network(self) -> Network:
        return network_kind(self.policies)


@dataclass(frozen=True)
class Capacity:
    cpus: float
    memory_mb: int
    gpus: tuple[Gpu, ...] = ()


class Container(Protocol):
    """What can be collected from: a sandbox, or one of its sidecars."""

    async def exec(
        self, command: str, *, user: str | int | None = None, timeout: float | None = None
    ) -> ExecResult: ...

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched: ...


class Sandbox(ABC):
    hides_private_folders = False
    """Whether the agent's processes are kept out of a `verifier_view`'s private folders."""

    own_command: Sequence[str] | None = None
    """What the provider has itself started in it, in place of the image's ENTRYPOINT."""
    control: Callable[[str], Awaitable[bool]] | None = None
    """Whether a shell starts, for a user, in an untouched sandbox of the same kind."""
    passage: Passage | None = None
    """The provider sets it where the network is filtered."""

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self._shells = ShellPool(self.open_shell)
        self.deadlines: WeakSet[asyncio.Timeout] = WeakSet()
        """A provider puts them off for as long as it cannot reach the sandbox."""

    @abstractmethod
    async def open_shell(self, user: str) -> Process:
        """Start `SHELL_ARGV` as `user`."""

    @abstractmethod
    async def open_terminal(self, argv: Sequence[str], user: str | int | None) -> Terminal:
        """Start a program on a new terminal, in the workdir."""

    @abstractmethod
    async def put_archive(self, archive: IO[bytes]) -> None:
        """Unpack a tar file at the root. Folders merge; anything else replaces what is there."""

    @abstractmethod
    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        """Write `path` to a tar file, under one top entry of any name. Links are not followed."""

    @abstractmethod
    async def changes(self) -> Mapping[str, Change]:
        """Every path that differs from the image, with its parents. No program inside is asked."""

    @abstractmethod
    async def get_files(self, paths: Collection[str], archive: IO[bytes]) -> None:
        """Write these paths, but not their children, as `put_archive` would restore them."""

    @abstractmethod
    def listen(self, accept: Accept) -> AbstractAsyncContextManager[int]:
        """Open a port on the sandbox's loopback address, and pass on each connection to it."""

    @abstractmethod
    async def verifier_view(self, private: Sequence[str]) -> "Sandbox":
        """The same files, network and processes, with empty folders of mode 777 at `private`."""

    @abstractmethod
    async def is_running(self) -> bool:
        """False if the runtime has lost it. Its own memory limit does not count as that."""

    @abstractmethod
    async def destroy(self) -> None:
        """Kill every process and remove every file."""

    async def exec(
        self,
        command: str,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
        deadline: asyncio.Timeout | None = None,
        log: Path | None = None,
        in_place: bool = False,
    ) -> ExecResult:
        """Run `bash -c command`. It returns when Bash does, whatever is left in the background.

        At the `timeout`, all that the command started is killed. If the caller is cancelled,
        its background jobs are spared. `log` gets both streams, even then. The `timeout` is
        counted on `deadline`, if there is one, so that the caller can move it. `in_place` is
        for our own short scripts: a fork of the open shell runs them, with no `BASH_ENV`.
        """
        if "\0" in command:
            raise ValueError("a command cannot contain a NUL character")
        account = self._account(user)
        progress = Command(
            command, cwd or self.spec.workdir, env or {}, merged=log is not None, in_place=in_place
        )
        timed_out = False
        try:
            async with deadline or asyncio.timeout(None) as clock:
                self.deadlines.add(clock)
                if timeout is not None:
                    clock.reschedule(asyncio.get_running_loop().time() + timeout)
                await self._run(progress, account)
        except TimeoutError:
            timed_out = True
            await self._shells.kill(progress, account, spare_background=False)
        except asyncio.CancelledError:
            await self._shells.kill(progress, account, spare_background=True)
            raise
        finally:
            progress.flush()
            if log:
                log.write_bytes(bytes(progress.stdout))
        return ExecResult(
            exit_code=KILLED if timed_out or progress.exit_code is None else progress.exit_code,
            stdout_bytes=bytes(progress.stdout),
            stderr_bytes=b"" if log else bytes(progress.stderr),
            timed_out=timed_out,
            truncated=bool(progress.stdout.omitted or progress.stderr.omitted),
        )

    async def spawn(
        self, command: str, *, env: Mapping[str, str] | None = None, user: str | int | None = None
    ) -> Process:
        """Start `bash -c command` in the workdir, to talk with it over its standard streams."""
        process = await self._shells.open(self._account(user))
        process.write(becoming(command, self.spec.workdir, env or {}))
        return process

    def serve(self, factory: connections.ProtocolFactory) -> AbstractAsyncContextManager[int]:
        """Gives a port of 127.0.0.1 in the sandbox, served on the host, under any policy."""
        return connections.serve(self, factory)

    async def carry(
        self, host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Join a connection to `host` as the sandbox sees it. It is closed if that fails."""
        await connections.carry(self, host, port, reader, writer)

    def leave_open(self, terminal: Terminal) -> None:
        """Until the sandbox closes, so that what runs there is neither hung up on nor blocked."""

        async def drain() -> None:
            while await terminal.read():
                await asyncio.sleep(0.005)

        self._shells.readers.start(drain()).add_done_callback(lambda _: terminal.close())

    def service(self, name: str) -> Container:
        if name != "main":
            raise SandboxError(f"there is no service {name!r}")
        return self

    async def stop(self) -> None:
        """End this sandbox's processes, so that they cannot disturb its sidecars."""
        raise SandboxError("a sandbox with no sidecars is closed, not stopped")

    async def set_policy(self, policy: Policy) -> None:
        if policy not in self.spec.policies:
            raise ValueError(f"the sandbox was not started for {policy}")
        if self.passage:
            await self.passage.set_policy(policy)

    @property
    def network_log(self) -> list[NetworkEvent]:
        """Up to the last `set_policy` or `measure`."""
        return self.passage.log if self.passage else []

    async def measure(self) -> Measured:
        """Since the start, as far as the control group tells."""
        with suppress(SandboxError):
            if self.passage:
                await self.passage.read_log()
            return await self._read_cgroup()
        return Measured()

    async def close(self) -> None:
        await self.close_shells()
        await self.destroy()

    async def close_shells(self) -> None:
        await self._shells.close()

    async def _read_cgroup(self) -> Measured:
        report = await self.exec(
            measuring.SCRIPT, cwd="/", timeout=_MEASURE_TIMEOUT_SEC, in_place=True
        )
        return measuring.parse(report.stdout)

    def _account(self, user: str | int | None) -> str:
        """One name for each account, so that they share their shells."""
        account = str(self.spec.image.user if user is None else user)
        return ROOT if account in ("", "root") else account

    async def _run(self, command: Command, user: str) -> None:
        try:
            await self._shells.run(command, user)
        except SandboxError as error:
            if self.control and await self.is_running() and await self.control(user):
                raise BrokenBashError(str(error)) from None
            raise
