"""What an agent is given, and what it gives back."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from seatrial.models import Usage
from seatrial.sandboxes import ExecResult, Sandbox, transfer


class Workspace:
    """The sandbox as an agent sees it: commands run as the task's agent user."""

    def __init__(self, sandbox: Sandbox, user: str | int | None) -> None:
        self._sandbox, self._user = sandbox, user

    async def exec(
        self,
        command: str,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        log: Path | None = None,
    ) -> ExecResult:
        return await self._sandbox.exec(command, env=env, user=self._user, timeout=timeout, log=log)

    async def upload(self, source: Path, target: str, only: Iterable[Path] | None = None) -> None:
        await transfer.upload(self._sandbox, source, target, only)


@dataclass
class AgentRun:
    """One agent's turn at one step. The agent updates it as it goes, as it may be cancelled."""

    instruction: str
    workspace: Workspace
    logs_dir: Path
    """On the host: the trial's `agent/` folder."""
    usage: Usage = field(default_factory=Usage)
    stop_reason: str = "finished"
    """Anything else names one of the agent's own limits. Its work is graded all the same."""
    deadline: asyncio.Timeout | None = None
    """The running time limit. The agent moves it back by the time that our faults cost."""
    step_index: int = 0


class Agent(Protocol):
    name: str
    version: str

    async def run(self, run: AgentRun) -> None:
        """Work on the task. Cancelled at the time limit. Raises `InfraError` for our faults."""
