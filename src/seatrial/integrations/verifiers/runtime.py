"""Our sandbox as a runtime of verifiers', for a harness that is not one of our agents."""

import asyncio
import posixpath
import secrets
import shlex
from collections.abc import AsyncIterator

import verifiers.v1 as vf
from verifiers.v1.runtimes import DockerRuntimeInfo

from seatrial.agents import Workspace
from seatrial.sandboxes.base import KILLED
from seatrial.sandboxes.shell import STDERR, STDOUT, Process
from seatrial.tasks import Task


class LentRuntime(vf.Runtime):
    """verifiers knows only its own kinds of runtime, so this passes for Docker's."""

    workspace: Workspace

    def __init__(self, configured: vf.RuntimeConfig, task: Task) -> None:
        super().__init__()
        environment = task.environment
        facts: dict[str, object] = {"image": environment.image or configured.image}
        # The interception then takes the provider's own web tools out of requests.
        for policy in map(task.agent_policy, task.steps):
            if policy.mode != "public":
                facts["allow"] = ["*"] if policy.mode == "denylist" else list(policy.hosts)
                facts["block"] = list(policy.hosts) if policy.mode == "denylist" else []
        self.config = vf.DockerConfig(**facts, workdir=environment.config.workdir)
        self.info = DockerRuntimeInfo(**self.config.model_dump())

    async def start(self) -> None:
        """The trial does."""

    async def run(self, argv: list[str], env: dict[str, str]) -> vf.ProgramResult:
        """In place, since `argv` is a program's, and no Bash should read BASH_ENV before it."""
        command = shlex.join(argv)
        result = await self.workspace.exec(command, env=self.process_env(env), in_place=True)
        return vf.ProgramResult(result.exit_code, result.stdout, result.stderr)

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        await self.run(["bash", "-c", '"${@:2}" &>"$1" &', "bash", log, *argv], env)

    async def open_process(self, argv: list[str], env: dict[str, str]) -> "_LiveProcess":
        notes = f"/tmp/.process-{secrets.token_hex(8)}"
        script = f"(echo $BASHPID >{notes}.pid; exec {shlex.join(argv)}); echo $? >{notes}.status"
        sandbox, user = self.workspace.sandbox, self.workspace.user
        process = await sandbox.spawn(script, env=self.process_env(env), user=user)
        return _LiveProcess(process, self.workspace, notes)

    async def write(self, path: str, data: bytes) -> None:
        script = 'mkdir -p -- "$1" && head -c "$2" >"$3"'
        folder = posixpath.dirname(path) or "."
        await self._filter(["bash", "-c", script, "bash", folder, str(len(data)), path], data)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        program = ["cat"] if max_bytes is None else ["head", "-c", str(max_bytes)]
        return await self._filter([*program, "--", path], b"")

    async def _filter(self, argv: list[str], data: bytes) -> bytes:
        process = await self.open_process(argv, {})
        await process.write(data)
        output = b"".join([piece async for piece in process.stdout])
        errors = b"".join([piece async for piece in process.stderr])
        if await process.wait():
            raise vf.SandboxError(f"cannot copy {argv[-1]}: {errors.decode(errors='replace')}")
        return output


class _LiveProcess(vf.RuntimeProcess):
    def __init__(self, process: Process, workspace: Workspace, notes: str) -> None:
        self._process, self._workspace, self._notes = process, workspace, notes
        self._queues = {stream: asyncio.Queue[bytes | None]() for stream in (STDOUT, STDERR)}
        self.stdout, self.stderr = self._stream(STDOUT), self._stream(STDERR)
        self._sorting = asyncio.create_task(self._sort())

    async def _sort(self) -> None:
        try:
            while piece := await self._process.read():
                self._queues[piece[0]].put_nowait(piece[1])
        finally:
            for queue in self._queues.values():
                queue.put_nowait(None)

    async def _stream(self, stream: int) -> AsyncIterator[bytes]:
        while (data := await self._queues[stream].get()) is not None:
            yield data

    async def write(self, data: bytes) -> None:
        self._process.write(data)

    async def wait(self) -> int:
        await asyncio.shield(self._process.ended)
        note = await self._workspace.exec(f"cat {self._notes}.status", in_place=True)
        status = note.stdout.strip()
        return int(status) if status.isdecimal() else KILLED

    async def poll(self) -> int | None:
        return await self.wait() if self._process.ended.done() else None

    async def terminate(self) -> None:
        await self._workspace.exec(f"kill -TERM $(<{self._notes}.pid)")

    async def kill(self) -> None:
        await self._workspace.exec(f"kill -KILL $(<{self._notes}.pid)")
