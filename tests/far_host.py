"""A web server in a network namespace of the test's own, which stands for the internet."""

import os
import subprocess
import sys
from contextlib import contextmanager

from support import need_root_and

_SERVER = """
import http.server, ssl, sys, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(b"far away")
plain, secure = (http.server.ThreadingHTTPServer(("", port), Handler) for port in (80, 443))
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); context.load_cert_chain(sys.argv[1])
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True); sys.stdin.read()
"""
_SUBNET = os.getpid() % 60 * 4
ADDRESS = f"198.51.100.{_SUBNET + 2}"


def fetch(url):
    """A command for a sandbox."""
    program = f"import urllib.request as u; print(u.urlopen('{url}', timeout=3).read().decode())"
    return f'python -c "{program}"'


@contextmanager
def far_host(*certificate):
    need_root_and("ip", "unshare", "nsenter")
    command = ["unshare", "--net", sys.executable, "-c", _SERVER, *certificate]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **streams) as server:
        assert server.stdout.readline() == b"ready\n"
        link, near = f"far{server.pid}", f"198.51.100.{_SUBNET + 1}"
        inside = f"nsenter -t {server.pid} -n ip"
        try:
            for step in (
                f"ip link add {link} type veth peer name eth0 netns {server.pid}",
                f"ip address add {near}/30 dev {link}",
                f"ip link set {link} up",
                f"{inside} address add {ADDRESS}/30 dev eth0",
                f"{inside} link set eth0 up",
            ):
                subprocess.run(step.split(), check=True)
            yield ADDRESS
        finally:
            subprocess.run(["ip", "link", "delete", link])
