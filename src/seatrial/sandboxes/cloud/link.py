"""A private socket on this machine that leads to the engine on a leased one."""

import asyncio
import inspect
import itertools
import re
import secrets
import shlex
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakSet

from seatrial.errors import SandboxError
from seatrial.gateway import tunnel
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.cloud import line
from seatrial.sandboxes.cloud.fleet import Fleet, Machine
from seatrial.sandboxes.docker.container import LABEL

_TICK_SEC, _OVERDUE_SEC, _DIAL_SEC = 0.25, 15, 120
# The cloud's own agent listens on the machine, and runs commands outside every container.
_BOOT = """
set -e
for bridge in docker0 br-+; do
  rule="-I INPUT -i $bridge -p tcp --syn -j REJECT"
  iptables $rule || iptables-legacy $rule
done
for image in {images}; do
  docker image inspect "$image" >/dev/null 2>&1 || docker pull --quiet "$image" >&2 && break
done
engine=${{DOCKER_HOST:-unix:///var/run/docker.sock}}
docker container inspect {name} >/dev/null 2>&1 ||
  docker run --detach --pull=never --name={name} --label={label}={name} --network=host \\
    --volume="${{engine#unix://}}:{socket}" --env=SECRET={secret} --env=ADDRESS={address} \\
    --log-driver=json-file --entrypoint=python "$image" -I -S -c {program} >&2
until docker logs {name} 2>/dev/null | grep .; do
  docker top {name} >/dev/null || {{ docker logs {name}; exit 1; }}
  sleep 0.1
done
"""
_PROGRAM = """
import sys
sys.modules[{name!r}] = tunnel = type(sys)({name!r})
exec({tunnel!r}, vars(tunnel))
exec({line!r})
"""


class Link:
    def __init__(self, fleet: Fleet, machine: Machine) -> None:
        self._fleet, self.machine = fleet, machine
        self._secret, self._line = secrets.token_hex(32), line.Line()
        self._work = Background()
        self._last_word = 0.0
        """When the far end was last heard on a carrier that has since failed."""
        self.deadlines: WeakSet[asyncio.Timeout] = WeakSet()

    @asynccontextmanager
    async def open(self, images: Sequence[str]) -> AsyncIterator[None]:
        """The far end runs in the first of `images` that can be had."""
        await self._fleet.patiently(partial(self._fleet.cloud.start_engine, self.machine.id))
        port = await self._fleet.patiently(partial(self._boot, images))
        with tempfile.TemporaryDirectory(prefix="seatrial-") as folder:
            listener = socket.socket(socket.AF_UNIX)
            self.socket = f"{folder}/engine.sock"
            listener.bind(self.socket)
            listener.listen(512)
            listener.setblocking(False)
            self._work.start(self._serve(listener, port))
            try:
                yield
            finally:
                await self.close()

    async def close(self) -> None:
        await self._work.cancel()

    async def _boot(self, images: Sequence[str]) -> int:
        program = _PROGRAM.format(
            name=tunnel.__name__, tunnel=inspect.getsource(tunnel), line=inspect.getsource(line)
        )
        script = _BOOT.format(
            images=shlex.join(images),
            name=self.machine.name,
            label=LABEL,
            socket=line.ENGINE_SOCKET,
            secret=self._secret,
            address=self._fleet.cloud.listens_on,
            program=shlex.quote(program),
        )
        status, output, complaint = await self._fleet.cloud.run(self.machine.id, script)
        if status == 0:
            return int(output)
        # A registry's rate limit is waited out like the cloud's.
        kind = (
            ConnectionError if re.search("too ?many ?requests", complaint, re.I) else SandboxError
        )
        raise kind(f"cannot prepare the machine: {complaint[-2000:].strip()}")

    async def _serve(self, listener: socket.socket, port: int) -> None:
        """When it ends, so does every connection, and the trial learns that its sandbox is gone."""
        connections = tunnel.Tunnel(self._line.write)

        async def accept() -> None:
            for number in itertools.count():
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                connections.open(number, connection)

        with listener:
            async with Background() as work:
                work.start(connections.receive(self._line.incoming, socket.socket))
                work.start(accept())
                work.start(self._hold_deadlines())
                try:
                    await self._stay_connected(port)
                except SandboxError as error:
                    self._fleet.notify(f"Lost the machine {self.machine.name}: {error}")

    async def _hold_deadlines(self) -> None:
        """An outage must not be scored as an agent's or a verifier's slowness."""
        while True:
            before = time.monotonic()
            await asyncio.sleep(_TICK_SEC)
            heard, now = self._line.last_heard, time.monotonic()
            if heard == self._last_word or now - heard > _OVERDUE_SEC:
                for deadline in list(self.deadlines):
                    with suppress(RuntimeError):  # It has fired, or its block has ended.
                        if when := deadline.when():
                            deadline.reschedule(when + now - before)

    async def _stay_connected(self, port: int) -> None:
        async def call() -> None:
            heard = self._line.last_heard
            with suppress(ConnectionError):
                dialling = self._fleet.cloud.dial(self.machine.id, port, self._secret)
                async with asyncio.timeout(_DIAL_SEC) as limit, dialling as carrier:
                    limit.reschedule(None)
                    await self._line.run_on(carrier)
                    self._last_word = self._line.last_heard
            if self._line.last_heard == heard:
                raise ConnectionError("the machine does not answer")

        while True:
            await self._fleet.patiently(call)
