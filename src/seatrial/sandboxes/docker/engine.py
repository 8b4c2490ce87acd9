"""HTTP to a Docker engine, over h11: the usual clients cannot take over a connection for `exec`."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import IO, Any
from urllib.parse import urlencode

import h11

from seatrial.errors import SandboxError
from seatrial.sandboxes.background import uninterrupted
from seatrial.sandboxes.docker.endpoint import Connection, Endpoint

PROJECT_LABEL = "com.docker.compose.project"
_CHUNK = 1 << 18
_USERS_SETTINGS = ("BUILDX_BUILDER", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY")


def labelled(label: str) -> dict[str, str]:
    """The query that lists all that has this `name=value`."""
    return {"all": "1", "filters": json.dumps({"label": [label]})}


class EngineError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the engine answered {status}: {message}")
        self.status = status


class Exchange:
    """One request and its response, on a connection of their own."""

    def __init__(self, connection: Connection) -> None:
        self.reader, self.writer = connection
        self.headers: dict[bytes, bytes] = {}
        self._http = h11.Connection(h11.CLIENT)

    async def send(
        self, method: str, target: str, body: Mapping[str, object] | IO[bytes] | None, upgrade: bool
    ) -> None:
        headers = [("Host", "docker")]
        if upgrade:
            headers += [("Connection", "Upgrade"), ("Upgrade", "tcp")]
        if body is None or isinstance(body, Mapping):
            content = b"" if body is None else json.dumps(body).encode()
            kind, size, chunks = "application/json", len(content), iter([content])
        else:
            file = body
            kind, size = "application/x-tar", os.fstat(file.fileno()).st_size
            chunks = iter(lambda: file.read(_CHUNK), b"")
        headers += [("Content-Type", kind), ("Content-Length", str(size))]
        self._write(h11.Request(method=method, target=target, headers=headers))
        for chunk in chunks:
            self._write(h11.Data(chunk))
            await self.writer.drain()
        self._write(h11.EndOfMessage())
        # What follows the head may not be HTTP, so it stays in the reader.
        self._http.receive_data(await self.reader.readuntil(b"\r\n\r\n"))
        head = self._http.next_event()
        assert isinstance(head, h11.Response | h11.InformationalResponse)
        self.headers = dict(head.headers)
        if head.status_code >= 400:
            text = (await self.content()).decode(errors="replace").strip()
            is_json = text.startswith(('{"message"', '{"cause"'))
            message = json.loads(text)["message"] if is_json else text
            raise EngineError(head.status_code, message)

    async def chunks(self) -> AsyncIterator[bytes]:
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                yield event.data
            else:
                self._http.receive_data(await self.reader.read(_CHUNK))

    async def content(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    def _write(self, event: h11.Event) -> None:
        self.writer.write(self._http.send(event) or b"")


class Engine:
    product = "Docker"
    is_the_users = True
    """Whether the `docker` command finds it by itself."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.silence = f"no answer from {self.product} at {endpoint.host}"
        self.labels: dict[str, str] = {}
        """For all that we make, so that it can be found if we are killed."""
        self._unremoved: list[str] = []

    @property
    def client_env(self) -> dict[str, str]:
        """What Docker's own programs need to find it, beyond the user's settings."""
        unset = dict.fromkeys(_USERS_SETTINGS, "")
        return {} if self.is_the_users else unset | {"DOCKER_HOST": self.endpoint.host}

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | IO[bytes] | None = None,
        *,
        upgrade: bool = False,
    ) -> AsyncIterator[Exchange]:
        """With `upgrade`, the connection stays open for the caller once the block has ended.

        Paths carry no API version: an engine refuses one that is too old or too new for it, and
        the few fields that we use are the same in all of them.
        """
        target = f"{path}?{urlencode(query, errors='surrogateescape')}" if query else path
        exchange, keep = None, False
        try:
            exchange = Exchange(await self.endpoint.connect())
            await exchange.send(method, target, body, upgrade)
            yield exchange
            keep = upgrade
        except (OSError, asyncio.IncompleteReadError, h11.ProtocolError) as error:
            raise SandboxError(f"{self.silence}: {error}") from error
        finally:
            if exchange and not keep:
                exchange.writer.close()

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, object] | IO[bytes] | None = None,
    ) -> Any:
        async with self.exchange(method, path, query, body) as exchange:
            return json.loads(await exchange.content() or b"null")

    async def change(
        self, path: str, body: Mapping[str, object] | None = None, **query: str
    ) -> Any:
        """The engine would go on with a request that we abandoned, and we could not undo it."""
        return await uninterrupted(self.call("POST", path, query, body))

    async def remove(self, path: str) -> None:
        try:
            await self._delete(path)
        except EngineError:
            pass  # It was never made.
        except SandboxError:
            self._unremoved.append(path)

    async def finish_removals(self) -> None:
        """Those that were asked for while the engine was down."""
        paths, self._unremoved = self._unremoved, []
        for path in paths:
            await self.remove(path)

    async def _delete(self, path: str) -> None:
        await self.call("DELETE", path, {"force": "1", "v": "1"})

    async def inspect(self, path: str) -> Any:
        """None if there is no such object."""
        try:
            return await self.call("GET", path)
        except EngineError as error:
            if error.status == 404:
                return None
            raise
