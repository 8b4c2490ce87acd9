"""GPUs, with a script for nvidia-smi and a relay that records what the real engine is asked for."""

import json
import os
import re
import socket
import socketserver
import threading

import pytest
from support import BASE, make_task, write_files

from seatrial.sandboxes import Gpu

LISTING = (
    "0, GPU-aaa, NVIDIA H100 80GB HBM3\n1, GPU-bbb, NVIDIA H100 80GB HBM3\n2, GPU-ccc, Tesla T4"
)
H100 = 'gpus = 1\ngpu_types = ["H100"]'


@pytest.mark.parametrize(
    ("model", "kind", "matches"),
    [
        ("NVIDIA H100 80GB HBM3", "h100", True),
        ("NVIDIA A100-SXM4-80GB", "A100-80GB", True),
        ("NVIDIA A100-SXM4-40GB", "A100-80GB", False),
        ("NVIDIA A100-SXM4-80GB", "A10", False),
        ("NVIDIA L40S", "L4", False),
    ],
)
def test_models_match_by_whole_words(model, kind, matches):
    assert Gpu("id", model).is_a(kind) == matches


class Relay(socketserver.BaseRequestHandler):
    """The engine has no GPU to give, so the request is renamed to a field that it ignores."""

    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(self.server.engine)
            answers = threading.Thread(target=self.copy, args=(engine, self.request), daemon=True)
            answers.start()
            self.copy(self.request, engine)
            answers.join()

    def copy(self, source, target):
        try:
            while data := source.recv(1 << 20):
                if found := re.search(rb'"DeviceRequests": ?(\[.*)', data):
                    self.server.asked += json.JSONDecoder().raw_decode(found[1].decode())[0]
                data = data.replace(b'"DefaultRuntime":"runc"', b'"DefaultRuntime":"gpus"')
                target.sendall(data.replace(b'"DeviceRequests"', b'"IgnoredRequest"'))
            target.shutdown(socket.SHUT_WR)
        except OSError:
            pass


@pytest.fixture
def machine(docker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    scripts = {"nvidia-smi": f"#!/bin/sh\necho '{LISTING}'", "nvidia-container-runtime-hook": ""}
    for name in scripts:
        (write_files(folder, scripts) / name).chmod(0o755)
    with socketserver.ThreadingUnixStreamServer(str(folder / "sock"), Relay) as relay:
        relay.daemon_threads, relay.asked = True, []
        relay.engine = docker._engine.endpoint.host.removeprefix("unix://")
        relay.env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
        relay.env |= {"DOCKER_HOST": f"unix://{folder}/sock", "CUDA_VISIBLE_DEVICES": "0,1,GPU-c"}
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()


def test_each_trial_gets_gpus_of_its_own(machine, run, tmp_path):
    asks_for_all = (
        "deploy: {resources: {reservations: {devices: [{capabilities: [gpu], count: all}]}}}"
    )
    compose = (
        f"services:\n  main:\n    {asks_for_all}\n  side: {{image: '{BASE}', command: sleep 99}}"
    )
    make_task(tmp_path / "tasks/alone", environment=H100)
    make_task(
        tmp_path / "tasks/project",
        environment=H100,
        files={"environment/docker-compose.yaml": compose},
    )
    make_task(tmp_path / "tasks/without")
    job = run(tmp_path / "tasks", "nop", "-n", 3, env=machine.env)
    assert job.status == 0, job.stdout + job.stderr
    assert [job.result(name)["env"] for name in ("alone", "project")] == ["docker", "docker"]
    assert sorted(request["DeviceIDs"] for request in machine.asked) == [["GPU-aaa"], ["GPU-bbb"]]
    assert all(
        request["Driver"] == "nvidia" and request["Capabilities"] == [["gpu"]]
        for request in machine.asked
    )


def test_a_cuda_image_gets_no_gpu_that_its_task_did_not_ask_for(machine, run, tmp_path):
    """With NVIDIA's runtime as the default, this variable would bring other trials' GPUs."""
    hidden = '[ "$$NVIDIA_VISIBLE_DEVICES" = void ]'
    side = {"build": ".", "command": "sleep 99", "healthcheck": {"test": hidden, "interval": "1s"}}
    services = {"main": {"depends_on": {"side": {"condition": "service_healthy"}}}, "side": side}
    compose = {"environment/docker-compose.yaml": json.dumps({"services": services})}
    for name, files in {"alone": {}, "project": compose}.items():
        make_task(
            tmp_path / "tasks" / name,
            docker="ENV NVIDIA_VISIBLE_DEVICES=all",
            test='[ "$NVIDIA_VISIBLE_DEVICES" = void ] && echo 1 >/logs/verifier/reward.txt',
            files=files,
        )
    job = run(tmp_path / "tasks", "nop", "--env", "docker", env=machine.env)
    assert [job.result(name)["outcome"] for name in ("alone", "project")] == ["passed"] * 2


def test_a_need_that_the_machine_cannot_meet_is_never_dropped(machine, run, tmp_path):
    task = make_task(tmp_path / "task", environment=H100)
    only_t4 = machine.env | {"CUDA_VISIBLE_DEVICES": "2"}
    refused = run(task, "nop", env=only_t4)
    assert refused.status == 2 and "needs 1 x H100, and this machine has Tesla T4" in refused.stderr
    waiver = ["--env-params", '{"resources": {"ignore_gpu_type": true}}']
    assert run(task, "nop", *waiver, env=only_t4).status == 0
    assert [request["DeviceIDs"] for request in machine.asked] == [["GPU-ccc"]]
    assert run(task, "nop", *waiver, env=machine.env | {"CUDA_VISIBLE_DEVICES": ""}).status == 2
