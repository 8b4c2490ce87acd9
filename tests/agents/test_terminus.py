"""Whole trials of `terminus-2`, against a scripted model."""

import json
import os
import re

import mcp_task
from scripted_model import USAGE, ScriptedModel, error, say, typing
from support import FinishedJob, make_task, passes_if, seatrial

from seatrial.agents.terminus import prompts

SERVE = "python -m http.server -b 127.0.0.1"
OVERFLOW = error(400, "This model's maximum context length is exceeded", "context_length_exceeded")


def serves(port):
    return f"python -c \"import urllib.request as u; u.urlopen('http://127.0.0.1:{port}')\""


def listening(port):
    return f"until {serves(port)} 2>&-; do sleep 0.05; done"


def terminus(run, task, model, *arguments, on, **params):
    settings = "--model-base-url", model.url, "--harness-params", json.dumps(params)
    return run(task, "terminus-2", "m", *settings, *arguments, on=on)


def prompts_of(model):
    return [request.messages[-1]["content"] for request in model.requests]


DONE = [typing(done=True)] * 2


def test_the_command_line_as_agentcompass_spells_it(docker, tmp_path):
    test = f"[[ -e back && ! -e cut ]] && {listening(8001)} && {listening(8002)}"
    make_task(tmp_path / "tasks/kv-live-surgery", test=passes_if(test))
    make_task(tmp_path / "tasks/other")
    script = (
        say("Let me think."),
        typing("touch cut\n", finish_reason="length"),
        typing("cd /tmp\n", done=True),
        typing("exit 3\n", "touch back; pwd\n", {"keystrokes": ""}),
        typing(f"{SERVE} 8001 &\n", f"{SERVE} 8002\n", duration=0.1),
        typing(done=True),
        say("Yes."),
        typing(done=True),
    )
    with ScriptedModel(*script) as model:
        done = seatrial(
            *("run", tmp_path / "tasks", "terminus2", "m", "--env", "docker"),
            *("--benchmark-params", '{"sample_ids":["kv-live-surgery"]}'),
            *("--model-base-url", model.url, "--model-api-key", "made-up-key"),
            cwd=tmp_path,
        )
    assert done.returncode == 0, done.stderr
    job = FinishedJob(*(tmp_path / "jobs").iterdir(), 0, done.stdout, done.stderr)
    assert job.verdict("kv-live-surgery") == ("passed", 1)
    assert job.result("kv-live-surgery")["agent_info"]["name"] == "seatrial-terminus-2"

    first, unreadable, cut, confirm, restarted, _, confirm_again, _ = prompts_of(model)
    assert [message["role"] for message in model.requests[0].messages] == ["user"]
    assert "tools" not in model.requests[0].body and '"tool"' not in first
    assert first.endswith("Task:\nDo the task.\n\n\nCurrent Terminal Screen:\nbash-5.2#")
    assert "no JSON object" in unreadable and cut == prompts.CUT_OFF
    assert confirm.startswith("New Terminal Output:\nbash-5.2# cd /tmp\n")
    assert all(each.endswith(prompts.confirmation("json")) for each in (confirm, confirm_again))
    assert prompts.NEW_SHELL in restarted and "\n/app\n" in restarted
    assert "Command 3 had no number for its duration" in restarted

    _, *steps = json.loads(job.read("agent/trajectory.json", "kv-live-surgery"))["steps"]
    seen = [step["observation"]["results"][0]["content"] for step in steps]
    assert seen[:-1] == prompts_of(model)[1:]
    assert [(call["function_name"], call["arguments"]) for call in steps[2]["tool_calls"]] == [
        ("bash_command", {"keystrokes": "cd /tmp\n", "duration": 60}),
        ("mark_task_complete", {}),
    ]
    cast = job.read("agent/recording.cast", "kv-live-surgery")
    header, *events = map(json.loads, cast.splitlines())
    assert (header["version"], header["width"], header["height"]) == (2, 160, 40)
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    assert ["i", "exit 3\n"] in [event[1:] for event in events]
    assert "bind" not in cast and "/app" in cast


