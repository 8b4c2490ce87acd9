"""A sandbox's program, reached through pipes that it inherits from us."""

import asyncio
import os
import select
from collections.abc import Awaitable, Callable

from seatrial.errors import SandboxError
from seatrial.sandboxes.native.keeper import readable
from seatrial.sandboxes.shell import STDERR, STDOUT


class PipedProcess(asyncio.Protocol):
    def __init__(self, stdout: int, stderr: int) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.closed = False
        self._stdin: asyncio.WriteTransport | None = None
        self._outputs = {stdout: STDOUT, stderr: STDERR}
        self._poll = select.epoll(2)
        for descriptor in self._outputs:
            self._poll.register(descriptor, select.EPOLLIN)

    @classmethod
    async def start(cls, launch: Callable[[int, int, int], Awaitable[bool]]) -> "PipedProcess":
        """`launch` gets the three standard streams, and writes the cause there if it fails."""
        (their_in, stdin), (stdout, their_out), (stderr, their_err) = (
            os.pipe(),
            os.pipe(),
            os.pipe(),
        )
        process = cls(stdout, stderr)
        try:
            try:
                process._stdin, _ = await asyncio.get_running_loop().connect_write_pipe(
                    lambda: process, os.fdopen(stdin, "wb", buffering=0)
                )
                started = await launch(their_in, their_out, their_err)
            finally:
                for descriptor in (their_in, their_out, their_err):
                    os.close(descriptor)
            if not started:
                cause = (await process.read() or (STDERR, b"it gave no reason"))[1]
                raise SandboxError(cause.decode(errors="replace").strip())
        except BaseException:
            process.close()
            raise
        return process

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set_result(None)  # Only the program itself holds its standard input.

    def write(self, data: bytes) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(data)

    async def read(self) -> tuple[int, bytes] | None:
        while self._outputs:
            await readable(self._poll.fileno())
            for descriptor, _ in self._poll.poll(0, 1):
                if data := os.read(descriptor, 1 << 16):
                    return self._outputs[descriptor], data
                self._forget(descriptor)
        return None

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            if self._stdin and not self._stdin.is_closing():
                self._stdin.abort()
            for descriptor in list(self._outputs):
                self._forget(descriptor)
            self._poll.close()

    def _forget(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        del self._outputs[descriptor]
        os.close(descriptor)
