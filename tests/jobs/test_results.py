import pytest

from seatrial.jobs.results import TrialResult, make_report

REWARDS = {"passed": 1.0, "failed": 0.25, "suspect": 0.0, "error": None}


def summarise(outcomes, planned=None):
    trials = [
        TrialResult(task, attempt, outcome, REWARDS[outcome], "native", [], "")
        for task, attempts in outcomes.items()
        for attempt, outcome in enumerate(attempts, 1)
    ]
    return make_report(trials, planned or len(trials)).summary


def test_errors_leave_the_denominator_and_withhold_the_score():
    outcomes = ["passed"] * 6 + ["failed"] * 2 + ["suspect", "error"]
    summary = summarise({f"task-{number}": [each] for number, each in enumerate(outcomes)})
    assert (summary.passed, summary.failed, summary.suspect, summary.errors) == (6, 2, 1, 1)
    assert (summary.score, summary.score_so_far) == (None, 6 / 9)
    assert summary.ci95 == pytest.approx((0.3542, 0.8794), abs=1e-4)
    assert summary.mean_reward == pytest.approx(6.5 / 9)


def test_pass_at_k_is_averaged_over_tasks():
    summary = summarise({"a": ["passed", "failed", "failed", "failed"], "b": ["failed"] * 4})
    assert summary.score == 1 / 8
    assert summary.pass_at_k == pytest.approx({1: 1 / 8, 2: 1 / 4, 3: 3 / 8, 4: 1 / 2})


def test_repeating_a_task_does_not_narrow_the_interval():
    once = summarise({"a": ["passed"], "b": ["failed"]})
    assert summarise({"a": ["passed"] * 50, "b": ["failed"] * 50}).ci95 == once.ci95


def test_a_job_with_nothing_scored():
    summary = summarise({}, planned=3)
    assert (summary.missing, summary.score, summary.score_so_far, summary.ci95) == (
        3,
        None,
        None,
        None,
    )
