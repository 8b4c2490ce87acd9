"""Each guest's nftables rules. The numbers are those of linux/netfilter/nf_tables.h."""

import socket
import struct
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network

from seatrial.keeper.netlink import APPEND, CREATE, Netlink, attribute, message, records
from seatrial.keeper.network import ENGINE_RANGE, GATEWAY

PROXY_PORT, DNS_PORT = 1, 53
_NETFILTER, _TABLES, _LOG = 12, 10, 4
_NEW_TABLE, _DELETE_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 2, 3, 6
_SOURCE, _DESTINATION = 12, 16  # Offsets in an IPv4 header.
_LOG_GROUP = 1
_PROTOCOLS = {socket.IPPROTO_TCP: "tcp", socket.IPPROTO_UDP: "udp", socket.IPPROTO_ICMP: "icmp"}
# Each chain's type, hook and priority.
_CHAINS = {"in": ("nat", 0, -100), "through": ("filter", 2, 0), "out": ("nat", 4, 100)}


class Firewall(Netlink):
    def __init__(self, uplink: str) -> None:
        super().__init__(_NETFILTER)
        self._uplink = uplink

    def enforce(self, table: str, networks: Sequence[IPv4Network], mode: str) -> None:
        """Replace the guest's rules, in one step."""
        changes = [*_removal(table), _change(_NEW_TABLE, attribute(1, table))]
        for name, (kind, hook, priority) in _CHAINS.items():
            place = _fields(hook, priority)
            chain = (
                attribute(1, table) + attribute(3, name) + attribute(4, place) + attribute(7, kind)
            )
            changes.append(_change(_NEW_CHAIN, chain))
        for network in networks:
            for name, *steps in self._rules(network, mode):
                rule = attribute(1, table) + attribute(2, name) + attribute(4, b"".join(steps))
                changes.append(_change(_NEW_RULE, rule, APPEND))
        self._commit(changes)

    def remove(self, table: str) -> None:
        self._commit(_removal(table))

    def _rules(self, network: IPv4Network, mode: str) -> Iterator[tuple[str, *tuple[bytes, ...]]]:
        sent, received = _address(_SOURCE, network), _address(_DESTINATION, network)
        tcp, udp = _protocol(socket.IPPROTO_TCP), _protocol(socket.IPPROTO_UDP)
        reset, drop = _step("reject", _fields(1)), _step("immediate", _fields(0, _DROP))
        yield "out", sent, _step("masq", b"")
        if mode == "public":
            yield "through", received, _arrived_not_on(self._uplink), drop  # From another guest.
            # Another gateway's guests must not be looked for outside.
            yield "through", sent, _address(_DESTINATION, IPv4Network(ENGINE_RANGE)), drop
            return
        yield "in", sent, udp, _port(DNS_PORT), _hand_to(DNS_PORT)
        yield "in", sent, tcp, _port(DNS_PORT), _hand_to(DNS_PORT)
        if mode != "no-network":  # There, even the handshake must fail.
            yield "in", sent, tcp, _hand_to(PROXY_PORT)
        # What is left, connections from a looser phase among it, goes no further.
        at_once = attribute(1, _LOG_GROUP.to_bytes(2)) + attribute(4, (1).to_bytes(2))
        yield "through", sent, _step("log", at_once)
        yield "through", sent, tcp, reset
        yield "through", sent, _step("reject", _fields(0, b"\x0d"))  # ICMP: it is prohibited.
        yield "through", received, tcp, reset
        yield "through", received, drop

    def _commit(self, changes: list[bytes]) -> None:
        begin, end = (message(kind, 0, _header(0, _TABLES)) for kind in (16, 17))
        self.send(b"".join([begin, *changes, end]))


class Refusals(Netlink):
    """The packets that the firewall has logged."""

    def __init__(self) -> None:
        super().__init__(_NETFILTER)
        bind, copy_headers = attribute(1, b"\x01"), attribute(2, struct.pack(">IBx", 64, 2))
        self.send(message(_LOG << 8 | 1, 0, _header(0, _LOG_GROUP) + bind + copy_headers))

    def read(self) -> Iterator[tuple[str, str, str, int | None]]:
        """The source, protocol, destination and port of some that are waiting."""
        try:
            data = self.socket.recv(1 << 16, socket.MSG_DONTWAIT)
        except OSError:  # None are, or so many that the kernel has dropped some.
            return
        for _, body in records(data, "IH10x"):
            packet = dict(records(body[4:], "HH")).get(9, b"")
            if len(packet) >= 20:
                protocol = _PROTOCOLS.get(packet[9], str(packet[9]))
                port = int.from_bytes(packet[(packet[0] & 15) * 4 :][2:4])
                source, destination = map(socket.inet_ntoa, (packet[12:16], packet[16:20]))
                yield source, protocol, destination, port if protocol in ("tcp", "udp") else None


def _header(family: int, resource: int) -> bytes:
    return struct.pack(">BxH", family, resource)


def _change(kind: int, body: bytes, flags: int = 0) -> bytes:
    flags |= 0 if kind == _DELETE_TABLE else CREATE
    return message(_TABLES << 8 | kind, flags, _header(socket.AF_INET, 0) + body)


def _removal(table: str) -> list[bytes]:
    """Making it first means that it is there to remove."""
    return [_change(kind, attribute(1, table)) for kind in (_NEW_TABLE, _DELETE_TABLE)]


def _fields(*values: int | bytes | None) -> bytes:
    """Attributes numbered from 1, in the order of the header file."""
    return b"".join(
        attribute(kind, value.to_bytes(4, signed=True) if isinstance(value, int) else value)
        for kind, value in enumerate(values, 1)
        if value is not None
    )


_DROP = _fields(None, _fields(0))


def _step(name: str, fields: bytes) -> bytes:
    return attribute(1, attribute(1, name) + attribute(2, fields))


def _is(value: bytes, *, negated: bool = False) -> bytes:
    """Compares register 1, which the step before it has loaded."""
    return _step("cmp", _fields(1, int(negated), _fields(value)))


def _address(offset: int, network: IPv4Network) -> bytes:
    mask = _step("bitwise", _fields(1, 1, 4, _fields(network.netmask.packed), _fields(bytes(4))))
    return _step("payload", _fields(1, 1, offset, 4)) + mask + _is(network.network_address.packed)


def _protocol(number: int) -> bytes:
    return _step("meta", _fields(1, 16)) + _is(bytes([number]))


def _port(number: int) -> bytes:
    return _step("payload", _fields(1, 2, 2, 2)) + _is(number.to_bytes(2))


def _arrived_not_on(device: str) -> bytes:
    return _step("meta", _fields(1, 6)) + _is(device.encode().ljust(16, b"\0"), negated=True)


def _hand_to(port: int) -> bytes:
    address = _step("immediate", _fields(1, _fields(socket.inet_aton(GATEWAY))))
    number = _step("immediate", _fields(2, _fields(port.to_bytes(2))))
    return address + number + _step("nat", _fields(1, socket.AF_INET, 1, None, 2))
