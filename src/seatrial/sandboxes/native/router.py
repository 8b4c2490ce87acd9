"""The way out for a job's sandboxes and builds: a router namespace, which pasta connects."""

import asyncio
import itertools
import os
import tempfile
from functools import partial

from seatrial.errors import SandboxError
from seatrial.keeper import network
from seatrial.sandboxes.gateway import BOOT, Gateway
from seatrial.sandboxes.native import names
from seatrial.sandboxes.native.keeper import Keeper, Request, python_argv
from seatrial.sandboxes.native.pipes import PipedProcess


class Router:
    def __init__(self, keeper: Keeper, request: Request) -> None:
        self._keeper = keeper
        self.gateway = Gateway(self._launch_gateway)
        self._request = request
        self.namespace = request.descriptors[0]
        self.ended = asyncio.create_task(request.ended())
        self._slots = itertools.cycle(range(2, network.GUEST_SLOTS))
        self._taken: set[int] = set()

    @classmethod
    async def start(cls, keeper: Keeper, pasta: str) -> "Router":
        path = str(keeper.folder / "router")
        argv = [
            *(pasta, "--quiet", "--config-net", "--ipv4-only", "--runas=0"),
            *(f"--netns={path}", "--no-netns-quit", f"--ns-ifname={network.UPLINK_DEVICE}"),
            *(f"--address={network.ROUTER}", "--netmask=24", f"--gateway={network.UPLINK}"),
            *(f"--dns-forward={network.RESOLVER}", f"--dns-host={names.host_servers()[0]}"),
            # Each of these would open a way to the host's loopback, or from the host's ports.
            *("--no-map-gw", "--tcp-ports=none", "--udp-ports=none"),
            *("--tcp-ns=none", "--udp-ns=none"),
        ]
        with tempfile.TemporaryFile() as log:
            request = keeper.request("router", log.fileno(), argv=argv, path=path)
            try:
                if await request.answer():
                    log.seek(0)
                    raise SandboxError(f"pasta failed: {log.read().decode(errors='replace')}")
            except BaseException:
                await request.close()
                raise
        return cls(keeper, request)

    def take_slot(self) -> int:
        """In rotation, since the kernel takes a while to remove a guest's link."""
        slot = next(slot for slot in self._slots if slot not in self._taken)
        self._taken.add(slot)
        return slot

    def free_slot(self, slot: int) -> None:
        self._taken.discard(slot)

    async def _launch_gateway(self) -> PipedProcess:
        argv = [*python_argv(BOOT), network.UPLINK_DEVICE, network.RESOLVER]
        return await PipedProcess.start(
            partial(self._keeper.run, "gateway", self.namespace, argv=argv)
        )

    async def close(self) -> None:
        await self.gateway.close()
        self.ended.cancel()
        await asyncio.wait([self.ended])
        os.close(self.namespace)
        await self._request.close()


class Link:
    """A guest's place on the router. With no router, the guest has loopback alone."""

    def __init__(self, router: Router | None) -> None:
        self.router = router
        self.slot = router.take_slot() if router else 0
        self.descriptors = [router.namespace] if router else []
        self.address = network.guest_address(self.slot) if router else "127.0.1.1"

    def check(self) -> None:
        """A verifier that has lost its network would write a false zero."""
        if self.router and self.router.ended.done():
            raise SandboxError("pasta has ended, and the sandbox has lost its network")

    def close(self) -> None:
        if self.router:
            self.router.free_slot(self.slot)
