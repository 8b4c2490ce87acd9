"""Finding the Docker engine as the `docker` command does, and connecting to it."""

import asyncio
import hashlib
import json
import os
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from seatrial.errors import SandboxError

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_DEFAULT_HOST = "unix:///var/run/docker.sock"


def config_dir() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def read_config() -> dict[str, Any]:
    path = config_dir() / "config.json"
    return _read_json(path) if os.path.exists(path) else {}


@dataclass(frozen=True)
class Endpoint:
    host: str
    certificates: Path | None = None
    verify: bool = True

    @property
    def is_local(self) -> bool:
        return self.host.startswith("unix://")

    async def connect(self) -> Connection:
        url = urlsplit(self.host if "://" in self.host else f"tcp://{self.host}")
        if url.scheme == "unix":
            return await asyncio.open_unix_connection(url.netloc + url.path)
        if url.scheme == "tcp":
            port = url.port or (2376 if self._tls else 2375)
            return await asyncio.open_connection(url.hostname, port, ssl=self._tls)
        if url.scheme == "ssh":
            return await asyncio.open_unix_connection(sock=_dial_over_ssh(self.host))
        raise SandboxError(f"cannot use the Docker host {self.host}: not unix://, tcp:// or ssh://")

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        if self.certificates is None:
            return None
        authority, certificate = self.certificates / "ca.pem", self.certificates / "cert.pem"
        context = ssl.create_default_context(cafile=authority if authority.exists() else None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Docker's own recipe does not meet it.
        if certificate.exists():
            context.load_cert_chain(certificate, self.certificates / "key.pem")
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def find_endpoint() -> Endpoint:
    """DOCKER_HOST, else DOCKER_CONTEXT, else the current context, else the usual socket."""
    host = os.environ.get("DOCKER_HOST")
    context = os.environ.get("DOCKER_CONTEXT") or read_config().get("currentContext")
    if host or context in (None, "", "default"):
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        certificates = Path(os.environ.get("DOCKER_CERT_PATH") or config_dir())
        uses_tls = verify or bool(os.environ.get("DOCKER_TLS"))
        return Endpoint(host or _DEFAULT_HOST, certificates if uses_tls else None, verify)
    key = hashlib.sha256(context.encode()).hexdigest()
    description = config_dir() / "contexts/meta" / key / "meta.json"
    if not description.exists():
        raise SandboxError(f"there is no Docker context {context!r}; see `docker context ls`")
    engine = _read_json(description)["Endpoints"]["docker"]
    certificates = config_dir() / "contexts/tls" / key / "docker"
    verify = not engine.get("SkipTLSVerify")
    uses_tls = certificates.exists() or not verify
    return Endpoint(engine["Host"], certificates if uses_tls else None, verify)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes().strip() or b"{}")
    except (OSError, ValueError) as error:
        raise SandboxError(f"cannot read {path}: {error}") from error
    return content


def _dial_over_ssh(host: str) -> socket.socket:
    url = urlsplit(host)
    target = url._replace(path="").geturl()
    socket_option = [f"--host=unix://{url.path}"] if url.path else []
    argv = ["ssh", "-T", "--", target, "docker", *socket_option, "system", "dial-stdio"]
    ours, theirs = socket.socketpair()
    with theirs:
        stream = theirs.fileno()
        process = subprocess.Popen(argv, stdin=stream, stdout=stream, start_new_session=True)
    threading.Thread(target=process.wait, daemon=True).start()  # It ends when we hang up.
    return ours
