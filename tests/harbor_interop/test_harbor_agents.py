"""`harbor:NAME`: Harbor's agents, in our sandboxes."""

import json
from importlib.util import find_spec

import pytest
from scripted_model import ScriptedModel, by_turn, error, say, typing
from support import make_task, passes_if

KEY, OTHER_KEY = "sk-made-up-4f1c9a7e2b", "made-up-too-77d0c1"
STEPS = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
DONE = passes_if("[[ -f /app/done ]]")


def files_with(folder, *secrets):
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return [file for file in files if any(each.encode() in file.read_bytes() for each in secrets)]


def test_terminus_2_keeps_its_terminal_through_a_task(run_beside_harbor, tmux_files, tmp_path):
    def eventually(condition):
        return f"for _ in {{1..300}}; do {condition} && break; sleep 0.1; done\n" + passes_if(
            condition
        )

    make_task(
        tmp_path / "tasks/task",
        docker="COPY --chmod=755 tmux/ /usr/\nWORKDIR /app",
        environment='network_mode = "no-network"',
        toml=STEPS,
        files={
            "steps/one/instruction.md": "Remember a colour.",
            "steps/one/tests/test.sh": eventually("[[ -f /app/seen ]]"),
            "steps/two/instruction.md": "Write it down.",
            "steps/two/tests/test.sh": eventually("grep -q teal /app/colour"),
            **tmux_files,
        },
    )

    def answer(request):
        is_first = "Remember a colour" in request.text
        keys = "colour=teal; touch seen\n" if is_first else "echo $colour >colour\n"
        return by_turn(typing(keys, done=True, duration=0.1), typing(done=True))(request)

    with ScriptedModel(then=answer) as model:
        params = ["--harness-params", '{"record_terminal_session": false, "temperature": 0.25}']
        job = run_beside_harbor("harbor:terminus-2", model, *params, MODEL_API_KEY=KEY)

    assert job.verdict() == ("passed", 1), job.stderr
    assert {(each.body["model"], each.body["temperature"]) for each in model.requests} == {
        ("lab/m", 0.25)
    }
    assert {each.headers["Authorization"] for each in model.requests} == {f"Bearer {KEY}"}
    result = job.result()
    assert result["agent_info"]["name"] == "harbor:terminus-2"
    assert result["agent_info"]["version"] == "2.0.0"
    assert [step["agent_result"]["n_output_tokens"] for step in result["step_results"]] == [20, 20]
    for step, words in {"one": "Remember a colour", "two": "Write it down"}.items():
        trajectory = json.loads(job.read(f"steps/{step}/agent/trajectory.json"))
        assert words in trajectory["steps"][0]["message"]
    assert not files_with(job.path, KEY)


