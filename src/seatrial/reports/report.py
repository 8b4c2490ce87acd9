"""All that is said about one job."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from statistics import median
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from seatrial.grading import CAUSES
from seatrial.jobs.results import Metric, Summary, TrialResult, summarise
from seatrial.reports.files import PHASES, Metered, TrialFile
from seatrial.reports.harbor import cause_of


class Row(TrialResult, frozen=True):
    name: str
    seconds: float
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None


class TaskFacts(Struct, frozen=True):
    version: str | None
    category: str | None


class Category(Struct, frozen=True):
    name: str
    summary: Summary


class Spending(Struct, frozen=True):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None if the price of any call is unknown."""


class Phase(Struct, frozen=True):
    name: str
    total_sec: float
    median_sec: float
    longest_sec: float


class ErrorGroup(Struct, frozen=True):
    code: str
    remedy: str
    examples: dict[str, str]
    """The first trial's message, by that trial's name, for each task."""
    count: int


class JobReport(Struct, frozen=True):
    name: str
    path: str
    written_by: str
    agent: str
    model: str | None
    dataset: str
    started_at: datetime | None
    finished_at: datetime | None
    summary: Summary
    labels: list[str]
    """Why its score may not be comparable with a published one."""
    limits: dict[str, Any]
    warnings: list[str]
    usage: Spending
    spent_usd: float | None
    """By the whole job, with the tries that were repeated or never ended."""
    phases: list[Phase]
    categories: list[Category]
    errors: list[ErrorGroup]
    tasks: dict[str, TaskFacts]
    trials: list[Row]


def row_of(trial: TrialFile, job: str, name: str) -> Row:
    verdict = trial.task, trial.attempt, trial.outcome, trial.reward, trial.env, trial.issues
    used = asdict(spending(trial.metered))
    return Row(*verdict, f"{job}/{name}", name, round(trial.seconds, 3), **used)


def spending(parts: Iterable[Metered]) -> Spending:
    used = [part for part in parts if part.n_input_tokens or part.cost_usd is not None]
    costs = [part.cost_usd for part in used if part.cost_usd is not None]
    return Spending(
        sum(part.n_input_tokens or 0 for part in used),
        sum(part.n_cache_tokens or 0 for part in used),
        sum(part.n_output_tokens or 0 for part in used),
        sum(costs) if used and len(costs) == len(used) else None,
    )


def phases_of(trials: Collection[TrialFile]) -> list[Phase]:
    times = {name: [s for t in trials if (s := t.seconds_in(key))] for key, name in PHASES.items()}
    return [Phase(name, sum(s), median(s), max(s)) for name, s in times.items() if s]


def categories_of(
    rows: list[Row], tasks: Mapping[str, TaskFacts], metric: Metric
) -> list[Category]:
    groups = defaultdict(list)
    for row in rows:
        groups[tasks[row.task].category or "other"].append(row)
    found = [Category(name, summarise(g, len(g), metric)) for name, g in sorted(groups.items())]
    return found if any(task.category for task in tasks.values()) else []


def errors_of(rows: list[Row]) -> list[ErrorGroup]:
    groups = defaultdict(list)
    for row in rows:
        causes = [issue for issue in row.issues if issue.severity == "error"]
        if row.outcome == "error" and causes:
            groups[causes[-1].code].append((row, causes[-1].message))
    errors = []
    for code, group in sorted(groups.items(), key=lambda each: -len(each[1])):
        cause = CAUSES.get(cause_of(code) or code)
        remedy = cause.remedy if cause else "read the trial's exception.txt"
        firsts = {row.task: (row.name, message) for row, message in reversed(group)}
        errors.append(ErrorGroup(code, remedy, dict(sorted(firsts.values())), len(group)))
    return errors
