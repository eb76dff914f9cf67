"""A scriptable HTTP server on 127.0.0.1.

with Loopback() as server:
    server.route("/items", lambda request: {"items": [request.query["page"]]})
    server.next_replies("/items", throttled(), Reply(status=503), Reply({}, is_cut_short=True))
    ...  # ask server.url, then look at server.requests
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

from gpuledger.collectors.clients import http


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: Any = b""
    """Bytes and text are sent as they are, anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    is_cut_short: bool = False
    delay_seconds: float = 0


def throttled(retry_after=0):
    return Reply("slow down", 429, {"Retry-After": str(retry_after)})


def page_of(items, token, size):
    """The page that `token` (None at first) names, and the next token (None at the end)."""
    start = int(token or 0)
    return items[start : start + size], str(start + size) if start + size < len(items) else None


class Loopback:
    """While it runs, the waits of `collectors.http` go into `waits` and take no time."""

    def __init__(self):
        self.requests = []
        self.waits = []
        self._routes = {}
        self._scripts = {}
        self._stopping = threading.Event()
        self._faults = []

    def route(self, path, answer):
        """`path` may hold `*`. `answer` is a Reply, a body, or a function of the Request."""
        self._routes[path] = answer

    def next_replies(self, path, *answers):
        """Each is used once, before the route. None lets one request through to the route."""
        self._scripts.setdefault(path, deque()).extend(answers)

    def __enter__(self):
        serve = self._serve

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                serve(self)

            do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = handle_any

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self._no_sleep = mock.patch.object(http, "sleep", self.waits.append)
        self._no_sleep.start()
        return self

    def __exit__(self, *error):
        self._no_sleep.stop()
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        if self._faults:
            raise self._faults[0]

    def _reply_to(self, request):
        scripted = (
            script.popleft()
            for path, script in self._scripts.items()
            if script and fnmatchcase(request.path, path)
        )
        answer = next(scripted, None)
        if answer is None:
            routed = (
                each for path, each in self._routes.items() if fnmatchcase(request.path, path)
            )
            answer = self._routes.get(request.path, next(routed, Reply("no such route", 404)))
        try:
            answer = answer(request) if callable(answer) else answer
        except Exception as fault:  # raised again when the server stops
            self._faults.append(fault)
            answer = Reply("the test's route failed", 400)
        return answer if isinstance(answer, Reply) else Reply(answer)

    def _serve(self, handler):
        parts = urlsplit(handler.path)
        request = Request(
            handler.command,
            unquote(parts.path),
            dict(parse_qsl(parts.query, keep_blank_values=True)),
            handler.headers,
            handler.rfile.read(int(handler.headers.get("Content-Length", 0))),
        )
        self.requests.append(request)
        reply = self._reply_to(request)
        body, content_type = reply.body, "text/plain"
        if not isinstance(body, bytes | str):
            body, content_type = json.dumps(body), "application/json"
        body = body.encode() if isinstance(body, str) else body
        self._stopping.wait(reply.delay_seconds)
        headers = {"Content-Type": content_type, "Content-Length": len(body), **reply.headers}
        with suppress(ConnectionError):
            handler.send_response(reply.status)
            for name, value in headers.items():
                handler.send_header(name, value)
            handler.end_headers()
            if request.method != "HEAD":
                handler.wfile.write(body[: len(body) // 2] if reply.is_cut_short else body)
