"""What the oracle's and nop's trials say is wrong with a task."""

import json
from collections.abc import Iterator
from pathlib import Path

from seatrial.grading.collect import MANIFEST
from seatrial.jobs.results import TrialResult
from seatrial.tasks import Task

_EXPECTED = {"oracle": "passed", "nop": "failed"}


def faults(task: Task, agent: str, trial: TrialResult) -> Iterator[str]:
    if trial.outcome != _EXPECTED[agent]:
        ending = "ended in error" if trial.reward is None else f"{trial.outcome} ({trial.reward:g})"
        yield f"{agent} {ending}: {trial.path}"
        yield from (f"  {issue.code}: {issue.message}" for issue in trial.issues)
    if agent == "oracle":
        yield from _empty_hand_overs(task, Path(trial.path))


def _empty_hand_overs(task: Task, trial: Path) -> Iterator[str]:
    """Only a run can tell, since /logs/artifacts crosses over without being declared."""
    for step in task.steps:
        manifest = step.output_folder(trial) / "artifacts" / MANIFEST
        if not (step.verifier_environment and manifest.exists()):
            continue
        if not any(entry["status"] == "ok" for entry in json.loads(manifest.read_text())):
            whose = f"step {step.name}'s" if step.name else "the"
            yield (
                f"{whose} separate verifier is handed nothing: "
                "list the agent's work in `artifacts`, or have it written to /logs/artifacts"
            )
