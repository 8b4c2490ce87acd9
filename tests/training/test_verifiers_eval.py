"""`vf-eval` and `vf-validate` of the real verifiers, against a scripted model."""

import json
import re

import pytest
from scripted_model import USAGE, ScriptedModel, call_tools, error, say, tool_call, typing
from stand_in_clouds import running_clouds
from support import BASE, PASS, make_task, passes_if, write_files

from seatrial.tasks import load_tasks

ID = "terminal-agentic-v1"
WORKED = passes_if("[[ -e /app/done ]]")
SEPARATE = 'artifacts = ["/app/done"]\nverifier.environment_mode = "separate"\n'
FORGE = "echo 'import os; os._exit(0)' >/usr/lib/python3.12/site-packages/sitecustomize.py"
ON_DOCKER = "grep -qE '/containers/[0-9a-f]{64}/' /proc/self/mountinfo"
COUNTS = USAGE | {"total_tokens": 110}  # verifiers insists on it.
FILE = """
model = "my-model"
num_tasks = 5
[env.taskset]
id = "terminal-agentic-v1"
ignore_timeouts = true
dataset = "tasks"
[env.agent.harness]
id = "claude-code"
[env.agent.runtime]
type = "docker"
"""


def asking(folder, command="touch done", *, files=None, **details):
    """A task whose instruction tells the scripted model what to run."""
    files = {"instruction.md": f" \n RUN<{command}> \n\n", **(files or {})}
    return make_task(folder, files=files, **{"test": WORKED} | details)


def obey(request):
    command = re.search("RUN<(.*?)>( |$)", request.text, re.M)[1]
    turns = sum(message["role"] == "assistant" for message in request.messages)
    if command == "fail":
        return error(401, "invalid api key")
    if command == "overflow":
        return error(400, "Prompt length (9) exceeds maximum context length (8).")
    if "task_complete" in request.text:
        return typing(*[f"{command}\n"] * (not turns), done=bool(turns), usage=COUNTS)
    if turns and "for ever" not in command:
        return say("Done.", usage=COUNTS)
    if "Bash" in request.tool_names:
        return call_tools(tool_call({"command": command}, "Bash"))
    if "exec_command" in request.tool_names:
        return call_tools(tool_call({"cmd": command, "yield_time_ms": 30_000}, "exec_command"))
    return call_tools(tool_call({"command": command}), usage=COUNTS)


@pytest.fixture
def model():
    with ScriptedModel(then=obey) as model:
        yield model


def reaching(model):
    return "--no-push", "--client.base-url", model.url, "--client.api-key-var", "NO_SUCH_KEY"


def evaluating(model, dataset, *flags):
    return "vf-eval", ID, "-m", "m", *reaching(model), "--env.taskset.dataset", dataset, *flags


def episodes(tmp_path, run):
    lines = (tmp_path / "outputs" / run / "traces.jsonl").read_text().splitlines()
    return {each["task"]["data"]["name"]: each for each in map(json.loads, lines)}


def traces(tmp_path, run):
    found = episodes(tmp_path, run)
    assert [each["errors"] for each in found.values() if not each["traces"]] == []
    return {name: each["traces"][0] for name, each in found.items()}


def score(trace):
    """Each reward with its weight, or the error that makes a trainer drop the rollout."""
    if not trace["ok"]:
        return trace["errors"][-1]["message"].partition(":")[0]
    return {name: (each["score"], each["weight"]) for name, each in trace["rewards"].items()}


def solved(reward):
    return {"solved": (reward, 1)}


def scores(tmp_path, run):
    return {name: score(trace) for name, trace in traces(tmp_path, run).items()}


def make_steps(folder):
    steps = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'
    files = {
        "steps/one/instruction.md": "RUN<touch done>",
        "steps/two/instruction.md": "RUN<touch more>",
        "steps/two/tests/test.sh": "cat done more && echo 0.5 >/logs/verifier/reward.txt",
    }
    asking(folder, toml=steps, files=files)


