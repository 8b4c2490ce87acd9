"""A sandbox that is a Docker container."""

import asyncio
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from seatrial.errors import SandboxError, TransferError
from seatrial.sandboxes import transfer
from seatrial.sandboxes.base import Fetched, Sandbox, SandboxSpec
from seatrial.sandboxes.docker.engine import Engine, EngineError, Exchange
from seatrial.sandboxes.shell import SHELL_ARGV, STDERR, STDOUT, Process


class _Exec:
    def __init__(self, exchange: Exchange) -> None:
        self._reader, self._writer = exchange.reader, exchange.writer
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.closed = False

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def read(self) -> tuple[int, bytes] | None:
        try:
            stream, size = struct.unpack(">B3xI", await self._reader.readexactly(8))
            return STDOUT if stream == STDOUT else STDERR, await self._reader.readexactly(size)
        except (OSError, asyncio.IncompleteReadError):
            self.close()
            return None

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._writer.close()
            self.ended.set_result(None)


class DockerSandbox(Sandbox):
    def __init__(self, spec: SandboxSpec, engine: Engine, name: str) -> None:
        super().__init__(spec)
        self._engine = engine
        self._path = f"/containers/{name}"

    async def open_shell(self, user: str) -> Process:
        streams = dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
        request = {"Cmd": SHELL_ARGV, "User": user, "WorkingDir": "/", **streams}
        created = await self._engine.call("POST", f"{self._path}/exec", body=request)
        start = f"/exec/{created['Id']}/start"
        async with self._engine.exchange("POST", start, body={}, upgrade=True) as exchange:
            return _Exec(exchange)

    async def put_archive(self, archive: IO[bytes]) -> None:
        try:
            await self._engine.call("PUT", f"{self._path}/archive", {"path": "/"}, archive)
        except SandboxError as error:
            raise TransferError(f"cannot copy files to the sandbox: {error}") from error

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        try:
            async with self._engine.exchange("GET", f"{self._path}/archive", {"path": path}) as got:
                async for chunk in got.chunks():
                    archive.write(chunk)
                    if archive.tell() > limit:
                        return "too_large"
            return "ok"
        except SandboxError as error:
            # The status is the same for a missing container, and 500 for a file on the way.
            absent = ("Could not find the file", "not a directory", "too many l")
            if isinstance(error, EngineError) and any(text in str(error) for text in absent):
                return "missing"
            raise TransferError(f"cannot copy {path} from the sandbox: {error}") from error

    async def verifier_view(self, private: Sequence[str]) -> Sandbox:
        await transfer.reset_folders(self, private)
        return _VerifierView(self.spec, self._engine, self._path.rpartition("/")[2])

    async def destroy(self) -> None:
        with suppress(SandboxError):  # It was never made, or the engine has gone with it.
            await self._engine.call("DELETE", self._path, {"force": "1", "v": "1"})


class _VerifierView(DockerSandbox):
    """It has shells of its own, since the agent may have meddled with those that it could see."""

    async def destroy(self) -> None:
        """Its processes end with the agent's sandbox."""
