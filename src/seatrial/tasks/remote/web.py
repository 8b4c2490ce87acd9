"""HTTP requests with retries, and the Supabase API that serves both of Harbor's registries."""

import io
import os
import re
import shutil
import time
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, TypeVar
from urllib.parse import unquote, urlencode, urlsplit

import msgspec

from seatrial.errors import UsageError
from seatrial.tasks.remote.cache import Cache, Unreachable
from seatrial.tasks.urls import without_credentials

T = TypeVar("T")
RETRY_PAUSES = (0.5, 2.0)
PAGE_SIZE = 1000


def download(
    cache: Cache, url: str, into: IO[bytes], headers: Mapping[str, str], body: bytes | None = None
) -> None:
    import ssl
    from http.client import HTTPException, IncompleteRead
    from urllib.error import HTTPError
    from urllib.request import HTTPSHandler, Request, build_opener

    if not re.match(r"https?://([^\s/]*@)?(\[.+\]|[\w.-]+)(:\d+)?(/[!-~]*)?\Z", url):
        raise UsageError("a registry's URL must look like https://HOST/PATH")
    login, _, host = urlsplit(url).netloc.rpartition("@")
    request = Request(urlsplit(url)._replace(netloc=host).geturl(), body, dict(headers))
    if login:
        basic = b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    context = ssl.create_default_context()
    if cache.ca_bundle:
        context.load_verify_locations(cache.ca_bundle)
    for pause in (0, *RETRY_PAUSES):
        time.sleep(pause)
        into.seek(0)
        into.truncate()
        try:
            with build_opener(HTTPSHandler(context=context)).open(request, timeout=60) as reply:
                shutil.copyfileobj(reply, into)
                if reply.length:  # Reading in pieces does not notice an early end.
                    raise IncompleteRead(b"", reply.length)
            into.seek(0)
            return
        except (OSError, HTTPException) as error:
            cause = f"cannot get {without_credentials(url)}: {error}"
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429):
                raise UsageError(cause) from None
    raise Unreachable(cause)


def get_json(
    cache: Cache, url: str, kind: type[T], headers: Mapping[str, str], body: bytes | None = None
) -> T:
    download(cache, url, reply := io.BytesIO(), headers, body)
    try:
        return msgspec.json.decode(reply.getvalue(), type=kind)
    except msgspec.DecodeError as error:
        raise Unreachable(f"{without_credentials(url)} gave an odd reply: {error}") from None


@dataclass(frozen=True)
class Supabase:
    """Harbor's own variables point it at another server."""

    cache: Cache
    default_url: str
    public_key: str

    @property
    def url(self) -> str:
        return (os.environ.get("HARBOR_SUPABASE_URL") or self.default_url).rstrip("/")

    @property
    def headers(self) -> dict[str, str]:
        key = os.environ.get("HARBOR_SUPABASE_PUBLISHABLE_KEY") or self.public_key
        return {"apikey": key, "Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def rows(self, table: str, query: Mapping[str, str]) -> list[Any]:
        rows: list[Any] = []
        while True:
            window = urlencode({**query, "offset": len(rows), "limit": PAGE_SIZE})
            page = get_json(self.cache, f"{self.url}/rest/v1/{table}?{window}", list, self.headers)
            rows += page
            if len(page) < PAGE_SIZE:
                return rows

    def call(self, function: str, **arguments: str) -> Any:
        url = f"{self.url}/rest/v1/rpc/{function}"
        return get_json(self.cache, url, object, self.headers, msgspec.json.encode(arguments))
