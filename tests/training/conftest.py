"""verifiers lives in an environment of its own, which `.ci/setup/verifiers` makes."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import CI_DIR, need

BIN = CI_DIR / "verifiers/venv/bin"
HERE = Path(__file__).parent
# The caller's own path stays, so that the sources under test are the same here and there.
PATH = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(HERE)]))


@pytest.fixture
def beside_verifiers(native, tmp_path):
    """Runs a program of that environment to its end, and gives its output."""
    need((BIN / "vf-eval").exists(), "verifiers: run .ci/setup/verifiers")

    def run(program, *arguments, **variables):
        own = {name: value for name, value in os.environ.items() if not name.startswith("PRIME_")}
        # Whatever would call Prime or a model hub after all finds a closed port.
        closed = dict.fromkeys(["PRIME_API_BASE_URL", "PRIME_INFERENCE_URL"], "http://127.0.0.1:1")
        places = {"HOME": str(tmp_path), "PYTHONPATH": PATH, "HF_HUB_OFFLINE": "1"}
        places["DOCKER_CONFIG"] = own.get("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
        command, env = [BIN / program, *map(str, arguments)], own | closed | places | variables
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
        return done.stdout

    return run


@pytest.fixture
def commands(beside_verifiers, tmp_path):
    """Runs several of verifiers' commands in one process, as it is slow to import.

    Each gets a run folder of its name. Gives, by name, why the command failed, or None.
    """

    def run(**lines):
        lines = {
            name: [*map(str, line), "--run.name", name, "--no-rich"] for name, line in lines.items()
        }
        beside_verifiers("python", HERE / "several_commands.py", json.dumps(lines))
        return json.loads((tmp_path / "failures.json").read_text())

    return run
