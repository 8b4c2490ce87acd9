import json
import os
import signal
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
from own_cluster import ADDRESS, HEAD, own_cluster
from scripted_model import ScriptedModel, error, say
from support import (
    PASS,
    SEATRIAL,
    FinishedJob,
    make_task,
    need,
    need_root_and,
    passes_if,
    seatrial,
    wait_until,
    write_files,
)

from seatrial.integrations.ray.parcels import PARCEL_BYTES, pack, unpack
from seatrial.sandboxes.claims import Claim

KEY, VARIABLE, ALLOWED = "the-models-key-4321", "sandbox-secret-8765", "allowed-secret-2109"
LARGE = os.urandom(PARCEL_BYTES + 1000)
AGENT = {
    "words.py": "DONE = 'DONE'",
    "mine.py": """
        import ray
        from words import DONE
        from seatrial.agents import Agent
        from seatrial.models import Conversation

        class Mine(Agent):
            async def run(self, run):
                (talk := Conversation(None)).add_user(ray.util.get_node_ip_address())
                while (reply := await run.model.complete(talk)).text != DONE:
                    await run.workspace.exec(reply.text)
                    talk.add_user("Go on.")
    """,
}
DOLLAR_A_CALL = "--model-prices", '{"input": 0, "output": 100000}'


class Driver:
    def __init__(self, cluster, home):
        self.cluster, self.home, self._numbers = cluster, write_files(home, AGENT), count()

    @contextmanager
    def model(self, respond):
        model = ScriptedModel(then=respond)
        model.socket.close()
        model.socket = self.cluster.head.listen()
        url = f"http://{HEAD}:{model.socket.getsockname()[1]}/v1"
        with model:
            yield "mine:Mine", "m", "--model-base-url", url, "--model-api-key", KEY, *DOLLAR_A_CALL

    def start(self, *arguments):
        # With a cache that cannot be made, the driver could run no sandbox.
        env = {"SEATRIAL_CACHE_DIR": "/dev/null/none", "ALLOWED": ALLOWED}
        command = self.cluster.head.command(*SEATRIAL, *arguments, cwd=self.home, env=env)
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def launch(self, *arguments):
        self.job = self.home / f"jobs/job-{next(self._numbers)}"
        options = "--ray", ADDRESS, "--env", "native", "--job-name", self.job.name
        return self.start("run", *arguments, *options)

    def finish(self, process):
        stdout, stderr = process.communicate()
        return FinishedJob(self.job, process.returncode, stdout, stderr)

    def run(self, *arguments):
        return self.finish(self.launch(*arguments))

    def until(self, process, condition):
        wait_until(lambda: condition() or process.poll() is not None, 900)
        assert process.poll() is None, process.communicate()


@pytest.mark.timeout(3000)
def test_a_cluster(native, tmp_path):
    """One test, since a cluster is slow to start."""
    need(find_spec("ray"), "ray")
    need_root_and("ip", "unshare", "nsenter")
    (home := tmp_path / "driver").mkdir()
    with own_cluster(home) as cluster:
        cluster.add_workers({}, {})
        driver = Driver(cluster, home)
        make_task(home / "task", test=passes_if("[ -f /app/done ]"))
        tasks_that_no_node_can_take_are_refused(driver)
        ctrl_c_leaves_nothing_and_resume_keeps_to_the_cost_limit(driver)
        a_lost_worker_costs_no_trial(driver)
        if os.environ.get("SEATRIAL_TEST_RAY") == "all":
            errors_are_retried_and_a_wrong_key_stops_the_job(driver)
            new_nodes_are_used_and_then_warm_ones_preferred(driver)
        logs = [path for path in cluster.logs.glob("**/session_2*/logs/**/*") if path.is_file()]
        assert any(path.name.startswith("python-core-driver") for path in logs)
        for secret in (KEY, VARIABLE, ALLOWED):
            assert [path for path in logs if secret.encode() in path.read_bytes()] == []
        program = f"import ray; ray.init('{ADDRESS}'); print(ray._private.state.jobs())"
        jobs = cluster.head.run(f'{SEATRIAL[0]} -c "{program}"')
        assert "'Entrypoint': 'seatrial" in jobs and KEY not in jobs


