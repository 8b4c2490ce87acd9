"""Which model to call, where, and with which key."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from seatrial.errors import UsageError

OPENAI_URL = "https://api.openai.com/v1"
RESERVED_PARAMS = {"messages", "model", "stream", "tools"}
# Shorter keys are placeholders such as "x" or "EMPTY": masking them would garble ordinary text.
SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    params: Mapping[str, object] = field(default_factory=dict)
    """Added to the body of every request."""
    ca_bundle: Path | None = None

    def redact(self, text: str) -> str:
        if self.api_key is None or len(self.api_key) < SHORTEST_SECRET:
            return text
        return text.replace(self.api_key, "[redacted]")

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self.ca_bundle:
            context.load_verify_locations(self.ca_bundle)
        return context


def resolve_endpoint(
    model: str,
    *,
    base_url: str | None,
    api_key: str | None,
    params: Mapping[str, object],
    reasoning_effort: str | None,
    ca_bundle: Path | None,
) -> Endpoint:
    """Fill in what the user left out from the environment, and check the result."""
    openai_url = os.getenv("OPENAI_BASE_URL") or OPENAI_URL
    base_url = (base_url or os.getenv("MODEL_BASE_URL") or openai_url).strip()
    origin = _origin(base_url)
    if origin is None:
        # The URL is not quoted, as it may hold a password.
        raise UsageError(
            "The model's base URL must look like https://HOST[:PORT]/v1, with no user or "
            "password. Check --model-base-url, MODEL_BASE_URL and OPENAI_BASE_URL."
        )

    # A key from the environment goes only to the server that it was set for.
    if not api_key and origin == _origin(os.getenv("MODEL_BASE_URL") or base_url):
        api_key = os.getenv("MODEL_API_KEY")
    if not api_key and origin == _origin(openai_url):
        api_key = os.getenv("OPENAI_API_KEY")
    api_key = (api_key or "").strip() or None
    if api_key and not re.fullmatch(r"[ !#-\[\]-~]+", api_key):
        raise UsageError("The model's API key may hold only printable ASCII, without \" or \\.")

    if origin == _origin(OPENAI_URL):
        if api_key is None:
            raise UsageError(
                "No API key for OpenAI. Set OPENAI_API_KEY or pass --model-api-key, or name "
                "another server with --model-base-url."
            )
        # Anywhere else the prefix may be part of the name, as in openai/gpt-oss-120b.
        model = model.removeprefix("openai/")

    if reserved := sorted(RESERVED_PARAMS & params.keys()):
        raise UsageError(f"--model-params cannot set {', '.join(reserved)}.")
    effort = {"reasoning_effort": reasoning_effort} if reasoning_effort else {}
    endpoint = Endpoint(model, base_url, api_key, {**params, **effort}, ca_bundle)
    if ca_bundle:
        try:
            endpoint.tls_context()
        except OSError as error:
            raise UsageError(f"Cannot load the CA bundle {ca_bundle}: {error}") from None
    return endpoint


def _origin(url: str) -> tuple[str, str, int] | None:
    """The scheme, host and port, or None for a URL that we cannot call."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (KeyError, ValueError):
        return None
    if not parts.hostname or parts.scheme not in ("http", "https"):
        return None
    return None if re.search(r"[@\s]", parts.netloc) else (parts.scheme, parts.hostname, port)
