"""Netlink, by hand: `ip` and `nft` are not on every host, and pyroute2 takes 200 ms to import."""

import os
import socket
import struct
from collections.abc import Iterator

REPLACE, CREATE, APPEND = 0x100, 0x400, 0x800
_REQUEST, _ERROR = 0x1, 2


def attribute(kind: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        value = struct.pack("I", value)
    payload = value.encode() + b"\0" if isinstance(value, str) else value
    return struct.pack("HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body


def records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """The kind and body of each message or attribute. `header` starts with its length and kind."""
    size = struct.calcsize(header)
    while len(data) >= size:
        length, kind, *_ = struct.unpack_from(header, data)
        yield kind, data[size:length]
        data = data[max(size, length + -length % 4) :]


class Netlink:
    """Speaks to the network namespace that it was opened in."""

    def __init__(self, protocol: int) -> None:
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)

    def send(self, messages: bytes) -> None:
        """The kernel handles them during the call, and answers those that fail."""
        self.socket.send(messages)
        failures = []
        while True:
            try:
                answers = self.socket.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            bodies = (body for kind, body in records(answers, "IH10x") if kind == _ERROR)
            failures += [-struct.unpack_from("i", body)[0] for body in bodies]
        for number in filter(None, failures):
            raise OSError(number, f"cannot set up the network: {os.strerror(number)}")
