import asyncio
import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from mcp import Client
from mcp_task import ANSWERS, INSTRUCTION, SECRETS, SKILL_DESCRIPTION, SKILL_PATH, make_mcp_task
from scripted_model import ScriptedModel, bash, call_tools, error, say, tool_call
from support import make_task

from seatrial.agents import AgentRun, Workspace
from seatrial.agents.mcp import connection, open_tools
from seatrial.agents.mcp.bridge import bridged
from seatrial.agents.mcp.starting import McpServerError
from seatrial.agents.mcp.transports import over_http
from seatrial.agents.skills import describe_skills
from seatrial.errors import TaskError
from seatrial.models import Endpoint, Model, ModelClient
from seatrial.sandboxes import start_sandbox
from seatrial.tasks import McpServer, load_tasks


def test_bash_uses_a_sidecar_a_stdio_server_and_a_skill(run, docker, tmp_path):
    calls = [tool_call({}, f"mcp__{name}__secret") for name in SECRETS]
    calls += [tool_call({}, "mcp__stdio__whoami"), tool_call("", "mcp__sse__picture")]

    def write_down(request):
        return bash(f"echo {' '.join(a for a in ANSWERS if a in request.text)} >answer")

    task = make_mcp_task(tmp_path / "task", toml='[agent]\nuser = "sailor"')
    blind = error(404, "No endpoints found that support image input")
    script = call_tools(*calls), blind, bash(f"cat {SKILL_PATH}"), write_down, say("Done.")
    with ScriptedModel(*script) as model:
        job = run(task, "bash", "m", "--model-base-url", model.url, on=docker)
    assert job.verdict() == ("passed", 1)
    system, user = (message["content"] for message in model.requests[0].messages)
    assert user == INSTRUCTION and f"({SKILL_PATH}): {SKILL_DESCRIPTION}" in system
    assert "sailor /app" in model.requests[1].text
    assert "data:image/png;base64,iVBOR" in json.dumps(model.requests[1].body)
    assert "base64" not in json.dumps(model.requests[2].body)
    assert "left out" in model.requests[2].text
    assert "mcp__http__secret" in job.read("agent/trajectory.json")


@pytest.fixture
async def turn(native, tmp_path):
    [task] = load_tasks(make_mcp_task(tmp_path / "task", sidecar=False))
    model = Model(ModelClient(Endpoint("m", "http://127.0.0.1:1/v1")))
    async with start_sandbox(native, task.environment) as sandbox:
        yield AgentRun("", Workspace(sandbox, None), tmp_path, model, task.mcp_servers())


async def test_bad_calls_large_results_and_servers_that_die(turn):
    long_name = McpServer("a server." * 9, "stdio", None, "python", turn.mcp_servers[0].args)
    twin = McpServer("a_server." * 9, "stdio", None, "python", long_name.args)
    turn.mcp_servers += (long_name, twin)
    async with open_tools(turn) as tools:

        async def text(name, **arguments):
            return (await tools.call(f"mcp__{name}", arguments)).text

        names = [tool.name for tool in tools.tools]
        assert len(set(names)) == 25 and all(n.isidentifier() and len(n) <= 64 for n in names)
        assert (await tools.call(names[-5], {})).text == SECRETS["stdio"]
        assert (await text("sse__nothing")).startswith("Not run")
        for name in SECRETS:
            assert (await text(f"{name}__repeat", times="x")).startswith("Error")
            assert 50_000 < len(await text(f"{name}__repeat", text="🚢", times=60_000)) < 50_100

        # In mcp 2.0.0, an event on an HTTP transport has at most 1 MiB.
        for name in ["stdio"] if version("mcp") == "2.0.0" else SECRETS:
            [image] = (await tools.call(f"mcp__{name}__picture", {"size": 1_500_000})).images
            assert (image.media_type, len(image.data)) == ("image/png", 2_000_000)
        assert "cannot be shown" in await text("stdio__picture", size=4_000_000)

        assert "reconnect" in await text("stdio__crash")
        assert await text("stdio__secret") == SECRETS["stdio"]
        assert (await text("http__crash")).startswith("Error")
        assert (await text("sse__secret")).startswith("Error")
        await turn.workspace.exec(
            "python /opt/mcp/server.py http &>/dev/null & "
            "until : </dev/tcp/127.0.0.1/8000; do sleep 0.1; done"
        )
        for name in ("sse", "http"):
            await text(f"{name}__secret")
            assert await text(f"{name}__secret") == SECRETS[name]


