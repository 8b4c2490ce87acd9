"""The `seatrial` command. Each subcommand is imported only when it runs, to start quickly."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from seatrial.cli.parsing import parse
from seatrial.cli.text import say
from seatrial.errors import SeatrialError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    command, arguments = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A task's text may not fit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = _load(command).main(arguments)
        sys.stdout.flush()
    except SeatrialError as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As with `| head`.
        _drop_output()
        return 141
    except OSError as error:  # Such as a full disk under `>FILE`.
        say(f"error: {command} could not finish: {error}")
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return 1
    return status


def _drop_output() -> None:
    """Or Python would try to write it once more at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _load(command: str) -> ModuleType:
    """Modules last to the end, so the collector is spared all its passes over them."""
    gc.disable()
    module = import_module(f"seatrial.cli.{command}")
    gc.freeze()
    gc.enable()
    return module
