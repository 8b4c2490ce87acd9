"""Collect what the agent made, run the task's tests on it, and read the reward."""

from seatrial.grading.collect import Artifacts, collect
from seatrial.grading.verdict import Issue, Outcome, Verdict
from seatrial.grading.verify import verify_separately, verify_shared

__all__ = [
    "Artifacts",
    "Issue",
    "Outcome",
    "Verdict",
    "collect",
    "verify_separately",
    "verify_shared",
]
