"""An OpenAI-compatible server on loopback that answers from a script.

    with ScriptedModel(error(503), bash("touch done"), say("Finished.")) as model:
        ...  # call model.url, then look at model.requests

Each entry answers one request. An entry may be a function from the request to a response, and
`then=` answers every request after the script. `by_turn` serves many conversations at once.
Like a strict server, it answers 400 to a malformed history.
"""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 10,
    "prompt_tokens_details": {"cached_tokens": 40},
}
_call_numbers = count(1)


@dataclass
class Request:
    path: str
    headers: Message
    body: dict

    @property
    def messages(self):
        return self.body["messages"]


@dataclass
class Response:
    body: object
    """Bytes are sent as they are, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


DROP = Response("close the connection without an answer")
HANG = Response("stay silent until the server stops")


def reply(finish_reason="stop", usage=USAGE, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    return Response({"object": "chat.completion", "choices": [choice], "usage": usage})


def say(text, **options):
    return reply(content=text, **options)


def tool_call(arguments, name="bash", **fields):
    """`arguments` is a dict, or the exact text to send."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    return {"id": f"id{next(_call_numbers)}", "type": "function", "function": function, **fields}


def call_tools(*calls, finish_reason="tool_calls", **options):
    return reply(finish_reason, content=None, tool_calls=list(calls), **options)


def bash(*commands, **arguments):
    return call_tools(*(tool_call({"command": command, **arguments}) for command in commands))


def error(status, message="scripted failure", code=None, headers=None):
    return Response({"error": {"message": message, "code": code}}, status, headers or {})


def by_turn(*responses):
    """For `then=`: every conversation gets these responses, in order."""
    return lambda request: responses[sum(m["role"] == "assistant" for m in request.messages)]


def check_history(messages):
    seen, unanswered, previous_role = set(), [], None
    for message in messages:
        role, calls = message["role"], message.get("tool_calls")
        (message.get("content") or "").encode()
        assert calls or message["content"].strip(), "empty message"
        assert calls != [], "empty tool_calls"
        if role == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, "a tool call has no result"
            assert role != previous_role, "roles must alternate"
            assert (previous_role, role) != ("tool", "user"), "a user message after a result"
        for call in calls or ():
            assert call["id"] and call["id"] not in seen, "missing or repeated id"
            assert re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]), "bad tool name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "bad arguments"
            seen.add(call["id"])
            unanswered.append(call["id"])
        previous_role = role
    assert not unanswered, "a tool call has no result"


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, *script, then=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.stopping = threading.Event()
        self._script = deque(script)
        self._then = then or error(400, "the script has run out")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def respond(self, request):
        self.requests.append(request)
        try:
            check_history(request.messages)
        except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as problem:
            return error(400, f"malformed history: {problem!r}")
        try:
            entry = self._script.popleft()
        except IndexError:
            entry = self._then
        return entry(request) if callable(entry) else entry


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.server.respond(Request(self.path, self.headers, body))
        if response is HANG:
            self.server.stopping.wait()
        if response is HANG or response is DROP:
            self.close_connection = True
            return
        is_raw = isinstance(response.body, bytes)
        content = response.body if is_raw else json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in {**headers, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def do_CONNECT(self):
        """Stand in for a proxy that refuses the tunnel."""
        self.server.requests.append(Request(self.path, self.headers, {}))
        self.send_error(502)

    def log_message(self, *_):
        pass
