"""`seatrial build`."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from seatrial.cli.settings import settle
from seatrial.cli.signals import run_until_signal
from seatrial.cli.text import print_by_task, say
from seatrial.errors import InfraError, UsageError
from seatrial.jobs.settings import Settings
from seatrial.sandboxes import Providers
from seatrial.sandboxes.docker.provider import DockerProvider
from seatrial.sandboxes.prebuilt import PrebuiltImage
from seatrial.sandboxes.publish import publish
from seatrial.tasks import Task

_REPOSITORY = re.compile(r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*")
_AT_ONCE = 4


def main(arguments: dict[str, Any]) -> int:
    repository, output = arguments.pop("image"), Path(arguments.pop("output_dir"))
    push, rebuild = arguments.pop("push", False), arguments.pop("rebuild", False)
    if not _REPOSITORY.fullmatch(repository):
        raise UsageError("--image takes a repository with no tag, such as example.com/team/tasks")
    settings, selection = settle(arguments)
    selection.require_none_broken()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make {output}: {error.strerror}") from None
    return run_until_signal(_build(settings, selection.tasks, repository, output, push, rebuild))


async def _build(
    settings: Settings, tasks: list[Task], repository: str, output: Path, push: bool, rebuild: bool
) -> int:
    options = replace(settings.sandbox_options(say), rebuild=rebuild)
    turns = asyncio.Semaphore(_AT_ONCE)
    made: dict[str, list[PrebuiltImage]] = {}
    failures: dict[str, str] = {}

    async def build(provider: DockerProvider, task: Task) -> None:
        try:
            async with turns:
                images = publish(provider, task, repository, output, push=push)
                made[task.id] = [image async for image in images]
        except (InfraError, UsageError) as error:
            failures[task.id] = f"failed\n{error}"

    async with Providers(settings.env, options) as providers:
        provider = await providers.engine()
        await asyncio.gather(*(build(provider, task) for task in tasks))
    entries = [image for task in sorted(made) for image in made[task]]
    (output / "images.json").write_bytes(msgspec.json.format(msgspec.json.encode(entries)) + b"\n")
    rows = {task: "\n".join(each.new_reference for each in made[task]) for task in made}
    print_by_task(rows | failures)
    if made:
        print(f"\nRun them with: --images {output / 'images.json'}")
    return 1 if failures else 0
