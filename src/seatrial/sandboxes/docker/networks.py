"""The engine's networks: one bridge for all plain trials, and tiny ones for the others."""

import asyncio
import random
import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

import seatrial
from seatrial.errors import SandboxError
from seatrial.keeper.network import ENGINE_RANGE, GATEWAY
from seatrial.sandboxes import transfer
from seatrial.sandboxes.docker.container import STREAMS, AttachedProcess, DockerContainer, temporary
from seatrial.sandboxes.docker.engine import Engine, EngineError
from seatrial.sandboxes.docker.sandbox import DockerSandbox
from seatrial.sandboxes.gateway import BOOT, Gateway, Network
from seatrial.sandboxes.images import Image, Images

SHARED = "seatrial"
# A guest of the gateway must ask it for names, and send it nothing but IP packets.
GUEST_DNS, GUEST_DROPS = [GATEWAY], ["NET_RAW"]
# The engine's own pools hold some 30 networks. This range holds 2,048 of the smallest.
_POOL = IPv4Network(ENGINE_RANGE)
_NO_TRAFFIC_BETWEEN = {"com.docker.network.bridge.enable_icc": "false"}
_NO_WAY_TO_HOST = {
    "com.docker.network.bridge.inhibit_ipv4": "true",
    "com.docker.network.bridge.enable_ip_masquerade": "false",
}
_MTU = "com.docker.network.driver.mtu"


@dataclass(frozen=True)
class NetworkNeed:
    containers: int = 1
    internal: bool = False
    subnet: str | None = None
    router: str | None = None
    dynamic_range: str | None = None
    taken: Collection[str] = ()
    has_names: bool = False
    """Whether its containers look each other up."""


