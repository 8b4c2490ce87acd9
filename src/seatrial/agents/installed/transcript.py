"""From a program's records to ATIF. The agent can write them, so nothing in them is trusted."""

from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from seatrial.agents import atif

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
_READ_LIMIT, _LINE_LIMIT = 512 << 20, 32 << 20
_DEPTH_LIMIT = 32  # Indenting deeper JSON multiplies its size.


class Part(msgspec.Struct):
    type: str = ""
    text: str | None = None


def text_of(content: str | list[Part] | None) -> str:
    if isinstance(content, list):
        return "\n".join(f"[{part.type}]" if part.text is None else part.text for part in content)
    return content or ""


class Transcript(ABC):
    def __init__(self, agent: atif.Agent) -> None:
        self._trajectory = atif.Trajectory(agent=agent)
        self._callers: dict[str, atif.Step] = {}
        # By step, and joined at the end: one reply may be spread over any number of records.
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._thoughts: dict[int, list[str]] = defaultdict(list)

    @abstractmethod
    def take(self, line: bytes) -> None:
        """Add what one record tells. Raises `msgspec.DecodeError` for one of another shape."""

    def read(self, folder: Path, instruction: str) -> atif.Trajectory:
        room = _READ_LIMIT
        for path in sorted(folder.rglob("*.jsonl")):
            with suppress(OSError), path.open("rb") as file:
                while room > 0 and (line := file.readline(_LINE_LIMIT)):
                    room -= len(line) + 256  # A flood of short lines costs time too.
                    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                        self.take(line)
        steps = self._trajectory.steps
        if not steps:
            self._trajectory.add("user", instruction)
        for step in steps:
            step.message += "\n".join(filter(None, self._texts[step.step_id]))
            step.reasoning_content = "\n".join(filter(None, self._thoughts[step.step_id])) or None
        steps.sort(key=lambda step: step.timestamp)  # Sub-agents have files of their own.
        for number, step in enumerate(steps, 1):
            step.step_id = number
        return self._trajectory

    def add(self, source: atif.Source, text: str, time: datetime, *, aside: bool) -> atif.Step:
        step = self._trajectory.add(source, text, time)
        step.extra = {"is_sidechain": True} if aside else None
        return step

    def add_text(self, step: atif.Step, text: str = "", reasoning: str = "") -> None:
        self._texts[step.step_id].append(text)
        self._thoughts[step.step_id].append(reasoning)

    def add_call(self, step: atif.Step, call_id: str, name: str, arguments: bytes) -> None:
        call = atif.ToolCall(call_id, name, {})
        try:
            parsed = msgspec.json.decode(arguments, type=atif.Json)
            _check_depth(parsed, _DEPTH_LIMIT)
            call.arguments = parsed
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            call.extra = {"raw_arguments": arguments.decode(errors="replace")}
        step.tool_calls = step.tool_calls or []
        step.tool_calls.append(call)
        self._callers[call_id] = step

    def add_result(self, call_id: str, text: str) -> None:
        if step := self._callers.get(call_id):
            step.observation = step.observation or atif.Observation([])
            step.observation.results.append(atif.Result(call_id, text))


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, room - 1)
