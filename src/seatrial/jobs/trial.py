"""One agent's attempt at one task, from its image to its verdict."""

import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from seatrial import grading
from seatrial.agents import Agent
from seatrial.errors import BrokenBashError, InfraError
from seatrial.grading import Issue, Verdict
from seatrial.jobs.lease import Lease, is_cancelled
from seatrial.jobs.settings import Settings
from seatrial.jobs.steps import (
    Phase,
    StepRun,
    StepSetupError,
    Timings,
    let_agent_work,
    save_agent_logs,
    set_scene,
)
from seatrial.models import Usage
from seatrial.sandboxes import Gpu, Provider, Providers, Sandbox, await_health
from seatrial.tasks import Task


@dataclass
class Trial:
    task: Task
    attempt: int
    agent: Agent
    settings: Settings
    gpus: Sequence[Gpu]
    folder: Path
    on_phase: Callable[["Trial"], None]

    phase: Phase = "environment_setup"
    timings: Timings = field(default_factory=dict)
    env: str | None = None
    steps: list[StepRun] = field(default_factory=list)
    leases: dict[str, Lease] = field(default_factory=dict)
    failure: Exception | None = None

    @property
    def name(self) -> str:
        return f"{self.task.id}__{self.attempt}"

    @property
    def usage(self) -> Usage:
        total = Usage()
        for run in self.steps:
            total.add(run.usage)
        return total

    @property
    def issues(self) -> list[Issue]:
        """Those that are not the verdict's."""
        issues = [issue for run in self.steps for issue in run.issues]
        if any(each.oom_kills for run in self.steps for each in run.measured.values()):
            message = "a process was killed for lack of memory; --memory-mb gives a sandbox more"
            issues.append(Issue("warning", "out_of_memory", message))
        return issues

    async def run(self, providers: Providers) -> Verdict:
        """Any fault of ours gives the verdict `error`, and is kept as `failure`."""
        try:
            async with AsyncExitStack() as held:
                return await self._run(providers, held)
        except Exception as error:
            self.failure = error
            (self.folder / "exception.txt").write_text(traceback.format_exc(), errors="replace")
            if isinstance(error, InfraError):
                return Verdict("error", None, [Issue("error", error.code, str(error))])
            return Verdict("error", None, [Issue("error", InfraError.code, repr(error))])

    async def _run(self, providers: Providers, held: AsyncExitStack) -> Verdict:
        task = self.task
        with self._in_phase("environment_setup"):
            provider = await providers.prepare(task)
            self.env = provider.name
            sandbox = await self._lease_sandboxes(provider, held)
            if task.environment.config.healthcheck:
                await await_health(sandbox, task.environment.config.healthcheck)

        for index, step in enumerate(task.steps):
            self.steps.append(run := StepRun(step, index, step.output_folder(self.folder)))
            run.verdict = await self._take_step(sandbox, run)
            if not grading.lets_continue(step, run.verdict):
                break
        return grading.combine(task, [run.verdict for run in self.steps if run.verdict])

    async def _lease_sandboxes(self, provider: Provider, held: AsyncExitStack) -> Sandbox:
        """Gives the agent's, once it has started."""
        verifiers = {_label(step.name): step.verifier_environment for step in self.task.steps}
        for label, environment in {"agent": self.task.environment, **verifiers}.items():
            if environment:
                self.leases[label] = Lease(provider, environment, self.gpus)
                held.push_async_callback(self.leases[label].close)
        starting = self.leases["agent"].start()
        if first := self.leases.get(_label(self.task.steps[0].name)):
            first.start_in_case()
        return await starting

    async def _take_step(self, sandbox: Sandbox, run: StepRun) -> Verdict:
        task, step = self.task, run.step
        try:
            await set_scene(sandbox, task, run)
        except StepSetupError as error:
            if run.index == 0:
                raise
            # It builds on the agent's earlier work. An `error` would give the agent another try.
            return Verdict("failed", 0.0, [Issue("warning", error.code, str(error))])

        with self._in_phase("agent_execution"):
            await sandbox.set_policy(task.agent_policy(step))
            async with _measuring(sandbox, run, "agent"):
                await let_agent_work(sandbox, self.agent, run)
            await sandbox.set_policy(task.collection_policy(step))

        with self._in_phase("verifier"):
            return await self._grade(sandbox, run)

    async def _grade(self, sandbox: Sandbox, run: StepRun) -> Verdict:
        task, step, logs = self.task, run.step, run.folder / "verifier"
        own = self.leases.get(_label(step.name))
        run.verifier_isolated = bool(own) or sandbox.hides_private_folders
        is_last_use = bool(own) and step is task.steps[-1]
        if own and not own.gpus:
            own.start()
        await save_agent_logs(sandbox, run)
        async with AsyncExitStack() as held:
            artifacts = grading.Artifacts(run.folder / "artifacts", self.settings.artifact_limit)
            held.push_async_callback(artifacts.close)
            held.callback(run.issues.extend, artifacts.issues)
            await artifacts.collect(sandbox, step, stop_main=is_last_use)
            if is_last_use:
                await self.leases["agent"].close()
            if own:
                held.push_async_callback(own.close)
                verifier = await own.start()
                await grading.furnish_verifier(verifier, step, artifacts)
            else:
                verifier = await grading.shared_view(sandbox)
                held.push_async_callback(verifier.close)
            await (verifier if own else sandbox).set_policy(task.verifier_policy(step))
            try:
                async with _measuring(verifier, run, "verifier"):
                    return await grading.verify(verifier, task, step, logs)
            except BrokenBashError as error:
                if own:
                    raise
                # It ran before the agent did. An `error` would give the agent another try.
                return Verdict("failed", 0.0, [Issue("warning", "sandbox_broken", str(error))])

    @contextmanager
    def _in_phase(self, phase: Phase) -> Iterator[None]:
        """The trial's own span for a phase runs from its first step's to its last's."""
        self.phase, started = phase, datetime.now(UTC)
        self.on_phase(self)
        try:
            yield
        finally:
            span = (started, datetime.now(UTC))
            self.timings[phase] = (self.timings.get(phase, span)[0], span[1])
            if self.steps:
                self.steps[-1].timings[phase] = span


def _label(step_name: str | None) -> str:
    return f"verifier/{step_name}" if step_name else "verifier"


@asynccontextmanager
async def _measuring(
    sandbox: Sandbox, run: StepRun, role: Literal["agent", "verifier"]
) -> AsyncIterator[None]:
    """Also after a failure, which a lack of memory may explain."""
    try:
        yield
    finally:
        if not is_cancelled():
            run.measured[role] = await sandbox.measure()
