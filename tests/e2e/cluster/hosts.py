"""Machines made of namespaces, on a bridge. Each has its own address, processes, name and disk (/mnt)."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.study import wait_for

HERE = "10.77.0.1"
SERVICES = ("mlflow", "postgres", "s3", "hub")
"""These run beside the tests."""
ADDRESSES = {name: f"10.77.0.{10 + i}" for i, name in enumerate(("head", "a", "b", "c"))}
SHARED = "/srv"
"""A mount that the hosts share, and that the tests' own machine lacks."""


def shell(script, *arguments, prefix=()):
    subprocess.run([*prefix, "bash", "-ec", script, "-", *map(str, arguments)], check=True)


def listens(host, port):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


def make_network(root):
    """It changes the network and /etc/hosts, so it refuses to run where there is a network to change."""
    assert set(psutil.net_if_addrs()) == {"lo"}, "these tests need namespaces of their own: use `make test-cluster`"
    names = {"127.0.0.1": "localhost", HERE: " ".join(SERVICES)} | {at: name for name, at in ADDRESSES.items()}
    (root / "hosts").write_text("".join(f"{address} {name}\n" for address, name in names.items()))
    # A bridge without a MAC address takes a port's. When that host dies, replies on their way go to the old one.
    shell(
        """ip link set lo up; ip link add lan address 02:00:00:00:00:01 type bridge
        ip address add "$1/24" dev lan; ip link set lan up
        mount --bind "$2" /etc/hosts; mount --bind /dev/null /etc/resolv.conf""",
        HERE,
        root / "hosts",
    )


class Host:
    def __init__(self, name, root, hidden, environment):
        """`root` holds the hosts' disks, and `hidden` is a folder that this one must not see."""
        self.name, self.disk = name, root / name
        for folder in (self.disk / "home", self.disk / "tmp", root / "shared"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.disk / "home" / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": "/mnt/home", "TMPDIR": "/mnt/tmp", "RAY_TMPDIR": "/mnt/tmp", "LANG": "C.UTF-8"}
        self.environment = own | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | environment
        namespaces = ["--net", "--pid", "--mount", "--uts"]
        self._power = subprocess.Popen(
            ["unshare", *namespaces, "--mount-proc", "--kill-child", "bash", "-c", "echo; sleep infinity & wait"],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # unshare complains when its child is killed
        )
        with self._power.stdout as booted:
            booted.readline()
        (self._init,) = psutil.Process(self._power.pid).children()
        self.prefix, self._link = ["nsenter", f"--target={self._init.pid}", *namespaces], f"v{self._init.pid}"
        shell(
            'ip link add "$1" type veth peer name eth0 netns "$2"; ip link set "$1" master lan up; '
            "ip neighbour flush dev lan",
            self._link,
            self._init.pid,
        )
        shell(
            """hostname "$1"; ip link set lo up; ip address add "$2/24" dev eth0; ip link set eth0 up
            mount --bind "$3" /mnt; mount --bind "$4" "$5"; mount -t tmpfs none "$6" """,
            *(name, ADDRESSES[name], self.disk, root / "shared", SHARED, hidden),
            prefix=self.prefix,
        )

    def spawn(self, *command, **variables):
        with (self.disk / "console.log").open("a") as log:
            environment = self.environment | variables
            return subprocess.Popen([*self.prefix, *map(str, command)], env=environment, stdout=log, stderr=log)

    def kill(self):
        """As a power cut would."""
        if self._power.poll() is None:
            self._init.kill()
            wait_for(lambda: self._power.poll() is not None)
            # A socket that is closing keeps the host's network alive, where it would take the next boot's address.
            subprocess.run(["ip", "link", "delete", self._link], stderr=subprocess.DEVNULL)  # it may be gone
            wait_for(lambda: self._link not in psutil.net_if_addrs())
