"""Connections between a sandbox's network and the host, which open no route between the two."""

import asyncio
import shlex
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import TYPE_CHECKING

from seatrial.errors import SandboxError
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.shell import STDOUT, Process

if TYPE_CHECKING:
    from seatrial.sandboxes.base import Sandbox

# One sandbox must not use up the descriptors that all trials share.
CONNECTION_LIMIT = 256
ProtocolFactory = Callable[[], asyncio.BaseProtocol]


@asynccontextmanager
async def serve(sandbox: "Sandbox", protocol_factory: ProtocolFactory) -> AsyncIterator[int]:
    loop, work = asyncio.get_running_loop(), Background()
    live: dict[socket.socket, asyncio.Transport | None] = {}

    async def adopt(connection: socket.socket) -> None:
        live[connection], _ = await loop.connect_accepted_socket(protocol_factory, connection)

    def accept(connection: socket.socket) -> None:
        for closed in [each for each in live if each.fileno() < 0]:
            del live[closed]
        if len(live) < CONNECTION_LIMIT:
            live[connection] = None
            work.start(adopt(connection))
        else:
            connection.close()

    try:
        async with AsyncExitStack() as stack:
            try:
                port = await stack.enter_async_context(sandbox.listen(accept))
            except OSError as error:
                raise SandboxError(f"cannot listen in the sandbox: {error}") from error
            yield port
    finally:
        await work.finish()
        for transport in filter(None, live.values()):
            transport.abort()


async def carry(
    sandbox: "Sandbox",
    host: str,
    port: int,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    address = shlex.quote(f"/dev/tcp/{host}/{port}")
    script = f"exec 3<>{address} || exit; {{ cat >&3; kill $$; }} <&0 &>/dev/null & exec cat <&3"
    with closing(writer), closing(await sandbox.spawn(script)) as process:
        async with Background() as work:
            directions = map(work.start, (_inwards(reader, process), _outwards(process, writer)))
            await asyncio.wait(list(directions), return_when="FIRST_COMPLETED")


async def _inwards(reader: asyncio.StreamReader, process: Process) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            process.write(data)


async def _outwards(process: Process, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while piece := await process.read():
            if piece[0] == STDOUT:
                writer.write(piece[1])
                await writer.drain()
