"""The `seatrial` command. Each subcommand is imported only when it runs, to start quickly."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from seatrial.cli.arguments import make_parser
from seatrial.cli.text import say
from seatrial.errors import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(make_parser().parse_args(argv))
    try:
        status: int = import_module(f"seatrial.cli.{arguments.pop('command')}").main(arguments)
        sys.stdout.flush()
    except UsageError as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
