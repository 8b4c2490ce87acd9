"""What the oracle's and nop's trials say is wrong with a task."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from seatrial.grading.collect import MANIFEST
from seatrial.grading.verify import OUTPUT
from seatrial.jobs.results import TrialResult
from seatrial.tasks import Task

_EXPECTED = {"oracle": "passed", "nop": "failed"}
_TAIL_LINES, _TAIL_BYTES = 5, 1000


def faults(task: Task, agent: str, trial: TrialResult) -> Iterator[str]:
    if trial.outcome != _EXPECTED[agent]:
        ending = "ended in error" if trial.reward is None else f"{trial.outcome} ({trial.reward:g})"
        yield f"{agent} {ending}: {trial.path}"
        for issue in trial.issues:
            yield f"  {issue.code}: " + issue.message.replace("\n", "\n    ")
        if trial.outcome == "failed":
            yield from _last_words(task, Path(trial.path))
    if agent == "oracle":
        yield from _empty_hand_overs(task, Path(trial.path))


def _last_words(task: Task, trial: Path) -> Iterator[str]:
    """How the solution's and the tests' output end, which mostly shows the slip."""
    for step, name in itertools.product(task.steps, ("agent/oracle.txt", f"verifier/{OUTPUT}")):
        path = step.output_folder(trial) / name
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
                lines = file.read().decode(errors="replace").strip().splitlines()
            if lines:
                yield f"  {path.relative_to(trial)} ends:"
                yield from (f"    | {line}" for line in lines[-_TAIL_LINES:])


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
