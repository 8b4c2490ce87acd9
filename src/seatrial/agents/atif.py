"""The part of the Agent Trajectory Interchange Format (ATIF) that our agents write."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from seatrial.models import Reply, Usage

Json = dict[str, Any]
Source = Literal["system", "user", "agent"]


class Agent(msgspec.Struct, omit_defaults=True):
    name: str
    version: str
    model_name: str
    tool_definitions: list[Json] | None = None
    extra: Json | None = None


class ToolCall(msgspec.Struct, omit_defaults=True):
    tool_call_id: str
    function_name: str
    arguments: Json
    extra: Json | None = None


class Result(msgspec.Struct, omit_defaults=True):
    source_call_id: str | None
    """Names a call of the same step."""
    content: str


class Observation(msgspec.Struct):
    results: list[Result]


class Metrics(msgspec.Struct, omit_defaults=True):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    cost_usd: float | None = None
    extra: Json | None = None
    prompt_token_ids: list[int] | None = None
    completion_token_ids: list[int] | None = None
    logprobs: list[float] | None = None

    @classmethod
    def of(cls, usage: Usage) -> Self:
        tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
        return cls(*tokens, usage.cost_usd, _extra(usage))


class FinalMetrics(msgspec.Struct, omit_defaults=True):
    total_prompt_tokens: int
    total_cached_tokens: int
    total_completion_tokens: int
    total_steps: int
    total_cost_usd: float | None = None
    extra: Json | None = None


class Step(msgspec.Struct, omit_defaults=True):
    step_id: int
    timestamp: datetime
    source: Source
    message: str
    observation: Observation | None = None
    extra: Json | None = None
    # Only an agent's step may have these.
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    metrics: Metrics | None = None


class Trajectory(msgspec.Struct, kw_only=True):
    schema_version: str = "ATIF-v1.8"
    session_id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    agent: Agent
    steps: list[Step] = msgspec.field(default_factory=list)
    final_metrics: FinalMetrics | None = None
    extra: Json | msgspec.UnsetType = msgspec.UNSET

    def add(self, source: Source, message: str, timestamp: datetime | None = None) -> Step:
        step = Step(len(self.steps) + 1, timestamp or datetime.now(UTC), source, message)
        step.model_name = self.agent.model_name if source == "agent" else None
        self.steps.append(step)
        return step

    def add_boundary(self) -> None:
        step = self.add("system", "The conversation was replaced by a shorter one.")
        step.extra = {"context_management": {"type": "compaction", "boundary": "replace"}}

    def add_reply(self, reply: Reply) -> Step:
        if reply.rejection:
            return self.add("system", reply.rejection)
        step = self.add("agent", reply.text)
        step.reasoning_content = reply.reasoning
        step.metrics = msgspec.structs.replace(
            Metrics.of(reply.usage),
            prompt_token_ids=reply.prompt_token_ids,
            completion_token_ids=reply.completion_token_ids,
            logprobs=reply.logprobs,
        )
        step.tool_calls = [
            ToolCall(call.id, call.name, call.arguments)
            if call.arguments is not None
            else ToolCall(call.id, call.name, {}, extra={"raw_arguments": call.raw_arguments})
            for call in reply.tool_calls
        ] or None
        return step

    def write(self, logs_dir: Path, usage: Usage, redact: Callable[[str], str]) -> None:
        tokens = usage.input_tokens, usage.cached_tokens, usage.output_tokens
        self.final_metrics = FinalMetrics(*tokens, len(self.steps), usage.cost_usd, _extra(usage))
        text = msgspec.json.format(msgspec.json.encode(self)).decode()
        logs_dir.mkdir(parents=True, exist_ok=True)
        partial = logs_dir / "trajectory.json.partial"
        partial.write_text(redact(text) + "\n", encoding="utf-8")
        partial.replace(logs_dir / "trajectory.json")


def _extra(usage: Usage) -> Json | None:
    """The counts that ATIF has no field for."""
    counts = {
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "estimated_calls": usage.estimated_calls,
    }
    return {name: count for name, count in counts.items() if count} or None
