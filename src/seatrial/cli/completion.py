"""`seatrial completion`."""

import argparse
from typing import Any

import shtab

from seatrial.cli.arguments import commands_of, make_parser
from seatrial.jobs.agents import BUILT_IN_NAMES
from seatrial.jobs.settings import CHOICES
from seatrial.tasks.remote.references import NAMED

_WORDS = {"agent": BUILT_IN_NAMES, **CHOICES}
_NAMES = " ".join(("starter", *NAMED))
_NAME_OR_PATH = {
    "bash": "_seatrial_names_and_files",
    "zsh": f"{{compadd {_NAMES}; _files}}",
    "fish": f"{_NAMES} {shtab.FILE['fish']}",
    "preamble": {"bash": f'_seatrial_names_and_files() {{ compgen -f -W "{_NAMES}" -- "$1"; }}'},
}


def main(arguments: dict[str, Any]) -> int:
    for command in commands_of(parser := make_parser()).values():
        _add_hints(command)
    script = shtab.complete(parser, arguments["shell"])
    print(script.replace('"(*):', '"*:'))  # Or Zsh would complete only the first of several jobs.
    return 0


def _add_hints(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.dest in _WORDS:
            action.choices = _WORDS[action.dest]
        elif action.metavar in ("DIR", "JOB", "JOBS_DIR"):
            vars(action)["complete"] = shtab.DIRECTORY
        elif action.metavar == "DATASET":
            vars(action)["complete"] = _NAME_OR_PATH
        elif action.metavar in ("FILE", "PATH"):
            vars(action)["complete"] = shtab.FILE
        elif action.metavar == "MODEL":  # With no action here, Zsh only lists the options.
            vars(action)["complete"] = {"zsh": "{false}"}
        if action.nargs == "?":
            action.nargs = None  # Or Bash would never move on to the next one.
