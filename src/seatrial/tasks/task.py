"""A loaded task."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from seatrial.errors import TaskError
from seatrial.tasks.config import EnvironmentConfig, TaskConfig
from seatrial.tasks.files import TaskFiles
from seatrial.tasks.source import TomlFile, reading


@dataclass(frozen=True)
class Policy:
    """What a sandbox may reach beyond its own services."""

    mode: Literal["public", "no-network", "allowlist", "denylist"] = "public"
    hosts: tuple[str, ...] = ()  # Names, `*.suffix`, addresses and CIDR ranges.


@dataclass(frozen=True)
class Environment:
    """What one sandbox needs. Where both `image` and `context` are set, the caller picks."""

    image: str | None
    context: Path | None  # The folder that holds the Dockerfile.
    loose_files: Path | None  # A folder to copy into the working directory of `image`.
    compose_file: Path | None
    env: Mapping[str, str] = field(repr=False, hash=False)
    config: EnvironmentConfig = field(hash=False)
    policies: tuple[Policy, ...]  # Every one that it will be under, starting with the first.


@dataclass(frozen=True)
class Task:
    id: str
    name: str
    path: Path
    instruction: str = field(repr=False)
    config: TaskConfig = field(repr=False, hash=False)
    environment: Environment = field(repr=False)
    verifier_environment: Environment | None = field(repr=False)  # None: the agent's sandbox.
    uploads_tests: bool  # False: the verifier's image already holds /tests.
    verifier_env: Mapping[str, str] = field(repr=False, hash=False)
    warnings: tuple[str, ...]
    toml: TomlFile = field(repr=False)
    _solution_env: Mapping[str, str] = field(repr=False, hash=False)
    _solution_problems: tuple[str, ...] = field(repr=False)

    def solution_env(self) -> Mapping[str, str]:
        """Raises here and not at load, because only the oracle needs these variables."""
        if self._solution_problems:
            raise TaskError("\n".join(self._solution_problems))
        return self._solution_env

    def files(self, folder: Literal["tests", "solution"]) -> list[Path]:
        """The files, links and folders to upload, parents first, without `folder` itself."""
        with reading(self.path):
            return list(TaskFiles(self.path).walk(self.path / folder))

    @cached_property
    def digest(self) -> str:
        """Harbor's content hash of the task."""
        with reading(self.path):
            return TaskFiles(self.path).digest()
