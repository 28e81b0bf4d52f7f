"""PostgreSQL, MLflow, an S3 server and a model hub, beside the tests. Each asks for its password."""

import hashlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.conftest import ROOT
from tests.e2e.cluster.hosts import ADDRESSES, HERE, listens
from tests.support.study import wait_for

PROGRAMS = Path(os.environ.get("CURRICLE_SERVERS", ROOT / ".venv-servers")) / "bin"
COMPOSE = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
MLFLOW = "http://mlflow:5000"
S3 = {
    "AWS_ENDPOINT_URL": "http://s3:8333",
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def _start(root, port, command, **variables):
    with (root / f"{port}.log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log, cwd=root)
    wait_for(lambda: listens(HERE, port), process)
    return process


def start_mlflow(root):
    """With the Compose file's own command."""
    password, data = secrets.token_hex(16), root / "postgres"
    (root / "password").write_text(password)
    user = ["unshare", "--map-user=1000", "--map-group=1000"]  # PostgreSQL refuses root
    initial = ["--username=mlflow", f"--pwfile={root / 'password'}", "--auth=scram-sha-256", "--encoding=UTF8", "-N"]
    subprocess.run([*user, PROGRAMS / "initdb", *initial, data], check=True, stdout=subprocess.DEVNULL)
    (data / "pg_hba.conf").write_text(f"host all all {HERE}/24 scram-sha-256\n")
    database = _start(root, 5432, [*user, PROGRAMS / "postgres", "-D", data, "-h", HERE, "-k", "", "-F"])
    create, login = [PROGRAMS / "createdb", "--host=postgres", "--username=mlflow", "mlflow"], {"PGPASSWORD": password}
    wait_for(lambda: subprocess.run(create, env=login, capture_output=True).returncode == 0)
    command = shlex.split(COMPOSE["mlflow"]["command"].replace("=/artifacts", f"={root}/artifacts"))
    variables = COMPOSE["mlflow"]["environment"] | login
    return database, _start(root, 5000, [sys.executable, "-m", *command], **variables)


def assert_published(client, name, steps):
    """Each trial of `steps` has one finished run with each step once, and the sweep's run has the report."""
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    (parent,) = (run for run in runs if "curricle.sweep" in run.data.tags)
    assert "report.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}
    found = [
        (run.data.tags["curricle.trial"], run.info.status, client.get_metric_history(run.info.run_id, "train/loss"))
        for run in runs
        if run is not parent
    ]
    assert sorted((id, status, sorted(point.step for point in loss)) for id, status, loss in found) == [
        (id, "FINISHED", list(range(1, count + 1))) for id, count in sorted(steps.items())
    ]


class Bucket:
    URI = "s3://sweeps"

    def __init__(self, root):
        import s3fs

        self._root = root
        self.start()
        os.environ.update(S3)
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir(self.URI)

    def start(self):
        quiet = ["-admin.ui=false", "-master.telemetry=false"]
        command = [PROGRAMS / "weed", "mini", f"-dir={self._root}", f"-ip={HERE}", *quiet]
        self._server = _start(self._root, 8333, command, **S3)

    def kill(self):
        self._server.kill()
        self._server.wait()


class Hub(ThreadingHTTPServer):
    """Serves one private model as the Hugging Face hub would, and counts who downloads its weights."""

    URL, MODEL, COMMIT = "http://hub:8080", "lab/tiny", "c0ffee00" * 5

    def __init__(self, folder):
        super().__init__((HERE, 8080), _HubRequest)
        self.files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        self.token, self.downloads = f"hf_{secrets.token_hex(17)}", Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _HubRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        name, found = path.rpartition("/")[2], {"X-Repo-Commit": hub.COMMIT}
        if self.headers["Authorization"] != f"Bearer {hub.token}" or hub.MODEL not in path:
            self._answer(401, {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("/api/") and "/tree/" not in path:
            model = {"id": hub.MODEL, "sha": hub.COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
            self._answer(200, {}, json.dumps(model).encode())
        elif path.startswith("/api/") and name in ("main", hub.COMMIT):
            tree = [{"type": "file", "path": n, "size": len(c), "oid": _tag(c)} for n, c in hub.files.items()]
            self._answer(200, {}, json.dumps(tree).encode())
        elif name in hub.files:
            if self.command == "GET" and name.endswith(".safetensors"):
                hub.downloads[{at: host for host, at in ADDRESSES.items()}.get(self.client_address[0], "here")] += 1
            self._answer(200, found | {"ETag": f'"{_tag(hub.files[name])}"'}, hub.files[name])
        else:
            self._answer(404, found | {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def _tag(content):
    return hashlib.sha1(content).hexdigest()
