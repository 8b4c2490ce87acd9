"""A job: check everything, then run every trial."""

import asyncio
import random
from collections import defaultdict
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Protocol

from seatrial.agents import Agent
from seatrial.errors import ModelAccessError, TaskError, UsageError
from seatrial.jobs.agents import agent_factory
from seatrial.jobs.directory import JobDirectory
from seatrial.jobs.results import Report, TrialResult
from seatrial.jobs.scheduler import Scheduler
from seatrial.jobs.settings import Settings
from seatrial.jobs.trial import Trial
from seatrial.sandboxes import PROVIDER_NAMES, Provider, Providers
from seatrial.sandboxes.base import Capacity
from seatrial.tasks import Task, load_tasks, unsupported

_FIRST_RETRY_SEC, _LONGEST_RETRY_SEC = 1, 60


class Observer(Protocol):
    def notify(self, message: str) -> None: ...

    def job_started(self, path: Path, trials: int) -> None: ...

    def trial_moved(self, trial: Trial) -> None: ...

    def trial_ended(self, result: TrialResult) -> None: ...


class _Stopped(Exception):
    """Every other trial would fail in the same way."""


class Job:
    """Entering it finds all bad input, and starts no sandbox."""

    def __init__(self, settings: Settings, observer: Observer) -> None:
        self._settings, self._observer = settings, observer
        self._resources = AsyncExitStack()
        self._agents: dict[str, Agent] = {}
        self.chosen: dict[str, Provider] = {}

    async def __aenter__(self) -> "Job":
        settings = self._settings
        if settings.env not in ("auto", *PROVIDER_NAMES):
            raise UsageError(f"--env: this version has auto, {' and '.join(PROVIDER_NAMES)}")
        async with AsyncExitStack() as resources:
            self._load(resources)
            providers = Providers(settings.env, settings.sandbox_options(self._observer.notify))
            self._providers = await resources.enter_async_context(providers)
            await self._choose_providers()
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self._resources.aclose()

    async def run(self) -> Report:
        capacities = [provider.capacity for provider in set(self.chosen.values())]
        capacity = Capacity(min(c.cpus for c in capacities), min(c.memory_mb for c in capacities))
        scheduler = Scheduler(capacity, self._settings.concurrency)

        async def run_in_slot(task: Task, attempt: int) -> None:
            await self._run_trial(task, attempt, directory)
            scheduler.release(task)

        with closing(JobDirectory(self._settings, self.tasks)) as directory:
            self._observer.job_started(directory.path, len(self.tasks) * self._settings.attempts)
            try:
                async with asyncio.TaskGroup() as trials:
                    for attempt in range(1, self._settings.attempts + 1):
                        for task in self.tasks:
                            await scheduler.admit(task)
                            trials.create_task(run_in_slot(task, attempt))
            except* _Stopped:
                self._observer.notify("Stopped: every other trial would fail in the same way")
            return directory.report()

    def _load(self, resources: AsyncExitStack) -> None:
        settings = self._settings
        make_agent = agent_factory(settings, resources)
        self.tasks = load_tasks(
            settings.dataset,
            include=settings.task,
            exclude=settings.exclude,
            limit=settings.limit,
            allowed_env=settings.allow_env,
        )
        problems = []
        for task in self.tasks:
            for warning in task.warnings:
                self._observer.notify(f"warning: {warning}")
            try:
                if reasons := unsupported(task):
                    raise TaskError("\n".join(reasons))
                self._agents[task.id] = make_agent(task)
                task.digest  # noqa: B018 - reads every file, so an unreadable one is found now
            except TaskError as error:
                problems.append(str(error))
        if problems:
            raise TaskError("\n".join([*problems, "To run the rest, leave these out with -x."]))

    async def _choose_providers(self) -> None:
        refused = defaultdict(list)
        for task in self.tasks:
            try:
                self.chosen[task.id] = await self._providers.choose(task)
            except UsageError as reasons:
                refused[str(reasons)].append(task.id)
        if refused:
            groups = (f"cannot run {', '.join(ids)} here:\n{why}" for why, ids in refused.items())
            raise UsageError("\n".join(groups))

    async def _run_trial(self, task: Task, attempt: int, directory: JobDirectory) -> None:
        settings, observer = self._settings, self._observer
        for retry in range(settings.max_retries + 1):
            folder = directory.new_folder(task, attempt, retry)
            trial = Trial(
                task, attempt, self._agents[task.id], settings, folder, observer.trial_moved
            )
            verdict = await trial.run(self._providers)
            directory.record(trial, verdict)
            hopeless = isinstance(trial.failure, ModelAccessError)
            if trial.failure is None or hopeless or retry == settings.max_retries:
                break
            observer.notify(f"{trial.name}: {verdict.issues[-1].code}, trying again")
            delay = min(_FIRST_RETRY_SEC * 2**retry, _LONGEST_RETRY_SEC)
            await asyncio.sleep(delay * random.uniform(0.5, 1))
        observer.trial_ended(directory.publish(trial, verdict))
        if hopeless:
            raise _Stopped
