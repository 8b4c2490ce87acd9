"""Any other harness of verifiers' as an agent."""

import asyncio
from contextlib import closing, suppress

import verifiers.v1 as vf
from yarl import URL

from seatrial.agents import Agent, AgentRun
from seatrial.errors import AgentSetupError, ModelError, TaskError
from seatrial.gateway.proxy import relay
from seatrial.integrations.verifiers.runtime import LentRuntime
from seatrial.models.failures import FAULTS, explain
from seatrial.tasks import Task, unsupported_by_agent


class LentAgent(Agent):
    """It serves one rollout."""

    uses_model = False

    def __init__(self, harness: vf.Harness, runtime: LentRuntime, task: Task) -> None:
        self._harness, self._runtime = harness, runtime
        self.name, self.version = harness.config.id, getattr(harness.config, "version", "unknown")
        if problems := unsupported_by_agent(task, self.name, self.capabilities):
            raise TaskError("\n".join(problems))

    def begin(
        self, ctx: vf.ModelContext, trace: vf.Trace, endpoint: str, secret: str, data: vf.TaskData
    ) -> None:
        self._ctx, self._trace, self._secret, self._data = ctx, trace, secret, data
        self._endpoint = URL(endpoint)

    async def set_up(self, run: AgentRun) -> None:
        self._runtime.workspace = run.workspace
        await self._harness.setup(self._runtime)

    async def run(self, run: AgentRun) -> None:
        harness, runtime, trace = self._harness, self._runtime, self._trace
        port = await run.cleanup.enter_async_context(run.workspace.sandbox.serve(self._protocol))
        url = str(self._endpoint.with_host("127.0.0.1").with_port(port))
        data = self._data.model_copy(update={"prompt": run.instruction})
        session = await harness.session(self._ctx, trace, runtime, url, self._secret, {}, data)
        run.cleanup.push_async_callback(harness.cleanup, trace, runtime)
        run.cleanup.push_async_callback(session.close)
        try:
            await session.turn()
        except vf.RolloutError as error:
            if not (trace.calls or trace.stop_condition):
                raise AgentSetupError(f"it never called the model: {error}") from error
            run.stop_reason = "crash"
        if trace.calls and (failure := trace.calls[-1].error) and not trace.stop_condition:
            run.stop_reason, message = explain(failure.status_code or 502, failure.message)
            if run.stop_reason in FAULTS:
                raise ModelError(message)
        await harness.score(trace, runtime)

    def _protocol(self) -> asyncio.BaseProtocol:
        async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError):
                far = await asyncio.open_connection(self._endpoint.host, self._endpoint.port)
                with closing(far[1]):
                    await asyncio.gather(relay(reader, far[1]), relay(far[0], writer))

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), carry)
