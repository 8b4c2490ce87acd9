"""`seatrial run`."""

import asyncio
import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

from seatrial.cli.progress import make_progress
from seatrial.cli.report import print_report
from seatrial.cli.settings import settle
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import print_by_task, say
from seatrial.errors import UsageError
from seatrial.jobs.job import Job
from seatrial.jobs.selection import Selection
from seatrial.jobs.settings import Settings


def main(arguments: dict[str, Any]) -> int:
    dry_run = arguments.pop("dry_run", False)
    settings, selection = settle(arguments)
    if not settings.agent:
        raise UsageError("name a dataset and an agent, as in: seatrial run starter oracle")
    return run_until_signal(run_job(settings, selection, dry_run=dry_run))


async def run_job(
    settings: Settings, selection: Selection, resumed: Path | None = None, dry_run: bool = False
) -> int:
    progress = make_progress()
    async with Job(settings, selection, progress) as job:
        if dry_run:
            rows = {task: f"cannot run\n{why}" for task, why in job.refused.items()}
            print_by_task(job.chosen | rows)
            return 2 if job.refused else 0
        job.require_all_runnable()
        try:
            with closing(progress):
                report = await job.run(resumed)
        except asyncio.CancelledError:
            if progress.planned:
                say(f"To finish it: seatrial resume {shlex.quote(str(progress.path))}")
            raise
        print_report(progress.path)
    return 0 if report.summary.score is not None else 1
