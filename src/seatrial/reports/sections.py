"""A report in words and tables, for the terminal and for Markdown. The text is not yet escaped."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seatrial.jobs.results import Metric, Summary
from seatrial.reports.comparison import Comparison
from seatrial.reports.report import ErrorGroup, JobReport

_MOST_EXAMPLES = 3


class Section(NamedTuple):
    lines: Sequence[str] = ()
    """Each starts with words of ours."""
    table: Sequence[Sequence[str]] = ()
    """The first row is its head."""
    quotes: Sequence[str] = ()


def job_sections(job: JobReport) -> list[Section]:
    """From the score down to the details."""
    metric = job.summary.primary_metric
    categories = [
        (c.name, str(c.summary.tasks), shown(c.summary.score_so_far, metric), _range(c.summary))
        for c in job.categories
    ]
    phases = [
        (phase.name, *map(duration, (phase.median_sec, phase.longest_sec, phase.total_sec)))
        for phase in job.phases
    ]
    return [
        Section(list(_score(job))),
        *map(_error, job.errors),
        *_table(("Category", "Tasks", "Score", "95% interval"), categories),
        *_table(("Phase", "Median", "Longest", "Total"), phases),
        *_table(("Task", "Passed", "Reward", "Notes"), list(_tasks(job))),
    ]


def comparison_sections(jobs: list[JobReport], comparisons: list[Comparison]) -> list[Section]:
    def row(job: JobReport) -> Sequence[str]:
        score, notes = _figure(job.summary), "; ".join(job.labels + job.warnings)
        return job.name, _who(job), score, _range(job.summary), dollars(job.usage.cost_usd), notes

    head = ("Job", "Agent", "Score", "95% interval", "Cost", "Notes")
    return [*_table(head, list(map(row, jobs))), *map(_difference, comparisons)]


def shown(value: float | None, metric: Metric, sign: str = "") -> str:
    return "-" if value is None else format(value, sign + (".1%" if metric == "passed" else ".3f"))


def dollars(cost: float | None) -> str:
    return "-" if cost is None else f"${cost:,.{4 if 0 < cost < 0.1 else 2}f}"


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.1f} {unit}"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Section]:
    return [Section(table=[head, *rows])] if rows else []


def _who(job: JobReport) -> str:
    return job.agent + (f" with {job.model}" if job.model else "")


def _range(summary: Summary) -> str:
    return " to ".join(shown(end, summary.primary_metric) for end in summary.ci95 or ()) or "-"


def _figure(summary: Summary) -> str:
    scored, metric = summary.passed + summary.failed + summary.suspect, summary.primary_metric
    if summary.score is None:
        so_far = f"; {shown(summary.score_so_far, metric)} so far" if scored else ""
        return f"withheld, as {scored} of {summary.trials} trials were scored{so_far}"
    if metric == "passed":
        return f"{shown(summary.score, metric)} ({summary.passed}/{scored})"
    return f"{shown(summary.score, metric)} (mean reward) of {_count(scored, 'trial')}"


def _score(job: JobReport) -> Iterator[str]:
    summary, usage = job.summary, job.usage
    yield f"Job: {job.name}, {_who(job)}" + (f" on {job.dataset}" if job.dataset else "")
    counts = (summary.passed, summary.failed, summary.suspect, summary.errors, summary.missing)
    named = zip(counts, ("passed", "failed", "suspect", "in error", "not run"), strict=True)
    yield f"Trials: {', '.join(f'{count} {name}' for count, name in named if count)}"
    interval = f", 95% interval {_range(summary)} over {_count(summary.tasks, 'task')}"
    labels = "".join(f" [{label}]" for label in job.labels)
    yield f"Score: {_figure(summary)}{interval if summary.ci95 else ''}{labels}"
    if summary.mean_reward is not None:
        above = summary.share_above_zero
        yield f"Mean reward: {summary.mean_reward:.3f}" + (
            "" if above is None else f", and {above:.1%} of rewards are above 0"
        )
    if len(summary.pass_at_k) > 1:
        for name, shares in (("pass@", summary.pass_at_k), ("pass^", summary.pass_hat_k)):
            yield ", ".join(f"{name}{k} {share:.1%}" for k, share in shares.items())
    if usage.input_tokens:
        cached = f"{usage.cached_tokens:,} cached"
        yield f"Tokens: {usage.input_tokens:,} in ({cached}), {usage.output_tokens:,} out"
    if usage.cost_usd is not None:
        each = dollars(usage.cost_usd / len(job.trials))
        is_more = (job.spent_usd or 0) > usage.cost_usd + 1e-6
        more = f"; {dollars(job.spent_usd)} with repeated and unfinished tries" if is_more else ""
        yield f"Cost: {dollars(usage.cost_usd)}, or {each} a trial{more}"
    elif usage.input_tokens:
        yield "Cost: unknown, as the model has no known price"
    yield from (f"Warning: {warning}" for warning in job.warnings)
    if summary.score is None and job.written_by == "seatrial":
        yield f"To finish it: seatrial resume {shlex.quote(job.path)}"


def _error(group: ErrorGroup) -> Section:
    examples = list(group.examples.items())[:_MOST_EXAMPLES]
    line = f"Error in {_count(group.count, 'trial')}: {group.code}. Remedy: {group.remedy}"
    return Section([line], quotes=[f"{trial}: {message}" for trial, message in examples])


def _tasks(job: JobReport) -> Iterator[Sequence[str]]:
    by_task = defaultdict(list)
    for trial in job.trials:
        by_task[trial.task].append(trial)
    for task, attempts in by_task.items():
        rewards = [trial.reward for trial in attempts if trial.reward is not None]
        passes = f"{sum(trial.outcome == 'passed' for trial in attempts)}/{len(rewards)}"
        reward = f"{sum(rewards) / len(rewards):.3g}" if rewards else "-"
        codes = sorted({issue.code for trial in attempts for issue in trial.issues})
        yield task, passes, reward, ", ".join(codes)


def _difference(c: Comparison) -> Section:
    lines = [f"From {c.baseline} to {c.job}: {c.finding}"]
    if c.difference is not None:
        ends = " to ".join(shown(end, c.metric, "+") for end in c.ci95 or ())
        lines += [
            f"On {_count(c.common_tasks, 'common task')}: "
            f"{shown(c.before, c.metric)}, then {shown(c.after, c.metric)}",
            f"Difference: {shown(c.difference, c.metric, '+')}{ends and ', 95% interval '}{ends}",
        ]
    lines += [f"Warning: {warning}" for warning in c.warnings]
    flips = [
        (each.task, shown(each.before, c.metric), shown(each.after, c.metric))
        for each in c.changes
        if each.flipped
    ]
    return Section(lines, flips and [("Flipped", c.baseline, c.job), *flips])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
