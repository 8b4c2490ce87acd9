"""What runs on the terminal, as the sandbox's /proc tells it."""

import re
from contextlib import suppress
from dataclasses import dataclass

from seatrial.errors import SandboxError
from seatrial.sandboxes import Sandbox, interrupt
from seatrial.sandboxes.base import ROOT

_PATIENCE_SEC = 10
_SIGTSTP = 20  # Linux's number, whatever the host is.
_LIST = """
    for file in /proc/[0-9]*/stat; do
      [[ $file == /proc/@($$|$PPID)/stat ]] || { read -r stat <$file && echo "$stat"; }
    done 2>/dev/null; true
"""
_STAT = re.compile(
    r"^(\d+) \((.*)\) ([^ZX]) (\d+) (\d+) (\d+) -?\d+ (-?\d+)(?: \S+){24} (\d+) ", re.M
)


@dataclass(frozen=True)
class Process:
    name: str
    state: str
    parent: int
    group: int
    session: int
    foreground_group: int
    """Of its terminal."""
    ignored_signals: int


Processes = dict[int, Process]


async def survey(sandbox: Sandbox) -> Processes | None:
    """The living ones. None if the agent has left the sandbox in no state to tell."""
    with suppress(SandboxError):
        listing = await sandbox.exec(_LIST, cwd="/", timeout=_PATIENCE_SEC)
        return {
            int(pid): Process(name, state, *map(int, numbers))
            for pid, name, state, *numbers in _STAT.findall(listing.stdout)
        } or None
    return None


def foreground(processes: Processes, shell: int) -> Processes:
    group = processes[shell].foreground_group if shell in processes else None
    return {pid: each for pid, each in processes.items() if each.group == group}


def only_bash_waits(processes: Processes, shell: int) -> bool:
    """It may be a nested one."""
    found = [(each.name, each.state) for each in foreground(processes, shell).values()]
    return found == [("bash", "S")]


async def halt(sandbox: Sandbox, shell: int) -> None:
    """Kill the foreground command, but for its servers, and let no shell read another key.

    The shells are stopped for good: if they died, the kernel would hang up on those servers.
    """
    processes = await survey(sandbox) or {}
    on_terminal = {pid: each for pid, each in processes.items() if each.session == shell}
    shells = [shell, *(pid for pid, each in on_terminal.items() if _is_shell(pid, each))]
    await _as_root(sandbox, f"kill -STOP {' '.join(map(str, shells))}")

    front = foreground(await survey(sandbox) or {}, shell)
    if not (command := {pid: each for pid, each in front.items() if not _is_shell(pid, each)}):
        return
    found = await _as_root(sandbox, interrupt.survey_script(front[min(command)].group))
    kills = [
        interrupt.kill_script(pid, found, spare_background=True)
        for pid, each in command.items()
        if each.parent > 1 and each.parent not in command and pid not in interrupt.servers_in(found)
    ]
    await _as_root(sandbox, f"{''.join(kills)}kill -CONT {' '.join(map(str, command))}")


def _is_shell(pid: int, process: Process) -> bool:
    """An interactive one, as opposed to a script: C-z does not suspend it."""
    ignores_suspend = bool(process.ignored_signals >> _SIGTSTP - 1 & 1)
    return pid == process.group and process.name.endswith("sh") and ignores_suspend


async def _as_root(sandbox: Sandbox, script: str) -> str:
    with suppress(SandboxError):
        done = await sandbox.exec(script, cwd="/", user=ROOT, timeout=_PATIENCE_SEC, in_place=True)
        return done.stdout
    return ""
