"""The runner's end of the line to a job's network gateway (see `seatrial.gateway`)."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec

from seatrial.errors import SandboxError
from seatrial.sandboxes.shell import STDOUT, Process
from seatrial.tasks import Policy

Network = Literal["open", "filtered", "none"]
BOOT = "import sys; sys.path.append(sys.argv[1]); from seatrial.gateway.server import main; main()"


def network_kind(policies: Sequence[Policy]) -> Network:
    """Only a filtered network needs the gateway."""
    modes = {policy.mode for policy in policies}
    return "open" if modes == {"public"} else "none" if modes == {"no-network"} else "filtered"


class NetworkEvent(msgspec.Struct, frozen=True):
    mode: str
    protocol: str
    host: str
    port: int | None
    allowed: bool
    count: int


class Gateway:
    """Started when a sandbox first needs it, and again if it has died."""

    def __init__(self, launch: Callable[[], Awaitable[Process]]) -> None:
        self._launch = launch
        self._line: _Line | None = None
        self._starting = asyncio.Lock()

    async def passage(self) -> "Passage":
        async with self._starting:
            if self._line is None or self._line.process.ended.done():
                await self.close()
                self._line = _Line(await self._launch())
        return Passage(self._line)

    async def close(self) -> None:
        if self._line:
            await self._line.close()


class Passage:
    """One sandbox's way through the gateway, with its sidecars."""

    def __init__(self, line: "_Line") -> None:
        self._line, self._name = line, secrets.token_hex(6)
        self._policy: Policy | None = None
        self.log: list[NetworkEvent] = []

    async def open(self, networks: Mapping[str, str | None], policy: Policy) -> None:
        """For these ranges, each with the address that the gateway must take there, if any."""
        await self._ask("admit", networks=networks)
        await self.set_policy(policy)

    async def set_policy(self, policy: Policy) -> None:
        if policy != self._policy:
            await self._ask("enforce", mode=policy.mode, hosts=policy.hosts)
            self._policy = policy
        await self.read_log()  # Also finds out if the gateway has died, and the network with it.

    async def read_log(self) -> None:
        self.log = msgspec.convert(await self._ask("report"), list[NetworkEvent])

    async def close(self) -> None:
        with suppress(SandboxError):
            await self._ask("dismiss")

    async def _ask(self, action: str, **arguments: object) -> Any:
        return await self._line.ask({"action": action, "guest": self._name, **arguments})


class _Line:
    """A line of JSON each way for each request. Answers come in the order of the requests."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._waiting: list[asyncio.Future[Any]] = []
        self._complaint = b""
        self._listener = asyncio.create_task(self._listen())

    async def ask(self, request: Mapping[str, object]) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(answer)
        self.process.write(msgspec.json.encode(request) + b"\n")
        await asyncio.wait([answer, self._listener], return_when="FIRST_COMPLETED")
        cause = self._complaint.decode(errors="replace").strip() or "it has ended"
        reply = answer.result() if answer.done() else {"error": cause}
        if "error" in reply:
            raise SandboxError(f"the network gateway failed: {reply['error']}")
        return reply["result"]

    async def close(self) -> None:
        self._listener.cancel()
        await asyncio.wait([self._listener])
        self.process.close()

    async def _listen(self) -> None:
        partial = b""
        while piece := await self.process.read():
            if piece[0] == STDOUT:
                *lines, partial = (partial + piece[1]).split(b"\n")
                for line in lines:
                    self._waiting.pop(0).set_result(msgspec.json.decode(line))
            else:
                self._complaint = (self._complaint + piece[1])[-500:]
