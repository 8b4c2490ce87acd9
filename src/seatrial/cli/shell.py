"""`seatrial shell`: a terminal inside a task, for its author."""

import asyncio
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from seatrial.cli.settings import settle
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import say
from seatrial.errors import UsageError
from seatrial.jobs.services import Services
from seatrial.jobs.settings import Settings
from seatrial.jobs.visiting import visit
from seatrial.sandboxes import Sandbox, transfer
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.terminal import Terminal
from seatrial.tasks import Step, Task


def main(arguments: dict[str, Any]) -> int:
    settings, selection = settle(arguments)
    selection.require_none_broken()
    if len(selection.tasks) != 1:
        raise UsageError(f"that is {len(selection.tasks)} tasks; choose one with -t")
    return run_until_signal(_open(settings, selection.tasks[0]))


def _without_verifier(step: Step) -> Step:
    """Nothing is graded. One with services or GPUs decides the provider, and never starts early."""
    own = step.verifier_environment
    if own and (own.compose_file or own.config.gpus):
        return step
    return replace(step, verifier_environment=None)


async def _open(settings: Settings, task: Task) -> int:
    task = replace(task, steps=tuple(map(_without_verifier, task.steps)))
    async with AsyncExitStack() as held:
        held.push_async_callback((services := Services(settings, say)).close)
        episode = await held.enter_async_context(visit(task, services))
        await episode.next_step()
        sandbox, step = episode.sandbox, task.steps[0]
        tests = step.tests or (task.path / "tests",)
        for source, target in [(step.solution, "/solution"), *((t, "/tests") for t in tests)]:
            await transfer.upload(sandbox, source, target, only=task.files(source))
        say(f"{task.id} on {episode.env}, with /solution and /tests. `exit` removes it.")
        if sys.stdin.isatty():
            await _converse(sandbox, step.agent.user)
            return 0
        script = await asyncio.to_thread(sys.stdin.buffer.read)
        result = await sandbox.exec(os.fsdecode(script), user=step.agent.user)
        sys.stdout.buffer.write(result.stdout_bytes)
        sys.stderr.buffer.write(result.stderr_bytes)
        return result.exit_code


async def _converse(sandbox: Sandbox, user: str | int | None) -> None:
    # A background job would keep the terminal open, so the shell's end is announced.
    script = 'export TERM=$1; bash; printf %s "$2"'
    ending = f"\x1b]seatrial;{os.urandom(8).hex()}\x07"
    argv = ["bash", "-c", script, "bash", os.environ.get("TERM", "xterm"), ending]
    with closing(await sandbox.open_terminal(argv, user)) as terminal:
        await terminal.resize(os.get_terminal_size(sys.stdin.fileno()))
        with _keyboard_goes_to(terminal):
            while output := await terminal.read():
                shown, ended, _ = output.partition(ending.encode())
                sys.stdout.buffer.write(shown)
                sys.stdout.flush()
                if ended:
                    break


@contextmanager
def _keyboard_goes_to(terminal: Terminal) -> Iterator[None]:
    loop, keyboard, resizes = asyncio.get_running_loop(), sys.stdin.fileno(), Background()
    before = termios.tcgetattr(keyboard)
    tty.setraw(keyboard, termios.TCSANOW)
    loop.add_reader(keyboard, lambda: terminal.write(os.read(keyboard, 1 << 16)))
    loop.add_signal_handler(
        signal.SIGWINCH, lambda: resizes.start(terminal.resize(os.get_terminal_size(keyboard)))
    )
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        loop.remove_reader(keyboard)
        termios.tcsetattr(keyboard, termios.TCSANOW, before)
