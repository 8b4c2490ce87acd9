"""One container, through the Engine API."""

import asyncio
import base64
import json
import os
import secrets
import struct
import tarfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import IO, Any

from seatrial.errors import SandboxError, TransferError
from seatrial.sandboxes.base import KILLED, ROOT, Fetched
from seatrial.sandboxes.docker.engine import Engine, EngineError, Exchange
from seatrial.sandboxes.output import CappedOutput, ExecResult
from seatrial.sandboxes.shell import STDERR, STDOUT

LABEL = "seatrial.sandbox"
STREAMS = dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)
_LINK_MODE = 1 << 27  # In Go's file modes.


class AttachedProcess:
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


class DockerTerminal:
    def __init__(self, engine: Engine, path: str, exchange: Exchange) -> None:
        self._engine, self._path, self._exchange = engine, path, exchange

    def write(self, data: bytes) -> None:
        self._exchange.writer.write(data)

    async def read(self) -> bytes:
        with suppress(OSError):
            return await self._exchange.reader.read(1 << 16)
        return b""

    async def resize(self, size: os.terminal_size) -> None:
        with suppress(EngineError):  # Its program has ended.
            await self._engine.change(
                f"{self._path}/resize", h=str(size.lines), w=str(size.columns)
            )

    def close(self) -> None:
        self._exchange.writer.close()


class DockerContainer:
    def __init__(self, engine: Engine, name: str) -> None:
        self.engine, self.name = engine, name
        self.path = f"/containers/{name}"

    async def create(self, description: Mapping[str, object]) -> None:
        labelled = {**description, "Labels": self.engine.labels, "Healthcheck": {"Test": ["NONE"]}}
        await self.engine.change("/containers/create", labelled, name=self.name)

    async def start(self) -> None:
        await self.engine.change(f"{self.path}/start")

    async def remove(self) -> None:
        await self.engine.remove(self.path)

    async def inspect(self) -> Any:
        return await self.engine.call("GET", f"{self.path}/json")

    async def attach(self) -> AttachedProcess:
        query = dict.fromkeys(("stream", "stdin", "stdout", "stderr"), "1")
        async with self.engine.exchange("POST", f"{self.path}/attach", query, upgrade=True) as line:
            return AttachedProcess(line)

    async def spawn(self, argv: Sequence[str], **details: object) -> tuple[str, Exchange]:
        """Gives the path of the `exec`, and the connection to its streams."""
        request = {"Cmd": argv, **STREAMS, **details}
        path = f"/exec/{(await self.engine.call('POST', f'{self.path}/exec', body=request))['Id']}"
        start = {"Tty": details.get("Tty", False)}
        async with self.engine.exchange("POST", f"{path}/start", body=start, upgrade=True) as line:
            return path, line

    async def exec(
        self, command: str, *, user: str | int | None = None, timeout: float | None = None
    ) -> ExecResult:
        """With `sh`, since a sidecar may have no bash. One that has ended gives a failure."""
        argv = ["sh", "-c", 'echo $$; exec sh -c "$0"', command]
        outputs = {STDOUT: CappedOutput(), STDERR: CappedOutput()}
        try:
            account = "" if user is None else str(user)
            path, line = await self.spawn(argv, User=account, AttachStdin=False)
        except EngineError as error:
            if error.status != 409 and "state improper" not in str(error):  # As Podman puts it.
                raise
            return ExecResult(1, b"", b"the service is not running")
        status = None
        with closing(AttachedProcess(line)) as process, suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while piece := await process.read():
                    outputs[piece[0]].write(piece[1])
                while (state := await self.engine.call("GET", f"{path}/json"))["Running"]:
                    await asyncio.sleep(0.02)
                status = state["ExitCode"]
        pid, _, stdout = bytes(outputs[STDOUT]).partition(b"\n")
        if not pid.isdigit():  # It is the runtime's complaint.
            stdout = bytes(outputs[STDOUT])
        elif status is None:
            _, killer = await self.spawn(["sh", "-c", f"kill -9 -{int(pid)}"], User=ROOT)
            with closing(killer.writer):
                await killer.reader.read()
        return ExecResult(
            KILLED if status is None else status, stdout, bytes(outputs[STDERR]), status is None
        )

    async def put_archive(self, archive: IO[bytes]) -> None:
        try:
            await self.engine.call("PUT", f"{self.path}/archive", {"path": "/"}, archive)
        except SandboxError as error:
            raise TransferError(f"cannot copy files to the sandbox: {error}") from error

    async def get_archive(self, path: str, archive: IO[bytes], limit: int) -> Fetched:
        try:
            async with self.engine.exchange("GET", f"{self.path}/archive", {"path": path}) as got:
                header = got.headers[b"x-docker-container-path-stat"]
                stat = json.loads(base64.urlsafe_b64decode(header))  # It takes either alphabet.
                if stat["mode"] & _LINK_MODE:
                    return await self._get_link(path, stat, archive, limit)
                async for chunk in got.chunks():
                    archive.write(chunk)
                    if archive.tell() > limit:
                        return "too_large"
            return "ok"
        except SandboxError as error:
            # The status is the same for a missing container, and 500 for a file on the way.
            absent = (
                "Could not find the file",
                "not a directory",
                "too many l",
                "404: no such file",
            )
            if isinstance(error, EngineError) and any(text in str(error) for text in absent):
                return "missing"
            raise TransferError(f"cannot copy {path} from the sandbox: {error}") from error

    async def _get_link(
        self, path: str, stat: Mapping[str, Any], archive: IO[bytes], limit: int
    ) -> Fetched:
        """Podman would send what a link leads to, and a folder's contents with no top entry."""
        target = stat["linkTarget"].removesuffix("/.") or "/"
        if path.endswith("/."):
            return (
                await self.get_archive(target, archive, limit) if stat.get("isDir") else "missing"
            )
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, target
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(link)
        return "ok"


@asynccontextmanager
async def temporary(
    engine: Engine, role: str, description: Mapping[str, object]
) -> AsyncIterator[DockerContainer]:
    """Created for the block, and not yet started."""
    container = DockerContainer(engine, f"seatrial-{role}-{secrets.token_hex(6)}")
    try:
        await container.create(description)
        yield container
    finally:
        await container.remove()
