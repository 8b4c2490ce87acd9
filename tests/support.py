"""Making tasks, and running the real command on them."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from seatrial.sandboxes.starter_image import NAME as BASE

SEATRIAL = [sys.executable, "-m", "seatrial"]
CLOUD_PARAMS = {"helper_image": BASE, "resources": {"cpu": 2, "memory_mb": 2048}}
CI_DIR = Path(os.environ.get("SEATRIAL_CI_DIR", "/var/tmp/seatrial-ci"))  # What `.ci` sets up.
PASS = "echo 1 >/logs/verifier/reward.txt"


def need(available, what):
    """A user's machine may lack something. CI's may not."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_root_and(*programs):
    need(os.geteuid() == 0 and all(map(shutil.which, programs)), f"root and {', '.join(programs)}")


def passes_if(condition):
    return (
        f"if {condition}; then reward=1; else reward=0; fi; echo $reward >/logs/verifier/reward.txt"
    )


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        raw = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
        (folder / name).write_bytes(raw)
    return folder


def make_task(folder, *, solve="true", test=PASS, toml="", environment="", docker=None, files=None):
    """`docker` is the Dockerfile after its FROM. `environment` goes in that table of task.toml."""
    image = f'docker_image = "{BASE}"\nworkdir = "/app"\n' if docker is None else ""
    contents = {
        "instruction.md": "Do the task.\n",
        "task.toml": f"{dedent(toml)}\n[environment]\n{image}{dedent(environment)}",
        "solution/solve.sh": solve,
        "tests/test.sh": test,
    }
    if docker is not None:
        contents["environment/Dockerfile"] = f"FROM {BASE}\n{dedent(docker)}"
    return write_files(folder, contents | (files or {}))


def arguments_for(provider):
    params = ["--env-params", json.dumps(CLOUD_PARAMS)] if provider.is_billed else []
    return ["--env", provider.name, *params]


def seatrial(*arguments, **options):
    command = [*SEATRIAL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@dataclass
class FinishedJob:
    path: Path
    status: int
    stdout: str
    stderr: str

    @property
    def report(self):
        return json.loads(seatrial("report", self.path, "--json", check=True).stdout)

    def result(self, task="task", attempt=1):
        file = self.path / f"{task}__{attempt}/result.json"
        assert file.exists(), self.stderr
        return json.loads(file.read_text())

    def verdict(self, task="task"):
        """The outcome, the reward and the issues' codes."""
        result = self.result(task)
        return result["outcome"], result["reward"], *(issue["code"] for issue in result["issues"])

    def read(self, name, task="task"):
        return (self.path / f"{task}__1" / name).read_text()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def command_lines():
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            lines.append(path.read_bytes().replace(b"\0", b" ").decode(errors="replace"))
        except OSError:
            continue
    return lines
