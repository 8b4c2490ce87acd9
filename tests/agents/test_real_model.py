"""The host's agents against a real llama.cpp server, whose model is too small to make sense."""

import json
import re
import subprocess

import pytest
from support import CI_DIR, make_task, need, passes_if, wait_until

HOME = CI_DIR / "llama"
CONTEXT, REPLY_TOKENS = 1024, 12
PAIRS = [("bash", "openai-chat"), ("bash", "anthropic"), ("terminus-2", "openai-responses")]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    need((HOME / "model.gguf").exists(), "llama.cpp and a model: run .ci/setup/llama")
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [HOME / "env/bin/llama-server", "--model", HOME / "model.gguf", "--offline"]
    command += f"--host 127.0.0.1 --port 0 --threads 1 --parallel 1 --ctx-size {CONTEXT}".split()
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            wait_until(lambda: "listening on" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield re.search(r"listening on (\S+)", log.read_text())[1] + "/v1"
        finally:
            server.kill()


def test_each_protocol_and_agent_survives_what_the_model_says(url, native, run, tmp_path):
    """One test, so that one server, and its cache of the prompt, serves them all."""
    test = passes_if("[[ -e /app/hello ]]")
    for name, text in {"short": "Create the file /app/hello.", "long": "word " * CONTEXT}.items():
        make_task(tmp_path / "tasks" / name, test=test, files={"instruction.md": text})

    for agent, protocol in PAIRS:
        limit = "max_output_tokens" if protocol == "openai-responses" else "max_tokens"
        job = run(
            *(tmp_path / "tasks", agent, "smol", "--model-base-url", url, "--max-turns", 2),
            *("--model-api-protocol", protocol, "--model-api-key", "unused"),
            *("--model-params", json.dumps({limit: REPLY_TOKENS, "temperature": 0})),
            on=native,
        )
        assert job.status == 0, job.stderr
        assert job.result("long")["stop_reason"] == "context_overflow", protocol
        assert job.result("short")["stop_reason"] in ("finished", "turn_limit"), protocol
        steps = json.loads(job.read("agent/trajectory.json", "short"))["steps"]
        replies = [step for step in steps if step["source"] == "agent"]
        assert replies, protocol
        for reply in replies:
            assert reply["message"] or reply["tool_calls"]
            assert 100 < reply["metrics"]["prompt_tokens"] < CONTEXT
            assert 0 < reply["metrics"]["completion_tokens"] <= REPLY_TOKENS
            assert "estimated_calls" not in reply["metrics"].get("extra", {})