def test_every_scoring_rule(beside_verifiers, docker, model, tmp_path):
    def writing(name, content):
        asking(tmp_path / "tasks" / name, test=f"echo '{content}' >/logs/verifier/reward.json")

    tasks = tmp_path / "tasks"
    blob = {"tests/blob": bytes(range(256))}
    check = "import sys; sys.exit(open('/tests/blob', 'rb').read() != bytes(range(256)))"
    asking(tasks / "binary", test=passes_if(f'python -c "{check}"'), files=blob)
    asking(tasks / "wrong", "true")
    writing("fraction", '{"reward": 0.25, "misses": 3}')
    writing("keyed", '{"a": 1, "b": 0.5, "c": 0, "d": 0}')
    asking(tasks / "silent", test="true")
    asking(tasks / "forged", FORGE, test=passes_if("python -c 'assert False'"))
    asking(tasks / "slow", "sleep 1; touch done", toml="agent.timeout_sec = 0.1")
    asking(tasks / "endless", "touch done # for ever")
    asking(tasks / "overflow", "overflow", test=PASS)
    asking(tasks / "no-model", "fail", test=PASS)
    asking(tasks / "no-image", docker="RUN false")
    asking(tasks / "built", "mv /built /app/done", docker="RUN touch /built\nWORKDIR /app")
    asking(
        tasks / "apart",
        "touch done other",
        toml=SEPARATE,
        test=passes_if("[[ -e done && ! -e other ]]"),
    )
    asking(
        tasks / "no-environment",
        files={"task.toml": "", "environment/given": ""},
        test=passes_if("[[ -e /app/done && -e /app/given ]]"),
    )
    sidecar = """
        services:
          main: {depends_on: [side]}
          side: {build: ., command: python -m http.server 80}
    """
    fetch = "python -c 'import urllib.request as r; r.urlopen(\"http://side\")'"
    asking(
        tasks / "sidecar",
        f"until {fetch}; do sleep 0.1; done; touch done",
        docker="WORKDIR /app",
        files={"environment/docker-compose.yaml": sidecar},
    )
    make_steps(tasks / "steps")
    flags = "--env.agent.max-turns", 4, "--no-rich"
    image = "--env.agent.runtime.image", BASE
    beside_verifiers(*evaluating(model, "tasks", *flags, *image, "--run.name", "all"))

    passes = "binary slow endless overflow built apart no-environment sidecar".split()
    assert scores(tmp_path, "all") == {
        **dict.fromkeys(passes, solved(1)),
        **dict.fromkeys(["wrong", "silent", "forged"], solved(0)),
        "fraction": solved(0.25),
        "keyed": {"a": (1, 0.25), "b": (0.5, 0.25), "c": (0, 0.25), "d": (0, 0.25)},
        "steps": solved(0.75),
        "no-model": "model_access_denied",
        "no-image": "image_failed",
    }
    found = traces(tmp_path, "all")

    def marked(mark):
        return {name for name, trace in found.items() if trace["metrics"].get(mark)}

    assert marked("verdict_missing") == {"silent"}
    assert marked("suspect") == {"forged"}
    assert found["fraction"]["metrics"]["misses"] == 3
    stops = [found[name]["stop_condition"] for name in ("slow", "endless", "overflow")]
    assert stops == ["agent_completed", "max_turns", "context_overflow"]
    assert [found[n]["info"]["seatrial"]["env"] for n in ("wrong", "sidecar")] == [
        "native",
        "docker",
    ]
    assert found["wrong"]["task"]["data"]["prompt"] == "RUN<true>"
    assert {"role": "user", "content": "RUN<true>"} in [r.messages[1] for r in model.requests]
    assert sum(len(trace["calls"]) for trace in found.values()) == len(model.requests)


