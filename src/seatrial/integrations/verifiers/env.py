"""The env: each rollout is a trial, whose model is verifiers' interception."""

import asyncio
import copy
import dataclasses
import math
from contextlib import AsyncExitStack
from typing import Any

import verifiers.v1 as vf
from msgspec.structs import replace

from seatrial.errors import ModelError, UsageError
from seatrial.integrations.verifiers.config import TerminalEnvConfig
from seatrial.integrations.verifiers.lending import LentAgent
from seatrial.integrations.verifiers.loading import settings_for, task_of
from seatrial.integrations.verifiers.runtime import LentRuntime
from seatrial.integrations.verifiers.taskset import TerminalTask, open_trial, record
from seatrial.jobs.agents import Contestant
from seatrial.jobs.sharing import log, shared_services
from seatrial.jobs.trial import Trial
from seatrial.models import Endpoint, Model, ModelClient
from seatrial.tasks import Task

OWN_AGENTS = ("bash", "terminus-2", "claude-code", "codex")
# A rollout has these only once it has begun.
_PLACEHOLDERS = {"model": "policy", "model_base_url": "http://127.0.0.1", "model_api_key": "none"}
_SPANS = {
    "environment_setup": "boot",
    "agent_setup": "setup",
    "agent_execution": "agent",
    "verifier": "scoring",
}


class TerminalEnv(vf.Env[TerminalEnvConfig]):
    def __init__(self, config: TerminalEnvConfig) -> None:
        super().__init__(config)
        harness, limits = config.agent_harnesses()["agent"], config.agent.timeout
        name = harness.id.replace("_", "-")
        given = {
            "env": config.provider,
            "verifier_retries": config.verifier_retries,
            # The trial keeps the time, since it must still grade when that is up.
            "agent_timeout": limits.rollout,
            "verifier_timeout": limits.scoring,
            "build_timeout": limits.setup,
        }
        self._given = given | config.taskset.task.settings
        if name in OWN_AGENTS:
            self._given |= {"agent": name, **_agent_settings(name, harness), **_PLACEHOLDERS}
        settings = settings_for(config.taskset, self._given)
        self._contestant = None
        if name in OWN_AGENTS:
            self._contestant = Contestant(settings, settings.sandbox_options(log.info))

    def _runs_local(self) -> bool:
        """Model calls come from this machine on every provider, so verifiers needs no tunnel."""
        return True

    async def run(self, task: TerminalTask, agents: vf.Agents) -> None:
        seat, settings = agents.agent, settings_for(task.data.options, self._given)
        runtime, contestant = self.config.agent.runtime, self._contestant
        endpoint = contestant.endpoint if contestant else None
        if endpoint and endpoint.protocol != "openai-chat" and seat.ctx.client.type == "train":
            raise UsageError(
                f"{seat.harness.config.id} can only be evaluated: it speaks {endpoint.protocol}, "
                "and verifiers trains on chat completions alone. Use bash or terminus-2"
            )
        ours = await asyncio.to_thread(task_of, task.data, settings, runtime.image)
        lent = LentRuntime(runtime, ours)
        if contestant:
            agent = contestant.agent_for(ours)
            ours = _with_system_prompt(ours, task.data.system_prompt)
        else:
            agent = LentAgent(seat.harness, lent, ours)
        async with AsyncExitStack() as held:
            trial = await held.enter_async_context(
                open_trial(_Rollout, ours, settings, agent=agent)
            )
            if apart := self.config.verifier_runtime:
                services = shared_services(replace(settings, env=apart.type))
                trial.verifier_providers = (await held.enter_async_context(services)).providers
            task = copy.copy(task)
            task.is_hosted = True
            seat.harness = _TrialHarness(seat.harness, trial, endpoint)
            seat.timeout = seat.timeout.model_copy(update={"rollout": math.inf})
            trace = await seat.run(task, runtime=lent)
        for phase, (start, end) in trial.timings.items():
            span = getattr(trace.timing, _SPANS[phase])
            span.start, span.end = start.timestamp(), end.timestamp()
        trace.split_agent_time()


class _Rollout(Trial):
    trace: vf.Trace

    async def let_agent_work(self) -> None:
        try:
            await super().let_agent_work()
        except ModelError:
            # verifiers enforces its limits on turns and tokens by refusing the next call.
            if self.trace.stop_condition is None:
                raise


class _TrialHarness(vf.Harness[vf.HarnessConfig]):
    """Stands in for the configured harness, and runs the whole trial on the host."""

    def __init__(self, real: vf.Harness, trial: _Rollout, endpoint: Endpoint | None) -> None:
        super().__init__(vf.HarnessConfig(id=real.config.id))
        self._trial, self._endpoint = trial, endpoint

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: vf.Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        trial = self._trial
        trial.trace = trace
        async with AsyncExitStack() as held:
            if isinstance(trial.agent, LentAgent):
                trial.agent.begin(ctx, trace, endpoint, secret, data)
            elif self._endpoint:
                place = {"model": ctx.model, "base_url": endpoint, "api_key": secret}
                client = ModelClient(dataclasses.replace(self._endpoint, **place))
                await held.enter_async_context(client)
                trial.new_model = lambda usage: Model(client, usage=usage)
            record(trace, trial, await trial.run())
        reason = trial.steps[-1].stop_reason if trial.steps else None
        if reason == "timeout":
            trace.record_timeout("agent")
        elif reason and reason != "finished":
            trace.stop(reason)
        return vf.ProgramResult(0, "", "")


def _agent_settings(name: str, harness: vf.HarnessConfig) -> dict[str, Any]:
    """What is set for verifiers' harness of this name must hold for our agent, or be refused."""
    changed = harness.model_dump(exclude_defaults=True, exclude={"id", "edit"})
    version = changed.pop("version", None) if name in ("claude-code", "codex") else None
    if changed:
        raise UsageError(
            f"Seatrial's {name} runs in place of verifiers' own, and has no option "
            f"{min(changed)}. Its own go in env.taskset.task.settings.harness_params"
        )
    return {"agent_version": version} if version else {}


def _with_system_prompt(task: Task, prompt: str | None) -> Task:
    """Our agents have their own, so it goes before the instruction."""
    if not prompt:
        return task
    steps = (dataclasses.replace(s, instruction=f"{prompt}\n\n{s.instruction}") for s in task.steps)
    return dataclasses.replace(task, steps=tuple(steps))
