"""A `native` sandbox, and its verifier's view of it."""

import asyncio
import itertools
import json
import os
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from seatrial.errors import SandboxError, TransferError
from seatrial.gateway import tunnel
from seatrial.keeper import wire
from seatrial.sandboxes import measuring
from seatrial.sandboxes.base import IDLE, Accept, Change, Fetched, Sandbox, SandboxSpec
from seatrial.sandboxes.disks import BYTES_PER_FILE
from seatrial.sandboxes.measuring import Measured
from seatrial.sandboxes.native import host, names, oci
from seatrial.sandboxes.native.keeper import Keeper
from seatrial.sandboxes.native.pipes import PipedProcess
from seatrial.sandboxes.native.router import Link
from seatrial.sandboxes.native.terminal import NativeTerminal
from seatrial.sandboxes.shell import SHELL_ARGV, Command, Process
from seatrial.sandboxes.terminal import Terminal

# The first shell is a fork of the container's first process, which saves a start of runc and Bash.
_FORK_A_SHELL = (
    """set -m; while read -r _st_line; do eval "$_st_line"; done & """
    f"exec <>/dev/null >&0 2>&0; set +m; {IDLE}\n"
)


@dataclass(frozen=True)
class Runtime:
    keeper: Keeper
    runc: str
    layer_store: Path
    cgroups: host.Cgroups
    rootless: bool


class Enclosure:
    """What the agent's sandbox and the verifier's view of it have in common."""

    def __init__(self, runtime: Runtime, link: Link) -> None:
        self.runtime, self.link = runtime, link
        self.name = secrets.token_hex(6)
        self.folder = runtime.keeper.folder / self.name
        self.runc = [
            runtime.runc,
            f"--root={self.folder}",
            f"--rootless={runtime.rootless}".lower(),
        ]
        self.is_aligned = True
        self.numbers = itertools.count(1)
        self.request = runtime.keeper.request(
            "sandbox",
            *link.descriptors,
            folder=str(self.folder),
            mounts=str(runtime.keeper.folder / "mounts"),
            runc=self.runc,
            hostname=self.name,
            slot=link.slot,
        )

    def container(self, role: str) -> str:
        """Also the name of its control group."""
        return f"seatrial-{self.name}-{role}"


class _View(Sandbox):
    hides_private_folders = True
    _view: str

    def __init__(self, spec: SandboxSpec, enclosure: Enclosure) -> None:
        super().__init__(spec)
        self._enclosure = enclosure
        self._containers: list[str] = []

    async def put_archive(self, archive: IO[bytes]) -> None:
        await self._transfer("put", archive)

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        return await self._transfer("get", archive, path=path, limit=limit)

    async def changes(self) -> Mapping[str, Change]:
        with tempfile.TemporaryFile() as listing:
            await self._enclosure.request.call("list_changes", listing.fileno())
            listing.seek(0)
            found: dict[str, Change] = json.load(listing)
        return found

    async def get_files(self, paths: Collection[str], archive: IO[bytes]) -> None:
        with tempfile.TemporaryFile() as listing:
            listing.write(json.dumps(list(paths)).encode())
            listing.seek(0)
            await self._transfer("get_files", archive, listing)

    @asynccontextmanager
    async def listen(self, accept: Accept) -> AsyncIterator[int]:
        def take() -> None:
            with suppress(OSError):
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                accept(connection)

        loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
        with ours, theirs:
            await self._enclosure.request.call("make_socket", theirs.fileno())
            [descriptor] = wire.receive(ours)[1]
        with socket.socket(fileno=descriptor) as listener:
            port = tunnel.listen(listener)
            loop.add_reader(descriptor, take)
            try:
                yield port
            finally:
                loop.remove_reader(descriptor)

    async def is_running(self) -> bool:
        with suppress(SandboxError):
            return bool(await self._enclosure.request.call("is_running"))
        return False

    async def _transfer(self, method: str, *files: IO[bytes], **arguments: object) -> Fetched:
        self._enclosure.link.check()
        descriptors = [file.fileno() for file in files]
        call = partial(self._enclosure.request.call, method, *descriptors, view=self._view)
        try:
            result: Fetched = await call(**arguments)
        except SandboxError as error:
            raise TransferError(f"cannot copy files: {error}") from error
        return result

    async def _start_container(self, name: str, argv: Sequence[str], user: str) -> Process:
        enclosure = self._enclosure
        process = oci.process(self.spec, argv, enclosure.name)
        spec = oci.container(self.spec, process, self._view, enclosure.runtime.cgroups)
        start = partial(
            enclosure.request.call, "start", name=enclosure.container(name), spec=spec, user=user
        )
        shell = await PipedProcess.start(start)
        self._containers.append(enclosure.container(name))
        return shell

    async def _read_cgroup(self) -> Measured:
        """Not from inside: a verifier's next shell may be in another container than its tests."""
        call = self._enclosure.request.call
        return measuring.read([await call("cgroups", name=name) for name in self._containers])

    async def verifier_view(self, private: Sequence[str]) -> Sandbox:
        await self._enclosure.request.call("make_private", paths=private)
        view = _VerifierView(self.spec, self._enclosure)
        view.passage, view.control = self.passage, self.control
        return view


