"""The channel to a sandbox: a shell kept open, which runs one command at a time."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from importlib import resources
from typing import Protocol

from seatrial.sandboxes.output import CappedOutput

STDOUT, STDERR = 1, 2
# `-p` keeps the image's BASH_ENV and exported functions away from the shell, not from commands.
SHELL_ARGV = ("bash", "-p")
_SUPERVISOR = resources.files(__package__).joinpath("supervisor.bash").read_bytes()
_LINE_LIMIT = 64


class Process(Protocol):
    """A program in a sandbox, as a provider connects it."""

    ended: asyncio.Future[None]
    """Done once the program has ended. Its children may still hold its output open."""
    closed: bool

    def write(self, data: bytes) -> None: ...

    async def read(self) -> tuple[int, bytes] | None:
        """The next piece of `STDOUT` or `STDERR`, or None when both are closed."""

    def close(self) -> None: ...


class MarkedStream:
    """Splits a stream into output and the short lines that begin with a mark."""

    def __init__(self, mark: bytes, output: CappedOutput, lines_due: int) -> None:
        self._mark, self._output, self._lines_due = mark, output, lines_due
        self._pending = b""
        self.lines: list[bytes] = []

    @property
    def complete(self) -> bool:
        return len(self.lines) == self._lines_due

    def feed(self, data: bytes) -> None:
        data = self._pending + data
        while not self.complete:
            output, mark, rest = data.partition(self._mark)
            line, newline, following = rest.partition(b"\n")
            if not mark or (not newline and len(line) > _LINE_LIMIT):
                held_back = max(0, len(data) - len(self._mark) + 1)  # Perhaps the start of a mark.
                self._output.write(data[:held_back])
                self._pending = data[held_back:]
                return
            self._output.write(output)
            if not newline:
                self._pending = mark + line
                return
            self.lines.append(line)
            data = following
        self._pending = b""

    def flush(self) -> None:
        self._output.write(self._pending)
        self._pending = b""


class Command:
    """One command's progress, as its shell has reported it so far."""

    def __init__(
        self, text: str, cwd: str, env: Mapping[str, str], *, merged: bool, in_place: bool = False
    ) -> None:
        # Random, so that no output can pass for the shell's report by accident.
        mark = secrets.token_hex(12)
        words = (
            cwd,
            f"exec 2>&1; {text}" if merged else text,
            *(f"{name}={value}" for name, value in env.items()),
        )
        call = b"_st_run %b %b" % (mark.encode(), b" ".join(map(_quote, words)))
        self.request = _in_one_read(b"_st_in_place=1 " * in_place + call)
        self.stdout = CappedOutput()
        self.stderr = self.stdout if merged else CappedOutput()
        self.streams = {
            STDOUT: MarkedStream(mark.encode(), self.stdout, lines_due=2),
            STDERR: MarkedStream(mark.encode(), self.stderr, lines_due=1),
        }

    @property
    def pid(self) -> int | None:
        numbers = self._numbers(0)
        return numbers[0] if numbers else None

    @property
    def exit_code(self) -> int | None:
        numbers = self._numbers(1)
        return numbers[0] if numbers else None

    @property
    def left_shell_clean(self) -> bool:
        return self._numbers(1)[1:] == [0] and self.streams[STDERR].complete

    def flush(self) -> None:
        for stream in self.streams.values():
            stream.flush()

    def _numbers(self, index: int) -> list[int]:
        line = b"".join(self.streams[STDOUT].lines[index : index + 1])
        return [int(word) for word in line[:_LINE_LIMIT].split() if word.isdigit()]


class Shell:
    def __init__(self, process: Process) -> None:
        self.process = process
        process.write(_in_one_read(_SUPERVISOR))

    async def run(self, command: Command) -> None:
        """Returns when the command has ended, or nothing can write to us any more."""
        self.process.write(command.request)
        while not all(stream.complete for stream in command.streams.values()):
            if (piece := await self.process.read()) is None:
                return
            command.streams[piece[0]].feed(piece[1])

    async def linger(self, last_run: asyncio.Task[None]) -> None:
        """Throw away what background processes write, so that they neither block nor die."""
        try:
            await last_run
            self.process.write(b"_st_linger\n")
            while await self.process.read():
                await asyncio.sleep(0.005)  # A background `yes` must not keep us busy.
        finally:
            self.process.close()


def becoming(command: str, cwd: str, env: Mapping[str, str]) -> bytes:
    """Turns a new shell into `command`, which then reads the rest of the shell's input.

    What BASH_ENV prints is dropped, since the output is a protocol's.
    """
    exports = b"".join(b"export -- %b; " % _quote(f"{name}={value}") for name, value in env.items())
    line = b'cd -- %b 2>/dev/null; unset SHLVL; %bexec -a bash "$BASH" -c -- %b 217>&1 >/dev/null\n'
    return line % (_quote(cwd), exports, _quote(f"exec >&217 217>&-; {command}"))


def _in_one_read(code: bytes) -> bytes:
    """Bash reads code from a pipe one byte at a time, unless it is told how much to expect."""
    return b'read -rN %d _st_code && eval "$_st_code"\n%b' % (len(code), code)


def _quote(word: str) -> bytes:
    """One line of plain ASCII, whatever the bytes and the sandbox's locale."""
    raw = word.encode(errors="surrogateescape")
    return b"$'%b'" % re.sub(rb"[^ -&(-\[\]-~]", lambda byte: b"\\x%02x" % byte[0][0], raw)
