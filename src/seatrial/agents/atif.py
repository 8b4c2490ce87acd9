"""The part of the Agent Trajectory Interchange Format (ATIF) that our agents write."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from seatrial.models import Reply, Usage


class Agent(msgspec.Struct):
    name: str
    version: str
    model_name: str
    tool_definitions: list[dict[str, Any]]


class ToolCall(msgspec.Struct, omit_defaults=True):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]
    extra: dict[str, Any] | None = None


class Result(msgspec.Struct):
    source_call_id: str
    content: str


class Observation(msgspec.Struct):
    results: list[Result]


class Metrics(msgspec.Struct):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class FinalMetrics(msgspec.Struct):
    total_prompt_tokens: int
    total_cached_tokens: int
    total_completion_tokens: int
    total_steps: int


class Step(msgspec.Struct, omit_defaults=True):
    step_id: int
    timestamp: datetime
    source: Literal["system", "user", "agent"]
    message: str
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None


class Trajectory(msgspec.Struct, kw_only=True):
    schema_version: str = "ATIF-v1.8"
    session_id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    agent: Agent
    steps: list[Step] = msgspec.field(default_factory=list)
    final_metrics: FinalMetrics | None = None

    def add(self, source: Literal["system", "user", "agent"], message: str) -> Step:
        self.steps.append(Step(len(self.steps) + 1, datetime.now(UTC), source, message))
        return self.steps[-1]

    def add_reply(self, reply: Reply) -> Step:
        step, usage = self.add("agent", reply.text), reply.usage
        step.reasoning_content = reply.reasoning
        step.metrics = Metrics(usage.input_tokens, usage.cached_tokens, usage.output_tokens)
        step.tool_calls = [
            ToolCall(call.id, call.name, call.arguments)
            if call.arguments is not None
            else ToolCall(call.id, call.name, {}, extra={"raw_arguments": call.raw_arguments})
            for call in reply.tool_calls
        ] or None
        return step

    def write(self, logs_dir: Path, usage: Usage, redact: Callable[[str], str]) -> None:
        self.final_metrics = FinalMetrics(
            usage.input_tokens, usage.cached_tokens, usage.output_tokens, len(self.steps)
        )
        text = msgspec.json.format(msgspec.json.encode(self)).decode()
        logs_dir.mkdir(parents=True, exist_ok=True)
        partial = logs_dir / "trajectory.json.partial"
        partial.write_text(redact(text) + "\n", encoding="utf-8")
        partial.replace(logs_dir / "trajectory.json")
