"""The resolver: it passes on only the questions that a guest's policy allows."""

import asyncio
import re
import secrets
import socket
import struct
from contextlib import closing

from seatrial.gateway.guest import Guest

_A, _INTERNET = 1, 1
_ASKS_RECURSION, _SERVER_FAILURE, _NO_SUCH_NAME = 0x0100, 0x8182, 0x8183
_TIMEOUT_SEC = 4
_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}", re.ASCII)


def is_name(text: str) -> bool:
    return len(text) < 254 and _NAME.fullmatch(text) is not None


class Resolver:
    def __init__(self, upstream: str) -> None:
        self._upstream = (upstream, 53)

    async def answer(self, guest: Guest, query: bytes, *, over_tcp: bool) -> bytes:
        """Raises `IndexError` for a query that is cut short."""
        labels, end = _read_name(query, 12)
        name, question = b".".join(labels).decode("latin-1").lower(), query[12 : end + 4]
        allowed = is_name(name) and name.count(".") == len(labels) - 1 and guest.allows_name(name)
        guest.note("dns", name, None, allowed)
        flags = _NO_SUCH_NAME
        if allowed:
            try:
                return query[:2] + (await self._ask(guest, name, question, over_tcp))[2:]
            except (OSError, EOFError):
                flags = _SERVER_FAILURE
        return query[:2] + struct.pack(">5H", flags, 1, 0, 0, 0) + question

    async def look_up(self, guest: Guest, name: str) -> set[str]:
        labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        await self._ask(guest, name, labels + struct.pack(">xHH", _A, _INTERNET), over_tcp=False)
        return guest.addresses[name]

    async def _ask(self, guest: Guest, name: str, question: bytes, over_tcp: bool) -> bytes:
        """Only the question goes out, so a query can carry nothing else past the policy."""
        query = secrets.token_bytes(2) + struct.pack(">5H", _ASKS_RECURSION, 1, 0, 0, 0) + question
        async with asyncio.timeout(_TIMEOUT_SEC):
            if over_tcp:
                reader, writer = await asyncio.open_connection(*self._upstream)
                with closing(writer):
                    writer.write(frame(query))
                    reply = await read_frame(reader)
            else:
                with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as line:
                    line.connect(self._upstream)
                    line.send(query)
                    reply = await asyncio.get_running_loop().sock_recv(line, 1 << 16)
        guest.addresses[name].update(_addresses(reply))
        return reply


def frame(packet: bytes) -> bytes:
    return len(packet).to_bytes(2) + packet


async def read_frame(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(2)))


def _read_name(packet: bytes, position: int) -> tuple[list[bytes], int]:
    """Its labels up to any pointer, and the position after it."""
    labels: list[bytes] = []
    while length := packet[position]:
        if length >= 0xC0:
            return [*labels, b"(pointer)"], position + 2
        labels.append(packet[position + 1 : position + 1 + length])
        position += 1 + length
    return labels, position + 1


def _addresses(reply: bytes) -> list[str]:
    found = []
    try:
        position = _read_name(reply, 12)[1] + 4
        for _ in range(int.from_bytes(reply[6:8])):
            position = _read_name(reply, position)[1] + 10
            kind, length = struct.unpack_from(">H6xH", reply, position - 10)
            if kind == _A:
                found.append(socket.inet_ntoa(reply[position : position + length]))
            position += length
    except (IndexError, OSError, struct.error):
        pass  # It was truncated, and the guest will ask again over TCP.
    return found
