import os
import subprocess

import pytest

OLDEST_FIRST = ["z.bak", "notes.txt", "week 2.bak", "a.bak"]


@pytest.fixture
def folder(tmp_path):
    for position, name in enumerate(OLDEST_FIRST):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 1000 * (position + 1)))
    return tmp_path


@pytest.mark.parametrize(
    ("keep", "left"),
    [("0", ["notes.txt"]), ("2", OLDEST_FIRST[1:]), ("9", OLDEST_FIRST)],
)
def test_keeps_the_newest(folder, keep, left):
    subprocess.run(["/app/prune", folder, keep], check=True)
    assert sorted(os.listdir(folder)) == sorted(left)


@pytest.mark.parametrize(("below", "keep"), [("", "-1"), ("", "two"), ("absent", "1")])
def test_refuses_bad_arguments(folder, below, keep):
    assert subprocess.run(["/app/prune", folder / below, keep]).returncode == 2
    assert sorted(os.listdir(folder)) == sorted(OLDEST_FIRST)
