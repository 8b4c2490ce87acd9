import runpy

import pytest

merge = runpy.run_path("/app/intervals.py")["merge"]


@pytest.mark.parametrize(
    ("intervals", "merged"),
    [
        ([], []),
        ([(5, 6), (1, 2)], [(1, 2), (5, 6)]),
        ([(1, 4), (2, 6)], [(1, 6)]),
        ([(1, 2), (2, 3)], [(1, 3)]),
        ([(1, 10), (2, 3), (4, 5)], [(1, 10)]),
    ],
)
def test_merges(intervals, merged):
    assert merge(intervals) == merged


def test_leaves_its_argument_alone():
    intervals = [(5, 6), (1, 2)]
    merge(intervals)
    assert intervals == [(5, 6), (1, 2)]
