"""A job that is interrupted leaves nothing behind, and keeps what it had finished."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import SEATRIAL, command_lines, make_task, seatrial, wait_until

from seatrial.sandboxes.docker.container import LABEL


def traces(provider):
    """All that a job may hold while it runs."""
    found = {line for line in command_lines() if "sleep 9876" in line}
    if provider.name == "docker":
        listing = ["docker", "ps", "--all", "--quiet", f"--filter=label={LABEL}"]
        return found | set(subprocess.check_output(listing).split())
    found |= {line for line in command_lines() if "seatrial.keeper" in line or "/pasta " in line}
    found |= set(provider.options.cache_dir.glob("native-*/running/*"))
    found |= {
        name for _, names, _ in os.walk("/sys/fs/cgroup") for name in names if "seatrial-" in name
    }
    mounts = Path("/proc/mounts").read_text().splitlines()
    return found | {mount for mount in mounts if str(provider.options.cache_dir) in mount}


def launch(provider, tmp_path, *options):
    command = [*SEATRIAL, "run", tmp_path / "tasks", "oracle", "--env", provider.name, *options]
    command += ["-o", tmp_path, "--job-name", "job"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def sleeping(marker):
    return any(line.startswith(f"sleep {marker}") for line in command_lines())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_in_every_phase(provider, tmp_path, number):
    make_task(tmp_path / "tasks/a-quick")
    make_task(tmp_path / "tasks/building", docker="RUN sleep 98761")
    make_task(tmp_path / "tasks/working", solve="sleep 98760 & sleep 98762")
    make_task(tmp_path / "tasks/grading", test="sleep 98763")
    before = traces(provider)
    with launch(provider, tmp_path, "-n", "4") as job:
        wait_until(lambda: all(map(sleeping, (98761, 98762, 98763))))
        wait_until((tmp_path / "job/a-quick__1").exists)
        os.killpg(job.pid, number)  # A terminal signals the whole group,
        time.sleep(0.05)
        os.killpg(job.pid, number)  # and people press it twice.
        assert "Traceback" not in job.communicate()[1]
    assert job.returncode == 128 + number
    if provider.name == "docker":  # The engine ends the build in its own time.
        wait_until(lambda: not sleeping(98761))
    assert traces(provider) <= before
    assert sorted(os.listdir(tmp_path / "job")) == [
        "a-quick__1",
        "config.json",
        "lock.json",
        "result.json",
    ]
    summary = json.loads(seatrial("report", tmp_path / "job", "--json").stdout)["summary"]
    assert (summary["passed"], summary["missing"], summary["score"]) == (1, 3, None)


@pytest.mark.parametrize("delay", [0, 0.05, 0.15, 0.4])
def test_ctrl_c_while_sandboxes_start(provider, tmp_path, delay):
    make_task(tmp_path / "tasks/task")
    make_task(tmp_path / "tasks/apart", toml='verifier.environment_mode = "separate"')
    before = traces(provider)
    with launch(provider, tmp_path, "-k", "500", "-n", "8") as job:
        assert job.stderr.readline().startswith("Running")
        time.sleep(delay)
        os.killpg(job.pid, signal.SIGINT)
        assert "Traceback" not in job.communicate()[1]
    assert job.returncode == 130
    assert traces(provider) <= before


def test_native_sandboxes_end_with_a_runner_that_is_killed(native, tmp_path):
    make_task(tmp_path / "tasks/task", solve="sleep 98762")
    before = traces(native)
    with launch(native, tmp_path, "-k", "3", "-n", "3") as job:
        wait_until(lambda: sleeping(98762))
        job.kill()
    wait_until(lambda: traces(native) <= before, seconds=30)
