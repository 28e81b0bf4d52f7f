"""A mock of Ray's Jobs API on loopback. tests/e2e/cluster has the real one."""

import io
import json
import os
import tempfile
import threading
import zipfile
from contextlib import chdir, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

from curricle import remote
from curricle.jobs.replies import Started, format_reply, parse_reply
from curricle.jobs.request import REQUEST, RemoteRequest


class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith("/logs") and self.server.replies is None:
            return  # the connection drops
        logs = "".join(format_reply(reply) + "\n" for reply in self.server.replies or ())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ray_version": "2", "status": "RUNNING", "logs": logs}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.command == "PUT":
            self.server.requests.append(json.loads(zipfile.ZipFile(io.BytesIO(body)).read(REQUEST)))
        self.server.stopped |= self.path.endswith("/stop")
        self.do_GET()

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serve():
    """Yields a server that keeps the `requests` that it gets, and answers each with its `replies`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as server:
        server.replies, server.requests, server.stopped = [Started()], [], False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def carrying_out(server):
    """Within it, the server's replies are those of the real job, which runs in this process."""
    send = RemoteRequest.__init__

    def send_and_run(*arguments):
        send(*arguments)
        output, variables = io.StringIO(), {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}", "RAY_ADDRESS": server.url}
        with tempfile.TemporaryDirectory() as job, chdir(job), patch.dict(os.environ, variables):
            Path(REQUEST).write_text(json.dumps(server.requests[-1]))
            with patch.object(remote, "OUTPUT", output), suppress(SystemExit):
                remote.main()
        server.replies = [parse_reply(line) for line in output.getvalue().splitlines()]

    with patch.object(RemoteRequest, "__init__", send_and_run):
        yield
