"""One HTTP client for all the trials of a job, with retries."""

import asyncio
import random
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self
from urllib.parse import SplitResult, urlsplit

from seatrial.errors import ModelAccessError, ModelError
from seatrial.models.chat import Conversation, Reply
from seatrial.models.endpoint import Endpoint
from seatrial.models.failures import explain

if TYPE_CHECKING:
    import aiohttp

LONGEST_RETRY_AFTER = 600
LONGEST_MESSAGE = 1000


@dataclass(frozen=True)
class RetryPolicy:
    """Times are in seconds."""

    attempts: int = 10
    first_delay: float = 1
    longest_delay: float = 60
    connect_timeout: float = 30
    reply_timeout: float = 1800
    give_up_after: float = 3600


class _TransientError(Exception):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ChatClient:
    def __init__(self, endpoint: Endpoint, retries: RetryPolicy | None = None) -> None:
        self.endpoint = endpoint
        self._retries = retries or RetryPolicy()
        base = urlsplit(endpoint.base_url)
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        self._url = base._replace(path=f"{path}/chat/completions")
        self._proxy = _find_proxy(self._url)
        # Not the session's default headers: aiohttp shows those to a proxy, outside the tunnel.
        self._headers = {"Content-Type": "application/json"}
        if endpoint.api_key:
            self._headers["Authorization"] = f"Bearer {endpoint.api_key}"
        self._session: aiohttp.ClientSession | None = None

    async def complete(
        self, conversation: Conversation, *, deadline: asyncio.Timeout | None = None
    ) -> Reply:
        """Get the model's next reply, and add it to the conversation.

        `deadline` is charged only for the attempt that succeeds. A slow model and a dead server
        look alike until the attempt ends, so the deadline is suspended meanwhile. After a reply
        that came too late, it fires at the caller's next `await`.
        """
        policy, request = self._retries, conversation.request(self.endpoint)
        due = deadline.when() if deadline and not deadline.expired() else None
        if deadline and due is not None:
            deadline.reschedule(None)
        started, lost, attempts = time.monotonic(), 0.0, 0
        try:
            while True:
                attempts += 1
                try:
                    return await self._attempt(request, conversation)
                except _TransientError as error:
                    waited = time.monotonic() - started
                    if attempts >= policy.attempts or waited >= policy.give_up_after:
                        raise ModelError(f"Gave up after {attempts} attempts. {error}") from None
                    delay = min(policy.first_delay * 2 ** (attempts - 1), policy.longest_delay)
                    # The jitter keeps trials that failed together from coming back together.
                    await asyncio.sleep(error.retry_after + delay * random.uniform(0.5, 1))
                    lost = time.monotonic() - started
        except ModelError:
            lost = time.monotonic() - started  # Or the deadline could fire, and hide the error.
            raise
        finally:
            if deadline and due is not None:
                deadline.reschedule(due + lost)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _attempt(self, request: bytes, conversation: Conversation) -> Reply:
        response, body = await self._post(request)
        if response.status == 200 and (reply := conversation.add_reply(body)):
            return reply
        cause, said = explain(response.status, body)
        if location := response.headers.get("Location"):
            said = f"moved to {location}"
        message = self._describe(f"answered {response.status}: {said}")
        match cause:
            case "transient":
                raise _TransientError(message, _seconds(response.headers.get("Retry-After", "")))
            case "bad_request":
                raise ModelError(message)
            case "access":
                raise ModelAccessError(f"{message}\n{self._access_remedy()}")
        return Reply(cause, rejection=message)

    async def _post(self, request: bytes) -> "tuple[aiohttp.ClientResponse, str]":
        import aiohttp  # Slow to import, and most commands call no model.

        session = self._session = self._session or self._open_session()
        try:
            async with session.post(
                self._url.geturl(),
                data=request,
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,  # The conversation goes only where the user said.
            ) as response:
                return response, (await response.read()).decode(errors="replace")
        except aiohttp.ClientConnectorCertificateError as error:
            problem = self._describe(f"is not trusted: {error.certificate_error}")
            raise ModelAccessError(f"{problem}\nPass the CA bundle that signs it.") from None
        except aiohttp.ClientResponseError as error:  # Its `str` shows a proxy's password.
            problem = f"{error.status} {error.message}"
        except (aiohttp.ClientError, OSError) as error:
            problem = str(error) or "timed out"
        raise _TransientError(self._describe(f"did not answer: {problem}"))

    def _open_session(self) -> "aiohttp.ClientSession":
        import aiohttp

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self.endpoint.tls_context()),
            # A balancer's sticky cookie would pin every trial to one replica.
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                total=self._retries.reply_timeout, sock_connect=self._retries.connect_timeout
            ),
        )

    def _describe(self, problem: str) -> str:
        message = self.endpoint.redact(f"{self._url._replace(query='').geturl()} {problem}")
        return " ".join(message[:LONGEST_MESSAGE].split())

    def _access_remedy(self) -> str:
        model = self.endpoint.model
        remedy = f"Check the base URL, the model's name ({model}), the key and its quota."
        if not self.endpoint.api_key:
            remedy += " No key was sent: pass --model-api-key."
        if model.startswith("openai/"):
            remedy += f" The name is sent as typed: try {model.removeprefix('openai/')}."
        return remedy


def _find_proxy(url: SplitResult) -> str | None:
    """Not aiohttp's `trust_env`: that also sends logins from .netrc, which clash with a key."""
    from urllib.request import getproxies, proxy_bypass

    is_loopback = re.fullmatch(r"localhost|127(\.\d+){3}|::1", url.hostname or "")
    proxy = getproxies().get(url.scheme)
    if not proxy or is_loopback or proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, as a number or as a date."""
    from email.utils import parsedate_to_datetime

    seconds = 0.0
    with suppress(ValueError):
        seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(retry_after)
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0
