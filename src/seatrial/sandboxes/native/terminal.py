"""A terminal whose controlling side runc has handed to us."""

import asyncio
import os
import termios
from contextlib import suppress

from seatrial.sandboxes.native.keeper import readable


class NativeTerminal:
    def __init__(self, descriptor: int, keys: asyncio.WriteTransport) -> None:
        self._descriptor, self._keys = descriptor, keys

    @classmethod
    async def open(cls, descriptor: int) -> "NativeTerminal":
        # runc turns off the return before each new line, as it expects a second terminal outside.
        settings = termios.tcgetattr(descriptor)
        settings[1] |= termios.ONLCR
        termios.tcsetattr(descriptor, termios.TCSANOW, settings)
        copy = os.fdopen(os.dup(descriptor), "wb", buffering=0)
        keys, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, copy)
        return cls(descriptor, keys)

    def write(self, data: bytes) -> None:
        self._keys.write(data)

    async def read(self) -> bytes:
        await readable(self._descriptor)
        with suppress(OSError):  # How a terminal ends.
            return os.read(self._descriptor, 1 << 16)
        return b""

    async def resize(self, size: os.terminal_size) -> None:
        termios.tcsetwinsize(self._descriptor, (size.lines, size.columns))

    def close(self) -> None:
        self._keys.abort()
        os.close(self._descriptor)
