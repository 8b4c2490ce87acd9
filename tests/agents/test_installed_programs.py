"""The real Claude Code and Codex, under `no-network`, against the scripted model."""

import asyncio
import base64
import json
import re
import shutil
import subprocess
from dataclasses import dataclass

import pytest
from mcp_task import INSTRUCTION, SECRETS, SKILL_NAME, make_mcp_task
from scripted_model import ScriptedModel, by_turn, call_tools, error, say, tool_call
from support import CI_DIR, make_task, need, passes_if

from seatrial.agents import AgentOptions, AgentRun, Workspace
from seatrial.jobs.agents import load_agent
from seatrial.jobs.steps import StepSetupError, set_up_agent
from seatrial.models import Endpoint, Model, ModelClient
from seatrial.sandboxes import start_sandbox
from seatrial.tasks import Policy, load_tasks

KEY = "sk-made-up-5d1c9e77a0b34f62"
OFFLINE = 'network_mode = "no-network"\n'
ROOTS = CI_DIR / "installed-agents"
BARE = "FROM scratch\nADD root.tar /\nWORKDIR /app\n"
AWKWARD = '- step one: stop worker_q.py, say "it\'s $HOME" `id`\n'
DEAD_PROXY = "".join(f'env.{name} = "http://127.0.0.1:1"\n' for name in ("http_proxy", "ALL_PROXY"))
DONE = say("Done.", reasoning_content="All is well.")
# Python's server writes a line to its standard error for each request, and fails if it cannot.
SERVE = "python -m http.server --bind 127.0.0.1"
FETCH = "python -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' http://127.0.0.1"
PROGRAM_PID = "$(</installed-agent/step-0/pid)"
PROGRAM_IS_GONE = "! pgrep -f '^/installed-agent/'"


@dataclass
class Program:
    name: str
    protocol: str

    @property
    def is_claude(self):
        return self.name == "claude-code"

    def shell(self, command, background=False):
        if self.is_claude:
            return call_tools(
                tool_call({"command": command, "run_in_background": background}, "Bash")
            )
        wait = {"yield_time_ms": 250 if background else 30_000}
        return call_tools(tool_call({"cmd": command, **wait}, "exec_command"))

    def secret(self, server):
        if self.is_claude:
            return tool_call({}, f"mcp__{server}__secret")
        return tool_call({}, "secret", namespace=f"mcp__{server}")

    def effort(self, request):
        return request.body["output_config" if self.is_claude else "reasoning"]["effort"]


CLAUDE, CODEX = Program("claude-code", "anthropic"), Program("codex", "openai-responses")


@pytest.fixture(params=[CLAUDE, CODEX], ids=lambda program: program.name)
def program(request):
    need((ROOTS / "musl.tar").exists(), "the agents' programs: run .ci/setup/installed-agents")
    return request.param


def reaching(model):
    return "--model-base-url", model.url, "--model-api-key", KEY


def listening(port):
    return f"until {FETCH}:{port} 2>/dev/null; do sleep 0.1; done"


def make_bare_task(folder, files, **details):
    make_task(folder, docker="", files={"environment/Dockerfile": BARE} | files, **details)
    root = "glibc.tar" if folder.name == "glibc" else "musl.tar"
    shutil.copy(ROOTS / root, folder / "environment/root.tar")


def trajectory_of(job, task):
    trajectory = json.loads(job.read("agent/trajectory.json", task))
    assert [step["step_id"] for step in trajectory["steps"]] == [
        *range(1, len(trajectory["steps"]) + 1)
    ]
    return trajectory


def replies(trajectory):
    return [step for step in trajectory["steps"] if step["source"] == "agent"]


def output_of(step):
    return "\n".join(result["content"] for result in step["observation"]["results"])


