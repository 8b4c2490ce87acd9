"""`seatrial regrade`."""

import asyncio
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from seatrial.cli.folders import job_folder
from seatrial.cli.report import print_report
from seatrial.cli.settings import reopen
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import say
from seatrial.errors import InfraError, UsageError
from seatrial.jobs.directory import refresh_result
from seatrial.jobs.durable import sole_writer
from seatrial.jobs.regrading import regrade, saved_steps
from seatrial.jobs.results import TrialResult
from seatrial.jobs.services import Services
from seatrial.jobs.settings import Settings
from seatrial.jobs.stored import read_head, read_record, read_report
from seatrial.tasks import Task
from seatrial.tasks.parsing import nearest


def main(arguments: dict[str, Any]) -> int:
    job, globs = job_folder(arguments.pop("job")).absolute(), arguments.pop("task", ["*"])
    read_head(job)
    with sole_writer(job):
        record = read_record(job)
        settings, selection = reopen(record, arguments, for_grading=True)
        tasks = {task.id: task for glob in globs for task in _matching(selection.tasks, glob)}
        chosen = [(tasks[t.task], t) for t in read_report(job).trials if t.task in tasks]
        saved = [(task, trial) for task, trial in chosen if saved_steps(task, trial)]
        remedy = "with a shared verifier, a job saves them only with --save-snapshots"
        if not saved:
            raise UsageError(f"none of the {len(chosen)} chosen trials has a snapshot; {remedy}")
        if len(saved) < len(chosen):
            say(f"{len(chosen) - len(saved)} of {len(chosen)} trials have no snapshot; {remedy}")
        try:
            status = run_until_signal(_regrade_all(saved, replace(settings, save_snapshots=False)))
        finally:
            refresh_result(job)
        print_report(job)
        return status or int(read_report(job).summary.score is None)


def _matching(tasks: list[Task], glob: str) -> list[Task]:
    if found := [task for task in tasks if task.id == glob or fnmatchcase(task.id, glob)]:
        return found
    meant = nearest(glob, [task.id for task in tasks], 0)
    raise UsageError(f"no task of this job matches {glob!r}; the nearest is {meant}")


async def _regrade_all(trials: list[tuple[Task, TrialResult]], settings: Settings) -> int:
    async def work() -> None:
        for task, trial in waiting:
            name = Path(trial.path).name
            try:
                verdict = await regrade(task, trial, services)
                say(f"{name}: {verdict.outcome} ({verdict.reward:g}), was {trial.outcome}")
            except InfraError as error:
                failures.append(name)
                say(f"{name}: left as it was, after {error.code}: {error}")

    services, waiting = Services(settings, say), iter(trials)
    failures: list[str] = []
    needs = [each.config for task, _ in trials for each in task.environments]
    fitting = (os.cpu_count() or 1) // max(each.cpus or 1 for each in needs)
    at_once = 1 if any(each.gpus for each in needs) else settings.concurrency or int(fitting) or 1
    try:
        for task in {task.id: task for task, _ in trials}.values():
            await services.providers.choose(task)  # One that cannot run here is bad input.
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(work())
    finally:
        await services.close()
    return int(bool(failures))
