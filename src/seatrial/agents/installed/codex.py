"""Codex."""

import re
from collections.abc import Mapping
from importlib import resources

import msgspec

from seatrial.agents.base import AgentRun
from seatrial.agents.installed.codex_records import CodexTranscript
from seatrial.agents.installed.npm import Package
from seatrial.agents.installed.program import (
    MCP_START_SEC,
    PATIENCE_MS,
    InstalledAgent,
    Launch,
    home_of,
)
from seatrial.agents.mcp.bridge import bridged
from seatrial.tasks import McpServer

VERSION = "0.177.4"
_INTEGRITY = {
    "x64": "DRvCCqRt4krDATyxcEYVHHniCshGkSlDOAyZXp0APe1y9F3ZFlDnNKZSnGVtQVUPhjR/h5t4GeT8jCp/kUnfFw==",  # noqa: E501
    "arm64": "vjnkpPe0ZsQRgJSin3gjQ7pxkwXwjNKl6JCVna1aATurelz76ezktRGvjhkZY+T8GK/bGsjFiBgVAtOXt1nM1Q==",  # noqa: E501
}
_ARGUMENTS = (
    *("exec", "--json", "--skip-git-repo-check"),
    *("--dangerously-bypass-approvals-and-sandbox", "-"),
)
_QUIET = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": {"metrics_exporter": "none"},
    "features": {"plugins": False, "apps": False},  # These fetch their catalogues at the start.
}
_USUAL_WINDOW = 272_000  # What Codex takes a model to have. Listed windows also count the output.
_DETACH = resources.files(__package__).joinpath("detach.bash").read_bytes()


class CodexAgent(InstalledAgent):
    name = "codex"
    version = VERSION
    protocols = ("openai-responses",)
    package = "@openai/codex"
    programs = "static/vendor/*/{bin,codex}/codex"
    sessions_folder = "sessions"
    transcript = CodexTranscript

    def builds(self, cpu: str) -> Mapping[str, Package]:
        integrity = f"sha512-{_INTEGRITY[cpu]}" if self.version == VERSION else None
        return {"static": Package(self.package, f"{self.version}-linux-{cpu}", integrity)}

    async def launch(self, run: AgentRun, model: str, url: str, token: str) -> Launch:
        window = run.model.context_window
        provider = {
            "name": "Seatrial",
            "base_url": f"{url}/v1",
            "experimental_bearer_token": token,
            "stream_idle_timeout_ms": PATIENCE_MS,
        }
        config = {
            **_QUIET,
            "model": model,
            "model_provider": "seatrial",
            "model_providers": {"seatrial": provider},
            "model_reasoning_effort": run.model.endpoint.reasoning_effort,
            "model_context_window": window if window and window < _USUAL_WINDOW else None,
            "web_search": None if run.policy.mode == "public" else "disabled",
            "mcp_servers": {
                re.sub(r"[^\w-]", "_", server.name, flags=re.ASCII): await _mcp_entry(run, server)
                for server in run.mcp_servers
            },
        }
        lines = (f"{key} = {_toml(value)}\n" for key, value in config.items() if value is not None)
        files = {"config.toml": "".join(lines).encode(), "detach.bash": _DETACH}
        prelude = "export SEATRIAL_BASH_ENV=$BASH_ENV BASH_ENV=$CODEX_HOME/detach.bash"
        return Launch(_ARGUMENTS, {"CODEX_HOME": home_of(run)}, files, prelude)


async def _mcp_entry(run: AgentRun, server: McpServer) -> dict[str, object]:
    # `required` has the first turn wait. In a later step, the agent may have broken the server.
    entry = {"required": run.step_index == 0, "startup_timeout_sec": MCP_START_SEC}
    if server.transport == "stdio":
        # Codex would pass on only a few of the task's variables. BASH_ENV may set some, and print.
        listing = await run.workspace.exec(r"printf '\0'; compgen -e", timeout=30)
        names = listing.stdout.rpartition("\0")[2].split()
        return {**entry, "command": server.command, "args": server.args, "env_vars": names}
    if server.transport == "sse":
        server = await run.cleanup.enter_async_context(bridged(run, server))
    return {**entry, "url": server.url, "http_headers": server.headers}


def _toml(value: object) -> str:
    """Tables aside, JSON's values are TOML's."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())}}}"
    return msgspec.json.encode(value).decode().replace("\x7f", r"\u007f")
