"""What an agent is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from seatrial.errors import UsageError
from seatrial.models import ApiProtocol, Model
from seatrial.sandboxes import ExecResult, Sandbox, SandboxOptions, transfer
from seatrial.tasks import McpServer, Policy

Params = TypeVar("Params")


@dataclass(frozen=True)
class Workspace:
    """The sandbox as an agent sees it: commands run as the task's agent user."""

    sandbox: Sandbox
    user: str | int | None

    async def exec(
        self,
        command: str,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        log: Path | None = None,
        in_place: bool = False,
    ) -> ExecResult:
        return await self.sandbox.exec(
            command, env=env, user=self.user, timeout=timeout, log=log, in_place=in_place
        )

    async def upload(self, source: Path, target: str, only: Iterable[Path] | None = None) -> None:
        await transfer.upload(self.sandbox, source, target, only)


@dataclass
class AgentRun:
    """One agent's turn at one step. The agent updates it as it goes, as it may be cancelled."""

    instruction: str
    workspace: Workspace
    logs_dir: Path
    """On the host: the trial's `agent/` folder."""
    given_model: Model | None = None
    mcp_servers: Sequence[McpServer] = ()
    skills_dir: str | None = None
    """In the sandbox. It holds a `NAME/SKILL.md` for each skill."""
    policy: Policy = field(default_factory=Policy)
    """The network policy that the agent works under."""
    stop_reason: str = "finished"
    """Anything else names one of the agent's own limits. Its work is graded all the same."""
    step_index: int = 0
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed when the agent has stopped, before its work is graded."""
    trial_cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed when the trial ends, for what must last through all its steps."""

    @property
    def model(self) -> Model:
        if self.given_model is None:
            raise AttributeError("an agent with `uses_model = False` has no model")
        return self.given_model


@dataclass(frozen=True)
class AgentOptions:
    version: str | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    sandbox: SandboxOptions = field(default_factory=SandboxOptions)

    def parse(self, kind: type[Params]) -> Params:
        try:
            return msgspec.convert(self.params, kind)
        except msgspec.ValidationError as error:
            raise UsageError(f"--harness-params: {error}") from None


class Agent(ABC):
    """One instance serves all the trials of a job at once, so a trial's state goes in its run."""

    name = ""
    version = "unknown"
    resolves_tags = False
    """Whether `--agent-version` may name its `version` by another word, such as `latest`."""
    uses_model = True
    protocols: Sequence[ApiProtocol] = get_args(ApiProtocol)
    """The first is the default."""
    capabilities: frozenset[str] = frozenset()
    """Which of `mcp` and `skills` it makes use of. A task that needs another is refused."""

    def __init__(self, options: AgentOptions) -> None:
        """An agent that takes options replaces this."""
        if options.params:
            raise UsageError(f"--harness-params: this agent has no {min(options.params)!r}")

    async def mounts(self, architecture: str) -> Mapping[str, Path]:
        """Host folders that never change, by the path where the sandbox gets them, read-only."""
        return {}

    async def set_up(self, run: AgentRun) -> None:  # noqa: B027
        """Before the clock starts. A failure here is an `error`, and not the model's."""

    @abstractmethod
    async def run(self, run: AgentRun) -> None:
        """Work on the task. Cancelled at the time limit. Raises `InfraError` for our faults."""
