"""A job's results, and what they add up to."""

from collections import Counter, defaultdict
from math import comb, sqrt
from statistics import mean

from msgspec import Struct

from seatrial.grading.verdict import Issue, Outcome
from seatrial.jobs.settings import Metric

_Z_95 = 1.959964


class TrialResult(Struct, frozen=True):
    task: str
    attempt: int
    outcome: Outcome
    reward: float | None
    env: str | None
    issues: list[Issue]
    path: str


class Summary(Struct, frozen=True):
    trials: int
    """As many as were planned."""
    passed: int
    failed: int
    suspect: int
    errors: int
    missing: int
    score: float | None
    """Withheld while any trial is missing or in error."""
    score_so_far: float | None
    ci95: tuple[float, float] | None
    mean_reward: float | None
    pass_at_k: dict[int, float]
    primary_metric: Metric
    """What the score and its interval measure: the share that passed, or the mean reward."""


class Report(Struct, frozen=True):
    summary: Summary
    trials: list[TrialResult]


def make_report(trials: list[TrialResult], planned: int, metric: Metric = "passed") -> Report:
    counts = Counter(trial.outcome for trial in trials)
    scored = [trial for trial in trials if trial.outcome != "error"]
    by_task = defaultdict(list)
    for trial in scored:
        by_task[trial.task].append(trial.outcome == "passed")
    mean_reward = mean(trial.reward or 0.0 for trial in scored) if scored else None
    so_far = counts["passed"] / len(scored) if scored and metric == "passed" else mean_reward
    # The interval holds for any mean of values from 0 to 1, since none varies more than a share.
    is_bounded = metric == "passed" or all(0 <= (trial.reward or 0) <= 1 for trial in scored)
    attempts = min(map(len, by_task.values()), default=0)
    summary = Summary(
        trials=planned,
        passed=counts["passed"],
        failed=counts["failed"],
        suspect=counts["suspect"],
        errors=counts["error"],
        missing=planned - len(trials),
        score=so_far if len(scored) == planned else None,
        score_so_far=so_far,
        ci95=_wilson(so_far, len(by_task)) if so_far is not None and is_bounded else None,
        mean_reward=mean_reward,
        pass_at_k={
            k: mean(_pass_at(k, passes) for passes in by_task.values())
            for k in range(1, attempts + 1)
            if k <= 5 or k in (10, attempts) or k.bit_count() == 1
        },
        primary_metric=metric,
    )
    return Report(summary, sorted(trials, key=lambda trial: (trial.task, trial.attempt)))


def _pass_at(k: int, passes: list[bool]) -> float:
    return 1 - comb(passes.count(False), k) / comb(len(passes), k)


def _wilson(share: float, tasks: int) -> tuple[float, float]:
    """Counts tasks and not trials, since attempts at one task are not independent."""
    pull = _Z_95**2 / tasks
    centre = (share + pull / 2) / (1 + pull)
    spread = sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return round(max(0.0, centre - spread), 6), round(min(1.0, centre + spread), 6)
