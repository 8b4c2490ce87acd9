"""Write small tasks for the loader's tests."""

import pytest

from seatrial.errors import TaskError
from seatrial.tasks import load_tasks

DEFAULT_FILES = {
    "instruction.md": "Do it.\n",
    "environment/Dockerfile": "FROM scratch\n",
    "tests/test.sh": "#!/bin/bash\n",
    "solution/solve.sh": "#!/bin/bash\n",
}

EVERY_KEY = '''\
schema_version = "1.3"
source = "here"
multi_step_reward_strategy = "final"
artifacts = [
    "/app/out",
    { source = "/var/db", destination = "db", exclude = ["*.tmp"], service = "db" },
]

[task]
name = "acme/demo"
version = "2"
description = """
timeout_sec = 1
[agent]
"""
authors = [{ name = "Ann", email = "ann@example.com" }]
keywords = ["shell"]

[metadata]
minutes = 5

[agent]
timeout_sec = 90
user = "dev"
network_mode = "allowlist"
allowed_hosts = ["example.com"]

[verifier]
timeout_sec = 30.5
user = 1000
network_mode = "no-network"
environment_mode = "separate"
env = { LEVEL = "${DEMO_LEVEL:-2}" }

[verifier.environment]
memory = "1G"
allow_internet = false

[[verifier.collect]]
command = "sync"
service = "db"
timeout_sec = 5
user = "root"

[solution.env]
SEED = "1"

[environment]
build_timeout_sec = 60
docker_image = "demo:1"
os = "linux"
cpus = 0.5
memory_mb = 512
storage_mb = 1024
gpus = 1
gpu_types = ["H100"]
tpu = { type = "v4", topology = "2x2x1" }
workdir = "/app"
skills_dir = "/skills"
network_mode = "public"
env.MODE = "test"

[environment.healthcheck]
command = "true"
interval_sec = 1
timeout_sec = 2
start_period_sec = 3
start_interval_sec = 4
retries = 5

[[environment.mcp_servers]]
name = "web"
transport = "http"
url = "http://web/mcp"
headers = { Authorization = "Bearer ${TOKEN}" }

[[environment.mcp_servers]]
name = "local"
transport = "stdio"
command = "serve"
args = ["-v"]

[[steps]]
name = "one"
min_reward = { style = 0.5 }
artifacts = ["/app/one"]
agent.timeout_sec = 7
verifier.timeout_sec = 8
healthcheck.command = "test -e /app"
'''
STEP_FILES = {"steps/one/instruction.md": "First.\n"}


def write_task(folder, toml="", files=None):
    """A valid task, changed by `files`: text, bytes, or None to leave a file out."""
    for name, content in {"task.toml": toml, **DEFAULT_FILES, **(files or {})}.items():
        if content is not None:
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def load(folder, toml="", files=None, **options):
    (task,) = load_tasks(write_task(folder, toml, files), **options)
    return task


def refusal(dataset, **options):
    """The message of the TaskError, with paths relative to `dataset`."""
    with pytest.raises(TaskError) as caught:
        load_tasks(dataset, **options)
    return str(caught.value).replace(f"{dataset}/", "")


def relative(messages, folder):
    return [str(message).replace(f"{folder}/", "") for message in messages]
