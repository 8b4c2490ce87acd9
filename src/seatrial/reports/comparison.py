"""Two jobs, task by task."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import fmean, mean, pstdev

from msgspec import Struct

from seatrial.jobs.results import Z_95, Metric
from seatrial.reports.labels import describe
from seatrial.reports.report import JobReport

_MOST_NAMES = 5


class Change(Struct, frozen=True):
    task: str
    before: float
    after: float
    flipped: bool
    """It scores half or more in one job, and less in the other."""


class Comparison(Struct, frozen=True):
    baseline: str
    job: str
    metric: Metric
    common_tasks: int
    before: float | None
    """Over the common tasks, each of which counts once."""
    after: float | None
    difference: float | None
    ci95: tuple[float, float] | None
    finding: str
    changes: list[Change]
    warnings: list[str]


def compare(baseline: JobReport, job: JobReport) -> Comparison:
    metric = baseline.summary.primary_metric
    old, new = _by_task(baseline, metric), _by_task(job, metric)
    common = sorted(old.keys() & new.keys())
    before = after = difference = interval = None
    if common:
        before, after = (mean(values[task] for task in common) for values in (old, new))
        difference = round(after - before, 12)
        if all(0 <= values[task] <= 1 for values in (old, new) for task in common):
            interval = paired_interval([new[task] - old[task] for task in common])
    changes = [
        Change(task, old[task], new[task], (old[task] >= 0.5) != (new[task] >= 0.5))
        for task in sorted(common, key=lambda task: new[task] - old[task])
        if old[task] != new[task]
    ]
    warnings = list(_warnings(baseline, job, common))
    if others := sorted(old.keys() ^ new.keys()):
        warnings.append(f"left out, as only one job scored them: {_some(others)}")
    return Comparison(
        baseline=baseline.name,
        job=job.name,
        metric=metric,
        common_tasks=len(common),
        before=before,
        after=after,
        difference=difference,
        ci95=interval,
        finding=_finding(difference, interval),
        changes=changes,
        warnings=warnings,
    )


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Bonett and Price's: two made-up tasks, one won and one lost, keep it honest for few tasks."""
    padded = [*differences, 1.0, -1.0]
    centre, spread = fmean(padded), Z_95 * pstdev(padded) / sqrt(len(padded))
    return round(max(-1.0, centre - spread), 6), round(min(1.0, centre + spread), 6)


def _by_task(job: JobReport, metric: Metric) -> dict[str, float]:
    values = defaultdict(list)
    for trial in job.trials:
        if trial.outcome != "error":
            values[trial.task].append(trial.value(metric))
    return {task: mean(each) for task, each in values.items()}


def _finding(difference: float | None, interval: tuple[float, float] | None) -> str:
    if difference is None:
        return "no task in common"
    if difference == 0:
        return "a tie"
    if interval is None:
        return "no interval, as rewards lie outside 0 to 1"
    return "better" if interval[0] > 0 else "worse" if interval[1] < 0 else "no clear difference"


def _warnings(a: JobReport, b: JobReport, common: list[str]) -> Iterator[str]:
    versions = {task: {a.tasks[task].version, b.tasks[task].version} for task in common}
    if unknown := [task for task, both in versions.items() if None in both]:
        yield f"no version was recorded for: {_some(unknown)}"
    if changed := [task for task, both in versions.items() if len(both - {None}) > 1]:
        yield f"the versions of these tasks differ: {_some(changed)}"
    for key in sorted(a.limits | b.limits):
        if a.limits.get(key) != b.limits.get(key):
            old, new = (describe(job.limits.get(key, "not set")) for job in (a, b))
            yield f"the limits differ: {key} is {old} in {a.name}, and {new} in {b.name}"
    if a.summary.primary_metric != b.summary.primary_metric:
        yield f"the jobs have different primary metrics; that of {a.name} is used"
    for job in (a, b):
        if unscored := job.summary.errors + job.summary.missing:
            yield f"provisional: {job.name} has no score for {unscored} of its trials"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f", and {more} more" * (more > 0)
