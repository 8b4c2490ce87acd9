"""`native` without root, with and without what an administrator may grant."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from far_host import far_host, fetch
from support import PASS, SEATRIAL, make_task, need_root_and, passes_if


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    need_root_and("unshare", "newuidmap")
    yield (folder := tmp_path_factory.mktemp("home"))
    shutil.rmtree(folder)


def as_user(home, grants, *arguments):
    helper = [sys.executable, Path(__file__).parent.parent / "ordinary_user.py", home, grants]
    command = ["unshare", "--mount", *helper, *SEATRIAL, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_starter_needs_no_grant_at_all(home):
    done = as_user(
        home, "", "run", "starter", "oracle", "--job-name", "starter", "--max-retries", "0"
    )
    assert "Score: 100.0% (6/6)" in done.stdout, done.stdout + done.stderr
    assert {path.lstat().st_uid for path in (home / "jobs").rglob("*")} == {home.stat().st_uid}
    assert list(home.glob(".cache/seatrial/native-*/running/*")) == []


@pytest.mark.parametrize(
    ("grants", "remedy"),
    [("cgroups,tun", "--add-subuids"), ("ids,tun", "Delegate="), ("ids,cgroups", "/dev/net/tun")],
)
def test_a_task_that_would_get_a_false_zero_is_refused_with_the_remedy(home, grants, remedy):
    task = make_task(home / "limited", environment="memory_mb = 256")
    done = as_user(home, grants, "run", task, "nop")
    reasons = [line for line in done.stderr.splitlines() if line.startswith("  native: ")]
    assert done.returncode == 2, done.stderr
    assert len(reasons) == 1 and remedy in reasons[0] and "  docker: " in done.stderr
    assert remedy in as_user(home, grants, "doctor").stdout


def test_with_every_grant_a_sandbox_is_like_roots(home):
    with far_host() as address:
        download = fetch(f"http://{address}")
        make_task(
            home / "tasks/owners",
            docker=f"RUN {download} && mkdir /theirs && chown 1234:77 /theirs && rm /usr/bin/gawk",
            toml="agent.user = 1234",
            solve=f"{download} >/theirs/file; sleep 4321 & echo $! >/theirs/pid",
            test=passes_if(
                "[[ $(stat -c %u /theirs/file) == 1234 && $(</theirs/file) == 'far away' ]]"
                " && [ ! -e /usr/bin/gawk ] && [[ $(ps -o comm= -p $(</theirs/pid)) == sleep ]]"
            ),
        )
        make_task(
            home / "tasks/memory",
            environment="memory_mb = 64\ncpus = 1",
            solve="python -c 'b\"x\" * (400 << 20)'; echo $? >status",
            test=passes_if("[[ $(<status) == 137 ]]"),
        )
        make_task(
            home / "tasks/forger", solve=f"while sleep .01; do {PASS}; done &", test="sleep .5"
        )
        options = ["--job-name", "granted", "--max-retries", "0"]
        done = as_user(home, "ids,cgroups,tun", "run", home / "tasks", "oracle", *options)
    results = (home / "jobs/granted").glob("*/result.json")
    outcomes = {
        each["task"]: each["outcome"] for each in map(json.loads, map(Path.read_text, results))
    }
    expected = {"owners": "passed", "memory": "passed", "forger": "failed"}
    assert outcomes == expected, done.stdout + done.stderr
    used = json.loads((home / "jobs/granted/memory__1/result.json").read_text())["resources"]
    assert (used["memory_mb"], used["cpus"], used["oom_kills"]) == (64, 1, 1)
    assert list(home.glob(".cache/seatrial/native-*/running/*")) == []