def tasks_that_no_node_can_take_are_refused(driver):
    tasks = driver.home / "unfit"
    make_task(tasks / "fine")
    make_task(tasks / "large", environment="cpus = 3")
    make_task(tasks / "services", files={"environment/docker-compose.yaml": "services: {main: {}}"})
    job = driver.run(tasks, "oracle")
    assert job.status == 2 and not job.path.exists(), job.stderr
    assert "cannot run large:\n  no node has 3 CPUs, 512 MiB and 0 GPUs" in job.stderr
    assert "cannot run services:\n  on 198.51.100." in job.stderr
    assert "native: it runs no Compose services" in job.stderr and "fine" not in job.stderr


def ctrl_c_leaves_nothing_and_resume_keeps_to_the_cost_limit(driver):
    def sleepers():
        return sum(host.processes().count("sleep 54321") for host in driver.cluster.workers)

    with driver.model(say("sleep $((54320 + 1))")) as agent:
        process = driver.launch("task", *agent, "-k", 3, "-n", 2)
        driver.until(process, lambda: sleepers() >= 2)
        child = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(child), signal.SIGINT)
        job = driver.finish(process)
    assert job.status == 130, job.stderr
    assert sleepers() == 0
    assert all("seatrial.keeper" not in host.processes() for host in driver.cluster.workers)
    assert cost_of(job) == 2  # The third never started.

    with driver.model(say("sleep 0.2")) as agent:
        job = driver.finish(driver.start("resume", job.path, *agent[2:6], "--max-cost", 8))
    assert job.status == 1 and "cost_limit" in job.stderr, job.stderr
    assert cost_of(job) >= 8


def a_lost_worker_costs_no_trial(driver):
    tasks, (doomed, survivor) = driver.home / "tasks", driver.cluster.workers
    is_done = passes_if(f'[ -f /app/done -a "$SET" = {VARIABLE} -a "$GIVEN" = {ALLOWED} ]')
    make_task(tasks / "plain", test=is_done, toml='[verifier.env]\nGIVEN = "${ALLOWED}"')
    make_task(
        tasks / "large",
        toml='artifacts = ["/app/large"]\n[verifier]\nenvironment_mode = "separate"',
        files={"environment/large": LARGE},
    )
    asked, is_lost = Counter(), threading.Event()

    def respond(request):
        if len(request.messages) == 1:
            return say("touch done")
        asked[request.messages[0]["content"]] += 1
        is_lost.wait()
        return say("DONE")

    secrets = "--sandbox-env", f"SET={VARIABLE}", "--allow-env", "ALLOWED"
    with driver.model(respond) as agent:
        process = driver.launch(tasks, *agent, *secrets, "-k", 3, "--max-retries", 0)
        # Each declares one of a node's two CPUs, and the driver has heard what they have spent.
        driver.until(process, lambda: len(list(driver.job.glob(".running/**/usage.json"))) == 4)
        driver.until(process, lambda: asked.total() == 4)
        assert asked == {doomed.address: 2, survivor.address: 2}
        doomed.switch_off()
        is_lost.set()
        job = driver.finish(process)
    assert job.status == 0, job.stderr
    assert f"Lost the worker on {doomed.address}" in job.stderr
    names = [f"{task}__{attempt}" for task in ("large", "plain") for attempt in (1, 2, 3)]
    assert sorted(path.name for path in job.path.iterdir() if path.is_dir()) == names
    assert [job.stderr.count(f"{name}: passed") for name in names] == [1] * 6
    assert job.report["summary"]["passed"] == 6
    lost = [json.loads(file.read_text()) for file in job.path.glob("*/retries/*/result.json")]
    assert [result["issues"][-1]["code"] for result in lost] == ["worker_lost"] * 2
    assert cost_of(job) == 6 * 2 + 2
    assert [
        file.read_bytes() == LARGE for file in job.path.glob("large__1/artifacts/**/large")
    ] == [True]
    assert job.result("plain")["env"] == "native" and job.result("plain")["verifier"]


