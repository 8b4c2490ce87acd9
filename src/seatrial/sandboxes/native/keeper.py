"""The runner's end of the line to the keeper (see `seatrial.keeper`)."""

import asyncio
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import seatrial
from seatrial.errors import SandboxError
from seatrial.keeper import wire

_BOOT = """import sys; sys.path.append(sys.argv[1])
from seatrial.keeper.server import main; main(sys.argv[2], sys.argv[3] == "True")"""
_NO_NAMESPACES = (
    "It needs namespaces and an overlay file system. As an ordinary user, check the sysctls "
    "user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns; and set "
    "SEATRIAL_CACHE_DIR to a folder on a local disk"
)


def python_argv(program: str) -> list[str]:
    """A bare interpreter, whose first argument says where Seatrial is."""
    library = str(Path(seatrial.__file__).parent.parent)
    return [sys.executable, "-I", "-S", "-Xutf8", "-c", program, library]


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


class Request:
    """Lasts until it is closed. The keeper then undoes it."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._turn = asyncio.Lock()
        self._unanswered = 0
        self.descriptors: list[int] = []

    async def answer(self) -> Any:
        await readable(self._peer.fileno())
        reply, self.descriptors = wire.receive(self._peer)
        if reply is None:
            raise SandboxError("the sandbox's helper process has ended")
        if "error" in reply:
            raise SandboxError(reply["error"])
        return reply["result"]

    async def call(self, method: str, *descriptors: int, **arguments: object) -> Any:
        async with self._turn:
            while self._unanswered:  # Those of cancelled calls.
                with suppress(SandboxError):
                    await self.answer()
                self._unanswered -= 1
            with suppress(BrokenPipeError):  # The answer says why it has hung up.
                wire.send(self._peer, {"method": method, **arguments}, descriptors)
            try:
                return await self.answer()
            except asyncio.CancelledError:
                self._unanswered += 1
                raise

    async def ended(self) -> None:
        while True:
            await readable(self._peer.fileno())
            if wire.receive(self._peer)[0] is None:
                return

    async def close(self) -> None:
        if self._peer.fileno() >= 0:
            with self._peer:
                self._peer.shutdown(socket.SHUT_WR)
                await self.ended()


class Keeper:
    def __init__(self, launcher: Sequence[str], home: Path, *, own_scope: bool) -> None:
        (home / "running").mkdir(exist_ok=True)
        self.folder = home / "running" / secrets.token_hex(6)
        self._line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [*launcher, *python_argv(_BOOT), str(self.folder), str(own_scope)],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the runner, which then hangs up.
            )

    async def hello(self) -> wire.Message:
        await readable(self._line.fileno())
        if (greeting := wire.receive(self._line)[0]) is None:
            self._log.seek(0)
            cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(f"{cause}. {_NO_NAMESPACES}")
        return greeting

    def request(self, service: str, *descriptors: int, **arguments: object) -> Request:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs:
                message = {"service": service, **arguments}
                wire.send(self._line, message, [theirs.fileno(), *descriptors])
        except OSError as error:
            ours.close()
            raise SandboxError(f"the sandboxes' helper process has ended: {error}") from error
        return Request(ours)

    async def run(self, service: str, *descriptors: int, **arguments: object) -> Any:
        request = self.request(service, *descriptors, **arguments)
        try:
            return await request.answer()
        finally:
            await request.close()

    async def close(self) -> None:
        with self._line, self._log:
            self._line.shutdown(socket.SHUT_WR)
            await asyncio.to_thread(self._process.wait)
