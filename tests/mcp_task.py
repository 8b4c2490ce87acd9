"""A task with a skill, and real MCP servers on all three transports, under `no-network`.

The servers are named `stdio`, `sse` and `http`. Each has the tools in `mcp_server.py`, of which
`secret` returns `SECRETS[name]`. The task passes when /app/answer holds every one of `ANSWERS`.
"""

import shutil
from pathlib import Path

from support import CI_DIR, make_task, need, passes_if

SECRETS = {name: f"{name}-secret-7391" for name in ("stdio", "sse", "http")}
SKILL_NAME, SKILL_PATH = "tie-knots", "/skills/tie-knots/SKILL.md"
SKILL_DESCRIPTION, SKILL_SECRET = "Choose the knot for a mooring line.", "skill-secret-7391"
ANSWERS = [*SECRETS.values(), SKILL_SECRET]
INSTRUCTION = "Write each MCP server's secret, and the skill's, to /app/answer.\n"

_SDK = CI_DIR / "mcp-sdk/sdk.tar"
_DOCKERFILE = """
    ADD sdk.tar /opt/mcp/
    RUN --network=none python -c 'import sys; sys.path[:0] = ["/opt/mcp"]; \\
        import mcp.server.mcpserver, uvicorn' \\
     && echo 'sailor:x:1000:1000::/home/sailor:/bin/bash' >>/etc/passwd \\
     && mkdir -p /app /home/sailor && chown 1000 /app /home/sailor
    RUN echo 'printf Welcome' >/etc/greeting
    ENV BASH_ENV=/etc/greeting
    COPY server.py /opt/mcp/
    COPY skills /skills
    WORKDIR /app
"""
_SERVE = "python /opt/mcp/server.py http"
_COMPOSE = f"""
    services:
      tools:
        build: .
        command: {_SERVE}
        init: true
"""
_SERVERS = """
    network_mode = "no-network"
    skills_dir = "/skills"

    [[environment.mcp_servers]]
    name = "stdio"
    transport = "stdio"
    command = "python"
    args = ["/opt/mcp/server.py", "stdio"]

    [[environment.mcp_servers]]
    name = "sse"
    url = "http://{host}:8000/sse"
    headers.X-Team = "team ${{MCP_TEAM:-blue}}"

    [[environment.mcp_servers]]
    name = "http"
    transport = "streamable-http"
    url = "http://{host}:8000/mcp"
    headers.X-Team = "team ${{MCP_TEAM:-blue}}"
"""


def make_mcp_task(folder, *, sidecar=True, toml=""):
    """The HTTP servers are in a Compose service, or else in the sandbox itself, for `native`.

    Nothing waits for them to listen. `toml` may name the user `sailor`.
    """
    need(_SDK.exists(), "the MCP SDK for sandboxes: run .ci/setup/mcp-sdk")
    skill = f"---\nname: {SKILL_NAME}\ndescription: {SKILL_DESCRIPTION}\n---\n{SKILL_SECRET}\n"
    files = {
        "instruction.md": INSTRUCTION,
        f"environment{SKILL_PATH}": skill,
        "environment/server.py": Path(__file__).with_name("mcp_server.py").read_bytes(),
    }
    entrypoint = f'    ENTRYPOINT ["sh", "-c", "{_SERVE} & exec sleep infinity"]\n'
    make_task(
        folder,
        toml=toml,
        environment=_SERVERS.format(host="tools" if sidecar else "localhost"),
        docker=_DOCKERFILE + ("" if sidecar else entrypoint),
        solve=f"echo {' '.join(ANSWERS)} >/app/answer",
        test=passes_if(" && ".join(f"grep -q {answer} /app/answer" for answer in ANSWERS)),
        files=files | ({"environment/docker-compose.yaml": _COMPOSE} if sidecar else {}),
    )
    shutil.copy(_SDK, folder / "environment")
    return folder
