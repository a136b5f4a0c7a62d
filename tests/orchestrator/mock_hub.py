"""A Hugging Face Hub on loopback, which serves local folders and can be told to refuse."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROUTES = (
    r"/api/models/(?P<name>[^/]+/[^/]+)/revision/(?P<revision>[^/?]+)(?P<file>)",
    r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)",
)


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.requests = {}, []
        self.refuse = lambda path: None

    def publish(self, name, folder):
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        commit = hashlib.sha1(repr((self.url, sorted(files.items()))).encode()).hexdigest()
        self.commits[name, "main"] = self.commits[name, commit] = commit, files
        return commit

    def handle_error(self, *_):
        """A client that has timed out is gone before its answer."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if status := self.server.refuse(self.path):
            return self.answer(status, {"Retry-After": "0"})
        asked = next(filter(None, (re.match(route, self.path) for route in ROUTES)))
        if (asked["name"], asked["revision"]) not in self.server.commits:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.commits[asked["name"], asked["revision"]]
        if not asked["file"]:
            siblings = [{"rfilename": file} for file in files]
            listing = {"id": asked["name"], "sha": commit, "siblings": siblings}
            return self.answer(200, {}, json.dumps(listing).encode())
        if (body := files.get(asked["file"])) is None:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        return self.answer(200, headers, body)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub(monkeypatch, cache):
    from huggingface_hub import constants

    with MockHub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        older_copy = "huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE"
        monkeypatch.setattr(older_copy, template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
