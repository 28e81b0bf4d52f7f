"""The embedded Ray: what it listens on, whom it contacts, and how it packs jobs onto GPUs."""

import re
import shutil
import subprocess
import sys
import uuid
from datetime import datetime

import pytest

from tests.support.study import Study, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def network():
    """A namespace whose default route leads to a dead end of its own, where every packet is counted."""
    name = f"curricle-{uuid.uuid4().hex[:8]}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
        pytest.skip("needs iproute2 and the right to make a network namespace")
    inside = ["ip", "netns", "exec", name]
    setup = """
        sysctl -qw net.ipv6.conf.default.disable_ipv6=1 || true
        ip link set lo up; ip link add out type veth peer name end; ip link set out up; ip link set end up
        ip address add 192.0.2.2/24 dev out; ip route add default via 192.0.2.1
    """
    subprocess.run([*inside, "sh", "-ec", setup], check=True)
    yield inside
    subprocess.run(["ip", "netns", "delete", name], check=True)


def test_a_run_listens_on_loopback_only_and_sends_nothing_out(tmp_path, tiny, network):
    def inside(*command):
        return subprocess.run([*network, *command], capture_output=True, text=True, check=True).stdout

    def sent():
        return int(inside("cat", "/sys/class/net/out/statistics/tx_packets"))

    resources = {"workers": 2, "rollout_workers": 1, "cpus": 2}
    study = Study(tmp_path, tiny, {"resources": resources, "train.max_steps": 12, "lora.rank": 4})
    study.prefix = network
    guards = ("RAY_", "MLFLOW_", "GLOO_", "VLLM_", "HF_HUB_")
    study.environment = {key: value for key, value in study.environment.items() if not key.startswith(guards)}
    process = study.start("--cpus", 2)
    wait_for(study.steps, process)
    addresses = [line.split()[4].rpartition(":")[0] for line in inside("ss", "-Hltun").splitlines()]
    study.finish(process)
    assert len(addresses) > 5 and set(addresses) <= {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}
    assert sent() == 0
    inside(sys.executable, "-c", "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('192.0.2.1', 9))")
    assert sent() > 0
    assert max(float(gap) for gap in re.findall(r"logprob_gap ([^,]+)", study.logs()[-1])) < 1e-4


def test_on_pretend_gpus_small_jobs_share_a_gpu_and_none_exceeds_one(tmp_path, tiny):
    rules = [
        {"when": {"seed": 0}, "set": {"resources.gpus": 1}},
        {"when": {"seed": 1}, "set": {"resources": {"rollout_workers": 1, "gpus": 2}}},
    ]
    base = {"resources.gpus": "1/2", "train": {"precision": "fp32", "max_steps": 40}, "rollout.engine": "torch"}
    study = Study(tmp_path, tiny, base, {"seed": [2, 3, 0, 1]}, rules=rules)
    study.publishes = False
    study.environment["CURRICLE_PRETEND_GPUS"] = "1"
    study.run("--cpus", 8, "--gpus", "2x80GB")
    assert any("Weights travel by nccl_sync" in log for log in study.logs())
    run, working, placed = study.folder.latest(), [], []
    for number, started in run.read("started").items():
        logs = [path.read_text() for path in (run.path / "logs" / number).iterdir()]
        gpus, fraction = [re.search(r"GPU '(\d)'", log)[1] for log in logs], min(1, started["size"]["gpus"])
        assert len(set(gpus)) == len(gpus) == max(1, started["size"]["gpus"])
        times = [datetime.fromisoformat(t) for t in re.findall(r"^(\d+-\d+-\d+ [\d:,]+) ", "".join(logs), re.M)]
        working += [(gpu, fraction, min(times), max(times)) for gpu in gpus]
        placed += [(gpu, fraction, started["time"], run.read("ended")[number]["time"]) for gpu in gpus]

    def together(jobs):
        """Returns, for each job, the fractions of its GPU that are in use as it starts."""
        return [
            [fraction for other, fraction, start, end in jobs if other == gpu and start <= moment <= end]
            for gpu, _, moment, _ in jobs
        ]

    assert max(map(sum, together(working))) == 1 and [0.5, 0.5] in together(placed)
