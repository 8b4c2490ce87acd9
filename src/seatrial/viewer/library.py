"""The jobs in a folder, read again only when they have changed."""

import fcntl
import os
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from seatrial.errors import UsageError
from seatrial.jobs.tries import RUNNING
from seatrial.reports import JobReport, read_job
from seatrial.viewer.folder import Folder

Json = dict[str, Any]


class Library:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._read: dict[str, tuple[object, list[JobReport]]] = {}

    def listing(self) -> Json:
        jobs, problems = [], []
        for name in self._folder.jobs():
            try:
                jobs += [self.brief(job) for job in self._reports(name)]
            except UsageError as error:
                problems.append(str(error))
            except OSError:
                continue  # Some other folder.
        return {"jobs": jobs, "problems": problems}

    def report(self, name: str) -> JobReport:
        """Where Harbor ran several agents, the name goes on after the folder's."""
        reports = self._reports(name.partition("/")[0])
        return next((job for job in reports if job.name == name), reports[0])

    def brief(self, job: JobReport) -> Json:
        long = ("trials", "tasks", "errors", "categories")
        return {key: value for key, value in self.whole(job).items() if key not in long}

    def whole(self, job: JobReport) -> Json:
        folder = os.path.basename(job.path)
        if job.written_by == "harbor":  # It leaves no sign of life, and perhaps of a trial's agent.
            is_open = not job.finished_at and job.name == folder
            ended = {trial.name for trial in job.trials}
            running = [n for n in self._folder.folders(folder) if n not in ended] if is_open else []
        else:
            running = self._folder.folders(f"{folder}/{RUNNING}")
            running = running if running and self._has_writer(folder) else []
        return asdict(job) | {"running": running}

    def _reports(self, name: str) -> list[JobReport]:
        folder, skipped = self._folder, len(os.path.join(self._folder.root, ""))
        stamp = folder.stamp(name), folder.stamp(f"{name}/result.json")
        if name not in self._read or self._read[name][0] != stamp:
            reports = read_job(folder.root / name, lambda path: folder.read(path[skipped:]))
            self._read[name] = stamp, reports
        return self._read[name][1]

    def _has_writer(self, job: str) -> bool:
        """A job that was killed leaves its running trials behind, but not its lock."""
        with suppress(OSError), self._folder.open(f"{job}/lock.json") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False
