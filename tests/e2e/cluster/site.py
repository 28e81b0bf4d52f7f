"""A Ray cluster on those hosts, started with the Compose file's commands, and a user's machine beside it."""

import os
import re
import secrets
import shlex
import shutil

import requests

from tests.conftest import ROOT
from tests.e2e.cluster.hosts import ADDRESSES, Host, listens
from tests.e2e.cluster.servers import COMPOSE, S3, Hub
from tests.support.study import Study, wait_for

DASHBOARD = "http://head:8265"
IMAGE = dict(re.findall(r'^(?:ENV)? +(\w+)="?([^\s"]*)', (ROOT / "docker/cpu.Dockerfile").read_text(), re.MULTILINE))
SMALL = "--object-store-memory=100000000"
GATE = """
import itertools, pathlib, time
import curricle

GATE, steps = pathlib.Path("/srv/gate"), itertools.count(1)

@curricle.estimator("gated")
def gated(batch):
    step = next(steps)
    while GATE.exists() and step > int(GATE.read_text() or 0):
        GATE.with_suffix(".reached").touch()
        time.sleep(0.1)
    return batch.centred()
"""
"""An algorithm that holds a rank still, once its process has taken as many steps as /srv/gate says."""


class Site:
    def __init__(self, root, hub):
        self.root, self.desk, self.hub = root, root / "desk", hub
        self.desk.mkdir()
        self.token, self.hosts = secrets.token_hex(32), {}
        self.common = {"HF_ENDPOINT": Hub.URL, "RAY_AUTH_TOKEN": self.token} | S3
        self.common |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}

    def boot(self, name):
        self.kill(name)
        self.hosts[name] = Host(name, self.root, self.desk, IMAGE | self.common)
        return self.hosts[name]

    def start(self):
        """A head that runs no jobs, and workers `a` and `b` with a core each."""
        self.kill(*self.hosts)
        head = self.boot("head").spawn(*shlex.split(COMPOSE["head"]["command"]), SMALL)
        wait_for(lambda: listens("head", 8265), head)
        self.join("a", "b")

    def join(self, *names, **variables):
        """One at a time, and again if need be: a raylet gives up if its agent starts slowly on the shared cores."""
        for name in names:
            assert any(self._joins(name, variables) for _ in range(3)), f"see the console.log of {name}"

    def _joins(self, name, variables):
        before = self.nodes()
        worker = self.boot(name).spawn(*shlex.split(COMPOSE["worker"]["command"]), "--num-cpus=1", SMALL, **variables)

        def joined():
            return ADDRESSES[name] in {address for id, address in self.nodes().items() if id not in before}

        wait_for(lambda: joined() or worker.poll() is not None, pause=1)
        return joined()

    def kill(self, *names):
        for name in names:
            if name in self.hosts:
                self.hosts.pop(name).kill()

    def forget_models(self):
        for cache in self.root.glob("*/home/.cache/huggingface"):
            shutil.rmtree(cache)
        self.hub.downloads.clear()

    def ask(self, path):
        answer = requests.get(f"{DASHBOARD}/api/{path}", headers={"Authorization": f"Bearer {self.token}"}, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def listed(self, kind):
        return self.ask(f"v0/{kind}")["data"]["result"]["result"]

    def nodes(self):
        return {node["node_id"]: node["node_ip"] for node in self.listed("nodes") if node["state"] == "ALIVE"}

    def study(self, name, out, *arguments, **top):
        """Its files are on the user's machine, and only that has the hub's token."""
        study = Study(self.desk / name, Hub.MODEL, *arguments, name=name, **top)
        study.environment = {key: value for key, value in study.environment.items() if not key.startswith("HF_")}
        study.environment |= self.common | {"HOME": str(self.desk), "HF_TOKEN": self.hub.token}
        study.out = out or study.out
        return study

    def submit(self, study, *arguments, status=0):
        return study.cli("submit", study.file, "--address", DASHBOARD, "--out", study.out, *arguments, status=status)
