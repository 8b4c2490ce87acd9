"""A job's download cache, and its service to one run of the tests."""

import asyncio
import importlib
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.errors import InfraError
from seatrial.grading.downloads.clients import Clients
from seatrial.grading.downloads.clock import Clock
from seatrial.grading.downloads.needs import Needs, read_needs
from seatrial.grading.downloads.store import Store
from seatrial.sandboxes import Sandbox, SandboxOptions, transfer
from seatrial.sandboxes.options import CA_BUNDLE_PATH
from seatrial.tasks import Policy, Step

if TYPE_CHECKING:
    from seatrial.grading.downloads.origins import Origins


@dataclass(frozen=True)
class Downloads:
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """To add to the tests' own."""
    causes: Mapping[str, str] = field(default_factory=dict)

    @property
    def failures(self) -> list[str]:
        return [f"{url}: {cause}" for url, cause in self.causes.items()]


class DownloadCache:
    def __init__(self, options: SandboxOptions, limit_mb: int) -> None:
        self._options = options
        self._store = Store(options.cache_dir / "downloads", limit_mb << 20)
        self._origins: Origins | None = None
        self._starting = asyncio.Lock()

    async def close(self) -> None:
        if self._origins:
            await self._origins.close()

    @asynccontextmanager
    async def serve(
        self, view: Sandbox, policy: Policy, step: Step, deadline: asyncio.Timeout
    ) -> AsyncIterator[Downloads]:
        """It puts a hidden folder in /tests, so the tests must be there already."""
        is_wanted = self._store.limit and policy.mode != "no-network"
        needs = await asyncio.to_thread(read_needs, step) if is_wanted else Needs()
        clients = await Clients.survey(view, step) if needs.schemes else None
        async with AsyncExitStack() as stack:
            downloads = Downloads()
            if clients and not clients.have_own_proxy(self._options.env):
                # The agent may have left no port or room for us. That must not spare it the tests.
                with suppress(OSError, InfraError):
                    downloads = await self._open(view, policy, needs, clients, deadline, stack)
            yield downloads

    async def _open(
        self,
        view: Sandbox,
        policy: Policy,
        needs: Needs,
        clients: Clients,
        deadline: asyncio.Timeout,
        stack: AsyncExitStack,
    ) -> Downloads:
        origins = await self._start()
        from seatrial.grading.downloads.passing import Passing
        from seatrial.grading.downloads.proxy import Proxy
        from seatrial.grading.downloads.reach import Reach

        reach = Reach(view, policy, clients.networks, origins.mirrors)
        passing = Passing(view, clients, origins.trust)
        proxy = Proxy(origins, self._certify, reach, passing, Clock(deadline).stopped)
        stack.push_async_callback(proxy.work.cancel)
        port = await stack.enter_async_context(view.serve(proxy.protocol))
        address = f"http://{proxy.login}@127.0.0.1:{port}"
        env = clients.route(address, needs.schemes, needs.neighbours)
        if "https" in needs.schemes:
            variables, files = clients.trust(self._roots)
            await transfer.put(view, files.items())
            env |= variables
        return Downloads(env, proxy.failures)

    async def _start(self) -> "Origins":
        async with self._starting:
            if not self._origins:
                trust = await asyncio.to_thread(self._load)
                from seatrial.grading.downloads.origins import Origins

                self._origins = Origins(self._store, self._options, trust)
        return self._origins

    def _load(self) -> ssl.SSLContext:
        """All that is slow. Gives the roots that origins are checked against."""
        import trustme

        importlib.import_module("seatrial.grading.downloads.proxy")
        # It lives in memory, and ends with the job.
        authority = trustme.CA(organization_name="Seatrial", organization_unit_name="Downloads")

        @cache
        def certify(host: str) -> ssl.SSLContext:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(host).configure_cert(context)
            return context

        # The host's too, for an image that gets its own only when the tests install curl.
        hosts = ssl.get_default_verify_paths().cafile
        self._roots = authority.cert_pem.bytes().decode()
        self._roots += Path(hosts).read_text("latin-1") if hosts else ""
        self._certify, trust = certify, ssl.create_default_context()
        if self._options.ca_bundle:
            trust.load_verify_locations(cadata=self._options.ca_files[CA_BUNDLE_PATH].decode())
        return trust
