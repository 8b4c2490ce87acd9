"""A tool-calling loop on the host, with one tool: a command in the sandbox."""

import asyncio
import itertools
from typing import Annotated

import msgspec

from seatrial import __version__
from seatrial.agents import atif
from seatrial.agents.base import AgentRun, Workspace
from seatrial.models import ChatClient, Conversation, Reply, Tool, ToolCall

DEFAULT_TIMEOUT = 180
LONGEST_TIMEOUT = 24 * 3600
STREAM_LIMIT = 16_000
UNUSABLE_REPLIES_LIMIT = 5

SYSTEM_PROMPT = """\
You work alone on a Linux machine, through the `bash` tool, to carry out the task that follows. \
Nobody will answer questions, so make reasonable decisions yourself. What counts is the state \
in which you leave the machine: look around first, do the work, and check the result.

A reply without a tool call ends your work. Send one only when you are done, and say briefly \
what you did."""

BASH = Tool(
    name="bash",
    description=(
        "Run a command, and get its output and exit code. Each call is a new `bash -c` in the "
        "task's working directory, with no terminal and no input: `cd` and variables do not carry "
        "over, but files and background processes do. Start a server or a long job with `&`, and "
        "send its output to a file. The middle of long output is left out."
    ),
    parameters={
        "type": "object",
        "properties": {
            "command": {"type": "string", "description": "Bash code, of one line or many."},
            "timeout": {
                "type": "number",
                "description": f"Seconds until the command is killed. Default: {DEFAULT_TIMEOUT}.",
            },
        },
        "required": ["command"],
    },
)

REMINDERS = {
    "complete": "Your reply was empty. Call `bash` to go on, or say that you are done.",
    "cut_off": "Your reply was cut off at the token limit. Go on in smaller steps.",
    "garbled": "Your tool call could not be parsed, and nothing ran. Send it again as valid JSON.",
}
INTERRUPTED = "[the agent was stopped while this command ran]"


class _Arguments(msgspec.Struct):
    command: str
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None


class BashAgent:
    name = "bash"
    version = __version__

    def __init__(self, client: ChatClient, *, max_turns: int | None = None) -> None:
        self._client = client
        self._max_turns = max_turns

    async def run(self, run: AgentRun) -> None:
        endpoint = self._client.endpoint
        agent = atif.Agent(self.name, self.version, endpoint.model, [BASH.definition()])
        trajectory = atif.Trajectory(agent=agent)
        try:
            run.stop_reason = await self._converse(run, trajectory)
        finally:
            # Once, so that a turn's cost does not grow with the run. With no `await`, so that a
            # second cancellation cannot interrupt it.
            trajectory.write(run.logs_dir, run.usage, endpoint.redact)

    async def _converse(self, run: AgentRun, trajectory: atif.Trajectory) -> str:
        """Take turns until there is a reason to stop, and return it."""
        conversation = Conversation(SYSTEM_PROMPT, [BASH])
        trajectory.add("system", SYSTEM_PROMPT)
        prompt, unusable_replies = run.instruction, 0
        for _ in itertools.islice(itertools.count(), self._max_turns):
            if prompt:
                conversation.add_user(prompt)
                trajectory.add("user", prompt)
            reply = await self._client.complete(conversation, deadline=run.deadline)
            run.usage.add(reply.usage)
            if reply.rejection:
                step = trajectory.add("system", reply.rejection)
            else:
                step = trajectory.add_reply(reply)
            await asyncio.sleep(0)  # If the reply came after the time limit, we are cancelled here.

            if reply.ending in ("context_overflow", "refusal"):
                return reply.ending
            if reply.tool_calls:
                await _answer_calls(reply, run.workspace, conversation, step)
                prompt, unusable_replies = "", 0
            elif reply.ending == "complete" and reply.text.strip():
                return "finished"
            else:
                prompt, unusable_replies = REMINDERS[reply.ending], unusable_replies + 1
                if unusable_replies == UNUSABLE_REPLIES_LIMIT:
                    return "unusable_replies"
        return "turn_limit"


async def _answer_calls(
    reply: Reply, workspace: Workspace, conversation: Conversation, step: atif.Step
) -> None:
    step.observation = atif.Observation([])
    for call in reply.tool_calls:
        result = atif.Result(call.id, INTERRUPTED)
        step.observation.results.append(result)
        if reply.ending == "cut_off" and call is reply.tool_calls[-1]:
            # Some servers close the JSON of half a command, so that it looks whole.
            result.content = f"Not run. {REMINDERS['cut_off']}"
        else:
            result.content = await _run_call(call, workspace)
        conversation.add_result(call, result.content)


async def _run_call(call: ToolCall, workspace: Workspace) -> str:
    if call.name != BASH.name:
        return f"Not run: there is no tool {_shorten(call.name, 100)!r}. The only tool is `bash`."
    try:
        arguments = msgspec.json.decode(call.raw_arguments, type=_Arguments, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        return (
            f'Not run: the arguments must be JSON such as {{"command": "ls"}}. {error}. '
            f"You sent: {_shorten(call.raw_arguments, 500)}"
        )
    if "\0" in arguments.command:
        return "Not run: a command cannot hold a NUL character. Produce one with printf '\\0'."

    timeout = min(arguments.timeout or DEFAULT_TIMEOUT, LONGEST_TIMEOUT)
    result = await workspace.exec(arguments.command, timeout=timeout)
    sections = (
        _shorten(result.stdout),
        f"[stderr]\n{_shorten(result.stderr)}" if result.stderr_bytes else "",
        f"[killed at its timeout of {timeout:g} s]"
        if result.timed_out
        else f"[exit code {result.exit_code}]",
    )
    return "\n".join(section.removesuffix("\n") for section in sections if section)


def _shorten(text: str, limit: int = STREAM_LIMIT) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... the middle is left out ...]\n{text[-half:]}"
