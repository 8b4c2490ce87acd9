"""Records that the agent has spoiled. Real ones are read in `test_installed_programs.py`."""

import json
import time

import pytest

from seatrial.agents import atif
from seatrial.agents.installed.claude_records import ClaudeTranscript
from seatrial.agents.installed.codex_records import CodexTranscript
from seatrial.models import Usage

DEEP = json.loads('{"a":' * 200 + "1" + "}" * 200)
RUBBISH = [b"\xff\xfe", b"[" * 100_000, b"null", b'{"type": "user"}', b'{"type":"assistant","mess']


def claude(second, kind, content, **fields):
    message = {"id": f"m{second}", "content": content, "usage": fields.pop("usage", None)}
    return {"type": kind, "timestamp": f"2026-01-01T00:00:0{second}Z", "message": message, **fields}


def codex(second, kind="response_item", **payload):
    return {"type": kind, "timestamp": f"2026-01-01T00:00:0{second}Z", "payload": payload}


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}


CALL = codex(1, type="function_call", id="f", call_id="c", name="run", arguments=json.dumps(DEEP))
FILES = {
    ClaudeTranscript: (
        [
            claude(1, "assistant", [{"type": "tool_use", "id": "c", "name": "run", "input": DEEP}]),
            claude(3, "user", [{"type": "tool_result", "tool_use_id": "other", "content": "no"}]),
            claude(3, "user", [{"type": "tool_result", "tool_use_id": "c", "content": "ran"}]),
            claude(4, "assistant", "End."),
            claude(5, "assistant", "Bad count.", usage={"input_tokens": -1}),
            claude(6, "assistant", "No zone.") | {"timestamp": "2026-01-01T00:00:06"},
        ],
        [claude(2, "assistant", "Aside.", isSidechain=True)],
    ),
    CodexTranscript: (
        [
            CALL,
            codex(1, "event_msg", type="token_count", info={"last_token_usage": {}}),
            codex(3, type="function_call_output", call_id="other", output="no"),
            codex(3, type="function_call_output", call_id="c", output="ran"),
            codex(4, **said("End.")),
            codex(5, "token_usage_record", usage={"input_tokens": -1}),
            codex(6, **said("No zone.")) | {"timestamp": "2026-01-01T00:00:06"},
        ],
        [codex(2, "session_meta", source={"subagent": {}}), CALL, codex(2, **said("Aside."))],
    ),
}


def convert(kind, folder):
    kind(atif.Agent("a", "1", "m")).read(folder, "Do it.").write(folder, Usage(), str)
    return json.loads((folder / "trajectory.json").read_text())["steps"]


@pytest.mark.parametrize("kind", FILES)
def test_what_is_sound_is_kept_in_order(kind, tmp_path):
    (tmp_path / "folder.jsonl").mkdir()
    for number, records in enumerate(FILES[kind]):
        lines = [*RUBBISH, *(json.dumps(record).encode() for record in records), *RUBBISH]
        (tmp_path / f"{number}.jsonl").write_bytes(b"\n".join(lines))
    call, aside, end = convert(kind, tmp_path)
    assert [step["step_id"] for step in (call, aside, end)] == [1, 2, 3]
    assert json.loads(call["tool_calls"][0]["extra"]["raw_arguments"]) == DEEP
    assert call["observation"]["results"] == [{"source_call_id": "c", "content": "ran"}]
    assert (aside["message"], aside["extra"]) == ("Aside.", {"is_sidechain": True})
    assert end["message"] == "End." and "metrics" not in end


def test_one_reply_in_very_many_records(tmp_path):
    line = json.dumps(claude(1, "assistant", "x" * 500))
    (tmp_path / "0.jsonl").write_text(f"{line}\n" * 40_000)
    started = time.process_time()
    [step] = convert(ClaudeTranscript, tmp_path)
    assert time.process_time() - started < 5
    assert step["message"].split("\n") == ["x" * 500] * 40_000


@pytest.mark.parametrize("kind", FILES)
def test_without_records_the_instruction_is_the_only_step(kind, tmp_path):
    [step] = convert(kind, tmp_path)
    assert (step["source"], step["message"]) == ("user", "Do it.")
