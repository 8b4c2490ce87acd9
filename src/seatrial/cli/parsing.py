"""From the words of a command line to its arguments, or to what was meant by a wrong one."""

from collections.abc import Sequence
from typing import Any

from seatrial.cli.arguments import Parser, commands_of, make_parser

# Harbor's options for what is an argument here.
_ARGUMENTS = {
    **dict.fromkeys(("-d", "--dataset", "-p", "--path"), "DATASET"),
    **dict.fromkeys(("-a", "--agent"), "AGENT"),
    **dict.fromkeys(("-m", "--model"), "MODEL"),
}


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name and its arguments. Otherwise it prints help or an error, and exits."""
    parser = make_parser()
    if not words:
        parser.exit(2, parser.format_help())
    if (command := commands_of(parser).get(words[0])) is None:
        parser.parse_args(words[:1])  # Help, the version, or a list of the commands.
        parser.error("the command must come first")
    # Only the command's own parser can take options between its arguments.
    arguments, left_over = command.parse_known_intermixed_args(words[1:])
    if left_over:
        command.error(_explain(command, left_over))
    return words[0], vars(arguments)


def _explain(command: Parser, left_over: list[str]) -> str:
    from difflib import get_close_matches

    # Without its value, which may be a key.
    option = next((word.partition("=")[0] for word in left_over if word.startswith("-")), None)
    if option is None:
        return f"{left_over[0]!r} is one argument too many; an option takes one value each time"
    if _ARGUMENTS.get(option) in {action.metavar for action in command._actions} - {None}:
        return f"there is no option {option}; give {_ARGUMENTS[option]} as an argument, as above"
    known = [name[2:] for name in command._option_string_actions if name.startswith("--")]
    if meant := get_close_matches(option.lstrip("-"), known, 1, 0.65):
        return f"there is no option {option}; the nearest is --{meant[0]}"
    return f"there is no option {option}; `{command.prog} --help` lists them"