def test_how_a_trial_ends(provider, run, tmp_path):
    # Time for the server to start listening, also on a busy machine.
    seconds = 10 if provider.name == "native" else 20
    limit = f"[agent]\ntimeout_sec = {seconds}\n[verifier]\ntimeout_sec = 60\n"
    still = "rm work && sleep 0.5 && [[ ! -e work && ! -e queued ]]"
    trials = {
        "busy": (
            "nohup sleep 500 &\nwhile :; do touch work; sleep 0.05; done\ntouch queued\n",
            f"{still} && pgrep -f '^sleep 500'",
        ),
        "serving": (f"{SERVE} 8001\ntouch queued\n", f"{listening(8001)} && [[ ! -e queued ]]"),
        "homeless": ("cd /; rm -r /app; touch /app; exit\n", "true"),
    }
    for name, (_, test) in trials.items():
        files = {"instruction.md": f"<{name}>"}
        make_task(tmp_path / "tasks" / name, toml=limit, test=passes_if(test), files=files)

    def answer(request):
        return typing(trials[re.search(r"<(\w+)>", request.messages[0]["content"])[1]][0])

    with ScriptedModel(then=answer) as model:
        job = terminus(run, tmp_path / "tasks", model, "-n", 3, on=provider)
    assert {name: job.verdict(name)[0] for name in trials} == dict.fromkeys(trials, "passed")
    reasons = [job.result(name)["stop_reason"] for name in trials]
    assert reasons == ["timeout", "timeout", "shell_lost"]
    *_, last = json.loads(job.read("agent/trajectory.json", "busy"))["steps"]
    assert "stopped" in last["observation"]["results"][0]["content"]
    assert "nohup" in job.read("agent/recording.cast", "busy")


def test_a_full_context_is_handed_over(native, run, tmp_path):
    nearly_full = USAGE | {"prompt_tokens": 93_000}
    script = (
        typing("echo first$?\n"),
        typing("echo second$?\n", usage=nearly_full),
        *(OVERFLOW, say("the summary"), say("the questions"), say("the answers")),
        typing("echo third$?\n"),
        *(OVERFLOW, say("summary 2"), say("questions 2"), say("answers 2")),
        OVERFLOW,
        typing("echo fourth$?\n"),
    )
    with ScriptedModel(*script, then=OVERFLOW) as model:
        task = make_task(tmp_path / "task")
        job = terminus(run, task, model, "--context-window", 100_000, on=native)
    assert job.verdict()[0] == "passed" and job.result()["stop_reason"] == "context_overflow"

    sent = [[message["content"] for message in each.messages] for each in model.requests]
    too_long, summarise, question, answer, resumed = sent[2:7]
    assert len(too_long) == 5 and len(summarise) == 3
    assert summarise[-1].endswith(prompts.SUMMARISE)
    [opening] = question
    assert all(part in opening for part in ("Do the task.", "the summary", "second0"))
    assert answer[-2] == "the summary" and answer[-1].endswith("the questions")
    assert resumed[:2] == [opening, "the questions"]
    assert "the answers" in resumed[2] and "second0" in resumed[2]
    assert "answers 2" in sent[11][2] and "third0" in sent[11][2]
    [forgotten] = sent[12]
    assert "Do the task." in forgotten and "third0" in forgotten and "summary" not in forgotten

    trajectory = json.loads(job.read("agent/trajectory.json"))
    counted = sum(step.get("metrics", {}).get("prompt_tokens", 0) for step in trajectory["steps"])
    assert counted == trajectory["final_metrics"]["total_prompt_tokens"] == 93_900


def test_xml_with_mcp_servers_and_a_skill_as_another_user(native, run, tmp_path):
    task = mcp_task.make_mcp_task(tmp_path / "task", sidecar=False, toml='agent.user = "sailor"')

    def xml(commands, done=False, **options):
        parts = f"<commands>{commands}</commands><task_complete>{done}</task_complete>"
        return say(f"<response><analysis/><plan/>{parts}</response>", **options)

    def write_answer(request):
        found = " ".join(re.findall(r"\w+-secret-\d+", request.messages[-1]["content"]))
        keystrokes = f'<keystrokes duration="60">echo {found} >answer\n</keystrokes>'
        return xml(keystrokes, done=True, finish_reason="length")

    calls = "".join(f'<tool name="mcp__{name}__secret">{{}}</tool>' for name in mcp_task.SECRETS)
    look = f'<keystrokes duration="60">cat {mcp_task.SKILL_PATH}; whoami; stty size\n</keystrokes>'
    with ScriptedModel(xml(calls + look), write_answer, xml("", done=True)) as model:
        params = {"parser_name": "xml", "tmux_pane_width": 100, "record_terminal_session": False}
        job = terminus(run, task, model, on=native, **params)
    assert job.verdict() == ("passed", 1)
    first, results, _ = prompts_of(model)
    assert f"Task:\n{mcp_task.INSTRUCTION}\n\nCurrent Terminal" in first
    assert "mcp__sse__secret" in first and mcp_task.SKILL_DESCRIPTION in first
    assert "\nsailor\n40 100\n" in results
    assert "recording.cast" not in os.listdir(job.path / "task__1/agent")


def test_a_bad_parameter_is_refused_before_anything_runs(run, tmp_path):
    with ScriptedModel() as model:
        job = terminus(run, make_task(tmp_path / "task"), model, on=None, parser_name="yaml")
    assert job.status == 2 and "parser_name" in job.stderr
