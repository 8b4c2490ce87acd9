"""A loaded task."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from seatrial.errors import TaskError
from seatrial.tasks.config import (
    AgentConfig,
    Artifact,
    EnvironmentConfig,
    Healthcheck,
    McpServer,
    NetworkMode,
    NetworkPolicy,
    TaskConfig,
    VerifierConfig,
)
from seatrial.tasks.files import TaskFiles, content_hash
from seatrial.tasks.source import TomlFile, reading


@dataclass(frozen=True)
class Policy:
    """What a sandbox may reach beyond its own services."""

    mode: NetworkMode = "public"
    hosts: tuple[str, ...] = ()  # Names, `*.suffix`, addresses and CIDR ranges.

    @staticmethod
    def declared_by(*tables: NetworkPolicy) -> "Policy":
        """That of the first table that names a mode."""
        for table in tables:
            if table.network_mode:
                return Policy(table.network_mode, table.allowed_hosts or table.denied_hosts)
        return Policy()

    def is_within(self, other: "Policy") -> bool:
        """Whether it surely opens nothing that `other` closes."""
        if self.mode == other.mode == "allowlist":
            return set(self.hosts) <= set(other.hosts)
        if self.mode == other.mode == "denylist":
            return set(self.hosts) >= set(other.hosts)
        return self.mode == "no-network" or other.mode == "public"


@dataclass(frozen=True)
class Environment:
    """What one sandbox needs. Where both `image` and `context` are set, the caller picks."""

    image: str | None
    context: Path | None  # The folder that holds the Dockerfile.
    loose_files: Path | None  # A folder to copy into the working directory of `image`.
    compose_file: Path | None
    env: Mapping[str, str] = field(repr=False, hash=False)
    config: EnvironmentConfig = field(hash=False)
    policies: tuple[Policy, ...] = ()  # Every one that it will be under, starting with the first.


@dataclass(frozen=True)
class Step:
    """One turn of the agent and its grading, with all that it inherits from the task."""

    name: str | None  # None: the only step of a task that declares none.
    folder: Path
    instruction: str = field(repr=False)
    agent: AgentConfig
    verifier: VerifierConfig = field(hash=False)
    verifier_environment: Environment | None  # None: the agent's sandbox.
    verifier_env: Mapping[str, str] = field(repr=False, hash=False)
    tests: tuple[Path, ...]  # Uploaded one over the other. Empty if the verifier's image has them.
    solution: Path
    artifacts: tuple[Artifact, ...]
    healthcheck: Healthcheck | None
    min_reward: Mapping[str, float] = field(hash=False)

    def output_folder(self, trial_folder: Path) -> Path:
        return trial_folder / "steps" / self.name if self.name else trial_folder


@dataclass(frozen=True)
class Task:
    id: str
    name: str
    path: Path
    config: TaskConfig = field(repr=False, hash=False)  # As written, without the user's overrides.
    environment: Environment = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)
    warnings: tuple[str, ...]
    toml: TomlFile = field(repr=False)
    _solution_env: Mapping[str, str] = field(repr=False, hash=False)
    _solution_problems: tuple[str, ...] = field(repr=False)
    _mcp_servers: tuple[McpServer, ...] = field(repr=False, hash=False)
    _mcp_problems: tuple[str, ...] = field(repr=False)

    @property
    def instruction(self) -> str:
        """The first step's."""
        return self.steps[0].instruction

    @property
    def verifier_environment(self) -> Environment | None:
        """The last step's."""
        return self.steps[-1].verifier_environment

    @property
    def environments(self) -> list[Environment]:
        """The agent's, then each different one of the verifiers'."""
        verifiers = dict.fromkeys(step.verifier_environment for step in self.steps)
        return [self.environment, *filter(None, verifiers)]

    @property
    def sidecars_named(self) -> set[str]:
        """The services other than `main` that hooks and artifacts name."""
        hooks = {hook.service for step in self.steps for hook in step.verifier.collect}
        artifacts = {artifact.service for step in self.steps for artifact in step.artifacts}
        return (hooks | artifacts) - {"main"}

    def agent_policy(self, step: Step) -> Policy:
        return Policy.declared_by(step.agent, self.environment.config)

    def collection_policy(self, step: Step) -> Policy:
        """The baseline, unless it would open more to the processes that the agent left running."""
        baseline, agents = Policy.declared_by(self.environment.config), self.agent_policy(step)
        return baseline if baseline.is_within(agents) else agents

    def verifier_policy(self, step: Step) -> Policy:
        environment = step.verifier_environment or self.environment
        return Policy.declared_by(step.verifier, environment.config)

    def with_policies(self) -> "Task":
        """With each environment's `policies` worked out from the tables."""

        def under(environment: Environment, *later: Policy) -> Environment:
            policies = dict.fromkeys([Policy.declared_by(environment.config), *later])
            return replace(environment, policies=tuple(policies))

        steps, in_agents_sandbox = [], []
        for step in self.steps:
            in_agents_sandbox.append(self.agent_policy(step))
            if own := step.verifier_environment:
                step = replace(step, verifier_environment=under(own, self.verifier_policy(step)))
            else:
                in_agents_sandbox.append(self.verifier_policy(step))
            steps.append(step)
        environment = under(self.environment, *in_agents_sandbox)
        return replace(self, environment=environment, steps=tuple(steps))

    def solution_env(self) -> Mapping[str, str]:
        """Raises here and not at load, because only the oracle needs these variables."""
        if self._solution_problems:
            raise TaskError("\n".join(self._solution_problems))
        return self._solution_env

    def mcp_servers(self) -> tuple[McpServer, ...]:
        """With headers resolved. Raises here and not at load, as `oracle` and `nop` need none."""
        if self._mcp_problems:
            raise TaskError("\n".join(self._mcp_problems))
        return self._mcp_servers

    def files(self, folder: str | Path) -> list[Path]:
        """The files, links and folders to upload, parents first, without `folder` itself."""
        inside = "/".join((self.path / folder).relative_to(self.path).parts)
        with reading(self.path):
            return [self.path / name for name in TaskFiles(self.path).walk(inside)]

    @cached_property
    def file_digests(self) -> dict[str, str]:
        with reading(self.path):
            return TaskFiles(self.path).digests()

    @cached_property
    def digest(self) -> str:
        """Harbor's content hash of the task."""
        return content_hash(self.file_digests)
