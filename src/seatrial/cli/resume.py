"""`seatrial resume`."""

from collections import Counter
from dataclasses import replace
from typing import Any

from seatrial.cli.folders import job_folder
from seatrial.cli.report import print_report
from seatrial.cli.run import run_job
from seatrial.cli.settings import reopen
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import say
from seatrial.jobs.directory import refresh_result
from seatrial.jobs.durable import sole_writer
from seatrial.jobs.stored import read_head, read_record, read_report


def main(arguments: dict[str, Any]) -> int:
    job = job_folder(arguments.pop("job"))
    read_head(job)
    with sole_writer(job):
        if (report := read_report(job)).summary.score is not None:
            refresh_result(job)
            say("Nothing to do: every trial has been scored")
            print_report(job)
            return 0
    job = job.absolute()
    settings, selection = reopen(read_record(job), arguments)
    scored = Counter(trial.task for trial in report.trials if trial.outcome != "error")
    unfinished = [task for task in selection.tasks if scored[task.id] < settings.attempts]
    return run_until_signal(run_job(settings, replace(selection, tasks=unfinished), job))
