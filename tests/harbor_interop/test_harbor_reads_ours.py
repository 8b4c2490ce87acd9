"""Harbor's own models read the files of our jobs."""

import json
from pathlib import Path

import pytest
from scripted_model import ScriptedModel, bash, by_turn, call_tools, say, tool_call, typing
from support import make_task, passes_if

# For each agent, the replies that make it run `touch done`.
SCRIPTS = {
    "bash": [bash("touch done"), say("Done.")],
    "terminus-2": [typing("touch done\n", done=True), typing(done=True)],
    "claude-code": [call_tools(tool_call({"command": "touch done"}, "Bash")), say("Done.")],
    "codex": [call_tools(tool_call({"cmd": "touch done"}, "exec_command")), say("Done.")],
}


@pytest.mark.parametrize("agent", SCRIPTS)
def test_configs_locks_results_and_trajectories(agent, beside_harbor, run, native, tmp_path):
    done = passes_if("rm /app/done")
    steps = {f"steps/{step}/instruction.md": "Go." for step in ("one", "two")}
    toml = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    closed = 'network_mode = "no-network"'
    make_task(tmp_path / "tasks/a-passes", environment=closed, test=done)
    rewards = [{"reward": 1}]
    if agent == "bash":  # Only the trajectory differs between agents.
        make_task(tmp_path / "tasks/b-steps", environment=closed, test=done, toml=toml, files=steps)
        make_task(tmp_path / "tasks/c-no-reward", environment=closed, test="true")
        make_task(tmp_path / "tasks/d-error", docker="RUN false")
        rewards += [{"reward": 1}, {"reward": 0}, None]
    with ScriptedModel(then=by_turn(*SCRIPTS[agent])) as model:
        job = run(tmp_path / "tasks", agent, "m", "--model-base-url", model.url, on=native)

    read = beside_harbor("python", Path(__file__).with_name("check_job.py"), job.path)
    assert read.returncode == 0, read.stderr
    found = json.loads(read.stdout)
    assert found["files"] == {
        **dict.fromkeys(("JobConfig", "JobLock", "JobResult"), 1),
        **dict.fromkeys(("TrialConfig", "TrialLock", "TrialResult", "Trajectory"), len(rewards)),
    }, job.stderr
    assert found["rewards"] == rewards
    assert found["tool_calls"] >= len(rewards)


def test_its_viewer_shows_our_mean_and_its_uploader_finds_every_file(
    beside_harbor, run, native, tmp_path
):
    forges = "printf '#!/bin/sh\\nexit 0\\n' >$(command -v pytest)"
    halves = """echo '{"a": 1, "b": 0}' >/logs/verifier/reward.json"""
    make_task(tmp_path / "tasks/passes")
    make_task(tmp_path / "tasks/half", test=halves)
    make_task(tmp_path / "tasks/no-reward", test="true")
    make_task(tmp_path / "tasks/slow", test="sleep 60", toml="[verifier]\ntimeout_sec = 0.2")
    make_task(tmp_path / "tasks/suspect", solve=forges, test=passes_if("pytest /tests"))
    make_task(tmp_path / "tasks/error", docker="RUN false")
    job = run(tmp_path / "tasks", "oracle", on=native)
    report = job.report
    assert (report["summary"]["suspect"], report["summary"]["mean_reward"]) == (1, 0.3)

    read = beside_harbor("python", Path(__file__).with_name("view_and_pack.py"), job.path)
    assert read.returncode == 0, read.stderr
    found = json.loads(read.stdout)
    [[means]] = found["metrics"]
    assert list(means.values()) == [pytest.approx(0.3)]
    assert found["shown"] == found["sent"] == {t["task"]: t["reward"] for t in report["trials"]}
    assert found["digests"] == [task["version"] for task in report["tasks"].values()]
    folders = [job.path.name, *(f"{job.path.name}/{trial['name']}" for trial in report["trials"])]
    needed = {f"{f}/{name}.json" for f in folders for name in ("config", "lock", "result")}
    assert needed <= set(found["packed"])
