"""A mock of the Hugging Face hub on loopback, and a process whose `datasets` and `huggingface_hub` use it."""

import hashlib
import json
import os
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

ROUTES = {
    "info": r"/api/datasets/(?P<name>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?",
    "tree": r"/api/datasets/(?P<name>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)/?(?P<path>.*)",
    "paths": r"/api/datasets/(?P<name>[^/]+/[^/]+)/paths-info/(?P<revision>[^/]+)",
    "file": r"/datasets/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}


class Hub(ThreadingHTTPServer):
    """Serves the data sets that `push` adds."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.gated, self.downloads, self.down = {}, set(), [], False

    def push(self, name, files):
        """Makes `files`, by path, the new content of a data set's main branch, and returns the commit."""
        commit = hashlib.sha1(repr((name, files)).encode()).hexdigest()
        self.commits.setdefault(name, {}).update({commit: (commit, files), "main": (commit, files)})
        return commit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self):
        url, hub = urlsplit(self.path), self.server
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode())
        found = [(kind, match) for kind, route in ROUTES.items() if (match := re.fullmatch(route, url.path))]
        if hub.down or not found:
            return self.send(503 if hub.down else 404)
        kind, match = found[0]
        name, path = match["name"], unquote(match.groupdict().get("path", ""))
        if name not in hub.commits:
            return self.send(401, error="RepoNotFound")
        if (match["revision"] or "main") not in hub.commits[name]:
            return self.send(404, error="RevisionNotFound")
        commit, files = hub.commits[name][match["revision"] or "main"]
        entries = {own: {"type": "file", "size": len(content)} for own, content in files.items()}
        entries |= {own[: slash.start()]: {"type": "directory"} for own in files for slash in re.finditer("/", own)}
        entries = {own: entry | {"path": own, "oid": "0" * 40} for own, entry in entries.items()}
        if kind == "info":
            return self.send(200, {"id": name, "sha": commit, "siblings": [{"rfilename": own} for own in files]})
        if kind == "paths":
            return self.send(200, [entries[own] for own in form.get("paths", []) if own in entries])
        if path and path not in entries:
            return self.send(404, error="EntryNotFound", commit=commit)
        if kind == "tree":
            deep = "recursive=true" in url.query.lower()
            below = [own for own in entries if own.startswith(path and f"{path}/")]
            return self.send(200, [entries[own] for own in below if deep or own.rpartition("/")[0] == path])
        if name in hub.gated and path != "README.md":
            return self.send(401, error="GatedRepo")
        if self.command == "GET":
            hub.downloads.append(path)
        return self.send(200, files[path], commit=commit)

    do_GET = do_HEAD = do_POST = answer

    def send(self, status, content=b"", error=None, commit=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        etag = f'"{hashlib.sha1(content).hexdigest()}"'
        headers = {"Content-Length": len(content), "ETag": etag, "X-Error-Code": error, "X-Repo-Commit": commit}
        self.send_response(status)
        for key, value in headers.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)


@contextmanager
def mock_hub(home):
    """Yields the hub, and a function that calls another in the process. The libraries read their address on import."""
    with Hub() as hub, ProcessPoolExecutor(1, get_context("spawn")) as process:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
        # Unless told not to, `datasets` reports each load to another host.
        own |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "XDG_CACHE_HOME": str(home)}
        others = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "TRANSFORMERS_"))}
        with patch.dict(os.environ, others | own, clear=True):
            process.submit(int).result()
        try:
            yield hub, lambda function, *arguments, **named: process.submit(function, *arguments, **named).result()
        finally:
            hub.shutdown()
