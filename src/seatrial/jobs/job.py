"""A job: check everything, then run every trial."""

import asyncio
import random
import textwrap
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Protocol

from seatrial.agents import Agent
from seatrial.errors import UsageError
from seatrial.grading import CAUSES, Verdict
from seatrial.jobs.agents import Contestant
from seatrial.jobs.conditions import conditions_of
from seatrial.jobs.directory import JobDirectory, make_folder, start_job
from seatrial.jobs.documents import Documents
from seatrial.jobs.durable import sole_writer
from seatrial.jobs.results import Report, TrialResult
from seatrial.jobs.resumption import require_same
from seatrial.jobs.scheduler import Slot
from seatrial.jobs.selection import Selection
from seatrial.jobs.services import Services
from seatrial.jobs.settings import Settings
from seatrial.jobs.site import open_site
from seatrial.jobs.stored import read_head, read_record
from seatrial.jobs.trial import Trial
from seatrial.sandboxes import Gpu
from seatrial.tasks import Task

_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 1, 60


class Observer(Protocol):
    def notify(self, message: str) -> None: ...

    def job_started(self, path: Path, trials: int) -> None: ...

    def trial_moved(self, trial: Trial) -> None: ...

    def trial_ended(self, result: TrialResult) -> None: ...


class _Stopped(Exception):
    """Every other trial would fail in the same way."""


class Job:
    """Entering it finds all bad input, and starts no sandbox. It runs the tasks that it can."""

    def __init__(self, settings: Settings, selection: Selection, observer: Observer) -> None:
        self._settings, self._selection, self._observer = settings, selection, observer
        self._resources = AsyncExitStack()
        self._agents: dict[str, Agent] = {}
        self.tasks: list[Task] = []
        self.chosen: dict[str, str] = {}
        self.refused = dict(selection.broken)

    async def __aenter__(self) -> "Job":
        settings = self._settings
        async with AsyncExitStack() as resources:
            self._services = Services(settings, self._observer.notify)
            resources.push_async_callback(self._services.close)
            self._contestant = await asyncio.to_thread(Contestant, settings, self._services.options)
            resources.push_async_callback(self._contestant.close)
            self._site = await open_site(self._services, self._contestant)
            for task in self._selection.tasks:
                try:
                    self._agents[task.id] = self._contestant.agent_for(task)
                    task.digest  # noqa: B018 - reads every file, so an unreadable one is found now
                    self.chosen[task.id] = await self._site.choose(task)
                    self.tasks.append(task)
                except UsageError as reasons:
                    self.refused[task.id] = textwrap.dedent(str(reasons))
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self._resources.aclose()

    def require_all_runnable(self) -> None:
        groups = defaultdict(list)
        for task, why in sorted(self.refused.items()):
            groups[textwrap.indent(why, "  ")].append(task)
        if lines := [f"cannot run {', '.join(ids)}:\n{why}" for why, ids in groups.items()]:
            remedy = ["To run the rest, leave these out with -x."] if self.tasks else []
            raise UsageError("\n".join(lines + remedy))

    async def run(self, resumed: Path | None = None) -> Report:
        """In a new directory; or what is missing or in error in the one that is `resumed`."""
        settings, contestant = self._settings, self._contestant
        conditions = conditions_of(settings, contestant.agent.version, contestant.endpoint)
        if resumed:
            require_same(read_record(resumed).conditions, conditions)
        path = resumed or make_folder(Path(settings.jobs_dir).expanduser(), settings.job_name)
        with sole_writer(path):
            id, dataset = read_head(path).id if resumed else uuid.uuid4(), self._selection.dataset
            self._documents = made = Documents(settings, dataset, self.tasks, path, id)
            if not resumed:
                start_job(path, made.head(), made.job_config(conditions), made.job_lock())
            with closing(JobDirectory(path, self._observer.notify)) as self._directory:
                contestant.budget.spent_usd = self._directory.spent_usd
                await self._run_unscored()
            return self._directory.report()

    async def _run_unscored(self) -> None:
        directory, observer = self._directory, self._observer
        scored = {(t.task, t.attempt) for t in directory.results.values() if t.outcome != "error"}
        attempts = range(1, self._settings.attempts + 1)
        wanted = [(task, n) for n in attempts for task in self.tasks if (task.id, n) not in scored]
        scheduler, freed = self._site.scheduler(wanted), asyncio.Event()

        async def run_in(slot: Slot[tuple[Task, int]]) -> None:
            trial, verdict = await self._run_trial(*slot.trial, slot.gpus)
            if not (is_hopeless := _then(trial, verdict) == "stop the job"):
                scheduler.release(slot)  # The next one need not wait for the disk.
                freed.set()
            files = self._documents.trial_files(trial, verdict)
            observer.trial_ended(await directory.publish(trial, files))
            if is_hopeless:
                raise _Stopped

        observer.job_started(directory.path, len(wanted))
        try:
            async with asyncio.TaskGroup() as job:
                watching = job.create_task(self._site.watch(directory.path))
                refreshing = job.create_task(directory.keep_current())
                async with asyncio.TaskGroup() as trials:
                    while scheduler.has_waiting:
                        if slot := scheduler.admit():
                            trials.create_task(run_in(slot))
                        else:
                            freed.clear()
                            await freed.wait()
                watching.cancel()
                refreshing.cancel()
        except* _Stopped:
            observer.notify("Stopped: every other trial would fail in the same way")

    async def _run_trial(
        self, task: Task, attempt: int, gpus: Sequence[Gpu]
    ) -> tuple[Trial, Verdict]:
        """Gives the last try."""
        name, directory, retries = f"{task.id}__{attempt}", self._directory, 0

        async def begin() -> Trial:
            trial = Trial(
                task=task,
                attempt=attempt,
                agent=self._agents[task.id],
                new_model=self._contestant.new_model,
                services=self._services,
                gpus=gpus,
                folder=await directory.begin(name),
                on_phase=self._observer.trial_moved,
            )
            directory.follow(trial)
            return trial

        while True:
            trial, verdict, is_spoilt = await self._site.run(task, name, begin)
            may_retry = _then(trial, verdict) == "retry" and retries < self._settings.max_retries
            if not (is_spoilt or may_retry):
                return trial, verdict
            await directory.record(trial, self._documents.trial_files(trial, verdict))
            self._observer.notify(f"{name}: {verdict.issues[-1].code}, trying again")
            if not is_spoilt:
                delay = min(_FIRST_RETRY_SEC * 2**retries, _LONGEST_RETRY_SEC)
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                retries += 1


def _then(trial: Trial, verdict: Verdict) -> str:
    return CAUSES[verdict.issues[-1].code].then if trial.failure else "go on"
