"""The user's changes to a task, in each of their spellings."""

import json
import subprocess

import pytest
from support import make_task, write_files

from seatrial.jobs.overrides import with_overrides
from seatrial.jobs.params import translate_params
from seatrial.jobs.settings import make_settings
from seatrial.tasks import Policy, load_tasks

SEPARATE = 'verifier.environment_mode = "separate"'
HALF = "echo 0.5 >/logs/verifier/reward.txt"
OPEN, CLOSED = Policy(), Policy("no-network")
ONE, TWO = Policy("allowlist", ("a.test",)), Policy("allowlist", ("a.test", "::1"))


def overridden(folder, options, **details):
    [task] = load_tasks(make_task(folder, **details))
    return with_overrides(task, make_settings(translate_params({"dataset": "", **options})))


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (["no-network"], [CLOSED] * 5),
        (["setup=no-network"], [CLOSED, CLOSED, CLOSED, OPEN, OPEN]),
        (["agent=no-network"], [OPEN, CLOSED, CLOSED, OPEN, OPEN]),
        (["no-network", "agent=public"], [CLOSED, OPEN, CLOSED, CLOSED, CLOSED]),
        (["allowlist:A.test", "agent=allowlist:a.test,::1"], [ONE, TWO, ONE, ONE, ONE]),
        (["allowlist:a.test,::1", "agent=allowlist:a.test"], [TWO, ONE, ONE, TWO, TWO]),
        (["verifier-setup=no-network", "verifier=public"], [OPEN, OPEN, OPEN, CLOSED, OPEN]),
    ],
)
def test_the_policy_of_each_phase(tmp_path, network, expected):
    task = overridden(tmp_path, {"network": network}, toml=SEPARATE)
    [step], (agents, verifiers) = task.steps, task.environments
    in_agents = [agents.policies[0], task.agent_policy(step), task.collection_policy(step)]
    in_verifiers = [verifiers.policies[0], task.verifier_policy(step)]
    assert in_agents + in_verifiers == expected
    assert (set(agents.policies), set(verifiers.policies)) == (set(in_agents), set(in_verifiers))


def test_limits_are_replaced_then_scaled_but_gpus_never(tmp_path):
    setup = {"evaluation_setup": {"build_timeout_seconds": 7}}
    options = {"cpus": 3, "resource_multiplier": 0.5, "build_timeout": 5, "env_params": setup}
    task = overridden(tmp_path, options, toml=SEPARATE, environment="memory_mb = 800\ngpus = 2")
    configs = [each.config for each in task.environments]
    assert [(c.cpus, c.memory_mb, c.gpus, c.build_timeout_sec) for c in configs] == [
        (1.5, 400, 2, 5),
        (1.5, 400, 2, 7),
    ]


def test_limits_peak_memory_and_kills_are_recorded(provider, run, tmp_path):
    task = make_task(tmp_path / "task", solve="(head -c 300M /dev/zero | tail); true")
    job = run(task, "oracle", "--memory-mb", 32, "--resource-multiplier", 2, on=provider)
    assert job.verdict() == ("passed", 1, "out_of_memory")
    resources = job.result()["resources"]
    assert resources["memory_mb"] == 64 and resources["oom_kills"] >= 1
    assert 48 <= resources["peak_memory_mb"] <= 65


def test_a_verifiers_memory_is_recorded_past_its_timeout_and_as_another_user(
    provider, run, tmp_path
):
    greedy = "head -c 300M /dev/zero | tail"
    make_task(tmp_path / "tasks/late", toml="verifier.timeout_sec = 5", test=f"{greedy}; sleep 99")
    make_task(tmp_path / "tasks/as-a-user", toml="verifier.user = 1002", test=greedy)
    job = run(tmp_path / "tasks", "nop", "--memory-mb", 64, on=provider)
    for name in ("late", "as-a-user"):
        used = job.result(name)["verifier_resources"]
        assert "out_of_memory" in job.verdict(name) and 48 <= used["peak_memory_mb"] <= 65


def test_benchmark_params(native, run, tmp_path):
    make_task(tmp_path / "copy/task", toml=SEPARATE, test=HALF)
    make_task(tmp_path / "copy/shared")
    params = {"tasks_dir": "copy", "dataset_path": f"{tmp_path}/copy/", "primary_metric": "score"}
    refused = run("terminal_bench_4", "nop", "--benchmark-params", json.dumps(params), cwd=tmp_path)
    assert refused.status == 2 and 'must be "separate" in terminal_bench_4' in refused.stderr
    params["sample_ids"] = ["task"]
    job = run("terminal_bench_4", "nop", "--benchmark-params", json.dumps(params), cwd=tmp_path)
    summary = job.report["summary"]
    assert (summary["trials"], summary["passed"], summary["score"]) == (1, 0, 0.5)
    assert "Score: 0.500 (mean reward)" in job.stdout


def test_a_job_config_gives_settings_and_options_win(native, run, tmp_path):
    config = {
        "n_attempts": 2,
        "job_name": "theirs",
        "agents": [{"name": "bash", "model_name": "m"}],
        "tasks": [{"path": str(make_task(tmp_path / "task"))}],
    }
    write_files(tmp_path, {"job.json": json.dumps(config)})
    job = run(tmp_path / "job.json", "oracle")
    assert (job.status, job.report["summary"]["passed"]) == (0, 2)


def test_the_job_records_where_its_tasks_came_from(native, run, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=T", "-c", "user.email=t@example.com"]
        command = ["git", "-C", tmp_path / "bench", *identity, *arguments]
        return subprocess.check_output(command, text=True).strip()

    [task] = load_tasks(make_task(tmp_path / "bench/tasks/task"))
    for command in ("init -q", "add .", "commit -qm Tasks"):
        git(*command.split())
    commit, url = git("rev-parse", "HEAD"), f"file://{tmp_path}/bench"
    job = run("./tasks", "nop", "--repo", url)
    origin = {"git_url": url, "git_commit_id": commit, "path": "tasks/task"}
    assert job.result()["task_id"] == origin
    record = json.loads((job.path / "config.json").read_text())["seatrial"]
    assert record["dataset"]["revision"] == commit and commit in record["dataset"]["pinned"]
    [(id, recorded)] = record["tasks"].items()
    assert (id, recorded["origin"], recorded["digest"]) == ("task", origin, task.digest)


def test_no_password_of_a_url_is_recorded():
    keys, url = ("dataset", "repo", "registry_url"), "https://me:s3cret@example.com/a?key=s3cret"
    record = make_settings(dict.fromkeys(keys, url)).for_the_record()
    assert [record[key] for key in keys] == ["https://example.com/a"] * 3


def test_each_phase_runs_under_its_policy_and_is_logged(native, run, tmp_path):
    def look_up(name):
        return f"""python3 -c 'import socket; socket.gethostbyname("{name}.test")'; true"""

    hook = json.dumps(look_up("hook"))
    toml = f"{SEPARATE}\nverifier.collect = [{{ command = {hook} }}]"
    task = make_task(tmp_path / "task", toml=toml, solve=look_up("agent"), test=look_up("tests"))
    policies = ["--network", "agent=no-network", "--network", "verifier=allowlist:other.test"]
    log = json.loads(run(task, "oracle", *policies, on=native).read("network.json"))
    refused = {
        (sandbox, event["mode"], event["host"])
        for sandbox, events in log.items()
        for event in events
        if event["host"].endswith(".test") and not event["allowed"]
    }
    assert refused == {
        ("agent", "no-network", "agent.test"),
        ("agent", "no-network", "hook.test"),
        ("verifier", "allowlist", "tests.test"),
    }
