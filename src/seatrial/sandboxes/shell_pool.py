"""A sandbox's open shells: finding one for each command, whatever the agent has done to them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from seatrial.errors import SandboxError
from seatrial.sandboxes import interrupt
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.shell import Command, Process, Shell

ROOT = "0"  # By number, since the agent may break /etc/passwd.
_IDLE_SHELL_PATIENCE_SEC, _INTERRUPT_TIMEOUT_SEC = 3, 30


class ShellPool:
    def __init__(self, open_shell: Callable[[str], Awaitable[Process]]) -> None:
        self._open_shell = open_shell
        self._idle: defaultdict[str, list[Shell]] = defaultdict(list)
        self._open: list[Process] = []
        self._expected: str | None = None
        self.readers = Background()
        """They are cancelled when it closes."""

    def add(self, user: str, process: Process) -> None:
        """A shell that the provider has started in its own way."""
        self._idle[user].append(Shell(self._keep(process)))

    async def expect(self, user: str) -> None:
        """Start a shell ahead of the first command, which is likely to be this user's."""
        with suppress(SandboxError):  # That command reports it.
            self.add(user, await self._open_shell(user))
            self._expected = user

    async def open(self, user: str) -> Process:
        """A new one, which closes with the rest."""
        return self._keep(await self._open_shell(user))

    async def run(self, command: Command, user: str) -> None:
        expected, self._expected = self._expected, None
        if expected and expected != user:  # The audit could take it for a process of the agent's.
            for shell in self._idle.pop(expected, []):
                shell.process.close()
        # The agent may have killed an idle shell, or be killing new ones as they come.
        for _ in range(len(self._idle[user]) + 3):
            try:
                idle = self._idle[user]
                shell = idle.pop() if idle else Shell(await self.open(user))
            except SandboxError as error:
                cause = str(error)
                continue
            await self._run_in(shell, command, user)
            if command.pid is not None:
                return
            command.flush()
            cause = (bytes(command.stdout) + bytes(command.stderr)).decode(errors="replace")
        cause = cause.strip()[-1000:] or "it ended at once"
        raise SandboxError(f"cannot start bash in the sandbox: {cause}")

    async def kill(self, command: Command, user: str, *, spare_background: bool) -> None:
        if command.pid is None or command.exit_code is not None:
            return
        # A sandbox too broken for this reports it with the next command.
        for seconds in (_IDLE_SHELL_PATIENCE_SEC, _INTERRUPT_TIMEOUT_SEC):
            with suppress(TimeoutError, SandboxError):
                async with asyncio.timeout(seconds):
                    survey = await self._run_script(interrupt.survey_script(command.pid), user)
                    found = bytes(survey.stdout).decode(errors="replace")
                    kill = interrupt.kill_script(
                        command.pid, found, spare_background=spare_background
                    )
                    await self._run_script(kill, ROOT)
                    return
            self._idle.clear()  # The command may have stopped them.

    async def close(self) -> None:
        await self.readers.cancel()
        for process in self._open:
            process.close()
        self._idle.clear()

    def _keep(self, process: Process) -> Process:
        self._open = [*(each for each in self._open if not each.closed), process]
        return process

    async def _run_script(self, script: str, user: str) -> Command:
        await self.run(command := Command(script, "/", {}, merged=False, in_place=True), user)
        return command

    async def _run_in(self, shell: Shell, command: Command, user: str) -> None:
        reading = self.readers.start(shell.run(command))
        try:
            await asyncio.wait((reading, shell.process.ended), return_when="FIRST_COMPLETED")
            if not reading.done():
                await asyncio.wait([reading], timeout=0.1)  # What the shell wrote last.
            if command.pid is not None and command.exit_code is None:
                # It has killed its shell. Its status is lost, but it may still be at work.
                await self._await_end(command.pid, user)
                await asyncio.wait([reading], timeout=0.1)
        finally:
            if command.pid is None:
                await _await_pid(command, shell, reading)
            if command.left_shell_clean:
                self._idle[user].append(shell)
            else:
                self.readers.start(shell.linger(reading))

    async def _await_end(self, pid: int, user: str) -> None:
        while (await self._run_script(f"[[ -d /proc/{pid} ]]", user)).exit_code != 1:
            await asyncio.sleep(0.1)


async def _await_pid(command: Command, shell: Shell, reading: asyncio.Task[None]) -> None:
    """If we were interrupted, the request is on its way: learn which process to kill."""
    for _ in range(200):
        if command.pid is not None or reading.done() or shell.process.ended.done():
            return
        await asyncio.sleep(0.01)
