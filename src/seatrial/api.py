"""The Python interface. `seatrial` itself has these names too."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from seatrial import grading
from seatrial.errors import BrokenBashError, InfraError, UsageError
from seatrial.grading import Verdict
from seatrial.jobs import episode as episodes
from seatrial.jobs.job import Job
from seatrial.jobs.overrides import with_overrides
from seatrial.jobs.results import Report, TrialResult
from seatrial.jobs.settings import Settings
from seatrial.jobs.settling import settings_from, settle
from seatrial.jobs.sharing import log, shared_services
from seatrial.jobs.trial import Trial
from seatrial.jobs.visiting import visit
from seatrial.sandboxes import ExecResult, copies, transfer
from seatrial.sandboxes.background import Background
from seatrial.tasks import Task, load_tasks, unsupported

__all__ = ["Episode", "FinishedJob", "arun", "episode", "load_tasks", "run"]
_CANNOT_EXECUTE = 126


class FinishedJob(Report, frozen=True):
    path: Path


class _Logged:
    def notify(self, message: str) -> None:
        log.info(message)

    def job_started(self, path: Path, trials: int) -> None:
        self.path = path
        log.info("Running %d trials in %s", trials, path)

    def trial_moved(self, trial: Trial) -> None:
        log.debug("%s: %s", trial.name, trial.phase)

    def trial_ended(self, result: TrialResult) -> None:
        log.info("%s: %s", Path(result.path).name, result.outcome)


async def arun(
    dataset: str | os.PathLike[str], agent: str, model: str | None = None, **settings: object
) -> FinishedJob:
    """Run a job. `settings` are the options of `seatrial run`, as in `attempts=5`."""
    values = {"dataset": dataset, "agent": agent, **({"model": model} if model else {}), **settings}
    observer = _Logged()
    async with Job(*await asyncio.to_thread(settle, values, log.info), observer) as job:
        job.require_all_runnable()
        report = await job.run()
    return FinishedJob(report.summary, report.trials, observer.path)


def run(
    dataset: str | os.PathLike[str], agent: str, model: str | None = None, **settings: object
) -> FinishedJob:
    """As `arun`, but it blocks. It has a thread of its own, so it works in a notebook too."""
    loop = asyncio.new_event_loop()
    job = loop.create_task(arun(dataset, agent, model, **settings))

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([job]))

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(drive).result()
        except BaseException:  # Ctrl-C. Leaving the block waits until the sandboxes are gone.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(job.cancel)
            raise
    return job.result()


class Episode:
    """A task's sandbox, with the caller as its agent. No agent timeout applies."""

    def __init__(self, inner: episodes.Episode) -> None:
        self._inner, self._is_closed = inner, False
        self._steps_graded = 0
        """Counted as grading starts, since from then on the tests may be in the sandbox."""

    @property
    def instruction(self) -> str:
        """The current step's."""
        return self._inner.steps[-1].step.instruction

    @property
    def verdict(self) -> Verdict:
        """Of all the task's steps together, as `seatrial run` would give it."""
        steps = self._inner.steps
        if steps[-1].verdict is None:
            raise UsageError("there is no verdict before `grade`")
        return steps[-1].verdict if steps[-1].verdict.outcome == "error" else self._inner.verdict

    async def exec(
        self, command: str, *, env: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> ExecResult:
        """A new `bash -c`, in the task's working directory and as its agent user."""
        self._require_ungraded()
        user = self._inner.steps[-1].step.agent.user
        try:
            return await self._inner.sandbox.exec(command, env=env, user=user, timeout=timeout)
        except BrokenBashError as error:  # Its own commands did that, so it is no fault of ours.
            return ExecResult(_CANNOT_EXECUTE, b"", str(error).encode())

    async def upload(self, source: str | os.PathLike[str], target: str) -> None:
        self._require_ungraded()
        if not os.path.lexists(source):  # Not an `InfraError`, which callers drop or try again.
            raise UsageError(f"there is no {source} to upload")
        await transfer.upload(self._inner.sandbox, Path(source), target)

    @asynccontextmanager
    async def fork(
        self, *, logs_dir: str | os.PathLike[str] | None = None
    ) -> AsyncIterator["Episode"]:
        """A new sandbox with the files as they are now. Processes are not copied."""
        self._require_ungraded()
        parent = self._inner
        if parent.task.environment.compose_file:
            raise UsageError(f"{parent.task.id} cannot be forked: its services would not be copied")
        async with AsyncExitStack() as held:
            with tempfile.TemporaryDirectory(prefix="seatrial-") as files:
                async with Background() as meanwhile:
                    saving = meanwhile.start(copies.save_files(parent.sandbox, Path(files)))
                    child = await held.enter_async_context(
                        _started(parent.task, parent.services.settings, logs_dir)
                    )
                    await saving
                child._inner.steps += parent.steps[:-1]
                await child._inner.take_over(parent.steps[-1].index, Path(files))
            yield child

    async def grade(self) -> Verdict:
        """Run the tests, which ends the step. A fault of ours gives the outcome `error`."""
        step = self._inner.steps[-1]
        if step.verdict is None:
            self._require_ungraded()
            self._steps_graded = len(self._inner.steps)
            try:
                step.verdict = await self._inner.grade()
            except InfraError as error:
                step.verdict = grading.ended_by(error.code, str(error))
        return step.verdict

    async def next_step(self) -> bool:
        """After `grade`: go on to the task's next step, if it has one and lets the agent on."""
        await self.grade()
        return await self._inner.next_step()

    def _require_ungraded(self) -> None:
        if self._is_closed:
            raise UsageError("this episode has been closed")
        if self._inner.steps[-1].verdict or self._steps_graded == len(self._inner.steps):
            raise UsageError("this step has been graded; to go on afterwards, grade a `fork`")


@asynccontextmanager
async def episode(
    task: Task, *, logs_dir: str | os.PathLike[str] | None = None, **settings: object
) -> AsyncIterator[Episode]:
    """Start `task`'s sandbox. `logs_dir` keeps the verifier's files and the artifacts."""
    if not isinstance(task, Task):
        raise UsageError(f"an episode takes one task from `load_tasks`, not {type(task).__name__}")
    if reasons := unsupported(task):
        raise UsageError("\n".join(reasons))
    chosen = settings_from({"dataset": "", **settings})
    async with _started(with_overrides(task, chosen), chosen, logs_dir) as started:
        await started._inner.next_step()
        yield started


@asynccontextmanager
async def _started(
    task: Task, settings: Settings, logs_dir: str | os.PathLike[str] | None
) -> AsyncIterator[Episode]:
    logs = None if logs_dir is None else Path(logs_dir)
    if logs and logs.exists() and (not logs.is_dir() or any(logs.iterdir())):
        raise UsageError(f"logs_dir: {logs} is not empty; name a new or an empty folder")
    async with shared_services(settings) as services, visit(task, services, logs) as inner:
        started = Episode(inner)
        try:
            yield started
        finally:
            started._is_closed = True
