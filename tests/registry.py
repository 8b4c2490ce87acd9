"""A tiny real image in the loopback registry, and a front for it that counts and guards."""

import base64
import gzip
import hashlib
import http.client
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import Request, urlopen

from support import need

LOGIN = base64.b64encode(b"sailor:made-up-password").decode()
_TYPE = "application/vnd.docker"


def address():
    need(os.environ.get("SEATRIAL_TEST_REGISTRY"), "a registry at SEATRIAL_TEST_REGISTRY")
    return os.environ["SEATRIAL_TEST_REGISTRY"]


def publish(namespace="library"):
    """Push a new image of this machine's bash. Gives its name, its digest and its /stamp."""
    stamp = uuid.uuid4().hex
    repository, layer = f"{namespace}/tiny-{stamp}", _layer(stamp)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"WorkingDir": "/never/made"},
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        "history": [{"created": "2026-01-01T00:00:00Z"}],
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.distribution.manifest.v2+json",
        "config": _push(repository, json.dumps(config).encode(), "container.image.v1+json"),
        "layers": [_push(repository, gzip.compress(layer, 1), "image.rootfs.diff.tar.gzip")],
    }
    body = json.dumps(manifest).encode()
    url = f"http://{address()}/v2/{repository}/manifests/1"
    urlopen(Request(url, body, {"Content-Type": manifest["mediaType"]}, method="PUT")).close()
    return repository, _digest(body), stamp


def _layer(stamp):
    programs = {f"bin/{name}": shutil.which(name) for name in ("bash", "sleep", "cat", "rm")}
    libraries = subprocess.check_output(["ldd", *programs.values()], text=True)
    files = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", libraries)}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", dereference=True) as tar:
        for name, path in (programs | files | {"bin/sh": programs["bin/bash"]}).items():
            tar.add(path, name)
        member = tarfile.TarInfo("stamp")
        member.size = len(stamp)
        tar.addfile(member, io.BytesIO(stamp.encode()))
    return buffer.getvalue()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _push(repository, content, kind):
    with urlopen(Request(f"http://{address()}/v2/{repository}/blobs/uploads/", b"")) as started:
        url = f"{started.headers['Location']}&digest={_digest(content)}"
    urlopen(
        Request(url, content, {"Content-Type": "application/octet-stream"}, method="PUT")
    ).close()
    return {"mediaType": f"{_TYPE}.{kind}", "size": len(content), "digest": _digest(content)}


class Front(ThreadingHTTPServer):
    def __init__(self, *, needs_login=False):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.address = f"127.0.0.1:{self.server_port}"
        self.needs_login, self.requests = needs_login, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        if self.server.needs_login and self.headers["Authorization"] != f"Basic {LOGIN}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="tests"')
            return self.end_headers()
        origin = http.client.HTTPConnection(address())
        accepted = ", ".join(self.headers.get_all("Accept", []))
        origin.request(self.command, self.path, headers={"Accept": accepted})
        with origin.getresponse() as response:
            self.send_response(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(response.read())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
