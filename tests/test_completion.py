import os
import shlex
import shutil
import subprocess

import pytest
from support import SEATRIAL, seatrial

from seatrial.cli.arguments import commands_of, make_parser

PRESS_TAB = """
    source /dev/stdin
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    [[ $(complete -p seatrial) =~ -F\\ ([^ ]+) ]] && ${BASH_REMATCH[1]}
    echo "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module")
def script():
    return seatrial("completion", "bash", check=True).stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "regrade report resume"),
        ("run t", "tasks terminal_bench_2 terminal_bench_2_1 terminal_bench_4 todo.toml"),
        ("validate st", "starter"),
        ("run starter c", "claude-code codex"),
        ("run starter nop --env d", "daytona docker"),
        ("run starter nop --max-t", "--max-tokens --max-turns"),
        ("run --config to", "todo.toml"),
        ("resume t", "tasks"),
    ],
)
def test_bash_completes(script, tmp_path, typed, offered):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "todo.toml").touch()
    command = ["bash", "-c", PRESS_TAB, "bash", "seatrial", *typed.split()]
    found = subprocess.check_output(command, input=script, text=True, cwd=tmp_path)
    assert sorted(found.split()) == offered.split()


def test_zsh_completes_every_job_of_a_report():
    script = seatrial("completion", "zsh", check=True).stdout
    assert '"*:a job' in script and "name:{false}" in script


def test_the_lines_that_the_help_gives_work(tmp_path):
    lines = seatrial("completion", "--help").stdout.replace("seatrial", shlex.join(SEATRIAL))
    checks = {
        "bash": "{}; complete -p seatrial",
        "zsh": "autoload compinit; compinit -uD; {}\n$precmd_functions; echo $_comps[seatrial]",
        "fish": "{}; complete -c seatrial",
    }
    for shell in filter(shutil.which, checks):
        [line] = (each for each in lines.splitlines() if f"completion {shell}" in each)
        command, env = [shell, "-c", checks[shell].format(line)], {"HOME": str(tmp_path)}
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert "_shtab_seatrial" in done.stdout and not done.stderr


def test_every_command_and_option_has_help():
    commands = commands_of(make_parser())
    actions = [action for command in commands.values() for action in command._actions]
    assert len(actions) > 100 and [action.dest for action in actions if not action.help] == []
    for name, command in commands.items():
        done = seatrial(name, "--help", check=True)
        assert command.description.split()[0] in done.stdout
