"""The job directory. A trial appears in it whole, or not at all."""

import itertools
import json
import os
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from seatrial.errors import UsageError
from seatrial.grading import Verdict
from seatrial.jobs.documents import FORMAT_VERSION, Document, Documents
from seatrial.jobs.results import Report, TrialResult, make_report
from seatrial.jobs.settings import Metric, Settings
from seatrial.jobs.trial import Trial
from seatrial.models import Usage
from seatrial.tasks import Dataset, Task

T = TypeVar("T")


class JobDirectory:
    def __init__(self, settings: Settings, dataset: Dataset, tasks: list[Task]) -> None:
        self.path = _claim(Path(settings.jobs_dir).expanduser(), settings.job_name)
        self._running = self.path / ".running"
        self._documents = Documents(settings, dataset, tasks, self.path)
        self._planned = len(tasks) * settings.attempts
        self._metric = settings.primary_metric
        self._results: list[TrialResult] = []
        self._usage = Usage()
        _write(self.path / "config.json", self._documents.job_config())
        _write(self.path / "lock.json", self._documents.job_lock())
        self._write_result(finished=False)

    def report(self) -> Report:
        return make_report(self._results, self._planned, self._metric)

    def new_folder(self, task: Task, attempt: int, retry: int) -> Path:
        """Where a trial writes until it ends."""
        folder = self._running / f"{task.id}__{attempt}" / "retries" / str(retry + 1)
        folder.mkdir(parents=True)
        return folder

    def record(self, trial: Trial, verdict: Verdict) -> None:
        self._usage.add(trial.usage)
        result = self._documents.trial_result(trial, verdict)
        _write(trial.folder / "config.json", result["config"])
        _write(trial.folder / "lock.json", self._documents.trial_lock(trial.task))
        _write(trial.folder / "result.json", result)
        logs = {name: each.network_log for name, each in trial.leases.items() if each.network_log}
        if logs:
            _write(trial.folder / "network.json", logs)

    def publish(self, trial: Trial, verdict: Verdict) -> TrialResult:
        """Make this try the trial's result. Earlier ones stay in its `retries` folder."""
        staging, path = self._running / trial.name, self.path / trial.name
        for entry in trial.folder.iterdir():
            entry.rename(staging / entry.name)
        trial.folder.rmdir()
        with suppress(OSError):
            trial.folder.parent.rmdir()
        staging.rename(path)
        issues = [*trial.issues, *verdict.issues]
        result = TrialResult(
            trial.task.id,
            trial.attempt,
            verdict.outcome,
            verdict.reward,
            trial.env,
            issues,
            str(path),
        )
        self._results.append(result)
        return result

    def close(self) -> None:
        shutil.rmtree(self._running, ignore_errors=True)
        self._write_result(finished=len(self._results) == self._planned)

    def _write_result(self, *, finished: bool) -> None:
        result = self._documents.job_result(self.report(), self._usage, finished=finished)
        _write(self.path / "result.json.new", result)
        (self.path / "result.json.new").replace(self.path / "result.json")


class _StoredJob(msgspec.Struct):
    n_total_trials: int
    format_version: int | None = None
    primary_metric: Metric = "passed"


class _StoredTrial(TrialResult, frozen=True):
    path: str = ""


def read_report(path: Path) -> Report:
    """From the trials' own files, so that it is right for a job that is running or was killed."""
    if not (path / "result.json").is_file():
        raise UsageError(f"{path} is not a job directory: it has no result.json")
    job = _read(path / "result.json", _StoredJob)
    if job.format_version is None:
        raise UsageError(f"{path} was not written by Seatrial")
    if job.format_version > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer Seatrial; upgrade to read it")
    trials = [
        msgspec.structs.replace(_read(file, _StoredTrial), path=str(file.parent))
        for file in path.glob("*/result.json")
    ]
    return make_report([*trials], job.n_total_trials, job.primary_metric)


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def _write(path: Path, document: Document) -> None:
    # A file name from a sandbox may not be UTF-8, and must not cost us the result.
    text = json.dumps(msgspec.to_builtins(document), indent=2, ensure_ascii=False)
    path.write_text(text + "\n", "utf-8", "replace")


def _claim(parent: Path, name: str | None) -> Path:
    """A new folder: a job never writes into another's."""
    if name is not None and (name in ("", ".", "..") or os.sep in name):
        raise UsageError("--job-name must be a folder's name; --jobs-dir says where it goes")
    stamp = datetime.now().strftime("%Y-%m-%d__%H-%M-%S")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = parent / (name or (stamp if number == 1 else f"{stamp}-{number}"))
            with suppress(FileExistsError):
                path.mkdir()
                return path
            if name:
                break
    except OSError as error:
        raise UsageError(f"cannot make a job directory in {parent}: {error.strerror}") from None
    raise UsageError(f"{path} already exists; choose another --job-name")
