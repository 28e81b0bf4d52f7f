"""An engine that only this file knows is chosen, sized and placed by the traits that it declares."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from curricle.cluster import worker_group
from curricle.cluster.protocol import ClusterSetup, JobRequest, NodeRequirements
from curricle.scheduling.fitting import ENGINE_PROCESS_BYTES
from curricle.scheduling.placement import engines_on
from curricle.scheduling.resources import Cluster, Node
from curricle.scheduling.sizing import GB, Sizer
from curricle_trainers.engines.base import ENGINES, EngineSpec, auto_engine

from tests.orchestrator.scheduling.examples import NODE, SMALL
from tests.support.lab import config_of


@pytest.fixture(autouse=True)
def engines():
    ENGINES.add("embedded", EngineSpec(MagicMock()))
    ENGINES.add("apart", EngineSpec(MagicMock(), own_process=True, package="apart_library", gpu_default=True))
    ENGINES.add("fixed", EngineSpec(MagicMock(), own_process=True, batch_tokens=512))
    yield
    for name in ("embedded", "apart", "fixed"):
        ENGINES.remove(name)


def place(engine):
    config = config_of({"model": "small", "resources": {"workers": 2}})
    return Sizer(NODE, 1).place(config, SMALL, engine, "bfloat16")


def test_an_engine_with_a_process_of_its_own_gets_memory_for_it():
    embedded, apart = place("embedded"), place("apart")
    assert apart.memory >= embedded.memory + ENGINE_PROCESS_BYTES
    assert embedded.engine_fraction == 0 and apart.engine_fraction > apart.runtime.cache_bytes / NODE.gpu_memory


def test_auto_picks_an_engine_only_if_every_gpu_node_has_its_package():
    head, bare = Node("head", 4, GB), Node("bare", 8, GB, 1, GB)
    equipped = replace(bare, engines=frozenset({"apart"}))
    assert auto_engine(True, engines_on(Cluster.of([head, equipped], attached=True))) == "apart"
    assert engines_on(Cluster.of([equipped, bare], attached=True)) == {"torch", "embedded", "fixed"}


@pytest.mark.parametrize(("engine", "bundles"), [("embedded", []), ("apart", [0, 1, 0, 1]), ("fixed", [0, 1])])
def test_its_workers_start_beside_the_ranks_and_restart_only_for_settings_that_it_uses(engine, bundles, monkeypatch):
    spawn, placement = MagicMock(), place(engine)
    monkeypatch.setattr(worker_group, "_spawn", spawn)
    monkeypatch.setattr(worker_group, "ray", MagicMock())
    group = worker_group.WorkerGroup(placement.size, ClusterSetup(NodeRequirements("")))
    for tokens in (1024, 256):
        job = MagicMock(runtime=replace(placement.runtime, micro_batch_tokens=tokens))
        group.start(JobRequest(1, job, placement.size, Path("logs"), 60, placement.engine_fraction))
    assert [call.args[1] for call in spawn.call_args_list if call.args[0] is worker_group.RolloutWorker] == bundles
