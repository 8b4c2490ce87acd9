"""A program on a terminal inside a sandbox."""

import os
from typing import Protocol


class Terminal(Protocol):
    def write(self, data: bytes) -> None: ...

    async def read(self) -> bytes:
        """Empty once the terminal has closed."""

    async def resize(self, size: os.terminal_size) -> None: ...

    def close(self) -> None: ...
