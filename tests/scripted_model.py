"""A model server on loopback that answers from a script, in all three protocols.

    with ScriptedModel(error(503), bash("touch done"), say("Finished.")) as model:
        ...  # call model.url, then look at model.requests

Each entry answers one request, in the protocol of its route, and as a stream if it asks for one.
An entry may be a function from the request to a response, and `then=` answers every request
after the script. `by_turn` serves many conversations at once. Like a strict server, it answers
400 to a malformed history.

Two kinds of request take no entry, and are not in `requests`: Anthropic's token counts, and the
gateway's check of the endpoint after a failure. `probe=` answers the check. By default it fails as
the last request did, unless that was a 400.
"""

import json
import re
import sys
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from scripted_wire import ROUTES, Chat, text_of

from seatrial.models.gateway import PROBE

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
    def wire(self):
        path = self.path.partition("?")[0]
        return next((wire for route, wire in ROUTES.items() if path.endswith(route)), None)

    @property
    def messages(self):
        """The history in the shape of chat completions, whatever the protocol."""
        return self.wire.history(self.body)

    @property
    def text(self):
        """All the text of the history."""
        return "\n".join(text_of(message.get("content")) for message in self.messages)

    @property
    def tool_names(self):
        tools = [tool.get("function", tool) for tool in self.body.get("tools", ())]
        return [tool.get("name", tool.get("type")) for tool in tools]


@dataclass
class Response:
    body: object
    """Bytes are sent as they are, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    kind: str | None = None
    """A `reply` or an `error` is put into the request's protocol."""
    interruption: object = None


DROP = Response("close the connection without an answer")
HANG = Response("stay silent until the server stops")


def reply(finish_reason="stop", usage=USAGE, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    body = {"object": "chat.completion", "choices": [choice], "usage": usage}
    return Response(body, kind="reply")


def say(text, **options):
    return reply(content=text, **options)


def typing(*commands, done=False, duration=60, analysis="", plan="", **options):
    """A reply to Terminus."""
    entries = [
        each if isinstance(each, dict) else {"keystrokes": each, "duration": duration}
        for each in commands
    ]
    fields = {"analysis": analysis, "plan": plan, "commands": entries, "task_complete": done}
    return say(json.dumps(fields), **options)


def tool_call(arguments, name="bash", **fields):
    """`arguments` is a dict, or the exact text. Responses takes `namespace=`, `type="custom"`."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    return {"id": f"id{next(_call_numbers)}", "type": "function", "function": function, **fields}


def call_tools(*calls, finish_reason="tool_calls", **options):
    return reply(finish_reason, content=None, tool_calls=list(calls), **options)


def bash(*commands, **arguments):
    return call_tools(*(tool_call({"command": command, **arguments}) for command in commands))


def error(status, message="scripted failure", code=None, headers=None):
    return Response({"error": {"message": message, "code": code}}, status, headers or {}, "error")


def interrupted(response, by):
    """A stream that meets, half way, DROP, HANG, an `error`, or a function to call."""
    return replace(response, interruption=by)


def by_turn(*responses):
    """For `then=`: every conversation gets these responses, in order."""
    return lambda request: responses[sum(m["role"] == "assistant" for m in request.messages)]


def check_history(messages, strict_turns=True):
    seen, unanswered, previous_role = set(), [], None
    for message in messages:
        role, calls = message["role"], message.get("tool_calls")
        text = text_of(message.get("content"))
        text.encode()
        assert calls or text.strip() or not strict_turns, "empty message"
        assert calls != [], "empty tool_calls"
        if role == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, "a tool call has no result"
        if role != "tool" and strict_turns:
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

    def __init__(self, *script, then=None, tls=None, streams=True, probe=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.requests, self.probes = [], []
        self.streams = streams
        self._probe, self._last = probe, say("OK")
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
        if "/count_tokens" in request.path:
            return Response({"input_tokens": len(json.dumps(request.body)) // 4})
        if request.wire is None:
            self.requests.append(request)
            return Response({"error": {"message": "no such route"}}, 404)
        try:
            messages = request.messages
            check_history(messages, strict_turns=request.wire is Chat)
        except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as problem:
            self.requests.append(request)
            return error(400, f"malformed history: {problem!r}")
        if messages == [{"role": "user", "content": PROBE}]:
            self.probes.append(request)
            return self._probe or (self._last if self._last.status > 400 else say("OK"))
        self.requests.append(request)
        try:
            entry = self._script.popleft()
        except IndexError:
            entry = self._then
        self._last = response = entry(request) if callable(entry) else entry
        return response

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up.
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, self.headers, body)
        response = self.server.respond(request)
        if self._hangs_up(response):
            return
        content = response.body
        if response.kind == "error" and response.status != 200:
            content = request.wire.error(response.status, content["error"])
        elif response.kind == "reply":
            content = request.wire.whole(content, body)
            if body.get("stream") and self.server.streams:
                self._stream(request.wire, list(request.wire.events(content, body)), response)
                return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self._begin(response, {"Content-Type": "application/json", "Content-Length": len(content)})
        self.wfile.write(content)

    def _stream(self, wire, events, response):
        self._begin(response, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        if interruption := response.interruption:
            half = len(events) // 2
            self._send_events(events[:half])
            if self._hangs_up(interruption):
                return
            if callable(interruption):
                interruption()
                events = events[half:]
            else:
                events = [wire.error_event(interruption.body["error"])]
        self._send_events(events)
        self.wfile.write(b"0\r\n\r\n")

    def _send_events(self, events):
        text = ""
        for event in events:
            text += f"event: {event['type']}\n" if "type" in event else ""
            text += f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
        self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    def _hangs_up(self, response):
        if response is HANG:
            self.server.stopping.wait()
        self.close_connection |= response is HANG or response is DROP
        return response is HANG or response is DROP

    def _begin(self, response, headers):
        self.send_response(response.status)
        for name, value in {**headers, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_CONNECT(self):
        """Stand in for a proxy that refuses the tunnel."""
        self.server.requests.append(Request(self.path, self.headers, {}))
        self.send_error(502)

    def log_message(self, *_):
        pass
