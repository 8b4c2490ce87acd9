"""The viewer's routes. It only reads."""

import asyncio
import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from seatrial.errors import UsageError
from seatrial.reports import compare
from seatrial.reports.reading import decode
from seatrial.viewer.folder import Folder
from seatrial.viewer.library import Library
from seatrial.viewer.page import SERVED, STATIC
from seatrial.viewer.replay import replay
from seatrial.viewer.trials import Trajectory, describe_trial

# Any other name could be a site's own, pointed at this machine. A tunnel may change the port.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.I)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_PICTURES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}  # No SVG.


def make_app(path: Path) -> web.Application:
    library = Library(folder := Folder(path))

    def comparison(request: web.Request) -> object:
        first, *others = map(library.report, request.query.getall("job"))
        jobs = [library.brief(job) for job in (first, *others)]
        return {"jobs": jobs, "comparisons": [compare(first, job) for job in others]}

    @lru_cache(4)
    def frames(path: str, stamp: object) -> object:
        return replay(folder.read(path))

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=SERVED, content_type="text/html")

    async def download(request: web.Request) -> web.Response:
        """Never as a page: its scripts would run as the viewer's, and could read every job."""
        path = request.query["path"]
        picture = _PICTURES.get(path.rpartition(".")[2].lower())
        name = quote(path.rpartition("/")[2], safe="")
        headers = {
            "Content-Type": f"image/{picture}" if picture else "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
            "Content-Security-Policy": "sandbox; default-src 'none'",
        }
        return web.Response(body=folder.open(path), headers=headers)

    questions: dict[str, Callable[[web.Request], object]] = {
        "jobs": lambda r: library.listing(),
        "job": lambda r: library.whole(library.report(r.query["job"])),
        "compare": comparison,
        "trial": lambda r: describe_trial(folder, library.report(r.query["job"]), r.query["trial"]),
        "trajectory": lambda r: decode(folder.read, r.query["path"], Trajectory),
        "replay": lambda r: frames(r.query["path"], folder.stamp(r.query["path"])),
        "text": lambda r: folder.text(r.query["path"]),
    }
    app = web.Application(middlewares=[_guard])
    app.add_routes([web.get(f"/api/{name}", _answering(ask)) for name, ask in questions.items()])
    app.add_routes([web.get("/", page), web.get("/file", download), web.static("/static", STATIC)])
    app.on_response_prepare.append(_add_headers)
    return app


def _answering(ask: Callable[[web.Request], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(lambda: msgspec.json.encode(ask(request)))
        tag = {"ETag": f'"{len(body)}-{zlib.crc32(body)}"'}  # Pages ask again every few seconds.
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        return web.Response(body=body, content_type="application/json", headers=tag)

    return handle


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="The viewer answers only as localhost or 127.0.0.1.")
    try:
        return await handler(request)
    except KeyError as error:
        raise web.HTTPBadRequest(text=f"The address lacks {error}.") from None
    except OSError as error:
        text = f"No such job, trial or file ({error.strerror}). Links are not followed."
        raise web.HTTPNotFound(text=text) from None
    except UsageError as error:
        raise web.HTTPUnprocessableEntity(text=str(error)) from None


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
