"""`seatrial view`."""

import os
import socket
from pathlib import Path
from typing import Any

from aiohttp import web

from seatrial.cli.text import printable
from seatrial.errors import UsageError
from seatrial.viewer.server import make_app

_HOST, _PORT = "127.0.0.1", 8420


def main(arguments: dict[str, Any]) -> int:
    folder = Path(arguments["jobs_dir"]).expanduser()
    try:
        os.scandir(folder).close()
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"there is no folder {folder}; name the one that holds your jobs"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    app, listener = make_app(folder), _listen(arguments["port"])
    address = f"http://{_HOST}:{listener.getsockname()[1]}"
    print(printable(f"Showing {folder} at {address} (Ctrl-C stops it)"), flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)
    return 0


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise UsageError(f"cannot listen on port {port} ({error}); choose another --port") from None
