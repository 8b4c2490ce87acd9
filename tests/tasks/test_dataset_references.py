"""Legacy registries, job configs, and mistyped references."""

import json
import shutil
import subprocess
import sys
from base64 import b64encode
from pathlib import Path

import pytest
from dataset_servers import commit, needs
from task_folders import write_task

from seatrial.jobs.settings import make_settings

pytestmark = needs("git")
URL = "https://github.com/acme/bench"


def entry(version, *paths, **place):
    tasks = [{"name": path, "path": path, **place} for path in paths]
    return {"name": "demo", "version": version, "description": "", "tasks": tasks}


@pytest.fixture
def head(world):
    head = commit(world.forge / "acme/bench", "x/a", "x/b", "y/a")
    place = {"git_url": URL, "git_commit_id": head}
    world.server.registry = [
        entry("1.9", "x/a", **place),
        entry("1.10", "x/b", "x/a", "x/b", **place),
    ]
    return head


@pytest.mark.parametrize("where", ["default", "url", "path"])
def test_registries(world, head, where):
    Path("registry.json").write_text(json.dumps(world.server.registry))
    options = {
        "default": {},
        "url": {"registry_url": f"{world.server.url}/registry.json"},
        "path": {"registry_path": Path("registry.json")},
    }[where]
    dataset = world.resolve("demo", **options)
    assert (dataset.name, dataset.pinned, dataset.revision) == ("demo", "demo@1.10", head)
    assert list(dataset.folders) == ["b", "a"]
    assert dataset.origins["b"] == {"git_url": URL, "git_commit_id": head, "path": "x/b"}
    assert len(world.notices) == 1
    assert world.ids("demo@1.9", **options) == ["a"]
    assert "only 1.9, 1.10" in world.refusal("demo@3", **options)
    assert "its nearest is demo" in world.refusal("dem0", **options)
    world.server.stop()
    shutil.rmtree(world.forge)
    assert world.resolve("demo", **options) == world.resolve("demo@1.10", **options) == dataset


@pytest.mark.parametrize("versions", [("head", "2.0", "z"), ("2.0", "2.0rc1", "z"), ("z", "beta")])
def test_the_default_version(world, versions):
    write_task(Path("a"))
    Path("registry.json").write_text(
        json.dumps([entry(version, "a") for version in versions[::-1]])
    )
    assert world.resolve("demo", registry_path=Path()).pinned == f"demo@{versions[0]}"


def test_a_registry_in_a_repository(world, head):
    repo = world.forge / "acme/bench"
    (repo / "y/registry.json").write_text(json.dumps([entry("1", "y/a"), entry("0", "x/a", "y/a")]))
    latest = commit(repo)
    options = {"repo": "acme/bench@main", "registry_path": Path("y")}
    origins = world.resolve("demo", **options).origins
    assert origins == {"a": {"git_url": URL, "git_commit_id": latest, "path": "y/a"}}
    assert "two tasks have the id a" in world.refusal("demo@0", **options)
    assert "has no registry.json" in world.refusal("demo", repo=URL)


def test_a_registry_behind_a_password(world, head):
    world.server.login = "Basic " + b64encode(b"me:hunter2").decode()
    base = world.server.url.replace("://", "://me:hunter2@")
    world.server.registry = [entry("1", "x/a", git_url=f"{base}/git/acme/bench")]
    assert world.ids("demo", registry_url=f"{base}/registry.json?token=hunter2") == ["a"]
    failure = world.refusal("demo", registry_url=f"{base}/missing.json?token=hunter2")
    assert "hunter" not in failure + world.cached_text()


@pytest.mark.parametrize(
    ("place", "message"),
    [({}, "names the local path"), ({"git_url": "--upload-pack=true"}, "must look like")],
)
def test_a_server_cannot_name_local_tasks_or_options(world, place, message):
    world.server.registry = [entry("1", "a", **place)]
    assert message in world.refusal("demo@1")


