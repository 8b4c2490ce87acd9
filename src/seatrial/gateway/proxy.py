"""The proxy: it lets a connection through by its address, or by the name that it opens with."""

import asyncio
import re
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import closing, suppress
from ipaddress import ip_address

from seatrial.gateway.dns import Resolver, is_name
from seatrial.gateway.guest import Guest

_SO_ORIGINAL_DST = 80
_WEB_PORTS = (80, 443)
# Elsewhere the server may be the first to speak, so the wait is short.
_WEB_WAIT_SEC, _OTHER_WAIT_SEC = 30, 0.25
_OPENING_LIMIT = 1 << 16
_TLS_HANDSHAKE = b"\x16"
_HTTP_SO_FAR = re.compile(rb"[A-Z]*$|[A-Z]+ \S*$|[A-Z]+ \S+ (H|HT|HTT|HTTP|HTTP/(?s:.*))?$")


class Proxy:
    def __init__(self, resolver: Resolver, is_forbidden: Callable[[str], bool]) -> None:
        self._resolver, self._is_forbidden = resolver, is_forbidden
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.sni_callback = self._note_server_name
        self._server_names: list[str | None] = []

    async def serve(
        self, guest: Guest, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        original = writer.get_extra_info("socket").getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16)
        port, packed = struct.unpack_from(">2xH4s", original)
        address, opening, name = socket.inet_ntoa(packed), bytearray(), None
        if not guest.lists_address(address):
            seconds = _WEB_WAIT_SEC if port in _WEB_PORTS else _OTHER_WAIT_SEC
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    name = await self._read_name(reader, opening)
        target = await self._route(guest, address, port, name)
        allowed = target is not None and not self._is_forbidden(target)
        guest.note("tcp", name or guest.listed_name_of(address) or address, port, allowed)
        if allowed:
            far_reader, far_writer = await asyncio.open_connection(target, port)
            with closing(far_writer):
                far_writer.write(opening)
                await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async def _route(self, guest: Guest, address: str, port: int, name: str | None) -> str | None:
        """The address to connect to, or None to refuse."""
        allowlist = guest.mode == "allowlist"
        if guest.lists_address(address):
            return address if allowlist else None
        if name is None:
            # Many sites may share an address, so on the web only a name tells which is meant.
            known = guest.listed_name_of(address) is not None
            allowed = (known and port not in _WEB_PORTS) if allowlist else not known
            return address if allowed else None
        if not guest.allows_name(name):
            return None
        if address in guest.addresses[name] or not (allowlist or guest.listed_name_of(address)):
            return address
        # Anyone can claim a name, so the connection goes to where that name really is.
        real = await self._resolver.look_up(guest, name)
        candidates = (each for each in real if allowlist or not guest.lists_address(each))
        return address if address in real else min(candidates, default=None)

    async def _read_name(self, reader: asyncio.StreamReader, opening: bytearray) -> str | None:
        """From a TLS greeting or an HTTP request. `opening` keeps the bytes that were read."""
        while len(opening) < _OPENING_LIMIT and (data := await reader.read(_OPENING_LIMIT)):
            opening += data
            if opening.startswith(_TLS_HANDSHAKE):
                names = self._greet(bytes(opening))
            elif _HTTP_SO_FAR.match(opening):
                head, ended, _ = opening.replace(b"\r", b"").partition(b"\n\n")
                hosts = re.findall(rb"(?im)^host:[ \t]*([^\s:]*)", head)
                names = [b",".join(hosts).decode("latin-1")] if ended else []
            else:
                return None
            if names:
                name = (names[0] or "").lower().rstrip(".")
                return name if is_name(name) and not _is_address(name) else None
        return None

    def _greet(self, greeting: bytes) -> list[str | None]:
        """Has OpenSSL read it. The list is empty if more is to come."""
        self._server_names, incoming = [], ssl.MemoryBIO()
        incoming.write(greeting)
        try:
            self._tls.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
        except ssl.SSLWantReadError:
            return self._server_names
        except ssl.SSLError:  # It has no certificate to go on with.
            pass
        return self._server_names or [None]

    def _note_server_name(self, connection: object, name: str | None, context: object) -> None:
        self._server_names.append(name)


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(text))
    return False


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.transport.abort()