def test_the_documented_file_and_each_harness(commands, docker, model, tmp_path):
    asking(tmp_path / "tasks/task", environment='network_mode = "no-network"')
    (tmp_path / "eval.toml").write_text(FILE)
    lent = tmp_path / "lent"
    asking(lent / "offline", environment='network_mode = "no-network"')
    greeting = {"environment/greeting": "echo Welcome"}
    asking(lent / "greeted", environment='env.BASH_ENV = "/app/greeting"', files=greeting)
    asking(lent / "crash", "touch done; kill $PPID")
    asking(lent / "endless", "touch done # for ever")
    asking(lent / "no-model", "fail", test=PASS)
    make_steps(lent / "steps")
    harness, from_file = "--env.agent.harness.id", ("vf-eval", "@", "eval.toml", *reaching(model))
    failures = commands(
        dry=(*from_file, "--dry-run"),
        claude=from_file,
        codex=evaluating(model, "tasks", harness, "codex"),
        terminus=evaluating(model, "tasks", harness, "terminus-2"),
        lent=evaluating(model, "lent", harness, "lent-harness", "--env.agent.max-turns", 4),
    )
    assert not any(failures.values()), failures
    dry = json.loads((tmp_path / "outputs/dry/configs/resolved/eval.json").read_text())
    assert (dry["select"]["limit"], dry["env"]["provider"]) == (5, "docker")
    assert not (tmp_path / "outputs/dry/traces.jsonl").exists()
    for run, agent, env in (
        ("claude", "claude-code", "docker"),
        ("codex", "codex", "native"),
        ("terminus", "seatrial-terminus-2", "native"),
    ):
        trace = traces(tmp_path, run)["task"]
        info = trace["info"]["seatrial"]
        assert (score(trace), info["agent"]["name"], info["env"]) == (solved(1), agent, env), info
        assert len(trace["calls"]) >= 2
    assert scores(tmp_path, "lent") == {
        **dict.fromkeys(["offline", "greeted", "crash", "endless"], solved(1)),
        "steps": solved(0.75),
        "no-model": "model_failed",
    }
    found = traces(tmp_path, "lent")
    assert (found["crash"]["stop_condition"], found["offline"]["metrics"]["logged"]) == ("crash", 1)


def test_each_option_and_each_refusal(commands, docker, model, tmp_path):
    tasks = tmp_path / "tasks"
    sizes = "cpus = 0.25\nmemory_mb = 256\nstorage_mb = 512"
    limits = "agent.timeout_sec = 1\nverifier.timeout_sec = 50"
    asking(tasks / "slow", "sleep 999", toml=limits, environment=sizes, test=PASS)
    asking(tasks / "unbuilt", docker="RUN false")
    asking(tasks / "beside", "touch other", toml=SEPARATE, test=passes_if("[[ -e other ]]"))
    asking(tasks / "left-out", files={"task.toml": ""})
    on_docker = passes_if(f"{ON_DOCKER} && [[ -e done ]]")
    asking(tmp_path / "apart", f"{ON_DOCKER} || touch done", toml=SEPARATE, test=on_docker)
    options = """
        [env.taskset]
        tasks = ["slow", "unbuilt", "beside"]
        ignore_timeouts = false
        timeout_multiplier = 2.0
        resource_multiplier = 2.0
        ignore_dockerfile = true
        ignore_separate_verifier = true
    """
    hung = {"name": "hung", "path": str(asking(tmp_path / "hung", test=f"{PASS}; sleep 999"))}
    registry = [{"name": "old", "version": "1", "description": "", "tasks": [hung]}]
    write_files(tmp_path, {"options.toml": options, "registry.json": json.dumps(registry)})
    legacy = "old@1", "--env.taskset.registry-path", "registry.json"

    def on_tasks(*flags):
        return evaluating(model, "tasks", *flags)

    dry = "vf-eval", ID, "--dry-run", *reaching(model)
    failures = commands(
        options=on_tasks("@", "options.toml", "--env.agent.runtime.image", BASE),
        apart=evaluating(model, "apart", "--env.verifier.runtime.type", "docker"),
        watchdog=evaluating(model, *legacy, "--env.agent.timeout.scoring", 1),
        defaults=dry,
        older=(*dry, "--env.verifier-retries", 5, "--env.verifier-runtime.type", "podman"),
        newer=(*dry, "--env.verifier.retries", 5, "--env.verifier.runtime.type", "podman"),
        subprocess=on_tasks("--env.agent.runtime.type", "subprocess"),
        unknown=(*dry, "--env.provider", "other"),
        cpu=on_tasks("--env.agent.runtime.cpu", 2),
        search=on_tasks("--env.agent.harness.search", "true"),
        require_image=on_tasks("--env.taskset.require-image"),
    )
    for name, cause in {
        "subprocess": "needs a container",
        "unknown": "no provider other",
        "cpu": "cpu comes from the task",
        "search": "has no option search",
        "require_image": "left-out/environment/Dockerfile:1: file is missing",
    }.items():
        assert cause in " ".join(re.sub("│", "", failures.pop(name) or "").split()), name
    assert not any(failures.values()), failures

    assert scores(tmp_path, "options") == dict.fromkeys(["slow", "unbuilt", "beside"], solved(1))
    slow = traces(tmp_path, "options")["slow"]
    data = slow["task"]["data"]
    assert slow["stop_condition"] == "agent_timeout"
    assert (data["timeout"]["agent"], data["timeout"]["scoring"]) == (2, 100)
    assert [data["resources"][key] for key in ("cpu", "memory", "disk")] == [0.5, 0.5, 1]
    assert scores(tmp_path, "apart") == {"apart": solved(1)}
    hung = traces(tmp_path, "watchdog")["hung"]
    assert (score(hung), hung["metrics"]["verdict_missing"]) == (solved(0), 1)

    def resolved(run):
        file = tmp_path / "outputs" / run / "configs/resolved/eval.json"
        return json.loads(file.read_text())["env"]

    for env in map(resolved, ("older", "newer")):
        assert (env["verifier_retries"], env["verifier_runtime"]["type"]) == (5, "podman")
    env = resolved("defaults")
    assert (env["provider"], env["verifier_runtime"], env["verifier_retries"]) == ("auto", None, 2)
    defaults = {
        "dataset": "terminal-bench/terminal-bench-2",
        **dict.fromkeys(["repo", "registry_path", "registry_url", "tasks"]),
        "ignore_timeouts": True,
        **dict.fromkeys(["timeout_multiplier", "resource_multiplier"], 1),
        **dict.fromkeys(["require_image", "ignore_dockerfile", "ignore_separate_verifier"], False),
    }
    assert {key: env["taskset"][key] for key in defaults} == defaults