def test_a_job_config_selects_from_every_kind_of_source(world, head):
    tasks = [world.server.publish_task(f"acme/{name}") for name in ("h3", "h2", "h1", "no", "one")]
    world.server.publish_dataset("acme/set", tasks)
    for path in ("local/l1", "local/l2", "single"):
        write_task(Path(path))
    Path("job.yaml").write_text(f"""
datasets:
  - {{name: acme/set, ref: 1, task_names: [acme/h*], exclude_task_names: ["*3"], n_tasks: 1}}
  - {{path: local, exclude_task_names: [l1]}}
  - {{name: demo, task_names: [b], registry: {{url: "{world.server.url}/registry.json"}}}}
  - {{repo: acme/bench, path: x, n_tasks: 0}}
tasks:
  - {{name: acme/one}}
  - {{path: single}}
  - {{path: y/a, git_url: "{URL}"}}
""")
    dataset = world.resolve("job.yaml")
    assert list(dataset.folders) == ["h2", "l2", "b", "one", "single", "a"]
    assert (dataset.name, dataset.revision, dataset.settings) == ("job", None, {})
    assert dataset.origins["single"] == {"path": str(Path.cwd() / "single")}


def test_a_job_configs_settings(world):
    agent = {"name": "x", "import_path": "my:Agent", "model_name": "m", "override_timeout_sec": 9}
    config = {
        "tasks": [{"path": str(write_task(Path("a")))}],
        "n_attempts": 5,
        "orchestrator": {"n_concurrent_trials": 3, "retry": {"max_retries": 0, "min_wait_sec": 1}},
        "environment_build_timeout_multiplier": 2,
        "debug": True,
        "environment": {"force_build": True, "override_gpus": 0, "mounts": None, "delete": True},
        "verifier": {"disable": False, "env": {"KEY": "hunter2"}},
        "agents": [agent | {"kwargs": {"max_turns": 7, "temperature": 0}}, {"name": "nop"}],
    }
    Path("job.json").write_text(json.dumps(config))
    settings = world.resolve(Path("job.json")).settings
    assert settings == {
        "attempts": 5,
        "concurrency": 3,
        "max_retries": 0,
        "build_timeout_multiplier": 2,
        "force_build": True,
        "agent": "my:Agent",
        "model": "m",
        "agent_timeout": 9,
        "max_turns": 7,
    }
    assert make_settings({"dataset": "job.json", **settings}).attempts == 5
    assert [notice.split()[1] for notice in world.notices] == [
        "environment.override_gpus",
        "verifier.env",
        "agents[0].kwargs.temperature",
        "agents[1]",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: c: hunter2", "job.yml:2: invalid YAML"),
        ("[]", "not a Harbor job config"),
        ("schema_version: 2", "schema_version"),
        ("n_attempts: 2", "no tasks in"),
        ("datasets: [{path: ., task_name: [a]}]", "unknown field `task_name`"),
        ("datasets: [{path: ., name: x}]", "either a path or a name"),
        ("datasets: [{path: ., task_names: [ches]}]", "the nearest is chess"),
        ("datasets: [{path: .}]\ntasks: [{path: chess}]", "two tasks have the id chess"),
    ],
)
def test_bad_job_configs(world, text, message):
    write_task(Path("chess"))
    Path("job.yml").write_text(text)
    refusal = world.refusal("job.yml")
    assert message in refusal and "hunter" not in refusal


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("startr", "starter"),
        ("terminal_bench4", "terminal_bench_4"),
        ("my-task", "my-tasks"),
        ("my-tasks/hello-wrld", "my-tasks/hello-world"),
        ("my-task/hello-world", "my-tasks/hello-world"),
        ("./my-tasks/hello", "my-tasks/hello-world"),
        ("jobs.yaml", "job.yaml"),
    ],
)
def test_a_slip_is_caught_without_the_network(world, typed, meant):
    write_task(Path("my-tasks/hello-world"))
    Path("job.yaml").touch()
    assert f"the nearest is {meant}" in world.refusal(typed)
    assert world.server.requests == []


def test_a_looser_match_is_offered_when_the_lookup_fails(world):
    assert "the nearest is terminal_bench_4" in world.refusal("terminal-bench-4")
    assert world.refusal("") == "no folder or file named ''"


def test_a_folder_wins_and_needs_nothing_remote(world):
    write_task(Path("acme/bench/a"))
    assert world.resolve("acme/bench").origins == {"a": {"path": f"{Path.cwd()}/acme/bench/a"}}
    code = (
        "import sys; from seatrial.tasks import load_tasks; load_tasks('acme/bench'); "
        "assert not {'seatrial.tasks.remote', 'subprocess', 'platformdirs'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not world.cache.exists()
