"""The agent's half of a step: setting the scene, and its turn."""

import asyncio
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from seatrial.agents import Agent, AgentRun, Workspace
from seatrial.errors import (
    AgentSetupError,
    BrokenBashError,
    HealthcheckError,
    ImageError,
    InfraError,
    ModelError,
    SandboxError,
)
from seatrial.grading import CAUSES, Issue, Verdict, issue
from seatrial.grading.verify import TESTS
from seatrial.jobs.lease import is_cancelled
from seatrial.models import LimitReached, Model, Usage
from seatrial.sandboxes import ROOT, Measured, Sandbox, await_health, transfer
from seatrial.sandboxes.background import Background
from seatrial.sandboxes.freezing import frozen
from seatrial.sandboxes.scripts import folder_command
from seatrial.sandboxes.startup import AGENT_LOGS, VERIFIER_LOGS
from seatrial.tasks import Step, Task

# Harbor's names for them.
Phase = Literal["environment_setup", "agent_setup", "agent_execution", "verifier"]
Timings = dict[Phase, tuple[datetime, datetime]]
_OVERDUE_POLL_SEC = 0.2


class StepSetupError(SandboxError):
    code = "step_setup_failed"


@dataclass
class StepRun:
    """What happened in one step, filled in as it goes."""

    step: Step
    index: int
    folder: Path
    is_recorded: bool = True
    """If not, nobody will read its logs or its measurements."""
    timings: Timings = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    stop_reason: str | None = None
    measured: dict[Literal["agent", "verifier"], Measured] = field(default_factory=dict)
    verifier_isolated: bool | None = None
    issues: list[Issue] = field(default_factory=list)
    verdict: Verdict | None = None


async def set_scene(sandbox: Sandbox, task: Task, run: StepRun) -> None:
    """Clear what the step before left, bring in this one's files, and wait until it is ready."""
    step, workdir = run.step, run.step.folder / "workdir"
    if step.name is None:
        return
    if run.index:
        was_shared = task.steps[run.index - 1].verifier_environment is None
        exposed = [TESTS, VERIFIER_LOGS] if was_shared and not sandbox.hides_private_folders else []
        await transfer.reset_folders(sandbox, [AGENT_LOGS, *exposed])
    if workdir.is_dir():
        # The agent may have left something else than a folder there.
        repair = folder_command(sandbox.spec.workdir)
        try:
            failure = (await sandbox.exec(repair, cwd="/", user=ROOT)).failure
        except BrokenBashError as error:
            failure = str(error)
        if failure:
            raise StepSetupError(f"making the working directory {failure}")
        await transfer.upload(sandbox, workdir, sandbox.spec.workdir, only=task.files(workdir))
    has_script = (workdir / "setup.sh").is_file()
    if has_script or step.healthcheck:
        await sandbox.set_policy(task.environment.policies[0])
    try:
        if has_script:
            seconds = task.environment.config.build_timeout_sec
            result = await sandbox.exec("bash ./setup.sh", user=step.agent.user, timeout=seconds)
            if result.failure:
                raise StepSetupError(f"setup.sh {result.failure}")
        if step.healthcheck:
            await await_health(sandbox, step.healthcheck, step.agent.user)
    except (HealthcheckError, BrokenBashError) as error:
        raise StepSetupError(str(error)) from error


def make_turn(sandbox: Sandbox, task: Task, run: StepRun, model: Model | None) -> AgentRun:
    (logs := run.folder / "agent").mkdir()
    return AgentRun(
        run.step.instruction,
        Workspace(sandbox, run.step.agent.user),
        logs,
        model,
        task.mcp_servers() if model else (),
        task.config.environment.skills_dir,
        task.agent_policy(run.step),
        step_index=run.index,
    )


async def set_up_agent(agent: Agent, turn: AgentRun, seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await agent.set_up(turn)
    except (ModelError, ImageError):
        raise
    except Exception as error:
        cause = (
            f"took over {seconds:g} s" if isinstance(error, TimeoutError) else f"failed: {error}"
        )
        kind = StepSetupError if turn.step_index else AgentSetupError
        raise kind(f"setting up {agent.name} {cause}") from error


async def let_agent_work(agent: Agent, turn: AgentRun, run: StepRun) -> None:
    deadline, detail = asyncio.timeout(run.step.agent.timeout_sec), ""
    is_ours = type(agent).__module__.startswith("seatrial.")
    turn.workspace.sandbox.deadlines.add(deadline)
    try:
        async with turn.cleanup, _keeping_time(turn, deadline), deadline:
            await agent.run(turn)
    except LimitReached as limit:
        turn.stop_reason = limit.reason
    except BrokenBashError:
        turn.stop_reason = "broke_sandbox"
    except Exception as error:
        if isinstance(error, TimeoutError) and deadline.expired():
            if is_ours and turn.given_model and not (turn.step_index or turn.model.was_called):
                raise AgentSetupError(f"{agent.name} did not call the model in time") from None
            turn.stop_reason = "timeout"
        elif isinstance(error, InfraError) or is_ours:
            raise  # A crash in our own agents is our fault.
        else:
            turn.stop_reason, detail = "crash", f": {error!r}"
            (turn.logs_dir / "exception.txt").write_text(traceback.format_exc(), errors="replace")
    run.stop_reason = turn.stop_reason
    if turn.stop_reason != "finished":
        message = f"the agent stopped ({turn.stop_reason}), and its work was graded as it stood"
        severity = CAUSES["agent_stopped"].severity
        run.issues.append(Issue(severity, f"agent_{turn.stop_reason}", message + detail))


@asynccontextmanager
async def _keeping_time(turn: AgentRun, deadline: asyncio.Timeout) -> AsyncIterator[None]:
    """The deadline waits for a silent model call, so the sandbox must not work on meanwhile."""

    async def watch(model: Model) -> None:
        while True:
            await asyncio.sleep(_OVERDUE_POLL_SEC)
            if model.is_overdue:
                with suppress(SandboxError):  # The next command reports it.
                    async with frozen(turn.workspace.sandbox):
                        while model.is_overdue:
                            await asyncio.sleep(_OVERDUE_POLL_SEC)

    watching = Background()
    if turn.given_model:
        turn.model.deadline = deadline
        watching.start(watch(turn.model))
    try:
        yield
    finally:
        await watching.cancel()


@asynccontextmanager
async def measuring(
    sandbox: Sandbox, run: StepRun, role: Literal["agent", "verifier"]
) -> AsyncIterator[None]:
    """Also after a failure, which a lack of memory may explain."""
    try:
        yield
    finally:
        if run.is_recorded and not is_cancelled():
            run.measured[role] = await sandbox.measure()


async def save_agent_logs(sandbox: Sandbox, run: StepRun) -> None:
    try:
        await transfer.download(sandbox, AGENT_LOGS, run.folder / "agent")
    except transfer.Unavailable as reason:
        run.issues.append(issue("logs_incomplete", str(reason)))
