"""`seatrial build`, and a job that runs from what it pushed."""

import json
import shutil
import subprocess
import uuid

import registry
import yaml
from support import BASE, make_task, passes_if, seatrial, write_files

COMPOSE = """
x-common: &common {command: sleep infinity}
services:
  side: {<<: *common, build: ./side, environment: ["KEY=${KEY:-none}"]}
  pulled: {<<: *common, image: "%s"}
"""


def test_a_job_runs_from_pushed_images_with_no_build(docker, native, run, tmp_path):
    pulled, _, stamp = registry.publish()
    tiny = f"{registry.address()}/{pulled}:1"
    built = f"FROM {tiny}\nRUN echo {uuid.uuid4()} >/built\n"
    files = {"environment/Dockerfile": built, "tests/test.sh": passes_if("[ -s /built ]")}
    make_task(tmp_path / "tasks/plain", docker="", files=files)
    files = files | {
        "environment/docker-compose.yaml": COMPOSE % tiny,
        "environment/side/Dockerfile": f"{built}RUN echo side >/built",
        "tests/Dockerfile": f"{built}COPY test.sh /tests/",
        "tests/test.sh": passes_if("[[ $(</built) == side ]]"),
    }
    toml = 'artifacts = [{source = "/built", service = "side"}]\n'
    toml += 'verifier.environment_mode = "separate"'
    make_task(tmp_path / "tasks/a project", docker="", toml=toml, files=files)
    repository, output = f"{registry.address()}/made/{stamp}", tmp_path / "out"
    build = ["build", tmp_path / "tasks", "--output-dir", output, "--image", repository, "--push"]

    first = seatrial(*build)
    assert first.returncode == 0, first.stdout + first.stderr
    entries = json.loads((output / "images.json").read_text())
    compose_file = "environment/docker-compose.yaml"
    assert sorted(
        (e["task"], e["phase"], e["service"], e["compose_file"], e["old_reference"])
        for e in entries
    ) == [
        ("a project", "agent", "main", compose_file, None),
        ("a project", "agent", "pulled", compose_file, tiny),
        ("a project", "agent", "side", compose_file, None),
        ("a project", "verifier", "main", None, None),
        ("plain", "agent", "main", None, None),
    ]
    new = {e["service"]: e["new_reference"] for e in entries if e["compose_file"]}
    rewritten = yaml.safe_load((output / "a project/agent/docker-compose.yaml").read_text())[
        "services"
    ]
    assert {name: service["image"] for name, service in rewritten.items()} == new
    assert rewritten["side"] == {
        "image": new["side"],
        "command": "sleep infinity",
        "environment": ["KEY=${KEY:-none}"],
    }

    # As on another machine: none of the images, and a checkout in another place with another umask.
    inspect = ["docker", "inspect", "-f", "{{.Id}}", *(e["new_reference"] for e in entries)]
    subprocess.run(
        ["docker", "rmi", "-f", *set(subprocess.check_output(inspect).split())], capture_output=True
    )
    assert "Building" not in seatrial(*build).stderr
    tasks = shutil.copytree(tmp_path / "tasks", tmp_path / "elsewhere")
    (tasks / "plain/environment/Dockerfile").chmod(0o664)
    job = run(tasks, "nop", "--images", output / "images.json")
    assert job.verdict("plain") == job.verdict("a project") == ("passed", 1), job.stdout
    assert "Building" not in job.stderr and f"Pulling {new['side']}" in job.stderr

    write_files(tasks, {"plain/environment/Dockerfile": f"{built}RUN true"})
    stale = run(tasks / "plain", "nop", "--images", output / "images.json")
    assert stale.status == 1 and "run `seatrial build` again" in stale.stdout


def test_rebuilding_and_a_build_that_fails(docker, tmp_path):
    make_task(tmp_path / "tasks/good", docker=f"RUN echo $RANDOM$RANDOM >/{uuid.uuid4()}")
    make_task(tmp_path / "tasks/bad", docker="RUN echo no $((6*7)); false")

    def build(*options):
        done = seatrial(
            "build",
            tmp_path / "tasks",
            "--output-dir",
            tmp_path,
            "--image",
            "localhost/made",
            *options,
        )
        assert done.returncode == 1 and "no 42" in done.stdout
        [entry] = json.loads((tmp_path / "images.json").read_text())
        return subprocess.check_output(
            ["docker", "inspect", "-f", "{{.Id}}", entry["new_reference"]]
        )

    assert build() == build() != build("--rebuild")
    tagged = seatrial("build", "starter", "--output-dir", tmp_path, "--image", BASE)
    assert tagged.returncode == 2 and "no tag" in tagged.stderr