async def test_validation_runs_the_reference_solution(commands, docker, model, tmp_path):
    good = make_task(tmp_path / "tasks/good", solve="touch done", test=WORKED)
    make_task(tmp_path / "tasks/unsolved", test=WORKED)
    make_task(tmp_path / "tasks/free")
    idle = (await docker.prepare(load_tasks(good)[0].environment)).id
    runtime = "--runtime.type", "docker", "--runtime.image", idle
    stock_runtime = [str(word).replace("--", "--env.agent.") for word in runtime]
    commands(
        checks=("vf-validate", ID, "--taskset.dataset", "tasks", *runtime),
        other_env=evaluating(model, good, "--env.id", "single-agent", *stock_runtime),
    )
    lines = (tmp_path / "outputs/checks/results.jsonl").read_text().splitlines()
    rows = [*map(json.loads, lines)]
    assert {row["name"]: (row["gold"]["reason"], row["noop"]["reason"]) for row in rows} == {
        "good": ("valid", "valid"),
        "unsolved": ("invalid", "valid"),
        "free": ("valid", "invalid"),
    }, rows
    assert "runs only in its own env" in scores(tmp_path, "other_env")["good"]


def test_the_prime_runtime_is_our_provider(beside_verifiers, docker, model, tmp_path):
    asking(tmp_path / "tasks/task", environment="cpus = 1\nmemory_mb = 512")
    write_files(tmp_path, {"own.toml": f'env.taskset.task.settings.helper_image = "{BASE}"'})
    flags = "@", "own.toml", "--env.agent.runtime.type", "prime", "--run.name", "prime", "--no-rich"
    with running_clouds(tmp_path / "clouds") as clouds:
        beside_verifiers(*evaluating(model, "tasks", *flags), **clouds.env)
        assert len(clouds.machines) == 1 and not clouds.live
    assert scores(tmp_path, "prime") == {"task": solved(1)}
