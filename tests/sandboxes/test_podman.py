"""Where Podman differs from Docker. SEATRIAL_TEST_PROVIDERS=podman runs the conformance tests."""

import json
import os

import pytest
import registry
from support import make_task, passes_if, seatrial
from test_compose import COMPOSE, GET, WEB
from test_confinement import OWN_ADDRESS, SERVE, connects

from seatrial.sandboxes import transfer

DOCKERS_CAPABILITIES = "00000000a80425fb"
# CI starts the service with an ftp_proxy of its own.
AS_UNDER_DOCKER = "echo $(awk '/CapEff/ { print $2 }' /proc/self/status) [$ftp_proxy]"
SIDECAR = f"""
services:
  main:
    depends_on: {{web: {{condition: service_healthy}}}}
  web:{WEB}
    environment: [NAME=served]
"""


def test_a_starter_task_passes(podman, run):
    job = run("starter", "oracle", "--limit", 1, on=podman)
    trials = job.report["trials"]
    assert [(trial["env"], trial["outcome"]) for trial in trials] == [("podman", "passed")]


async def test_trials_are_confined_as_under_docker(podman, start):
    first, second = await start(podman), await start(podman)
    closed = await start(podman, environment='network_mode = "no-network"')
    assert (await first.exec(AS_UNDER_DOCKER)).stdout == f"{DOCKERS_CAPABILITIES} []\n"
    await first.exec(SERVE)
    address = (await first.exec(OWN_ADDRESS)).stdout
    assert await connects(first, address, 8000)
    assert not await connects(second, address, 8000)
    assert "eth0" in (await first.exec("ls /sys/class/net")).stdout
    assert "eth0" not in (await closed.exec("ls /sys/class/net")).stdout


async def test_links_and_missing_paths(podman, start, tmp_path):
    sandbox = await start(podman)
    await sandbox.exec("mkdir real; echo x >real/file; ln -s real folder; ln -s real/file link")
    await transfer.download(sandbox, "/app/folder", tmp_path / "out")
    assert (tmp_path / "out/file").read_text() == "x\n"
    for path in ("/app/link", "/absent"):
        with pytest.raises(transfer.Unavailable, match=path):
            await transfer.download(sandbox, path, tmp_path / "none")


def test_a_sidecar_is_waited_for_and_found_by_name(podman, run, tmp_path):
    hook = json.dumps(f"{AS_UNDER_DOCKER} >/seen")
    task = make_task(
        tmp_path / "task",
        files={COMPOSE: SIDECAR},
        solve=f"{GET}get web/name; {AS_UNDER_DOCKER}",
        toml=f"""
            artifacts = [{{source = "/seen", service = "web"}}]
            verifier.collect = [{{service = "web", command = {hook}}}]
        """,
    )
    job = run(task, "oracle", on=podman)
    assert job.verdict() == ("passed", 1), job.stdout
    assert job.read("agent/oracle.txt") == f"served\n{DOCKERS_CAPABILITIES} []\n"
    assert job.read("artifacts/seen") == f"{DOCKERS_CAPABILITIES} []\n"


@pytest.mark.parametrize(
    ("environment", "files"),
    [
        ('network_mode = "allowlist"\nallowed_hosts = ["far.test"]', {}),
        ('network_mode = "no-network"', {COMPOSE: SIDECAR}),
    ],
    ids=["allowlist", "sidecars"],
)
def test_a_policy_that_would_not_hold_is_refused(podman, run, tmp_path, environment, files):
    job = run(make_task(tmp_path / "task", environment=environment, files=files), "nop", on=podman)
    assert job.status == 2 and "podman: the network policy cannot be enforced" in job.stderr


def test_a_job_runs_from_images_that_podman_built_and_pushed(podman, run, tmp_path):
    base, _, stamp = registry.publish()
    dockerfile = (
        f"FROM {registry.address()}/{base}:1\nRUN <<END\ncat /stamp >/built\nEND\nWORKDIR /w"
    )
    test = passes_if(f"[[ $(</built) == {stamp} && $PWD == /w ]]")
    task = make_task(
        tmp_path / "task", docker="", test=test, files={"environment/Dockerfile": dockerfile}
    )
    repository = f"{registry.address()}/made/{stamp}"
    build = ["build", task, "--env", "podman", "--output-dir", tmp_path, "--image", repository]
    first, second = seatrial(*build, "--push"), seatrial(*build, "--push")
    assert first.returncode == second.returncode == 0, first.stdout + first.stderr
    assert "Pushing" in first.stderr and "Pushing" not in second.stderr
    job = run(task, "nop", "--images", tmp_path / "images.json", on=podman)
    assert job.verdict() == ("passed", 1)


def test_a_missing_service_is_named_with_its_remedy(run, tmp_path):
    env = os.environ | {"CONTAINER_HOST": f"unix://{tmp_path}/absent"}
    job = run(make_task(tmp_path / "task"), "nop", "--env", "podman", env=env)
    assert job.status == 2
    assert f"Podman at unix://{tmp_path}/absent" in job.stderr
    assert "systemctl --user start podman.socket" in job.stderr
