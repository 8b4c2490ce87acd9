"""How a trial ended."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["passed", "failed", "suspect", "error"]


class Issue(Struct, frozen=True):
    severity: Literal["info", "warning", "error"]
    code: str
    message: str


class Verdict(Struct, frozen=True):
    outcome: Outcome
    reward: float | None
    """None for an `error` alone."""
    issues: list[Issue] = []
    rewards: dict[str, float] = {}
    """What the verifier wrote."""
    metrics: dict[str, float] = {}
    outputs: dict[str, str] = {}
    """The verifier's output and reward files, by name."""
