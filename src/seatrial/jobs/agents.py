"""From an agent's name to the agent, and the model that it talks to."""

import os
import pkgutil
import sys
from importlib.util import find_spec

from seatrial.agents import Agent, AgentOptions
from seatrial.agents.oracle import OracleAgent
from seatrial.errors import TaskError, UsageError, how_to_install
from seatrial.jobs.settings import Settings
from seatrial.models import Budget, Endpoint, Limits, Model, ModelClient, Usage, resolve_endpoint
from seatrial.sandboxes import SandboxOptions
from seatrial.tasks import Task, unsupported_by_agent

ENTRY_POINTS = "seatrial.agents"
_BUILT_IN = {
    "oracle": "seatrial.agents.oracle:OracleAgent",
    "nop": "seatrial.agents.nop:NopAgent",
    "bash": "seatrial.agents.bash:BashAgent",
    "seatrial-terminus-2": "seatrial.agents.terminus:TerminusAgent",
    "claude-code": "seatrial.agents.installed.claude_code:ClaudeCodeAgent",
    "codex": "seatrial.agents.installed.codex:CodexAgent",
}
BUILT_IN_NAMES = tuple(name.removeprefix("seatrial-") for name in _BUILT_IN)


class Contestant:
    """A job's agent with its model. Making one finds all bad input in the settings for them."""

    def __init__(self, settings: Settings, options: SandboxOptions) -> None:
        self.agent = load_agent(
            settings.agent, AgentOptions(settings.agent_version, settings.harness_params, options)
        )
        self.budget = Budget(settings.max_cost)
        self._limits = Limits(settings.max_turns, settings.max_tokens)
        self.endpoint = _endpoint(settings, self.agent) if self.agent.uses_model else None
        self._client = ModelClient(self.endpoint) if self.endpoint else None
        if self.endpoint:
            self.budget.check_priced(self.endpoint)
        elif settings.model:
            raise UsageError(f"the agent {settings.agent} uses no model; `bash` does")

    def agent_for(self, task: Task) -> Agent:
        """Raises `TaskError` for a task that the agent cannot take."""
        if isinstance(self.agent, OracleAgent):
            return self.agent.knowing(task)
        if self.agent.uses_model:
            if problems := unsupported_by_agent(task, self.agent.name, self.agent.capabilities):
                raise TaskError("\n".join(problems))
            # A variable that the servers' headers lack is found now, too.
            if task.mcp_servers() and not find_spec("mcp"):
                raise TaskError(f"its MCP servers need the MCP SDK; {how_to_install('mcp')}")
        return self.agent

    def new_model(self, usage: Usage) -> Model | None:
        return Model(self._client, self._limits, self.budget, usage) if self._client else None

    async def close(self) -> None:
        if self._client:
            await self._client.close()


def load_agent(name: str, options: AgentOptions) -> Agent:
    family, _, harbors = name.partition(":")
    if name not in _BUILT_IN and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # Last, so that no file here shadows a library.
    if family == "harbor":
        adapter = pkgutil.resolve_name("seatrial.integrations.harbor.agent:HarborAgent")
        agent: Agent = adapter(options, harbors)
    else:
        agent = _find_class(name)(options)
    agent.name = agent.name or type(agent).__name__
    if options.version and options.version != agent.version and not agent.resolves_tags:
        raise UsageError(f"--agent-version: {agent.name} has only the version {agent.version}")
    return agent


def _find_class(name: str) -> type[Agent]:
    place = _BUILT_IN.get(name) or (name if ":" in name else _entry_point(name))
    try:
        found = pkgutil.resolve_name(place)
    except Exception as error:
        raise UsageError(f"cannot load the agent {name}: {error!r}") from error
    if not (isinstance(found, type) and issubclass(found, Agent)):
        remedy = f"for one of Harbor's, write harbor:{name}"
        raise UsageError(f"{name} is not a subclass of seatrial.agents.Agent; {remedy}")
    if found.__abstractmethods__:
        raise UsageError(f"the agent {name} needs a method `async def run(self, run)`")
    return found


def _entry_point(name: str) -> str:
    from importlib.metadata import entry_points

    installed = {each.name: each.value for each in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        known = ", ".join([*BUILT_IN_NAMES, *installed])
        raise UsageError(f"no agent {name!r}: there are {known}, module:Class and harbor:NAME")
    return installed[name]


def _endpoint(settings: Settings, agent: Agent) -> Endpoint:
    if not settings.model:
        name = settings.agent.removeprefix("seatrial-")
        raise UsageError(f"the agent {name} needs a model: seatrial run DATASET {name} MODEL")
    protocol = settings.model_api_protocol or agent.protocols[0]
    if protocol not in agent.protocols:
        raise UsageError(f"--model-api-protocol: {agent.name} takes {', '.join(agent.protocols)}")
    return resolve_endpoint(
        settings.model,
        protocol=protocol,
        base_url=settings.model_base_url,
        api_key=settings.model_api_key,
        params=settings.model_params,
        reasoning_effort=settings.reasoning_effort,
        ca_bundle=settings.ca_bundle_path,
        prices=settings.model_prices,
        context_window=settings.context_window,
    )
