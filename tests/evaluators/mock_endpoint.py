"""An OpenAI-compatible server on loopback, which names a text's colour and can be told to fail."""

import json
import math
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COLOURS = ("red", "green", "blue")


def name_the_colour(request):
    """Tokens, each with its alternatives and their probabilities, likeliest first."""
    words = request["messages"][-1]["content"].split()
    if not (seen := [colour for colour in COLOURS if colour in words]):
        return [{"Pardon": 0.9, "What": 0.1}, {"?": 1}]
    others = {f" {colour}": 0.1 for colour in COLOURS if colour != seen[0]}
    return [{"It": 1}, {" is": 1}, {f" {seen[0]}": 0.8} | others, {".": 1}]


class MockEndpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answered, self.headers, self.lock = [], [], threading.Lock()
        self.reply, self.has_logprobs = name_the_colour, True
        self.fault = lambda request: None
        """May return a status, a body and headers to send instead."""
        self.drips = False
        """Whether it sends a line break now and then, and never an answer."""
        self.delay = self.under_way = self.most_at_once = 0

    def handle_error(self, *_):
        """A client that has timed out is gone before its answer."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            server.under_way += 1
            server.most_at_once = max(server.most_at_once, server.under_way)
        time.sleep(server.delay)
        if server.drips:
            self.send_response(200)
            self.end_headers()
            while True:  # until the client has gone
                self.wfile.write(b"\n")
                time.sleep(0.02)
        with server.lock:
            server.under_way -= 1
            answer = server.fault(request) or self.completion(request)
        self.answer(*answer)

    def completion(self, request):
        self.server.answered.append(request)
        steps = self.server.reply(request)
        choice = {"message": {"content": "".join(next(iter(step)) for step in steps)}}
        if self.server.has_logprobs and request.get("logprobs"):
            tops = [[{"token": t, "logprob": math.log(p)} for t, p in s.items()] for s in steps]
            choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
        return 200, {"choices": [choice]}

    def answer(self, status, body, headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | {"retry-after-ms": "1"} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def mock_endpoint():
    with MockEndpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
