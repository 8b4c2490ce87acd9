"""`seatrial validate`."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec

from seatrial.cli.progress import make_progress
from seatrial.cli.settings import settle
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import print_by_task
from seatrial.jobs.job import Job
from seatrial.jobs.selection import Selection
from seatrial.jobs.settings import Settings
from seatrial.jobs.validation import faults


def main(arguments: dict[str, Any]) -> int:
    return run_until_signal(_validate(*settle(arguments | {"agent": "oracle", "model": None})))


async def _validate(settings: Settings, selection: Selection) -> int:
    found: dict[str, list[str]] = {task.id: [] for task in selection.tasks}
    for agent in ("oracle", "nop"):
        name = settings.job_name and f"{settings.job_name}-{agent}"
        own = msgspec.structs.replace(settings, agent=agent, job_name=name)
        with closing(make_progress()) as progress:
            async with Job(own, selection, progress) as job:
                found |= {task: [why] for task, why in job.refused.items()}
                tasks = {task.id: task for task in job.tasks}
                trials = (await job.run()).trials if tasks else []
        for trial in trials:
            found[trial.task] += faults(tasks[trial.task], agent, trial)
        # What the oracle could not even run, such as a broken image, would only fail again.
        stuck = {t.task for t in trials} - {t.task for t in trials if t.outcome != "error"}
        selection = replace(selection, tasks=[t for t in job.tasks if t.id not in stuck], broken={})
    print_by_task(
        {
            task: "\n".join(["invalid", *lines]) if lines else "valid"
            for task, lines in found.items()
        }
    )
    valid = sum(not lines for lines in found.values())
    print(f"\nValid: {valid} of {len(found)}")
    return 0 if valid == len(found) else 1
