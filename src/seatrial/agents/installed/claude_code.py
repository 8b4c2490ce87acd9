"""Claude Code."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from seatrial.agents.base import AgentRun
from seatrial.agents.installed.claude_records import ClaudeTranscript
from seatrial.agents.installed.npm import Package
from seatrial.agents.installed.program import (
    MCP_START_SEC,
    PATIENCE_MS,
    InstalledAgent,
    Launch,
    home_of,
)
from seatrial.errors import SandboxError
from seatrial.sandboxes import interrupt
from seatrial.sandboxes.startup import AGENT_LOGS
from seatrial.tasks import McpServer

VERSION = "2.1.358"
_INTEGRITY = {
    "x64": "hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA==",  # noqa: E501
    "x64-musl": "4tCEWyxuCRkLzTjMtkGpLcbHZPBKBbZ0Wv/EgXGQEln1CGYOmo1Vv6lJ50dzXUAMryX0qF7YQp/BMDDna7eqxA==",  # noqa: E501
    "arm64": "Ygp6cwBQruDgABJMGuNqU9vzBke06TY2XnS6TWr+7LgQfiKSBwqrrTFmKCICdVQRZIw1+Z8OToxAMqvUq+caEg==",  # noqa: E501
    "arm64-musl": "5Pep2fW9+VIUCm02ZZGPMealGtbLFRvCQQFboxEml0q3SxGb4UXFzBtRb5LKW27aqBVRjmW40K/06P6ADmOGdA==",  # noqa: E501
}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_MODEL_VARIABLES = (
    *("ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
)
_TIMEOUTS = (
    *("API_TIMEOUT_MS", "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"),
    *("CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS", "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS"),
)
_MCP_TIMEOUTS = ("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS")
_ENV = {
    "IS_SANDBOX": "1",  # Or it refuses to skip its questions as root.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
    "CLAUDE_ENABLE_BYTE_WATCHDOG": "0",
    **dict.fromkeys(_TIMEOUTS, str(PATIENCE_MS)),
    **dict.fromkeys(_MCP_TIMEOUTS, str(MCP_START_SEC * 1000)),
}
# The task's own settings for Claude Code must not lead it past the gateway.
_PRELUDE = """unset ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN "${!CLAUDE_CODE_USE_@}"
export CLAUDE_CODE_SHELL=$BASH"""
_LOG = f"{AGENT_LOGS}/claude-code.txt"
_IF_IDLE = f"""
last=$(tail -n 1 {_LOG})
# A tool's arguments may hold the same words, in a line of the type assistant, system or user.
[[ $last == *'"type":"result"'* && $last != '{{"type":"'[asu]* ]] || exit
grep -a '^{{"type":"system","subtype":"background_tasks_changed"' {_LOG} | tail -n 1
"""


class ClaudeCodeAgent(InstalledAgent):
    name = "claude-code"
    version = VERSION
    protocols = ("anthropic",)
    package = "@anthropic-ai/claude-code"
    programs = "{musl,glibc}/claude"
    sessions_folder = "projects"
    transcript = ClaudeTranscript

    def builds(self, cpu: str) -> Mapping[str, Package]:
        """Both, since only a sandbox that has started tells which C library it has."""
        return {
            libc: Package(
                f"{self.package}-linux-{build}",
                self.version,
                f"sha512-{_INTEGRITY[build]}" if self.version == VERSION else None,
            )
            for libc, build in {"glibc": cpu, "musl": f"{cpu}-musl"}.items()
        }

    async def launch(self, run: AgentRun, model: str, url: str, token: str) -> Launch:
        home, effort = home_of(run), run.model.endpoint.reasoning_effort
        arguments = ["--print", "--verbose", "--output-format=stream-json"]
        arguments += ["--permission-mode=bypassPermissions", f"--mcp-config={home}/mcp.json"]
        if run.policy.mode != "public":
            arguments.append("--disallowedTools=WebSearch,WebFetch")
        if effort in _EFFORTS:
            arguments.append(f"--effort={effort}")
        env = _ENV | dict.fromkeys(_MODEL_VARIABLES, model)
        env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": token}
        env |= {"CLAUDE_CONFIG_DIR": home, "CLAUDE_CODE_TMPDIR": home}
        if run.model.context_window:
            env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(run.model.context_window)
        servers = {server.name: _mcp_entry(server) for server in run.mcp_servers}
        files = {"mcp.json": msgspec.json.encode({"mcpServers": servers})}
        return Launch(arguments, env, files, _PRELUDE)

    async def lingering(self, run: AgentRun) -> None:
        """After its last turn it waits for its background commands, and kills those that last.

        A build may still end and wake it. A server will not, and must outlive it.
        """
        sightings = 0
        while sightings < 2:
            await asyncio.sleep(1)
            with suppress(SandboxError):  # The program may yet mend a sandbox that it has broken.
                script = _IF_IDLE + interrupt.SURVEY
                report = await run.workspace.exec(script, timeout=30, in_place=True)
                sightings = sightings + 1 if _only_servers_run(report.stdout) else 0


def _only_servers_run(report: str) -> bool:
    tasks = re.findall(r'"task_id":"([\w-]{1,64})"', report.partition("\n")[0])
    groups = {process.pid: process.group for process in interrupt.processes_in(report)}
    serving = {groups.get(pid) for pid in interrupt.servers_in(report)}
    served = {
        task
        for pid, files in re.findall(r"^/proc/(\d{1,9})/fd:\n((?:.+\n)*)", report, re.M)
        if groups.get(int(pid)) in serving
        for task in re.findall(r" 1 -> .*/tasks/([\w-]+)\.output$", files, re.M)
    }
    return bool(tasks) and served.issuperset(tasks)


def _mcp_entry(server: McpServer) -> dict[str, object]:
    # `alwaysLoad` has the first turn wait for the server, and offer its tools.
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args, "alwaysLoad": True}
    kind = "sse" if server.transport == "sse" else "http"
    return {"type": kind, "url": server.url, "headers": server.headers, "alwaysLoad": True}