class Networks:
    has_shared_bridge = True
    _subnet_taken = "overlap"

    def __init__(self, engine: Engine, images: Images) -> None:
        self._engine, self._images = engine, images
        self._options: dict[str, str] = {}
        self._gateway = Gateway(self._launch_gateway)
        self._gateway_container: DockerContainer | None = None
        self._fixed_subnets: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def open(self) -> None:
        # The engine's own MTU setting applies to its default bridge alone.
        default = (await self._engine.inspect("/networks/bridge") or {}).get("Options") or {}
        self._options = {key: default[key] for key in [_MTU] if key in default}
        if found := await self._engine.inspect(f"/networks/{SHARED}"):
            if not _NO_TRAFFIC_BETWEEN.items() <= (found.get("Options") or {}).items():
                remedy = f"remove it with `docker network rm {SHARED}`"
                raise SandboxError(f"trials could reach each other on the network; {remedy}")
            return
        options = self._options | _NO_TRAFFIC_BETWEEN
        try:
            request = {"Name": SHARED, "CheckDuplicate": True, "Options": options}
            await self._engine.change("/networks/create", request)
        except EngineError as error:
            if error.status != 409:  # Another job has just made it.
                raise

    async def close(self) -> None:
        await self._gateway.close()
        if self._gateway_container:
            await self._gateway_container.remove()

    async def create(self, sandbox: DockerSandbox, needs: Mapping[str, NetworkNeed]) -> None:
        """Make networks of these names for `sandbox`, with its first policy in force.

        Unless they are open, the host has no address in them. Where they are filtered, the
        gateway's container takes the address that their containers route through.
        """
        kind, routed = sandbox.spec.network, {}
        passage = await self._gateway.passage() if kind == "filtered" else None
        for fixed in sorted({need.subnet for need in needs.values() if need.subnet}):
            await sandbox.undo.enter_async_context(self._fixed_subnets[fixed])  # Trials take turns.
        for name, need in needs.items():
            sandbox.undo.push_async_callback(self._engine.remove, f"/networks/{name}")
            subnet, router = await self._place(name, kind, need)
            if passage and not need.internal:
                highest = (str(subnet[-place]) for place in range(2, subnet.num_addresses))
                free = next(each for each in highest if each not in (router, *need.taken))
                await self._connect_gateway(name, free, sandbox.undo)
                routed[str(subnet)] = router
        if passage:
            sandbox.passage = passage
            sandbox.undo.push_async_callback(passage.close)
            await passage.open(routed, sandbox.spec.policies[0])

    async def _make(
        self, name: str, kind: Network, need: NetworkNeed, subnet: IPv4Network, router: str
    ) -> None:
        request = {
            "Name": name,
            "Labels": self._engine.labels,
            "Internal": need.internal or kind == "none",
            "Options": self._options | ({} if kind == "open" else _NO_WAY_TO_HOST),
            "IPAM": {
                "Config": [
                    {"Subnet": str(subnet), "Gateway": router, "IPRange": need.dynamic_range}
                ]
            },
        }
        await self._engine.change("/networks/create", request)

    async def _place(self, name: str, kind: Network, need: NetworkNeed) -> tuple[IPv4Network, str]:
        bits = max(4, (need.containers + 4).bit_length())
        for _ in range(1 if need.subnet else 100):
            start = _POOL[random.randrange(0, _POOL.num_addresses, 1 << bits)]
            subnet = IPv4Network(need.subnet or f"{start}/{32 - bits}")
            router = need.router or str(subnet[1])
            try:
                await self._make(name, kind, need, subnet, router)
                return subnet, router
            except EngineError as error:
                if self._subnet_taken not in str(error):
                    raise
        if need.subnet:
            raise SandboxError(f"the task's own subnet {need.subnet} is in use outside this job")
        raise SandboxError(f"the engine has no free subnet in {_POOL}; see `docker network ls`")

    async def _connect_gateway(self, network: str, address: str, undo: AsyncExitStack) -> None:
        assert self._gateway_container is not None
        member = {"Container": self._gateway_container.name}

        async def disconnect() -> None:
            with suppress(SandboxError):
                await self._engine.change(f"/networks/{network}/disconnect", member)

        undo.push_async_callback(disconnect)
        place = {"EndpointConfig": {"IPAMConfig": {"IPv4Address": address}}}
        await self._engine.change(f"/networks/{network}/connect", member | place)

    async def _name_server(self, image: Image) -> str:
        """The engine's own resolver would tell every trial the names of all trials' services.

        A container with no network is told of the real one.
        """
        job = {
            "Image": image.id,
            "Entrypoint": ["cat", "/etc/resolv.conf"],
            **STREAMS,
            "HostConfig": {"NetworkMode": "none"},
        }
        settings = b""
        async with temporary(self._engine, "probe", job) as probe:
            with closing(await probe.attach()) as process:
                await probe.start()
                while piece := await process.read():
                    settings += piece[1]
        if found := re.search(rb"^nameserver\s+([\d.]+)\s", settings, re.M):
            return found[1].decode()
        raise SandboxError("the engine gives containers no IPv4 name server; set `dns` for it")

    async def _launch_gateway(self) -> AttachedProcess:
        """It ends, and the engine removes it, when we hang up."""
        image = await self._images.get(self._images.python)
        name_server = await self._name_server(image)
        container = DockerContainer(self._engine, f"seatrial-gateway-{secrets.token_hex(6)}")
        self._gateway_container = container
        settings = {"ip_forward": "1", "conf.all.rp_filter": "1", "conf.default.rp_filter": "1"}
        await container.create(
            {
                "Image": image.id,
                "Entrypoint": ["python", "-I", "-c", BOOT, "/opt", "eth0", name_server],
                "OpenStdin": True,
                "StdinOnce": True,
                **STREAMS,
                "HostConfig": {
                    "NetworkMode": SHARED,
                    "CapAdd": ["NET_ADMIN"],
                    "Sysctls": {f"net.ipv4.{key}": value for key, value in settings.items()},
                    "AutoRemove": True,
                    "LogConfig": {"Type": "none"},
                },
            }
        )
        package = Path(seatrial.__file__).parent
        files = [*package.glob("keeper/*.py"), *package.glob("gateway/*.py")]
        await transfer.upload(container, package, "/opt/seatrial", only=files)
        process = await container.attach()
        await container.start()
        return process
