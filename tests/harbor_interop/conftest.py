"""Harbor lives in an environment of its own, which `.ci/setup/harbor` makes."""

import os
import subprocess
from pathlib import Path

import pytest
from support import CI_DIR, FinishedJob, need

HOME = CI_DIR / "harbor"


@pytest.fixture
def beside_harbor(native, tmp_path):
    """Runs a program of that environment to its end."""
    need((HOME / "venv/bin/harbor").exists(), "Harbor: run .ci/setup/harbor")
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    # The caller's own path stays, so that the sources under test are the same here and there.
    folders = os.getenv("PYTHONPATH"), str(Path(__file__).parent), str(tmp_path)
    places = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def run(program, *arguments, **variables):
        command = [HOME / "venv/bin" / program, *map(str, arguments)]
        env = {**os.environ, **quiet, **places, **variables}
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def run_beside_harbor(beside_harbor, tmp_path):
    """`seatrial run` on the folder `tasks`, against a scripted model."""

    def run(agent, model, *arguments, **variables):
        done = beside_harbor(
            *("seatrial", "run", "tasks", agent, "lab/m", "--model-base-url", model.url),
            *("--env", "native", "--job-name", "job", "--max-retries", 0, *arguments),
            **variables,
        )
        return FinishedJob(tmp_path / "jobs/job", done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def tmux_files(beside_harbor):
    """For a Dockerfile that says `COPY --chmod=755 tmux/ /usr/`."""
    tools = HOME / "tools"
    programs = [tools / "bin/tmux", *tools.glob("lib/libevent_core-*.so.?")]
    return {f"environment/tmux/{file.relative_to(tools)}": file.read_bytes() for file in programs}