def errors_are_retried_and_a_wrong_key_stops_the_job(driver):
    sick = '[environment.healthcheck]\ncommand = "false"\nretries = 1\ninterval_sec = 0.1'
    job = driver.run(make_task(driver.home / "sick", toml=sick), "oracle", "--max-retries", 1)
    assert job.verdict("sick") == ("error", None, "healthcheck_failed")
    assert "HealthcheckError" in job.read("retries/1/exception.txt", "sick")

    with driver.model(error(401, f"{KEY} is wrong")) as agent:
        job = driver.run("task", *agent, "-k", 9, "-n", 1)
    assert job.status == 1 and job.verdict() == ("error", None, "model_access_denied")
    assert job.report["summary"]["missing"] == 8


def new_nodes_are_used_and_then_warm_ones_preferred(driver):
    home, survivor = driver.home, driver.cluster.workers[1]
    old = write_files(home.parent / "old", {"seatrial/__init__.py": "__version__ = '0.0.1'"})
    asked, go_on = [], threading.Event()

    def respond(request):
        asked.append(request.messages[0]["content"])
        go_on.wait()
        return say("DONE")

    with driver.model(respond) as agent:
        process = driver.launch("task", *agent, "-k", 5)
        driver.until(process, lambda: len(asked) == 2)
        new, outdated = driver.cluster.add_workers({}, {"PYTHONPATH": old})
        driver.until(process, lambda: len(asked) == 4)
        go_on.set()
        job = driver.finish(process)
    assert job.status == 0 and set(asked) == {survivor.address, new.address}, job.stderr

    job = driver.run("task", "nop")
    assert job.status == 2 and f"{outdated.address}: it has Seatrial 0.0.1" in job.stderr
    outdated.switch_off()
    new.switch_off()

    driver.cluster.add_workers({"SEATRIAL_CACHE_DIR": cold_cache(home.parent / "cold")})
    asked.clear()
    with driver.model(respond) as agent:
        job = driver.run("task", *agent, "-k", 6, "-n", 1)
    assert job.status == 0 and Counter(asked)[survivor.address] >= 5, job.stderr


def cold_cache(folder):
    """With the programs, and no image."""
    folder.mkdir()
    (folder / "tools").symlink_to(Path(os.environ["SEATRIAL_CACHE_DIR"], "tools"))
    return folder


def cost_of(job):
    return json.loads((job.path / "result.json").read_text())["stats"]["cost_usd"]


def test_parcels_carry_a_folder_as_it_is(tmp_path):
    source = write_files(tmp_path / "a", {"large": LARGE, "d/empty": b"", "run": PASS, "x/y": "z"})
    (source / "link").symlink_to("/nowhere")
    (source / "hollow").mkdir()
    (source / "run").chmod(0o555)

    def listing(root):
        return {
            path.relative_to(root): (path.lstat().st_mode, path.is_file() and path.read_bytes())
            for path in root.rglob("*")
            if "x" not in path.relative_to(root).parts or root != source
        }

    for parcel in pack(source, "b", without=[source / "x"]):
        assert sum(len(piece.content) for piece in parcel) < 2 * PARCEL_BYTES
        unpack(parcel, tmp_path)
        unpack(parcel, tmp_path)
    assert listing(tmp_path / "b") == listing(source)
    assert os.readlink(tmp_path / "b/link") == "/nowhere"


def test_clean_removes_the_files_of_a_killed_worker_and_of_no_other(tmp_path):
    claims = write_files(tmp_path / "claims/ray", {"dead.claim": "", "dead.files/tasks/a": ""})
    (live := Claim.new(claims)).scratch.mkdir()
    try:
        done = seatrial("clean", env=os.environ | {"SEATRIAL_CACHE_DIR": str(tmp_path)})
        assert set(claims.iterdir()) == {live.path, live.scratch}, done.stderr
    finally:
        live.discard()


@pytest.mark.parametrize(
    ("address", "cause"),
    [("ray://127.0.0.1:1", "takes the head's HOST:PORT"), ("127.0.0.1:1", "cannot join")],
)
def test_a_bad_address(address, cause, tmp_path):
    need(find_spec("ray"), "ray")
    done = seatrial("run", "starter", "oracle", "--ray", address, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and "ray start --address" in done.stderr
