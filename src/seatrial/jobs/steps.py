"""The agent's half of a step: setting the scene, and its turn."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from seatrial.agents import Agent, AgentRun, Workspace
from seatrial.errors import BrokenBashError, HealthcheckError, SandboxError
from seatrial.grading import Issue, Verdict
from seatrial.grading.verify import TESTS
from seatrial.models import Usage
from seatrial.sandboxes import ROOT, Measured, Sandbox, await_health, transfer
from seatrial.sandboxes.scripts import folder_command
from seatrial.sandboxes.startup import AGENT_LOGS, VERIFIER_LOGS
from seatrial.tasks import Step, Task

# Harbor's names for them.
Phase = Literal["environment_setup", "agent_execution", "verifier"]
Timings = dict[Phase, tuple[datetime, datetime]]


class StepSetupError(SandboxError):
    code = "step_setup_failed"


@dataclass
class StepRun:
    """What happened in one step, filled in as it goes."""

    step: Step
    index: int
    folder: Path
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


async def let_agent_work(sandbox: Sandbox, agent: Agent, run: StepRun) -> None:
    config = run.step.agent
    workspace, logs = Workspace(sandbox, config.user), run.folder / "agent"
    turn = AgentRun(run.step.instruction, workspace, logs, run.usage, step_index=run.index)
    logs.mkdir(parents=True)
    try:
        async with asyncio.timeout(config.timeout_sec) as turn.deadline:
            await agent.run(turn)
    except TimeoutError:
        if not (turn.deadline and turn.deadline.expired()):
            raise
        turn.stop_reason = "timeout"
    except BrokenBashError:
        turn.stop_reason = "broke_sandbox"
    run.stop_reason = turn.stop_reason
    if turn.stop_reason != "finished":
        message = f"the agent stopped ({turn.stop_reason}), and its work was graded as it stood"
        run.issues.append(Issue("info", f"agent_{turn.stop_reason}", message))


async def save_agent_logs(sandbox: Sandbox, run: StepRun) -> None:
    try:
        await transfer.download(sandbox, AGENT_LOGS, run.folder / "agent")
    except transfer.Unavailable as reason:
        run.issues.append(Issue("warning", "logs_incomplete", str(reason)))
