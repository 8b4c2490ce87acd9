"""Conformance: what the image and the task say about a sandbox's start."""

import pytest

from seatrial.errors import HealthcheckError, SandboxError
from seatrial.sandboxes import await_health
from seatrial.tasks import Healthcheck

ENTRYPOINT = 'COPY --chmod=755 entry /entry\nENTRYPOINT ["/entry", "own"]\nCMD ["touch", "/cmd"]'


def entrypoint(script):
    return {"docker": ENTRYPOINT, "files": {"environment/entry": f"#!/bin/bash\n{script}"}}


async def test_env_user_and_workdir_come_from_the_image_then_the_task(provider, start):
    docker = "ENV A=image B=image PATH=/opt/own:$PATH\nUSER 1234\nWORKDIR /from/image"
    report = "echo $A $B $(id -u) $PWD ${PATH%%:*}; stat -c %u .; stat -c %a /logs/*"
    plain = await start(provider, docker=docker)
    changed = await start(provider, docker=docker, environment='workdir = "/new"\nenv.B = "task"')
    logs = "777\n" * 3
    assert (
        await plain.exec(report)
    ).stdout == f"image image 1234 /from/image /opt/own\n1234\n{logs}"
    assert (await changed.exec(report)).stdout == f"image task 1234 /new /opt/own\n0\n{logs}"


@pytest.mark.parametrize("hand_over", ['exec "$@"', '"$@"'])
async def test_the_entrypoint_finishes_its_set_up_first(provider, start, hand_over):
    script = f'sleep .5; printf "%s|" "$@" >/seen; export HIDDEN=1; shift; {hand_over}'
    sandbox = await start(provider, **entrypoint(script))
    result = await sandbox.exec("cat /seen; echo [$HIDDEN]; ls /cmd")
    assert result.stdout == "own|sh|-c|sleep infinity|[]\n"
    await sandbox.exec("kill -9 -1")
    assert (await sandbox.exec("echo alive")).stdout == "alive\n"


async def test_an_entrypoint_that_is_a_server_keeps_running(provider, start, monkeypatch):
    monkeypatch.setattr("seatrial.sandboxes.startup._ENTRYPOINT_WAIT_SEC", 2)
    sandbox = await start(provider, **entrypoint("exec python -m http.server 8000"))
    wait = "until : </dev/tcp/127.0.0.1/8000; do sleep .05; done"
    assert (await sandbox.exec(wait, timeout=60)).exit_code == 0


async def test_an_entrypoint_that_fails_is_an_error_with_its_output(provider, start):
    with pytest.raises(SandboxError, match="` ended with status 3: no database"):
        await start(provider, **entrypoint("echo no database >&2; exit 3"))


async def test_the_images_health_check_is_waited_for(provider, start):
    details = entrypoint('(sleep .7; touch /ready) & shift; exec "$@"')
    details["docker"] += "\nHEALTHCHECK CMD test -e /ready"
    sandbox = await start(provider, **details)
    assert (await sandbox.exec("test -e /ready")).exit_code == 0


async def test_loose_files_go_to_the_workdir_of_a_named_image(provider, start):
    sandbox = await start(provider, files={"environment/data/input.txt": "loose"})
    assert (await sandbox.exec("cat /app/data/input.txt")).stdout == "loose"


async def test_a_health_check_gets_its_retries(sandbox):
    third_time = "echo >>tries; echo not yet; (($(wc -l <tries) >= 3))"
    with pytest.raises(HealthcheckError, match="ended with status 1: not yet"):
        await await_health(sandbox, Healthcheck(third_time, interval_sec=0, retries=2))
    await sandbox.exec("rm tries")
    await await_health(sandbox, Healthcheck(third_time, interval_sec=0, retries=3))
    await sandbox.exec("rm tries")
    patient = Healthcheck(third_time, start_period_sec=600, start_interval_sec=0, retries=1)
    await await_health(sandbox, patient)
    assert (await sandbox.exec("wc -l <tries")).stdout == "3\n"


async def test_a_health_check_that_hangs_counts_as_one_failure(sandbox):
    once = "[ -e tried ] || { touch tried; sleep 999; }"
    await await_health(sandbox, Healthcheck(once, interval_sec=0, timeout_sec=1, retries=2))
    with pytest.raises(HealthcheckError, match="timed out"):
        await await_health(sandbox, Healthcheck("sleep 999", timeout_sec=0.1, retries=1))
