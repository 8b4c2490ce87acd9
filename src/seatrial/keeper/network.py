"""Network namespaces: one router that pasta connects to the host, and a link to it for each guest.

The rules live in the router, so a guest cannot get around them, even with raw sockets.
"""

import socket
import struct
from contextlib import suppress

from seatrial.keeper import linux
from seatrial.keeper.netlink import CREATE, REPLACE, Netlink, attribute, message

# From the range set aside for benchmarks, so that it hides no host that a task might need.
ROUTER = "198.19.0.1"
UPLINK = "198.19.0.2"
RESOLVER = "198.19.0.3"
GATEWAY = "198.19.0.4"
OUR_RANGE = "198.19.0.0/16"
ENGINE_RANGE = "198.19.128.0/17"
GUEST_SLOTS = 1 << 14
_GUESTS = ("198.19.64.0", 18)
_LINK_LOCAL = ("169.254.0.0", 16)
UPLINK_DEVICE = "uplink"
_MTU = 65520

_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE, _NEW_RULE = 16, 20, 24, 32
_MAIN_TABLE = 254


def guest_address(slot: int) -> str:
    return socket.inet_ntoa((int.from_bytes(socket.inet_aton(_GUESTS[0])) + slot).to_bytes(4))


def isolate() -> "Routing":
    """Move to a new network namespace that has only loopback."""
    linux.unshare(linux.NEW_NET)
    routing = Routing()
    routing.raise_link(1)
    with suppress(FileNotFoundError):  # As on Docker, only loopback has IPv6, if the kernel does.
        linux.write_text("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")
    return routing


def become_router() -> None:
    routing = isolate()
    linux.write_text("/proc/sys/net/ipv4/ip_forward", "1")
    linux.write_text("/proc/sys/net/ipv4/conf/all/rp_filter", "1")  # No posing as another guest.
    linux.write_text("/proc/sys/net/ipv4/conf/default/rp_filter", "1")
    routing.add_address(1, ROUTER)  # On a host with no routes, pasta ignores `--address`.
    routing.allow_from(1, UPLINK_DEVICE)
    routing.allow_from(2, "lo")
    routing.prohibit(3, *_GUESTS)
    routing.prohibit(4, *_LINK_LOCAL)
    routing.prohibit(5, UPLINK, 32)


def become_guest(router: int | None, slot: int) -> None:
    """Move to a new network namespace, linked to the namespace `router` if there is one."""
    if router is None:
        isolate()
    else:
        linux.setns(router, linux.NEW_NET)
        outer = Routing()
        inner = isolate()
        index = 1000 + slot
        inner.add_pair(index, router)
        outer.raise_link(index)
        inner.add_address(index, guest_address(slot))
        inner.add_default_route(index, ROUTER)
        outer.add_host_route(index, guest_address(slot))
    # Docker sets these two: any user may ping, and listen on any port.
    linux.write_text("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    last_group = min(linux.mapped_ids(), 2**31) - 1
    linux.write_text("/proc/sys/net/ipv4/ping_group_range", f"0 {last_group}")


def _link(index: int, up: bool) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, up, up)


def _route(prefix: int, *, scope: int = 0, kind: int = 1, flags: int = 0) -> bytes:
    """The header of a route, and of a rule, whose `kind` is its action."""
    return struct.pack("8BI", socket.AF_INET, prefix, 0, 0, _MAIN_TABLE, 0, scope, kind, flags)


class Routing(Netlink):
    """Links, addresses, routes and rules. Attribute numbers are those of rtnetlink(7)."""

    def __init__(self) -> None:
        super().__init__(socket.NETLINK_ROUTE)

    def raise_link(self, index: int) -> None:
        self._request(_NEW_LINK, 0, _link(index, up=True))

    def add_pair(self, index: int, peer_namespace: int) -> None:
        name, mtu, info, namespace, info_kind, info_data, veth_peer = 3, 4, 18, 28, 1, 2, 1
        peer = _link(index, up=False) + attribute(name, f"guest{index}")
        peer += attribute(mtu, _MTU) + attribute(namespace, peer_namespace)
        pair = attribute(info_kind, b"veth") + attribute(info_data, attribute(veth_peer, peer))
        own = _link(index, up=True) + attribute(name, "eth0") + attribute(mtu, _MTU)
        self._request(_NEW_LINK, CREATE, own + attribute(info, pair))

    def add_address(self, index: int, address: str) -> None:
        local = 2
        header = struct.pack("4BI", socket.AF_INET, 32, 0, 0, index)
        self._request(_NEW_ADDRESS, CREATE, header + attribute(local, socket.inet_aton(address)))

    def add_default_route(self, index: int, address: str) -> None:
        device, gateway, on_link = 4, 5, 4
        way = attribute(device, index) + attribute(gateway, socket.inet_aton(address))
        self._request(_NEW_ROUTE, CREATE, _route(0, flags=on_link) + way)

    def add_host_route(self, index: int, address: str) -> None:
        destination, device, link_scope = 1, 4, 253
        way = attribute(destination, socket.inet_aton(address)) + attribute(device, index)
        self._request(_NEW_ROUTE, CREATE | REPLACE, _route(32, scope=link_scope) + way)

    def allow_from(self, rank: int, device: str) -> None:
        input_device, priority = 3, 6
        match = attribute(input_device, device) + attribute(priority, rank)
        self._request(_NEW_RULE, CREATE, _route(0) + match)

    def prohibit(self, rank: int, network: str, prefix: int) -> None:
        destination, priority, prohibit = 1, 6, 8
        match = attribute(destination, socket.inet_aton(network)) + attribute(priority, rank)
        self._request(_NEW_RULE, CREATE, _route(prefix, kind=prohibit) + match)

    def _request(self, kind: int, flags: int, body: bytes) -> None:
        self.send(message(kind, flags, body))
