"""The JSON files of a job directory: Harbor's fields, with ours beside them."""

import os
import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from seatrial import __version__
from seatrial.grading import Verdict
from seatrial.jobs.conditions import Conditions, record_of
from seatrial.jobs.results import FORMAT_VERSION, Report
from seatrial.jobs.settings import Settings
from seatrial.jobs.steps import StepRun, Timings
from seatrial.jobs.stored import TOKEN_FIELDS, Head, Stats
from seatrial.jobs.trial import Trial
from seatrial.models import Usage
from seatrial.sandboxes import Measured
from seatrial.tasks import Dataset, Environment, Task

Document = dict[str, Any]


class Documents:
    def __init__(
        self, settings: Settings, dataset: Dataset, tasks: list[Task], path: Path, id: uuid.UUID
    ) -> None:
        self._settings, self._tasks, self._path = settings, tasks, path.absolute()
        self._id, self._started = id, datetime.now(UTC)
        self._dataset, self._source, self._origins = dataset, dataset.name, dataset.origins
        self._agent = {"name": settings.agent, "model_name": settings.model}
        self._concurrency = {"n_concurrent_trials": settings.concurrency or 1}

    def head(self) -> Head:
        settings = self._settings
        key = "__".join(filter(None, (settings.agent, settings.model, self._source)))
        planned, stats = len(self._tasks) * settings.attempts, Stats({key: {}})
        return Head(planned, self._id, self._started, stats, primary_metric=settings.primary_metric)

    def job_config(self, conditions: Conditions) -> Document:
        return {
            "job_name": self._path.name,
            "jobs_dir": str(self._path.parent),
            "n_attempts": self._settings.attempts,
            "timeout_multiplier": self._settings.timeout_multiplier,
            "agents": [self._agent],
            "tasks": [self._task_config(task) for task in self._tasks],
            **self._concurrency,
            "format_version": FORMAT_VERSION,
            "seatrial": {
                "version": __version__,
                "settings": self._settings.for_the_record(),
                "dataset": {k: getattr(self._dataset, k) for k in ("name", "pinned", "revision")},
                "tasks": {task.id: record_of(task, self._origins[task.id]) for task in self._tasks},
                "tasks_in_dataset": len(self._origins),
                "conditions": conditions,
            },
        }

    def job_lock(self) -> Document:
        return {
            "schema_version": 3,
            "created_at": self._started,
            "retry": {"max_retries": self._settings.max_retries},
            "trials": [self.trial_lock(task) for task in self._tasks] * self._settings.attempts,
            **self._concurrency,
        }

    def trial_files(self, trial: Trial, verdict: Verdict) -> dict[str, Document]:
        result = self.trial_result(trial, verdict)
        files = {"config.json": result["config"], "lock.json": self.trial_lock(trial.task)}
        logs = {name: each.network_log for name, each in trial.leases.items() if each.network_log}
        return files | {"result.json": result} | ({"network.json": logs} if logs else {})

    def trial_config(self, trial: Trial) -> Document:
        return {
            "task": self._task_config(trial.task),
            "trial_name": trial.name,
            "trials_dir": str(self._path),
            "job_id": self._id,
            "agent": self._agent,
            "timeout_multiplier": self._settings.timeout_multiplier,
        }

    def trial_lock(self, task: Task) -> Document:
        origin = self._origins[task.id]
        kind = "git" if "git_url" in origin else "package" if "org" in origin else "local"
        return {
            "schema_version": 2,
            "task": {**origin, "name": task.name, "type": kind, "digest": task.digest},
            "agent": self._agent,
            "environment": {},
            "verifier": {"environment_mode": _mode(task)},
            "timeout_multiplier": self._settings.timeout_multiplier,
        }

    def trial_result(self, trial: Trial, verdict: Verdict) -> Document:
        task, model = trial.task, self._settings.model
        last = trial.steps[-1] if trial.steps else StepRun(task.steps[0], 0, trial.folder)
        isolations = {run.verifier_isolated for run in trial.steps} - {None}
        times = [time for span in trial.timings.values() for time in span] or [datetime.now(UTC)]
        return {
            "id": uuid.uuid4(),
            "task_name": task.name,
            "trial_name": trial.name,
            "trial_uri": (self._path / trial.name).as_uri(),
            "task_id": self._origins[task.id],
            "source": self._source,
            "task_checksum": task.digest.removeprefix("sha256:"),
            "config": self.trial_config(trial),
            "agent_info": {
                "name": trial.agent.name,
                "version": trial.agent.version,
                "model_info": {"name": model} if model else None,
            },
            "agent_result": _tokens(trial.usage),
            "verifier_environment_mode": _mode(task),
            "exception_info": _exception(trial.failure, verdict) if trial.failure else None,
            "started_at": min(times),
            "finished_at": max(times),
            **_spans(trial.timings),
            "step_results": [_step_result(trial, run) for run in trial.steps if run.step.name]
            or None,
            "format_version": FORMAT_VERSION,
            "task": task.id,
            "attempt": trial.attempt,
            **verdict_fields(verdict),
            "issues": [*trial.issues, *verdict.issues],
            "stop_reason": last.stop_reason,
            "env": trial.env,
            "verifier_isolated": all(isolations) if isolations else None,
            "gpus": trial.gpus,
            **_resources(trial, last),
        }

    def _task_config(self, task: Task) -> Document:
        return {**harbors_task(self._origins[task.id]), "source": self._source}


