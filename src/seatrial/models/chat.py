"""The wire format of OpenAI's chat completions: lenient on the way in, strict on the way out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from seatrial.models.endpoint import Endpoint
from seatrial.models.usage import Usage

Json = dict[str, Any]
Ending = Literal["complete", "cut_off", "garbled", "context_overflow", "refusal"]

ENDINGS: dict[str | None, Ending] = {"length": "cut_off", "content_filter": "refusal"}
SERVER_FAULTS = {"abort", "error", "insufficient_system_resource"}
# A surrogate pair, a lone surrogate (the group), or any other escape.
JSON_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json

    def definition(self) -> Json:
        return {"type": "function", "function": vars(self)}


@dataclass(frozen=True)
class ToolCall:
    id: str
    """Unique in its conversation."""
    name: str
    arguments: Json | None
    """None when `raw_arguments` is not a JSON object."""
    raw_arguments: str


@dataclass(frozen=True)
class Reply:
    ending: Ending
    """`garbled`: the server could not parse the model's tool call, and kept it from us."""
    text: str = ""
    reasoning: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    rejection: str | None = None
    """The server's message, where it sent an error in place of the model's words."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct):
    id: str | int | None = None
    function: _Function | None = None


class _Part(msgspec.Struct):
    text: str | None = None


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: Json
    finish_reason: str | None = None


class _TokenDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Tokens(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    prompt_cache_hit_tokens: int | None = None

    def usage(self) -> Usage:
        details = self.prompt_tokens_details or _TokenDetails()
        cached = details.cached_tokens or self.prompt_cache_hit_tokens or 0
        return Usage(self.prompt_tokens or 0, cached, self.completion_tokens or 0, calls=1)


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Tokens | None = None


class Conversation:
    """A history that strict servers accept, whatever the model has said."""

    def __init__(self, system_prompt: str, tools: Sequence[Tool]) -> None:
        self._tools = [tool.definition() for tool in tools]
        self._messages: list[Json] = [{"role": "system", "content": system_prompt}]
        self._call_ids: set[str] = set()

    def add_user(self, text: str) -> None:
        if self._messages[-1]["role"] == "tool":  # Some chat templates demand strict turns.
            self._add_assistant({}, "", [])
        if self._messages[-1]["role"] == "user":
            self._messages[-1]["content"] += f"\n\n{text}"
        else:
            self._messages.append({"role": "user", "content": text})

    def add_result(self, call: ToolCall, text: str) -> None:
        self._messages.append({"role": "tool", "tool_call_id": call.id, "content": text})

    def request(self, endpoint: Endpoint) -> bytes:
        body = {"model": endpoint.model, "messages": self._messages, "tools": self._tools}
        return msgspec.json.encode({**endpoint.params, **body})

    def add_reply(self, body: str) -> Reply | None:
        """Add the completion in a response's body. None if it holds no completion."""
        # A lone surrogate has no UTF-8 form, so it is kept as the text of its escape.
        body = JSON_ESCAPE.sub(lambda escape: "\\" + escape[0] if escape[1] else escape[0], body)
        try:
            completion = msgspec.json.decode(body, type=_Completion, strict=False)
            choice = completion.choices[0]
            message = msgspec.convert(choice.message, _Message)
        except msgspec.DecodeError:
            return None
        if choice.finish_reason in SERVER_FAULTS:
            return None

        text = message.content or message.refusal or ""
        if isinstance(text, list):
            text = "".join(part.text or "" for part in text)
        calls = [self._read_call(call) for call in message.tool_calls or ()]
        self._add_assistant(choice.message, text, calls)
        reasoning = message.reasoning_content or message.reasoning
        return Reply(
            ending="refusal" if message.refusal else ENDINGS.get(choice.finish_reason, "complete"),
            text=text,
            reasoning=reasoning if isinstance(reasoning, str) else None,
            tool_calls=calls,
            usage=(completion.usage or _Tokens()).usage(),
        )

    def _read_call(self, call: _Call) -> ToolCall:
        call_id, serial = str(call.id or ""), len(self._call_ids)
        while not call_id or call_id in self._call_ids:
            call_id, serial = f"call{serial:05}", serial + 1  # Mistral wants 9 letters and digits.
        self._call_ids.add(call_id)

        function = call.function or _Function()
        raw = function.arguments
        if not isinstance(raw, str):
            raw = msgspec.json.encode(raw).decode()
        try:
            arguments = msgspec.json.decode(raw, type=Json)
        except (msgspec.DecodeError, RecursionError):
            arguments = None
        return ToolCall(call_id, function.name or "", arguments, raw)

    def _add_assistant(self, received: Json, text: str, calls: Sequence[ToolCall]) -> None:
        # Unknown fields go back as they came: providers keep reasoning and its signatures there.
        message = {key: value for key, value in received.items() if value not in (None, [])}
        message["role"] = "assistant"
        if not text.strip():
            message["content"] = None if calls else "(no reply)"
        if calls:
            message["tool_calls"] = list(map(_resendable, calls, received["tool_calls"]))
        self._messages.append(message)


def _resendable(call: ToolCall, received: Mapping[str, object]) -> Json:
    """Servers check the names and parse the arguments of past calls, and fail on bad ones."""
    extras = {key: value for key, value in received.items() if key != "index" and value is not None}
    function = {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed",
        "arguments": "{}" if call.arguments is None else call.raw_arguments,
    }
    return {**extras, "id": call.id, "type": "function", "function": function}
