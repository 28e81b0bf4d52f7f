"""What the submitting machine sends and remembers, with a mock of Ray's Jobs API. test_cluster/ has the real one."""

import io
import json
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE
from typer.testing import CliRunner

import curricle
from curricle.cli import app
from curricle.jobs.request import MARK, REQUEST, RemoteRequest
from curricle.jobs.submissions import elsewhere

from tests.support.synthetic import build

UNDER_WAY = {"err": "3 steps to run, in 1 stage\n"}


class Dashboard(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith("/logs") and self.server.replies is None:
            return  # the connection drops
        logs = "".join(f"{MARK}{json.dumps(reply)}\n" for reply in self.server.replies or ())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ray_version": "2", "status": "RUNNING", "logs": logs}).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.command == "PUT":
            self.server.requests.append(json.loads(zipfile.ZipFile(io.BytesIO(body)).read(REQUEST)))
        self.do_GET()

    do_PUT = do_POST


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Dashboard) as server:
        server.replies, server.requests, server.url = [UNDER_WAY], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_an_older_folder_at_the_same_path_does_not_hide_the_submitted_one(head, tmp_path):
    root = build(tmp_path / "out", {"seed": [0]}).root
    curricle.submit("quickstart", address=head.url, out=root)
    assert elsewhere(root) == head.url
    build(root, {"seed": [0]})  # the new run, as a shared mount would show it
    assert elsewhere(root) is None


def test_a_job_is_remembered_if_the_connection_drops_and_not_if_it_is_refused(head, tmp_path, capsys):
    head.replies = [{"err": "1 trial failed: no such model\n"}, {"status": 1}]
    with pytest.raises(curricle.InputError, match="no such model"):
        curricle.submit("quickstart", address=head.url, out=tmp_path / "out")
    assert elsewhere(tmp_path / "out") is None
    head.replies = None
    with pytest.raises(curricle.InputError, match="no Ray dashboard answers"):
        curricle.submit("quickstart", address=head.url, out=tmp_path / "out")
    assert elsewhere(tmp_path / "out") == head.url and "ray job logs curricle-" in capsys.readouterr().err


def test_resume_knows_what_the_cluster_grows_to(head, tmp_path):
    curricle.submit("quickstart", address=head.url, out=tmp_path / "out", cpus=64, gpus="8x80GB")
    for flags in ([], ["--cpus", "32"]):
        assert CliRunner().invoke(app, ["resume", str(tmp_path / "out"), *flags]).exit_code == 0
    limits = [(request["options"]["cpus"], request["options"]["gpus"]) for request in head.requests]
    assert limits == [(64, "8x80GB"), (64, "8x80GB"), (32, "8x80GB")]


def test_files_that_ray_would_not_take_are_refused_before_any_upload(head, tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(DASHBOARD_CLIENT_MAX_SIZE)
    with pytest.raises(curricle.InputError, match="Copy them to one of the cluster's nodes"):
        RemoteRequest(head.url, {}, {"data.csv": tmp_path / "data.csv"})
    assert not head.requests


@pytest.mark.slow
def test_doctor_names_an_mlflow_server_that_is_down_and_not_its_password(tiny):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        checks = curricle.doctor("quickstart", [f"base.model={tiny}", f"tracking.uri={uri}"])
    (check,) = (check for check in checks if check.check == "MLflow")
    assert "Start the server" in check.remedy and "cannot be used" in check.detail and "hunter2" not in check.detail
