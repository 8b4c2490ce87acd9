"""One agent's attempt at one task, from its image to its verdict."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from seatrial.agents import Agent, AgentRun, Workspace
from seatrial.errors import BrokenBashError, InfraError
from seatrial.grading import Issue, Verdict, collect, verify_separately, verify_shared
from seatrial.jobs.settings import Settings
from seatrial.models import Usage
from seatrial.sandboxes import Providers, Sandbox, await_health, start_sandbox, transfer
from seatrial.sandboxes.startup import AGENT_LOGS
from seatrial.tasks import Task

# Harbor's names for them.
Phase = Literal["environment_setup", "agent_execution", "verifier"]


@dataclass
class Trial:
    task: Task
    attempt: int
    agent: Agent
    settings: Settings
    folder: Path
    on_phase: Callable[["Trial"], None]

    phase: Phase = "environment_setup"
    timings: dict[Phase, tuple[datetime, datetime]] = field(default_factory=dict)
    env: str | None = None
    verifier_isolated: bool | None = None
    stop_reason: str | None = None
    usage: Usage = field(default_factory=Usage)
    issues: list[Issue] = field(default_factory=list)
    failure: Exception | None = None

    @property
    def name(self) -> str:
        return f"{self.task.id}__{self.attempt}"

    async def run(self, providers: Providers) -> Verdict:
        """Any fault of ours gives the verdict `error`, and is kept as `failure`."""
        try:
            return await self._run(providers)
        except Exception as error:
            self.failure = error
            (self.folder / "exception.txt").write_text(traceback.format_exc(), errors="replace")
            if isinstance(error, InfraError):
                return Verdict("error", None, [Issue("error", error.code, str(error))])
            return Verdict("error", None, [Issue("error", InfraError.code, repr(error))])

    async def _run(self, providers: Providers) -> Verdict:
        task, logs = self.task, self.folder / "verifier"
        timeout = self.settings.time_limit("verifier").applied_to(task.config.verifier.timeout_sec)
        async with AsyncExitStack() as grading, AsyncExitStack() as working:
            with self._in_phase("environment_setup"):
                provider = await providers.prepare(task)
                self.env = provider.name
                sandbox = await working.enter_async_context(
                    start_sandbox(provider, task.environment)
                )
                if task.environment.config.healthcheck:
                    await await_health(sandbox, task.environment.config.healthcheck)

            with self._in_phase("agent_execution"):
                await self._let_agent_work(sandbox)

            with self._in_phase("verifier"):
                await self._save_agent_logs(sandbox)
                artifacts = await collect(sandbox, task, self.folder / "artifacts", grading)
                self.issues += artifacts.issues
                if task.verifier_environment is None:
                    self.verifier_isolated = sandbox.hides_private_folders
                    return await verify_shared(sandbox, task, logs, timeout)
                self.verifier_isolated = True
                await working.aclose()
                async with start_sandbox(provider, task.verifier_environment) as verifier:
                    return await verify_separately(verifier, task, artifacts, logs, timeout)

    async def _let_agent_work(self, sandbox: Sandbox) -> None:
        config = self.task.config.agent
        seconds = self.settings.time_limit("agent").applied_to(config.timeout_sec)
        workspace = Workspace(sandbox, config.user)
        run = AgentRun(self.task.instruction, workspace, self.folder / "agent", self.usage)
        run.logs_dir.mkdir()
        try:
            async with asyncio.timeout(seconds) as run.deadline:
                await self.agent.run(run)
        except TimeoutError:
            if not (run.deadline and run.deadline.expired()):
                raise
            run.stop_reason = "timeout"
        except BrokenBashError:
            run.stop_reason = "broke_sandbox"
        self.stop_reason = run.stop_reason
        if run.stop_reason != "finished":
            message = f"the agent stopped ({run.stop_reason}), and its work was graded as it stood"
            self.issues.append(Issue("info", f"agent_{run.stop_reason}", message))

    async def _save_agent_logs(self, sandbox: Sandbox) -> None:
        try:
            await transfer.download(sandbox, AGENT_LOGS, self.folder / "agent")
        except transfer.Unavailable as reason:
            self.issues.append(Issue("warning", "logs_incomplete", str(reason)))

    @contextmanager
    def _in_phase(self, phase: Phase) -> Iterator[None]:
        self.phase, started = phase, datetime.now(UTC)
        self.on_phase(self)
        try:
            yield
        finally:
            self.timings[phase] = (started, datetime.now(UTC))
