"""An asciicast as screens of plain text, so that no escape sequence reaches the browser."""

import json
from contextlib import suppress
from math import ceil
from typing import Any

from seatrial.errors import UsageError

_FRAME_SEC, _MOST_FRAMES, _MOST_CHARACTERS = 0.05, 2_000, 1_000_000
_UNREADABLE = (KeyError, OverflowError, RecursionError, TypeError, ValueError)


def replay(cast: bytes) -> dict[str, Any]:
    """Each frame has its time, and the rows that it changes."""
    from seatrial.agents.terminus.emulator import Emulator

    first, *lines = cast.split(b"\n")
    try:
        header = json.loads(first)
        width, height = min(int(header["width"]), 400), min(int(header["height"]), 200)
    except _UNREADABLE:
        raise UsageError("the recording is not an asciicast of version 2") from None
    bursts = _bursts(lines)
    # Emulation is slow, so of a flood only the end is shown.
    is_long = sum(len(text) for _, text in bursts) > _MOST_CHARACTERS
    most = _MOST_CHARACTERS // len(bursts) if is_long else _MOST_CHARACTERS
    screen, shown, frames = Emulator(width, height, lambda answer: None), [""] * height, []
    for time, text in bursts:
        screen.feed(text[-most:].encode(errors="replace"))
        screen.scrolled.clear()
        rows = list(map(screen.row, range(height)))
        if changed := {y: row for y, row in enumerate(rows) if row != shown[y]}:
            frames.append((time, changed))
        shown = rows
    return {"width": width, "height": height, "frames": frames}


def _bursts(lines: list[bytes]) -> list[tuple[float, str]]:
    """Typing starts a new one, so that even quick commands can be stepped through."""
    bursts: list[tuple[float, list[str]]] = []
    for line in lines:
        with suppress(*_UNREADABLE):  # The last may be half written.
            time, kind, text = json.loads(line)
            if kind == "i" or not bursts or time - bursts[-1][0] > _FRAME_SEC:
                bursts.append((float(time), []))
            if kind == "o":
                bursts[-1][1].append(str(text))
    size = ceil(len(bursts) / _MOST_FRAMES) or 1
    groups = [bursts[start : start + size] for start in range(0, len(bursts), size)]
    return [(g[-1][0], "".join(text for _, texts in g for text in texts)) for g in groups]
