"""Printing text that a task or an agent may have written."""

import re
import sys

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """With no escape sequence that a terminal would act on."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    """Progress goes to standard error, and results to standard output."""
    print(printable(text), file=sys.stderr, flush=True)