def harbors_task(origin: Mapping[str, str]) -> Document:
    task = dict(origin)
    if org := task.pop("org", None):
        task["name"] = f"{org}/{task['name']}"
    return task


def job_result(head: Head, report: Report, usage: Usage) -> Document:
    summary = report.summary
    by_reward, by_error = defaultdict(list), defaultdict(list)
    for trial in report.trials:
        name = os.path.basename(trial.path)
        if trial.reward is None:
            by_error[trial.issues[-1].code].append(name)
        else:
            by_reward[str(trial.reward)].append(name)
    evaluation = {
        "n_trials": len(report.trials) - summary.errors,
        "n_errors": summary.errors,
        "metrics": [] if summary.mean_reward is None else [{"mean": summary.mean_reward}],
        "reward_stats": {"reward": by_reward},
        "exception_stats": by_error,
    }
    return {
        "id": head.id,
        "started_at": head.started_at,
        "finished_at": head.finished_at,
        "n_total_trials": summary.trials,
        "stats": {
            "n_completed_trials": len(report.trials),
            "n_errored_trials": summary.errors,
            "n_pending_trials": summary.missing,
            "evals": dict.fromkeys(head.stats.evals, evaluation),
            **_tokens(usage),
        },
        "format_version": FORMAT_VERSION,
        "primary_metric": summary.primary_metric,
        "summary": summary,
    }


def _step_result(trial: Trial, run: StepRun) -> Document:
    verdict = run.verdict or Verdict("error", None)
    return {
        "step_name": run.step.name,
        "agent_result": _tokens(run.usage),
        **_spans(run.timings),
        **verdict_fields(verdict),
        "issues": [*run.issues, *verdict.issues],
        "stop_reason": run.stop_reason,
        **_resources(trial, run),
    }


def verdict_fields(verdict: Verdict) -> Document:
    # One key, so that Harbor's mean is ours whatever else the verifier wrote.
    harbors = None if verdict.reward is None else {"rewards": {"reward": verdict.reward}}
    return {
        "verifier_result": harbors,
        "correct": verdict.outcome == "passed",
        "outcome": verdict.outcome,
        "reward": verdict.reward,
        "metrics": verdict.metrics,
        "evidence": verdict.evidence,
        "extra": {"eval_raw_data": {"rewards": verdict.rewards, "outputs": verdict.outputs}},
    }


def _spans(timings: Timings) -> Document:
    return {phase: {"started_at": a, "finished_at": b} for phase, (a, b) in timings.items()}


def _resources(trial: Trial, run: StepRun) -> Document:
    def figures(environment: Environment, measured: Measured | None) -> Document:
        keys = ("cpus", "memory_mb", "storage_mb", "gpus")
        limits = {key: getattr(environment.config, key) for key in keys}
        found = asdict(measured or Measured())  # A Compose file may have set other limits.
        return found | limits | {key: value for key, value in found.items() if value is not None}

    agents = trial.task.environment
    verifiers = run.step.verifier_environment or agents
    return {
        "resources": figures(agents, run.measured.get("agent")),
        "verifier_resources": figures(verifiers, run.measured.get("verifier")),
    }


def _mode(task: Task) -> str:
    return "separate" if task.verifier_environment else "shared"


def _tokens(usage: Usage) -> Document:
    counts = {key: getattr(usage, ours) for key, ours in TOKEN_FIELDS.items()}
    return counts if usage.calls else {}


def _exception(error: Exception, verdict: Verdict) -> Document:
    return {
        "exception_type": verdict.issues[-1].code,
        "exception_message": verdict.issues[-1].message,
        "exception_traceback": "See exception.txt.",
        "occurred_at": datetime.now(UTC),
        # Harbor counts the reward of an exception that it does not know.
        "policy_override": {"has_valid_reward": False},
    }
