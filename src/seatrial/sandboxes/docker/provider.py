"""The `docker` provider."""

import asyncio
import secrets
from contextlib import suppress

from seatrial.errors import SandboxError
from seatrial.sandboxes.base import IDLE, PROCESS_LIMIT, Capacity, Sandbox, SandboxSpec
from seatrial.sandboxes.docker.endpoint import find_endpoint
from seatrial.sandboxes.docker.engine import Engine, EngineError
from seatrial.sandboxes.docker.images import DockerImages
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.provider import Provider, has_limits
from seatrial.sandboxes.shell import SHELL_ARGV
from seatrial.tasks import Environment, Task

NETWORK = "seatrial"
LABEL = "seatrial.sandbox"
_NO_TRAFFIC_BETWEEN = {"com.docker.network.bridge.enable_icc": "false"}
_MTU = "com.docker.network.driver.mtu"
_ANSWER_TIMEOUT_SEC = 30


class DockerProvider(Provider):
    name = "docker"

    async def open(self) -> None:
        self._engine = Engine(find_endpoint())
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_SEC):
                self._info, _ = await asyncio.gather(
                    self._engine.call("GET", "/info"), self._ensure_network()
                )
        except (SandboxError, TimeoutError) as error:
            cause = str(error) or f"no answer from Docker at {self._engine.endpoint.host}"
            raise SandboxError(f"{cause}. Start Docker, or set DOCKER_HOST") from error
        self.capacity = Capacity(self._info["NCPU"], self._info["MemTotal"] >> 20)
        has_mirror = bool((self._info.get("RegistryConfig") or {}).get("Mirrors"))
        self.images = DockerImages(self.options, self._engine, has_mirror)

    async def obstacles(self, task: Task) -> list[str]:
        if has_limits(task) and not self._holds_limits:
            return ["this engine cannot limit CPU and memory; see the warnings of `docker info`"]
        return []

    async def facts(self) -> dict[str, str]:
        return {
            "engine": f"{self._info['ServerVersion']} at {self._engine.endpoint.host}",
            "limits": f"cgroup v{self._info.get('CgroupVersion')}"
            if self._holds_limits
            else "none",
        }

    async def create(self, spec: SandboxSpec, environment: Environment) -> Sandbox:
        name = f"seatrial-{secrets.token_hex(6)}"
        sandbox = DockerSandbox(spec, self._engine, name)
        starting = self._teardowns.start(self._start(name, spec))
        try:
            await asyncio.shield(starting)
        except BaseException:
            self._teardowns.start(_remove_after(starting, sandbox))
            raise
        return sandbox

    @property
    def _holds_limits(self) -> bool:
        return bool(self._info.get("MemoryLimit") and self._info.get("CpuCfsQuota"))

    async def _start(self, name: str, spec: SandboxSpec) -> None:
        container = {
            "Image": spec.image.id,
            "Entrypoint": [*SHELL_ARGV, "-c", IDLE],
            "Cmd": [],
            "WorkingDir": spec.workdir,
            "Env": [f"{variable}={value}" for variable, value in spec.env.items()],
            "Healthcheck": {"Test": ["NONE"]},
            "Labels": {LABEL: ""},
            "HostConfig": {
                "NetworkMode": NETWORK if spec.network == "open" else "none",
                "Memory": (spec.memory_mb or 0) << 20,
                # Unlike NanoCpus, a quota may exceed the machine's CPUs.
                "CpuQuota": spec.cpu_quota,
                "CpuPeriod": spec.CPU_PERIOD if spec.cpus else 0,
                "PidsLimit": PROCESS_LIMIT,
                "Init": False,
                "LogConfig": {"Type": "none"},
            },
        }
        await self._engine.call("POST", "/containers/create", {"name": name}, container)
        await self._engine.call("POST", f"/containers/{name}/start")

    async def _ensure_network(self) -> None:
        """One bridge for all trials: a network for each would use up the engine's address pools."""
        if found := await self._engine.inspect(f"/networks/{NETWORK}"):
            if not _NO_TRAFFIC_BETWEEN.items() <= (found.get("Options") or {}).items():
                remedy = f"remove it with `docker network rm {NETWORK}`"
                raise SandboxError(f"trials could reach each other on the network; {remedy}")
            return
        # The engine's own MTU setting applies to its default bridge alone.
        default = (await self._engine.inspect("/networks/bridge") or {}).get("Options") or {}
        options = _NO_TRAFFIC_BETWEEN | {key: default[key] for key in [_MTU] if key in default}
        try:
            request = {"Name": NETWORK, "CheckDuplicate": True, "Options": options}
            await self._engine.call("POST", "/networks/create", body=request)
        except EngineError as error:
            if error.status != 409:  # Another job has just made it.
                raise


async def _remove_after(starting: asyncio.Task[None], sandbox: Sandbox) -> None:
    """The engine goes on with a request that we abandon, so it has to end first."""
    with suppress(SandboxError):
        await starting
    await sandbox.close()
