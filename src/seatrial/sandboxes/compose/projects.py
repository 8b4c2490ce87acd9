"""A provider's Compose projects, and what they say of a task. None of it needs an engine."""

from typing import TYPE_CHECKING

from seatrial.errors import UsageError
from seatrial.sandboxes.provider import Provider
from seatrial.sandboxes.recipes import Source
from seatrial.tasks import Environment, Task

if TYPE_CHECKING:
    from seatrial.sandboxes.compose.project import Project


class Projects:
    def __init__(self, provider: Provider, *, can_mount: bool) -> None:
        self._provider, self._can_mount = provider, can_mount
        self._loaded: dict[Environment, Project] = {}

    async def get(self, environment: Environment) -> "Project | None":
        """None for a single container."""
        if self._provider.uses_compose(environment) and environment not in self._loaded:
            from seatrial.sandboxes.compose.project import load_project  # Most jobs have none.

            project = await load_project(environment, self._provider.options, self._can_mount)
            self._loaded[environment] = project
        return self._loaded.get(environment)

    async def obstacles(self, task: Task) -> list[str]:
        found = []
        for environment in task.environments:
            try:
                if project := await self.get(environment):
                    found += project.obstacles
            except UsageError as error:
                return [*found, str(error)]
        own = await self.get(task.environment)
        unknown = sorted(task.sidecars_named - {"main", *(own.services if own else ())})
        return found + [f"the task collects from {name!r}, which is no service" for name in unknown]

    async def sources(self, environment: Environment) -> dict[str, Source] | None:
        project = await self.get(environment)
        if project and project.obstacles:  # A build, too, can reach into the host.
            raise UsageError("\n".join(project.obstacles))
        return project.sources if project else None