def test_it_uses_a_sidecar_and_a_skill_and_never_has_the_key(program, docker, run, tmp_path):
    task = make_mcp_task(tmp_path / "tasks/kv-live-surgery", toml='agent.user = "sailor"')
    configs = []

    def write_answer(request):
        containers = subprocess.check_output(["docker", "ps", "-q"], text=True).split()
        configs.append(
            subprocess.run(["docker", "inspect", *containers], capture_output=True).stdout
        )
        found = " ".join(re.findall(r"\w+-secret-\d+", request.text))
        return program.shell(f"echo {found} >/app/answer")

    pattern = f"'{KEY[:19]}[{KEY[19]}]'"  # It matches the key, and not itself.
    search = f"""
        env; env | base64 -w0; echo
        grep -ras {pattern} /proc/[0-9]*/{{environ,cmdline}} /installed-agent/step-0 \\
          /logs /tmp /etc /home | wc -c >/logs/artifacts/found
    """
    script = (
        call_tools(*map(program.secret, SECRETS)),
        program.shell(f"cat /installed-agent/step-0/skills/{SKILL_NAME}/SKILL.md"),
        program.shell(search),
        write_answer,
        DONE,
    )
    options = ["--benchmark-params", '{"sample_ids":["kv-live-surgery"]}']
    options += ["--harness-params", '{"setup_capsule_tag":"node24-v1"}']
    options += ["--model-api-protocol", program.protocol, "--reasoning-effort", "low"]
    with ScriptedModel(*script) as model:
        name = program.name.replace("-", "_")
        job = run(task.parent, name, "vendor/my-model", *reaching(model), *options, on=docker)

    assert job.verdict(task.name) == ("passed", 1), job.stderr
    assert job.stderr.count("setup_capsule_tag is not needed") == 1
    first = model.requests[0]
    assert INSTRUCTION in first.text and SKILL_NAME in first.text
    assert (first.body["model"], program.effort(first)) == ("vendor/my-model", "low")
    assert KEY in str(first.headers)
    assert not {"WebSearch", "WebFetch", "web_search"} & set(re.findall(r"\w+", first.text))
    assert not {"WebSearch", "WebFetch", "web_search"} & set(first.tool_names)

    trajectory = trajectory_of(job, task.name)
    steps = replies(trajectory)
    assert [len(step.get("tool_calls", ())) for step in steps] == [3, 1, 1, 1, 0]
    assert all(secret in output_of(steps[0]) for secret in SECRETS.values())
    assert (steps[-1]["message"], steps[-1]["reasoning_content"]) == ("Done.", "All is well.")
    counts = {"prompt_tokens": 100, "cached_tokens": 40, "completion_tokens": 10}
    assert [step["metrics"] for step in steps] == [counts] * 5
    assert trajectory["final_metrics"]["total_prompt_tokens"] == 500

    environment = output_of(steps[2])
    decoded = base64.b64decode(max(environment.splitlines(), key=len)).decode()
    assert "PATH=" in environment and "PATH=" in decoded and KEY[:20] not in decoded
    [found] = job.path.rglob("found")
    assert found.read_text().strip() == "0"
    assert b"/installed-agent" in configs[0] and KEY.encode() not in configs[0]
    files = [path for path in job.path.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY[:20].encode() in path.read_bytes()]


def test_each_kind_of_image_and_ending(program, native, run, tmp_path):
    tasks, scripts, shell = tmp_path / "tasks", {}, program.shell

    def add(name, *script, make=make_task, environment="", instruction="", **details):
        scripts[name] = by_turn(*script)
        files = {"instruction.md": f"{instruction}[{name}]\n"} | details.pop("files", {})
        make(tasks / name, environment=OFFLINE + environment, files=files, **details)

    for libc in ("musl", "glibc"):
        add(
            libc,
            shell("grep -l 'worker_[q]' /proc/[0-9]*/cmdline >matches; type -P ps node >>matches"),
            shell("id -u >user; rg -c 4242 user >count || grep -c 4242 user >count"),
            DONE,
            make=make_bare_task,
            instruction=AWKWARD,
            toml="agent.user = 4242",
            environment=DEAD_PROXY,
            test=passes_if("[[ $(cat matches user count) == $'4242\\n1' ]]"),
        )
    add(
        "servers",
        shell(f"{SERVE} 8001 &"),
        shell(f"{SERVE} 8002; echo ended", background=True),
        shell(f"{listening(8001)}; {listening(8002)}; echo out; echo err >&2; exit 7"),
        DONE,
        environment='env.BASH_ENV = "/app/greeting"',
        files={"environment/greeting": "echo Welcome"},
        test=passes_if(f"{FETCH}:8001 && {FETCH}:8002 && {PROGRAM_IS_GONE}"),
    )
    worked = passes_if("[[ -e done ]]")
    add("crash", shell(f"touch done; kill -KILL {PROGRAM_PID}"), test=worked)
    add(
        "memory",
        shell(f"touch done; echo 1000 >/proc/{PROGRAM_PID}/oom_score_adj; tail /dev/zero"),
        environment="memory_mb = 700",
        test=worked,
    )
    add(
        "turns",
        shell(f"{SERVE} 8001", background=True),
        *[shell(listening(8001)) for _ in range(4)],
        test=passes_if(f"{FETCH}:8001 && {PROGRAM_IS_GONE}"),
    )
    steps = {f"steps/{name}/instruction.md": f"[steps] {name}" for name in ("one", "two")}
    add(
        "steps",
        shell("echo >>turns"),
        DONE,
        toml='steps = [{name = "one"}, {name = "two"}]',
        files=steps | {"steps/two/tests/test.sh": passes_if("[[ $(wc -l <turns) == 2 ]]")},
    )
    add("rejected", error(400, "no such field"))
    no_libc = {"environment/Dockerfile": f"{BARE}RUN --network=none rm -r /lib\n"}
    add("no-libc", shell("touch done"), DONE, make=make_bare_task, files=no_libc, test=worked)

    def answer(request):
        [name] = [name for name in scripts if f"[{name}]" in request.text]
        return scripts[name](request)

    with ScriptedModel(then=answer) as model:
        options = "--max-turns", 4, "-n", 3
        job = run(tasks, program.name, "my-model", *reaching(model), *options, on=native)

    assert {name: job.verdict(name) for name in scripts} == {
        "musl": ("passed", 1),
        "glibc": ("passed", 1),
        "servers": ("passed", 1),
        "crash": ("passed", 1, "agent_crash"),
        "memory": ("passed", 1, "agent_out_of_memory", "out_of_memory"),
        "turns": ("passed", 1, "agent_turn_limit"),
        "steps": ("passed", 1),
        "rejected": ("error", None, "agent_setup_failed"),
        "no-libc": ("error", None, "agent_setup_failed") if program.is_claude else ("passed", 1),
    }
    assert "no such field" in job.result("rejected")["issues"][0]["message"]
    assert any(AWKWARD in request.text for request in model.requests)
    output = output_of(replies(trajectory_of(job, "servers"))[2])
    assert (
        re.search(r"code 7\b", output)
        and re.search(r"\bout\b", output)
        and "err\n" in f"{output}\n"
    )
    assert len(replies(trajectory_of(job, "turns"))) == 4