async def test_the_bridge_redirects_and_servers_that_never_come_up(turn, monkeypatch):
    async with bridged(turn, turn.mcp_servers[1]) as stand_in:
        assert (stand_in.name, stand_in.transport, stand_in.headers) == (
            "sse",
            "streamable-http",
            {},
        )
        async with Client(over_http(turn, stand_in, print)) as client:
            assert (await client.call_tool("secret")).content[0].text == SECRETS["sse"]
            assert (await client.read_resource("notes://today")).contents[0].text == "Calm seas."

    monkeypatch.setattr(connection, "START_TIMEOUT", 0.5)
    with ScriptedModel() as on_host:
        redirect = f"http://localhost:8000/elsewhere?{on_host.url}"
        for url in (on_host.url, redirect, "http://localhost:8000/mcp"):  # The last needs a header.
            turn.mcp_servers = [McpServer("far", "streamable-http", url)]
            with pytest.raises(McpServerError, match="'far' did not come up"):
                async with open_tools(turn):
                    pass
    assert on_host.requests == []

    monkeypatch.undo()
    turn.mcp_servers = [McpServer("typo", "stdio", command="no-such-program")]
    with pytest.raises(McpServerError, match="no-such-program: not found"):
        async with open_tools(turn):
            pass
    turn.step_index = 1
    async with asyncio.timeout(1000) as turn.model.deadline:
        due = turn.model.deadline.when()
        async with open_tools(turn) as tools:
            assert tools.tools == [] and turn.model.deadline.when() > due


async def test_skills_as_people_save_them(native, start, tmp_path):
    skills = {
        "a b": "\ufeff---\r\nname: 'first'\r\ndescription: >\r\n  Two\r\n  lines.\r\n---\r\nBody",
        "c": "---\ndescription: Use when: it's [late\nmetadata:\n  name: inner\n---\n",
        "d": "# No front matter\nname: body\n",
    }
    files = {f"environment/s/{name}/SKILL.md": text.encode() for name, text in skills.items()}
    sandbox = await start(native, files=files | {"environment/s/e/README.md": "No skill."})
    turn = AgentRun("", Workspace(sandbox, None), tmp_path, skills_dir="s")
    assert (await describe_skills(turn)).splitlines()[1:] == [
        "- first (/app/s/a b/SKILL.md): Two lines.",
        "- c (/app/s/c/SKILL.md): Use when: it's [late",
        "- d (/app/s/d/SKILL.md)",
    ]
    turn.skills_dir = "/missing"
    assert await describe_skills(turn) == ""


def test_headers_take_only_the_variables_that_the_user_allows(tmp_path, monkeypatch):
    server = '[[environment.mcp_servers]]\nname = "a"\nurl = "http://a"\n'
    headers = 'headers = {Authorization = "Bearer ${MADE_UP}", X-Two = "${A:-1}-${B:-2}"}'
    folder = make_task(tmp_path / "task", environment=server + headers)
    monkeypatch.setenv("MADE_UP", "made-up-token")
    with pytest.raises(TaskError, match=r"headers.Authorization: .*--allow-env MADE_UP"):
        load_tasks(folder)[0].mcp_servers()
    [server] = load_tasks(folder, allowed_env=["MADE_UP"])[0].mcp_servers()
    assert server.headers == {"Authorization": "Bearer made-up-token", "X-Two": "1-2"}
    assert "made-up-token" not in repr(server)
    monkeypatch.setenv("MADE_UP", "two\nlines")
    with pytest.raises(TaskError, match="one line"):
        load_tasks(folder, allowed_env=["MADE_UP"])[0].mcp_servers()


def test_without_the_sdk_only_a_task_with_servers_is_refused(tmp_path):
    server = '[[environment.mcp_servers]]\nname = "a"\nurl = "http://a"\n'
    make_task(tmp_path / "served", environment=server)
    make_task(tmp_path / "plain")
    program = "import sys; sys.modules['mcp'] = None; from seatrial.cli import main; exit(main())"
    for agent in ("bash", "terminus-2", "codex"):
        arguments = "run", tmp_path, agent, "m", "--model-base-url", "http://127.0.0.1:1"
        done = subprocess.run(
            [sys.executable, "-c", program, *arguments, "--dry-run"], capture_output=True, text=True
        )
        assert done.returncode == 2
        assert done.stdout.count("pip install '.[mcp]'") == 1
