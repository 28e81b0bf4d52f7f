"""The transports between a rank and real rollout workers, each on a thread that stands in for Ray's process."""

import os
import threading
import time
from concurrent import futures
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import ray
import torch

from curricle.cluster import rollout_worker
from curricle.cluster.protocol import ClusterSetup, NodeRequirements
from curricle.cluster.remote_engine import RemoteEngine
from curricle.cluster.transports import base, cuda_ipc, nccl
from curricle.scheduling.resources import JobResources
from curricle_trainers import fast_paths
from curricle_trainers.engines.base import ENGINES, EngineSpec
from curricle_trainers.runtime import Runtime


class Keeper:
    """An engine that keeps the very tensors that it is given, as the torch engine does."""

    def __init__(self, runtime):
        self.weights, self.versions = {}, []

    def load_weights(self, weights, version):
        self.weights.update(weights)
        self.versions.append(version)

    def sleep(self):
        self.weights = {}


class Actor:
    def __init__(self):
        setup = ClusterSetup(NodeRequirements(""))
        self.worker = rollout_worker.RolloutWorker(JobResources(1, 0, 1, 0), setup, Runtime("", engine="keeper"), None)
        self.worker.begin(None)
        self.engine, self.thread = self.worker._engine, futures.ThreadPoolExecutor(1)

    def __getattr__(self, name):
        return SimpleNamespace(remote=lambda *arguments: self.thread.submit(getattr(self.worker, name), *arguments))


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setattr(ray, "get", lambda waited: [future.result(60) for future in waited])
    monkeypatch.setattr(ray, "wait", lambda waited, num_returns: futures.wait(waited, 60))
    monkeypatch.setattr(ray, "put", lambda value: value)
    monkeypatch.setattr(rollout_worker, "log_to", lambda path: None)
    monkeypatch.setattr(base, "BUCKET_BYTES", 4000)
    ENGINES.add("keeper", EngineSpec(Keeper))
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"), patch.dict(fast_paths.notices, clear=True):
        yield
    ENGINES.remove("keeper")


def connected(name, actors, folder, turned_off=()):
    senders = {
        "cuda_ipc": cuda_ipc.IpcSender(actors, "cpu"),
        "nccl_sync": nccl.NcclSender(actors, "cpu", f"file://{folder}/meeting"),
    }
    engine = RemoteEngine(actors, Runtime("", turned_off=turned_off), [], name and (name, senders[name]))
    engine.connect()
    return engine, engine._sender is senders.get(name)


def assert_weights_arrive(engine, actors):
    for version in ("first", "second"):
        weights = {
            f"w{i}": torch.randn(9 + i, 31).to(dtype) for i, dtype in enumerate([torch.bfloat16, torch.float] * 4)
        }
        weights |= {"scalar": torch.randn(()), "larger": torch.randn(90, 70).T, "part": torch.randn(50)[7:20]}
        engine.load_weights(iter(weights.items()), version)
        for actor in actors:
            torch.testing.assert_close(actor.engine.weights, weights, rtol=0, atol=0)
            assert actor.engine.versions[-4:] == [None, None, None, version]
    engine.close()


@pytest.mark.parametrize(("name", "count"), [(None, 2), ("cuda_ipc", 1), ("nccl_sync", 2), ("nccl_sync", 0)])
def test_every_engine_gets_the_exact_weights_and_then_their_version(name, count, tmp_path):
    actors = [Actor() for _ in range(count)]
    engine, fast = connected(name, actors, tmp_path)
    assert fast == bool(name) and not fast_paths.notices
    assert_weights_arrive(engine, actors)


@pytest.mark.parametrize("name", ["cuda_ipc", "nccl_sync"])
def test_a_transport_that_changes_a_byte_is_reported_and_replaced(name, tmp_path, monkeypatch):
    fill = base.Layout.fill

    def spoil(layout, buffer, bucket):
        fill(layout, buffer, bucket)
        buffer[1] ^= 1

    monkeypatch.setattr(base.Layout, "fill", spoil)
    engine, fast = connected(name, actors := [Actor()], tmp_path)
    assert not fast and "other bytes" in fast_paths.notices[name]
    assert_weights_arrive(engine, actors)


def test_a_broadcast_that_hangs_is_reported_and_replaced(tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(nccl, "JOIN_SECONDS", 1.0)
    monkeypatch.setattr(nccl.Group, "broadcast", lambda *_: released.wait())
    engine, fast = connected("nccl_sync", actors := [Actor()], tmp_path)
    assert not fast and "nccl_sync failed its check" in fast_paths.notices["nccl_sync"]
    assert_weights_arrive(engine, actors)
    released.set()


@pytest.mark.parametrize("name", ["cuda_ipc", "nccl_sync"])
def test_a_transport_that_is_turned_off_is_not_tried(name, tmp_path):
    engine, fast = connected(name, actors := [Actor()], tmp_path, turned_off=(name,))
    assert not fast and not fast_paths.notices and not list(tmp_path.iterdir())
    assert_weights_arrive(engine, actors)


def test_the_shared_buffer_is_not_written_while_a_slow_engine_reads_it(tmp_path, monkeypatch):
    engine, _ = connected("cuda_ipc", actors := [Actor()], tmp_path)
    receive = cuda_ipc.IpcReceiver.receive
    monkeypatch.setattr(cuda_ipc.IpcReceiver, "receive", lambda *given: time.sleep(0.02) or receive(*given))
    assert_weights_arrive(engine, actors)


@pytest.mark.parametrize("change", [lambda e: e.load_weights([("w", torch.ones(1))], "b"), RemoteEngine.sleep])
def test_a_warm_worker_holds_the_published_weights_until_it_loads_others_or_sleeps(change, tmp_path):
    first, _ = connected(None, actors := [Actor()], tmp_path)
    first.load_weights([], "a")
    assert RemoteEngine(actors, Runtime(""), []).connect()
    change(first)
    assert not RemoteEngine(actors, Runtime(""), []).connect()
