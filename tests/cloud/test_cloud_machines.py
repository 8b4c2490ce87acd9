import asyncio
import hashlib
import random
import threading
from contextlib import asynccontextmanager, suppress
from unittest.mock import AsyncMock

import pytest
from stand_in_clouds import CREATE
from support import BASE, make_task

from seatrial.errors import SandboxError, UsageError
from seatrial.jobs.params import translate_params
from seatrial.jobs.settings import make_settings
from seatrial.sandboxes import Providers, SandboxOptions, start_sandbox
from seatrial.sandboxes.cloud.line import Line
from seatrial.sandboxes.cloud.options import Budget
from seatrial.sandboxes.cloud.sizing import budget_for
from seatrial.sandboxes.docker.endpoint import Endpoint
from seatrial.tasks import load_tasks

SIZED = "cpus = 1\nmemory_mb = 512"


def settings_of(env, **params):
    return make_settings(translate_params({"dataset": "", "env": env, "env_params": params}))


@asynccontextmanager
async def sandbox_on(cloud, folder, environment=SIZED, **params):
    [task] = load_tasks(make_task(folder / "task", environment=environment))
    options = settings_of(cloud, helper_image=BASE, **params).sandbox_options(print)
    async with (
        Providers(cloud, options) as providers,
        start_sandbox(await providers.prepare(task), task.environment) as sandbox,
    ):
        yield sandbox


async def test_cut_connections_lose_nothing(cloud, clouds, tmp_path):
    class Reply(asyncio.Protocol):
        def connection_made(self, transport):
            transport.write(b"from the host\n")

    sent, received = random.randbytes(6 << 20), bytearray()
    async with sandbox_on(cloud, tmp_path, f'{SIZED}\nnetwork_mode = "no-network"') as sandbox:
        waiting = "until [[ -e /go ]]; do sleep 0.1; done; echo done; exit 7"
        command = asyncio.create_task(sandbox.exec(waiting))
        echo = await sandbox.spawn("cat")
        async with sandbox.serve(Reply) as port:
            for number in range(3):
                echo.write(sent[number << 21 :][: 1 << 21])
                while len(received) <= number << 21:
                    received += (await echo.read())[1]
                clouds.faults.append(("POST .*/SendInput|GET .*/ports/", ["cut", 503, 429][number]))
                clouds.do(clouds.cut(lose_output=number == 1))
            while len(received) < len(sent):
                received += (await echo.read())[1]
            fetch = await sandbox.exec(f"touch /go; head -1 </dev/tcp/127.0.0.1/{port}")
        assert hashlib.sha256(received).digest() == hashlib.sha256(sent).digest()
        assert clouds.seen["cuts"] >= 2 and fetch.stdout == "from the host\n"
        assert ((await command).exit_code, (await command).stdout) == (7, "done\n")

        clouds.do(clouds.destroy(*clouds.live))
        with pytest.raises(SandboxError):
            await sandbox.exec("true")


async def test_time_limits_wait_out_an_outage(clouds, tmp_path):
    async with sandbox_on("daytona", tmp_path) as sandbox:
        clouds.faults.append(("GET .*/ports/", is_back := threading.Event()))
        deadline = asyncio.timeout(None)
        clouds.do(clouds.cut())
        command = asyncio.create_task(sandbox.exec("echo late", timeout=300, deadline=deadline))
        try:
            await asyncio.sleep(0)
            due = deadline.when()
            while deadline.when() < due + 1:
                await asyncio.sleep(0.1)
        finally:
            is_back.set()
        assert (await command).stdout == "late\n"


async def test_a_carrier_that_swallows_a_cancellation_cannot_keep_a_machine_alive():
    async def pieces():
        yield await asyncio.Future()

    async def send(data):
        is_sending.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()

    is_sending = asyncio.Event()
    running = asyncio.create_task(Line().run_on((pieces(), send)))
    await is_sending.wait()
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()


