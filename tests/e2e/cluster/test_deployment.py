"""The files in docker/. The other tests here run the Compose file's commands, with the CPU image's variables."""

import json
import os
import subprocess
import time

import pytest

from tests.conftest import ROOT
from tests.e2e.cluster.servers import PROGRAMS
from tests.support.study import PATIENCE, Study

pytestmark = pytest.mark.cluster

SECRETS = {"RAY_AUTH_TOKEN": "a", "POSTGRES_PASSWORD": "b"}
SLURM = {
    "scontrol": 'if [ "$1" = show ]; then echo c; else echo "$@" >> /mnt/scontrol.log; fi',
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@" --object-store-memory=100000000',
}
"""Stand-ins for an allocation of one node."""


def compose(variables):
    command = [PROGRAMS / "docker-compose", "-f", ROOT / "docker/compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def test_compose_publishes_on_loopback_alone():
    services = json.loads(compose(SECRETS).stdout)["services"]
    ports = [(port["host_ip"], port["target"]) for service in services.values() for port in service.get("ports", ())]
    assert sorted(ports) == [("127.0.0.1", 5000), ("127.0.0.1", 8265)]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    refused = compose({name: value for name, value in SECRETS.items() if name != missing})
    assert refused.returncode and missing in refused.stderr


def test_the_slurm_script_passes_shellcheck():
    assert subprocess.run([PROGRAMS / "shellcheck", ROOT / "docker/slurm.sh"]).returncode == 0


def test_the_slurm_script_requeues_at_the_time_limit_and_then_finishes(site, tiny):
    site.kill(*site.hosts)
    host = site.boot("c")
    study = Study(host.disk / "slurm", tiny, {"train.max_steps": 2})
    for name, script in SLURM.items():
        (study.root / name).write_text(f"#!/bin/bash\n{script}\n")
        (study.root / name).chmod(0o755)

    def allocation(seconds):
        slurm = {"JOB_NODELIST": "c", "CPUS_ON_NODE": "1", "JOB_ID": "7", "JOB_END_TIME": int(time.time() + seconds)}
        variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        variables["PATH"] = os.pathsep.join([str(study.root), host.environment["PATH"]])
        command = "env", f"--chdir={study.root}", ROOT / "docker/slurm.sh", study.file, "--out", study.out
        return site.boot("c").spawn(*command, **variables).wait(PATIENCE)

    assert allocation(1) == 75 and (host.disk / "scontrol.log").read_text() == "requeue 7\n"
    assert allocation(3600) == 0 and (host.disk / "scontrol.log").read_text() == "requeue 7\n"
    assert set(study.states().values()) == {"done"} and not list(study.root.glob(".ray-home-*"))