def test_an_agent_in_the_sandbox_sees_only_a_token_and_is_judged_fairly(
    run_beside_harbor, tmp_path
):
    def task(name, instruction, **details):
        files = {"instruction.md": instruction, **details.pop("files", {})}
        make_task(tmp_path / "tasks" / name, files=files, **{"test": DONE, **details})

    task(
        "task",
        "ask >/logs/agent/answer.txt; cat /proc/*/environ >/logs/agent/env.txt; touch done",
        environment="""
            network_mode = "no-network"
            skills_dir = "/skills"
            [[environment.mcp_servers]]
            name = "notes"
            url = "http://127.0.0.1:1/sse"
            headers = { Authorization = "Bearer ${NOTES_TOKEN}" }
        """,
    )
    task(
        "token-dies",
        "export -p | grep OPENAI_ >saved; ask",
        test=passes_if("source saved && ask 2>&1 | grep 'HTTP Error 403'"),
    )
    task(
        "separate",
        "ask && touch done",
        toml='artifacts = ["/app/done"]\n[verifier]\nenvironment_mode = "separate"',
    )
    task("gives-up", "ask; touch done; exit 3")
    task("says-rate-limit", "ask; echo 'rate limit, too many requests'; exit 1")
    limit = "[agent]\ntimeout_sec = "
    task("slow", "touch done /logs/agent/late.txt; ask; sleep 999", toml=f"{limit}8")
    task("hangs", "sleep 999", toml=f"{limit}1")
    task("impatient", "ask; ask busy & sleep 6; exit 1")
    task("talks-on", "touch done; while :; do ask; done")
    task("overflows", "touch done; ask overflow")
    task("proxy", "ask && touch done", environment='env = { http_proxy = "http://127.0.0.1:1" }')
    task("never-starts", "no-such-program")
    task("uninstallable", "true", files={"environment/uninstallable": ""})
    task("model-fails", "ask fail; touch done")
    task(
        "steps",
        "",
        toml=STEPS,
        files={f"steps/{step}/instruction.md": "ask && touch done" for step in ("one", "two")},
        test=passes_if("rm /app/done && [[ $(</installs) == once ]]"),
    )

    def answer(request):
        failures = {"fail": error(400), "overflow": error(400, "prompt is too long")}
        failures["busy"] = error(429, headers={"Retry-After": 600})
        return failures.get(request.text, say("Hello there."))

    with ScriptedModel(then=answer, probe=error(400)) as model:
        job = run_beside_harbor(
            *("harbor:harbor_agents:Copier", model, "--max-turns", 3, "-n", 9),
            *("--agent-version", "1.2", "--harness-params", '{"mood": "keen"}'),
            *(f"--allow-env={name}" for name in ("NOTES_TOKEN", "ANTHROPIC_API_KEY", "COLOUR")),
            COLOUR="teal",
            MODEL_API_KEY=KEY,
            OPENAI_API_KEY=OTHER_KEY,
            ANTHROPIC_API_KEY=OTHER_KEY,
            UNUSUAL_NAME=OTHER_KEY,
            NOTES_TOKEN="for-notes",
        )

    verdicts = {
        "task": ("passed", 1),
        "token-dies": ("passed", 1),
        "separate": ("passed", 1),
        "gives-up": ("passed", 1, "agent_crash"),
        "says-rate-limit": ("failed", 0, "agent_crash"),
        "slow": ("passed", 1, "agent_timeout"),
        "talks-on": ("passed", 1, "agent_turn_limit"),
        "overflows": ("passed", 1, "agent_context_overflow"),
        "proxy": ("passed", 1),
        "never-starts": ("error", None, "agent_setup_failed"),
        "hangs": ("error", None, "agent_setup_failed"),
        "impatient": ("error", None, "model_failed"),
        "uninstallable": ("error", None, "agent_setup_failed"),
        "model-fails": ("error", None, "model_failed"),
        "steps": ("passed", 1),
    }
    assert {name: job.verdict(name) for name in verdicts} == verdicts
    assert job.read("agent/answer.txt") == "Hello there.\n"
    seen = job.read("agent/env.txt")
    for variable in ("OPENAI_API_KEY=seatrial-", "=Bearer for-notes", "COLOUR=teal"):
        assert variable in seen
    assert not files_with(job.path, KEY, OTHER_KEY)
    assert {each.headers["Authorization"] for each in model.requests} == {f"Bearer {KEY}"}
    assert job.result()["agent_result"]["n_input_tokens"] == 100
    assert json.loads(job.read("agent/told.json")) == {
        "mood": "keen",
        "version": "1.2",
        "mcp": ["notes"],
        "skills": "/skills",
        "logs": ["answer.txt", "env.txt"],
    }
    assert json.loads(job.read("agent/told.json", "slow"))["logs"] == ["late.txt"]
    assert "no-such-program" in job.read("agent/harbor.log", "never-starts")


LOAD = """
import json, sys
from seatrial.agents import AgentOptions
from seatrial.errors import UsageError
from seatrial.jobs.agents import load_agent

for name, options in json.loads(sys.argv[1]):
    try:
        agent = load_agent(f"harbor:{name}", AgentOptions(**options))
        print(json.dumps(" ".join([agent.version, *agent.protocols, *sorted(agent.capabilities)])))
    except UsageError as error:
        print(json.dumps(str(error)))
"""


def test_what_an_agent_declares_and_what_it_refuses(beside_harbor):
    cases = [
        ("claude-code", {"version": "2.1.0"}, "2.1.0 anthropic mcp skills"),
        ("codex", {}, "unknown openai-responses mcp skills"),
        ("terminus-2", {"version": "3"}, "has only the version 2.0.0"),
        ("terminus-2", {"params": {"colour": 1}}, "Unknown option 'colour'"),
        ("terminus-2", {"params": {"api_base": "http://127.0.0.1:1"}}, "leave out api_base"),
        ("cursor-cli", {}, "cannot be pointed at Seatrial's model gateway"),
        ("terminator", {}, "Valid agent names"),
        ("no_such_module:Agent", {}, "no_such_module"),
        ("json:JSONDecoder", {}, "not a subclass of Harbor's BaseAgent"),
    ]
    done = beside_harbor("python", "-c", LOAD, json.dumps([case[:2] for case in cases]))
    assert done.returncode == 0, done.stderr
    for line, (_, _, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert expected in json.loads(line)


@pytest.mark.skipif(find_spec("harbor") is not None, reason="Harbor is installed")
def test_a_missing_extra_names_the_remedy(run):
    job = run("starter", "harbor:terminus-2", "m")
    assert job.status == 2
    assert "pip install '.[harbor]'" in job.stderr
