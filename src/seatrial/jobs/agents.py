"""From an agent's name to an agent for each task."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from seatrial.agents import Agent
from seatrial.agents.nop import NopAgent
from seatrial.agents.oracle import OracleAgent
from seatrial.errors import TaskError, UsageError
from seatrial.jobs.settings import Settings
from seatrial.models import ChatClient, resolve_endpoint
from seatrial.tasks import Task, unsupported_by_model_agents


def agent_factory(settings: Settings, job: AsyncExitStack) -> Callable[[Task], Agent]:
    """The factory raises `TaskError` for a task that the agent cannot take."""
    if settings.agent in ("oracle", "nop"):
        if settings.model:
            raise UsageError(f"the agent {settings.agent} uses no model; `bash` does")
        return OracleAgent if settings.agent == "oracle" else lambda task: NopAgent()
    if settings.agent != "bash":
        raise UsageError(f"no agent {settings.agent!r}: this version has oracle, nop and bash")
    if not settings.model:
        raise UsageError("the agent bash needs a model: seatrial run DATASET bash MODEL")
    if settings.model_api_protocol != "openai-chat":
        raise UsageError("--model-api-protocol: this version speaks openai-chat alone")

    from seatrial.agents.bash import BashAgent

    endpoint = resolve_endpoint(
        settings.model,
        base_url=settings.model_base_url,
        api_key=settings.model_api_key,
        params=settings.model_params,
        reasoning_effort=settings.reasoning_effort,
        ca_bundle=settings.ca_bundle_path,
    )
    client = ChatClient(endpoint)
    job.push_async_callback(client.close)
    agent = BashAgent(client, max_turns=settings.max_turns)

    def for_task(task: Task) -> Agent:
        if problems := unsupported_by_model_agents(task):
            raise TaskError("\n".join(problems))
        return agent

    return for_task
