"""Finding the processes that belong to a command, in order to kill them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class _Process:
    pid: int
    parent: int
    group: int
    background: bool


def survey_script(command_pid: int) -> str:
    """Stops the command, so that it starts nothing more, and lists the sandbox's processes.

    A command starts with /dev/null open for reading and writing. A shell opens it anew, for
    reading alone, for what it starts with `&`. That tells a background job from the rest.
    """
    return f"""
        exec 2>/dev/null
        kill -STOP -- -{command_pid}
        for process in /proc/[0-9]*; do
          stat= flags=2
          read -r -d '' stat <$process/stat
          [[ $process/fd/0 -ef /dev/null ]] && {{ read -r; read -r _ flags; }} <$process/fdinfo/0
          stat=(${{stat##*) }})
          echo "${{process#/proc/}} ${{stat[1]}} ${{stat[2]}} $((!(flags & 3)))"
        done
    """


def kill_script(command_pid: int, survey: bytes, *, spare_background: bool) -> str:
    rows = (line.split() for line in survey.splitlines())
    processes = [
        _Process(int(row[0]), int(row[1]), int(row[2]), row[3] == b"1")
        for row in rows
        if len(row) == 4 and all(word.isdigit() for word in row)
    ]
    victims = set(_victims(command_pid, processes, spare_background))
    if not spare_background:
        return _signal("KILL", {command_pid, -command_pid, *victims})
    spared = {each.pid for each in processes if each.group == command_pid} - {command_pid, *victims}
    # In this order, since the kernel hangs up on a group that loses its leader while stopped.
    return _signal("KILL", victims) + _signal("CONT", spared) + _signal("KILL", {command_pid})


def _signal(name: str, pids: set[int]) -> str:
    return f"kill -{name} -- {' '.join(map(str, pids))}\n"


def _victims(command_pid: int, processes: list[_Process], spare_background: bool) -> Iterator[int]:
    children = defaultdict(list)
    for process in processes:
        orphaned_member = process.group == command_pid and process.parent <= 1
        children[command_pid if orphaned_member else process.parent].append(process)
    pending = [command_pid]
    while pending:
        for child in children.pop(pending.pop(), []):
            if not (spare_background and (child.background or child.parent <= 1)):
                pending.append(child.pid)
                yield child.pid
