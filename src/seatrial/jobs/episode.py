"""One task's sandboxes, from their images to a verdict. A trial is an episode with an agent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

from seatrial import grading
from seatrial.agents import Agent, AgentRun
from seatrial.grading import Issue, Verdict
from seatrial.grading.audit import Audit
from seatrial.jobs import steps
from seatrial.jobs.examiner import Examiner
from seatrial.jobs.lease import Lease
from seatrial.jobs.services import Services
from seatrial.jobs.steps import Phase, StepRun, StepSetupError, Timings
from seatrial.models import Model, Usage
from seatrial.sandboxes import Gpu, Providers, await_health, copies, start_sandbox
from seatrial.tasks import Step, Task

SNAPSHOT = "snapshot"


@dataclass(kw_only=True)
class Episode:
    task: Task
    services: Services
    folder: Path
    is_recorded: bool = True
    """If not, `folder` is thrown away, and gets only what the verdict needs."""
    agent: Agent | None = None
    """Without one, the caller works in the sandbox itself."""
    new_model: Callable[[Usage], Model | None] = lambda usage: None
    gpus: Sequence[Gpu] | None = None
    """Those that it has to itself. Otherwise it shares the first that will do."""
    verifier_providers: Providers | None = None
    """Where separate verifiers run, if not where the agent does."""
    on_phase: Callable[[Self], None] = lambda episode: None

    phase: Phase = "environment_setup"
    timings: Timings = field(default_factory=dict)
    env: str | None = None
    steps: list[StepRun] = field(default_factory=list)
    leases: dict[str, Lease] = field(default_factory=dict)
    _warnings: list[Issue] = field(default_factory=list)
    _held: AsyncExitStack = field(default_factory=AsyncExitStack)

    @property
    def usage(self) -> Usage:
        total = Usage()
        for run in self.steps:
            total.add(run.usage)
        return total

    @property
    def issues(self) -> list[Issue]:
        """Those that are not the verdict's."""
        issues = [*self._warnings, *(issue for run in self.steps for issue in run.issues)]
        if any(each.oom_kills for run in self.steps for each in run.measured.values()):
            message = "a process was killed for lack of memory; --memory-mb gives a sandbox more"
            issues.append(grading.issue("out_of_memory", message))
        return issues

    @property
    def verdict(self) -> Verdict:
        return grading.combine(self.task, [run.verdict for run in self.steps if run.verdict])

    async def start(self) -> None:
        """`close` must follow, also after a failure."""
        environment = self.task.environment
        with self._in_phase("environment_setup"):
            provider = await self.services.providers.prepare(self.task)
            self.env, image = provider.name, await provider.prepare(environment)
            if image.architecture != provider.architecture:
                message = f"the image is for {image.architecture}, on {provider.architecture}"
                self._warnings.append(grading.issue("emulated", message))
            mounts = await self.agent.mounts(image.architecture) if self.agent else {}
            gpus = provider.capacity.gpus if self.gpus is None else self.gpus
            self._hold("agent", Lease(provider, environment, gpus, mounts))
            for step in self.task.steps:
                if own := step.verifier_environment:
                    alone = replace(self.task, environment=own, steps=(step,))
                    elsewhere = self.verifier_providers
                    place = await elsewhere.prepare(alone) if elsewhere else provider
                    self._hold(_label(step), Lease(place, own, gpus))
            starting = self.leases["agent"].start()
            if first := self.leases.get(_label(self.task.steps[0])):
                first.start_in_case()
            self.sandbox = await starting
            if environment.config.healthcheck:
                await await_health(self.sandbox, environment.config.healthcheck)
        self._untouched = partial(start_sandbox, provider, environment, self.leases["agent"].gpus)
        self._audit = Audit(self.sandbox, self.task, self._untouched)

    async def close(self) -> None:
        await self._held.aclose()

    async def next_step(self) -> bool:
        """Get the sandbox ready for the agent's next step, if the task lets it take one."""
        last, index = self.steps[-1] if self.steps else None, len(self.steps)
        if last and not (last.verdict and grading.lets_continue(last.step, last.verdict)):
            return False
        if index == len(self.task.steps):
            return False
        run = self.add_step(index)
        try:
            await steps.set_scene(self.sandbox, self.task, run)
            await self._audit.before_agent(run.step)
            if self.agent:
                self._turn = await self._set_up(self.agent, run)
        except StepSetupError as error:
            if not index:
                raise
            # It builds on the agent's earlier work. An `error` would give the agent another try.
            run.verdict = Verdict("failed", 0.0, [Issue("warning", error.code, str(error))])
            return False
        await self.sandbox.set_policy(self.task.agent_policy(run.step))
        return True

    async def take_over(self, index: int, files: Path) -> None:
        """Enter a step where another sandbox's saved files left it."""
        run = self.add_step(index)
        if not index:  # So that the audit knows what the task itself sets up.
            await steps.set_scene(self.sandbox, self.task, run)
        await self._audit.before_agent(run.step)
        await self.sandbox.set_policy(self.task.agent_policy(run.step))
        await copies.restore_files(self.sandbox, files)

    def add_step(self, index: int) -> StepRun:
        step = self.task.steps[index]
        run = StepRun(step, index, step.output_folder(self.folder), self.is_recorded)
        self.steps.append(run)
        run.folder.mkdir(parents=True, exist_ok=True)
        return run

    async def let_agent_work(self) -> None:
        assert self.agent is not None
        with self._in_phase("agent_execution"):
            async with steps.measuring(self.sandbox, self.steps[-1], "agent"):
                await steps.let_agent_work(self.agent, self._turn, self.steps[-1])

    async def grade(self) -> Verdict:
        """Ends the step."""
        run, settings = self.steps[-1], self.services.settings
        examiner, own = Examiner(self.task, run, self.services), self.leases.get(_label(run.step))
        is_last_use = bool(own) and run.step is self.task.steps[-1]
        run.verifier_isolated = bool(own) or self.sandbox.hides_private_folders
        await self.sandbox.set_policy(self.task.collection_policy(run.step))
        with self._in_phase("verifier"):
            if own and not own.gpus:
                own.start()
            if self.is_recorded:
                await steps.save_agent_logs(self.sandbox, run)
            async with AsyncExitStack() as held:
                artifacts = grading.Artifacts(run.folder / "artifacts", settings.artifact_limit)
                held.push_async_callback(artifacts.close)
                held.callback(run.issues.extend, artifacts.issues)
                if self.is_recorded or own or run.step.verifier.collect:
                    await artifacts.collect(self.sandbox, run.step, stop_main=is_last_use)
                if is_last_use:
                    await self.leases["agent"].close()
                if own:
                    if self.is_recorded:
                        await artifacts.save_snapshot(run.folder / SNAPSHOT)
                    run.verdict = await examiner.grade_apart(own, artifacts)
                else:
                    if settings.save_snapshots:
                        await copies.save_files(self.sandbox, run.folder / SNAPSHOT)
                    run.verdict = await examiner.grade_in(
                        self.sandbox, self._audit, self._untouched
                    )
        return run.verdict

    async def _set_up(self, agent: Agent, run: StepRun) -> AgentRun:
        turn = steps.make_turn(self.sandbox, self.task, run, self.new_model(run.usage))
        turn.trial_cleanup = self._held
        self._held.push_async_exit(turn.cleanup)
        with self._in_phase("agent_setup"):
            await steps.set_up_agent(agent, turn, self.task.environment.config.build_timeout_sec)
        return turn

    def _hold(self, label: str, lease: Lease) -> None:
        self.leases[label] = lease
        self._held.push_async_callback(lease.close)

    @contextmanager
    def _in_phase(self, phase: Phase) -> Iterator[None]:
        """The episode's own span for a phase runs from its first step's to its last's."""
        self.phase, started = phase, datetime.now(UTC)
        self.on_phase(self)
        try:
            yield
        finally:
            span = (started, datetime.now(UTC))
            self.timings[phase] = (self.timings.get(phase, span)[0], span[1])
            if self.steps:
                self.steps[-1].timings[phase] = span


def _label(step: Step) -> str:
    return f"verifier/{step.name}" if step.name else "verifier"