async def test_the_far_end_answers_only_to_its_secret(clouds, tmp_path):
    async with sandbox_on("prime", tmp_path):
        name = clouds.live[0].request["name"]
        port = int(await asyncio.to_thread(clouds.docker, "logs", name))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"X-Seatrial-Secret: wrong\r\n\r\n")
        assert await reader.read() == b""  # With the right one, a heartbeat comes at once.
        writer.close()


async def test_gpus_are_asked_for(cloud, clouds, tmp_path, capsys):
    clouds.faults.append(("POST .*/(processes|Start)", 403))  # This engine has none to give.
    resources = {"gpu_type": "H100_80GB"} if cloud == "prime" else {}
    task = f'{SIZED}\ngpus = 2\ngpu_types = ["H100"]'
    with pytest.raises(SandboxError):
        async with sandbox_on(cloud, tmp_path, task, dind_image="own", resources=resources):
            pass
    [machine] = clouds.machines.values()
    count, kind = ("gpu_count", "H100_80GB") if cloud == "prime" else ("gpu", ["h100"])
    assert (machine.request[count], machine.request["gpu_type"]) == (2, kind)
    assert not clouds.live and "NVIDIA Container Toolkit" in capsys.readouterr().out


async def test_a_refusal_for_good_is_not_waited_out(cloud, clouds, tmp_path):
    clouds.faults.append((CREATE, 400))
    with pytest.raises(SandboxError):
        async with sandbox_on(cloud, tmp_path):
            pass
    assert not clouds.machines


async def test_an_account_has_no_images_and_asks_no_engine(clouds, monkeypatch):
    monkeypatch.setattr(Endpoint, "connect", connect := AsyncMock(side_effect=OSError))
    async with Providers("daytona", SandboxOptions()) as providers:
        assert not await (await providers.open("daytona")).images.has(BASE)
    connect.assert_not_called()


SIDECARS = {
    "main": {"cpus": 2, "mem_limit": str(1 << 30)},
    "db": {"deploy": {"replicas": 2, "resources": {"limits": {"cpus": "0.5", "memory": 1 << 29}}}},
}


@pytest.mark.parametrize(
    ("declared", "given", "expected", "warnings"),
    [
        ("", Budget(), Budget(4, 3072, None, 0), 0),
        ("cpus = 3\nstorage_mb = 9", Budget(), Budget(3, 3072, 9, 0), 0),
        ("cpus = 3\nmemory_mb = 64", Budget(cpu=8, storage_mb=5), Budget(8, 64, 5, 0), 0),
        ("gpus = 1", Budget(cpu=1, memory_mb=3072), Budget(1, 3072, None, 1), 1),
    ],
)
def test_the_budget_is_resolved_field_by_field(tmp_path, declared, given, expected, warnings):
    [task], said = load_tasks(make_task(tmp_path / "task", environment=declared)), []
    assert budget_for(task.environment, SIDECARS, given, SandboxOptions(), said.append) == expected
    assert len(said) == warnings


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (Budget(cpu=1), "web has no limit to estimate the outer memory_mb"),
        (Budget(1, 1, gpu=0), "needs 1 x GPU"),
        (Budget(1, 1, gpu_type="a10"), "ignore_gpu_type"),
    ],
)
def test_a_budget_that_will_not_do(tmp_path, given, cause):
    [task] = load_tasks(make_task(tmp_path / "task", environment='gpus = 1\ngpu_types = ["H100"]'))
    with pytest.raises(UsageError, match=cause):
        budget_for(task.environment, SIDECARS | {"web": {}}, given, SandboxOptions(), print)


def test_each_phase_overrides_the_budget_and_local_providers_have_none():
    params = {"resources": {"cpu": 8, "memory_mb": 9}, "run_resources": {"cpu": 2}}
    cloud = settings_of("daytona", **params).sandbox_options(print).cloud
    assert (cloud.agent, cloud.verifier) == (Budget(2, 9), Budget(8, 9))
    with pytest.raises(UsageError, match="Compose override"):
        settings_of("docker", **params)
    with pytest.raises(UsageError, match="run_resources"):
        settings_of("prime", run_resources={"cpu": 0}).sandbox_options(print)
    assert settings_of("docker", resources={"ignore_gpu_type": True}).ignore_gpu_type
