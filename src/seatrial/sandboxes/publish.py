"""Building a task's images ahead of a job, under names that a registry can hold."""

import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

from seatrial.sandboxes.compose.rewriting import with_images
from seatrial.sandboxes.docker.provider import DockerProvider
from seatrial.sandboxes.prebuilt import PrebuiltImage, key_of
from seatrial.sandboxes.recipes import Source
from seatrial.tasks import Environment, Task


async def publish(
    provider: DockerProvider, task: Task, repository: str, output: Path, *, push: bool
) -> AsyncIterator[PrebuiltImage]:
    """Also writes the task's Compose files to `output`, with the new images in place of builds."""
    phases = {"agent": task.environment} | {
        "-".join(filter(None, ("verifier", step.name))): step.verifier_environment
        for step in task.steps
        if step.verifier_environment
    }
    for phase, environment in phases.items():
        references = {}
        for service, source in (await provider.sources(environment)).items():
            key = key_of(source)
            label = re.sub(r"[^\w.-]+|^[.-]", "_", f"{task.id}-{phase}-{service}", flags=re.ASCII)
            content = hashlib.sha256(key.encode()).hexdigest()[:12]
            references[service] = reference = f"{repository}:{label[:110]}-{content}"
            await _publish(provider, environment, source, reference, push)
            file = environment.compose_file
            old = source if isinstance(source, str) else source.ready_made
            place = str(file.relative_to(task.path)) if file else None
            yield PrebuiltImage(task.id, phase, service, place, old, reference, key)
        if environment.compose_file:
            target = output / task.id / phase / environment.compose_file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(with_images(environment.compose_file, references), "utf-8")


async def _publish(
    provider: DockerProvider, environment: Environment, source: Source, reference: str, push: bool
) -> None:
    images, options = provider.images, provider.options
    if push and not options.rebuild and await images.is_in_registry(reference):
        return
    if options.rebuild or not await images.find(reference):
        seconds = environment.config.build_timeout_sec
        await images.tag(await images.get(source, seconds), reference)
    if push:
        options.notify(f"Pushing {reference}")
        await images.push(reference)