@pytest.mark.parametrize("program", [CODEX], indirect=True)
async def test_earlier_work_that_took_every_port_earns_no_second_try(
    program, native, tmp_path, monkeypatch
):
    monkeypatch.setattr("seatrial.gateway.tunnel._PORTS", [8001])
    [task] = load_tasks(make_task(tmp_path / "task", environment=OFFLINE))
    agent = load_agent(program.name, AgentOptions(sandbox=native.options))
    mounts = await agent.mounts((await native.prepare(task.environment)).architecture)
    async with start_sandbox(native, task.environment, mounts=mounts) as sandbox:
        await sandbox.exec(f"{SERVE} 8001 &>/dev/null & {listening(8001)}")
        run = AgentRun("Go on.", Workspace(sandbox, None), tmp_path, step_index=1)
        with pytest.raises(StepSetupError, match="cannot listen in the sandbox"):
            await set_up_agent(agent, run, 100)


async def test_the_time_limit_stops_it_and_spares_its_servers(program, native, tmp_path):
    [task] = load_tasks(make_task(tmp_path / "task", environment=OFFLINE))
    agent = load_agent(program.name, AgentOptions(sandbox=native.options))
    mounts = await agent.mounts((await native.prepare(task.environment)).architecture)
    script = (
        error(503),
        program.shell(f"{SERVE} 8001 &"),
        program.shell(f"{SERVE} 8002", background=True),
        program.shell(f"{listening(8001)}; {listening(8002)}; touch ready; tail -f /etc/passwd"),
    )
    with ScriptedModel(*script) as server:
        client = ModelClient(Endpoint("m", server.url, KEY, protocol=program.protocol))
        async with start_sandbox(native, task.environment, mounts=mounts) as sandbox:
            run = AgentRun("Serve.", Workspace(sandbox, None), tmp_path, Model(client))
            run.policy = Policy("no-network")
            await agent.set_up(run)
            async with run.cleanup:
                working = asyncio.create_task(agent.run(run))
                await sandbox.exec("until pgrep -x tail; do sleep 0.1; done", timeout=100)
                working.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await working
            gone = f"until {PROGRAM_IS_GONE} && ! pgrep -x tail; do sleep 0.1; done"
            result = await sandbox.exec(f"{gone}; {FETCH}:8001 && {FETCH}:8002", timeout=30)
        await client.close()
    assert result.failure is None
    steps = replies(json.loads((tmp_path / "trajectory.json").read_text()))
    assert len(steps) >= 2 and "8001 &" in str(steps[0]["tool_calls"])
