"""The gateway's listeners, and the requests that it takes from the runner on standard input."""

import asyncio
import fcntl
import json
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from ipaddress import IPv4Network, ip_address

from seatrial.gateway import dns
from seatrial.gateway.firewall import DNS_PORT, PROXY_PORT, Firewall, Refusals
from seatrial.gateway.guest import Guest
from seatrial.gateway.proxy import Proxy
from seatrial.keeper.network import GATEWAY, OUR_RANGE, Routing

_CONNECTION_LIMIT = 512  # For each guest, so that none can use up the others' descriptors.
_SIOCGIFADDR = 0x8915
Service = Callable[[Guest, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def main() -> None:
    """The last two arguments are the device that leads outside, and the name server there."""
    asyncio.run(Gateway(*sys.argv[-2:]).serve())


class Gateway(asyncio.DatagramProtocol):
    def __init__(self, uplink: str, name_server: str) -> None:
        self._guests: dict[str, Guest] = {}
        self._firewall, self._refusals, self._routing = Firewall(uplink), Refusals(), Routing()
        self._resolver = dns.Resolver(name_server)

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(FileExistsError):
            self._routing.add_address(1, GATEWAY)
        self._datagrams, _ = await loop.create_datagram_endpoint(lambda: self, (GATEWAY, DNS_PORT))
        services: dict[int, Service] = {
            PROXY_PORT: Proxy(self._resolver, self._is_forbidden).serve,
            DNS_PORT: self._answer_over_tcp,
        }
        for port, service in services.items():
            await asyncio.start_server(partial(self._accept, service), GATEWAY, port, backlog=1024)
        loop.add_reader(self._refusals.socket, self._note_refusals)
        requests = asyncio.StreamReader(limit=1 << 24)
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
        async for line in requests:
            request = json.loads(line)
            try:
                reply = {"result": await getattr(self, request.pop("action"))(**request)}
            except Exception as error:
                reply = {"error": repr(error)}
            print(json.dumps(reply), flush=True)

    async def admit(self, guest: str, networks: dict[str, str | None]) -> None:
        self._guests[guest] = Guest([IPv4Network(network) for network in networks])
        await self.enforce(guest, "no-network", [])
        for network, address in networks.items():
            if address:
                self._routing.add_address(_device_in(IPv4Network(network)), address)

    async def enforce(self, guest: str, mode: str, hosts: list[str]) -> None:
        self._note_refusals()
        found = self._guests[guest]
        found.set_policy(mode, hosts)
        self._firewall.enforce(guest, found.networks, mode)
        if mode == "denylist":  # So that these cannot be reached by address either.
            names = (name for name in found.names if dns.is_name(name))
            lookups = (self._resolver.look_up(found, name) for name in names)
            await asyncio.gather(*lookups, return_exceptions=True)

    async def report(self, guest: str) -> list[dict[str, object]]:
        self._note_refusals()
        return self._guests[guest].report()

    async def dismiss(self, guest: str) -> None:
        self._guests.pop(guest).hang_up()
        self._firewall.remove(guest)

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        async def answer(guest: Guest) -> None:
            self._datagrams.sendto(await self._resolver.answer(guest, data, over_tcp=False), addr)

        self._work_for(addr[0], answer)

    def _accept(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        source = (writer.get_extra_info("peername") or ["0.0.0.0"])[0]
        if work := self._work_for(source, lambda guest: service(guest, reader, writer)):
            work.add_done_callback(lambda _: writer.close())
        else:
            writer.close()

    def _work_for(
        self, source: str, action: Callable[[Guest], Awaitable[None]]
    ) -> asyncio.Task[None] | None:
        """Start work that a change of the guest's policy cancels."""
        guest = self._owner(source)
        if guest is None or len(guest.connections) >= _CONNECTION_LIMIT:
            return None

        async def attempt() -> None:
            with suppress(OSError, EOFError, IndexError):  # A peer hung up, or sent nonsense.
                await action(guest)

        work = asyncio.create_task(attempt())
        guest.connections.add(work)
        work.add_done_callback(guest.connections.discard)
        return work

    async def _answer_over_tcp(
        self, guest: Guest, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        while query := await dns.read_frame(reader):
            writer.write(dns.frame(await self._resolver.answer(guest, query, over_tcp=True)))
            await writer.drain()

    def _note_refusals(self) -> None:
        for source, protocol, destination, port in self._refusals.read():
            if guest := self._owner(source):
                guest.note(protocol, destination, port, False)

    def _owner(self, address: str) -> Guest | None:
        return next((guest for guest in self._guests.values() if guest.owns(address)), None)

    def _is_forbidden(self, address: str) -> bool:
        """Whatever a policy allows, the proxy is no way to a cloud's metadata or another guest."""
        parsed = ip_address(address)
        local = parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified
        return local or parsed in IPv4Network(OUR_RANGE) or self._owner(address) is not None


def _device_in(network: IPv4Network) -> int:
    with closing(socket.socket()) as probe:
        for index, name in socket.if_nameindex():
            with suppress(OSError):  # It has no address.
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if ip_address(answer[20:24]) in network:
                    return index
    raise LookupError(f"the gateway has no device in {network}")