class NativeSandbox(_View):
    _view = "agent"

    async def start(self) -> None:
        enclosure = self._enclosure
        if self.spec.network != "open" and (router := enclosure.link.router):
            self.passage = await router.gateway.passage()
            await self.passage.open({enclosure.link.address: None}, self.spec.policies[0])
        hosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
        await enclosure.request.call(
            "mount",
            store=str(enclosure.runtime.layer_store),
            layers=self.spec.image.layers,
            rootless=enclosure.runtime.rootless,
            workdir=self.spec.workdir,
            texts={
                "/etc/hostname": f"{enclosure.name}\n",
                "/etc/hosts": f"{hosts}{enclosure.link.address}\t{enclosure.name}\n",
                "/etc/resolv.conf": names.resolv_conf(),
                "/.dockerenv": "",  # Scripts look for it to learn that they are in a container.
            },
        )
        user = self._account(None)
        shell = await self._start_container("agent", SHELL_ARGV, user)
        shell.write(_FORK_A_SHELL.encode())
        self._shells.add(user, shell)

    async def _run(self, command: Command, user: str) -> None:
        await self._align()
        await super()._run(command, user)

    async def _align(self) -> None:
        if not self._enclosure.is_aligned:  # A verifier has run, and another step follows.
            self._enclosure.is_aligned = True
            await self._enclosure.request.call("align_process_numbers")

    async def open_shell(self, user: str) -> Process:
        return await self._runc_exec(SHELL_ARGV, user, {})

    async def open_terminal(self, argv: Sequence[str], user: str | int | None) -> Terminal:
        await self._align()
        # Not in the cache, whose path may be too long for a socket.
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := f"{folder}/console")
            listener.listen()
            changes = {"terminal": True, "cwd": self.spec.workdir}
            (
                await self._runc_exec(
                    argv, self._account(user), changes, f"--console-socket={path}"
                )
            ).close()
            with listener.accept()[0] as line:  # runc has sent it by the time that it returns.
                _, [descriptor], _, _ = socket.recv_fds(line, 4096, 1)
        return await NativeTerminal.open(descriptor)

    async def written(self) -> int:
        """Through the keeper, since some of the files are other users'."""
        script = 'exec 2>/dev/null; du -sk -- "$0" | cut -f1; du -s --inodes -- "$0" | cut -f1'
        argv, (ours, theirs) = ["/bin/sh", "-c", script, str(self._enclosure.folder)], os.pipe()
        with os.fdopen(ours, "rb") as answer:
            with os.fdopen(theirs, "wb"):
                await self._enclosure.runtime.keeper.run("program", *[theirs] * 3, argv=argv)
            counts = zip(answer.read().split(), (1024, BYTES_PER_FILE), strict=False)
        return max((int(count) * unit for count, unit in counts), default=0)

    async def _runc_exec(
        self, argv: Sequence[str], user: str, changes: Mapping[str, object], *options: str
    ) -> Process:
        enclosure = self._enclosure
        process = {**oci.process(self.spec, argv, enclosure.name), **changes}
        process["user"] = await enclosure.request.call("identify", user=user)
        description = enclosure.folder / f"shell-{next(enclosure.numbers)}.json"
        description.write_text(json.dumps(process))
        command = [*enclosure.runc, "exec", "--detach", f"--process={description}", *options]
        command.append(enclosure.container("agent"))

        async def launch(*stdio: int) -> bool:
            return not await enclosure.runtime.keeper.run("program", *stdio, argv=command)

        return await PipedProcess.start(launch)

    async def destroy(self) -> None:
        await self._enclosure.request.close()
        if self.passage:  # Not before: without its rules, the sandbox's network is open.
            await self.passage.close()
        self._enclosure.link.close()


class _VerifierView(_View):
    """Each of its shells is a container of its own, so that none depends on another's life."""

    _view = "verifier"

    async def open_shell(self, user: str) -> Process:
        name = f"verifier-{next(self._enclosure.numbers)}"
        return await self._start_container(name, SHELL_ARGV, user)

    async def open_terminal(self, argv: Sequence[str], user: str | int | None) -> Terminal:
        raise SandboxError("a verifier has no terminal")

    async def destroy(self) -> None:
        """Its processes end with the agent's sandbox."""
        self._enclosure.is_aligned = False
