"""A GPU that torch cannot use stops a job, and a run before it starts."""

import os
from unittest.mock import MagicMock, patch

import pytest
import torch

from curricle.cluster import worker_group
from curricle.cluster.environment import PRETEND_GPUS, limit_torch, set_expandable_segments
from curricle.cluster.health import check_node, version_string
from curricle.cluster.protocol import NodeRequirements
from curricle.cluster.trainable import StageTrainable
from curricle.scheduling.resources import Cluster, JobResources, Node
from curricle_trainers.models import devices
from curricle_trainers.runtime import TrainingError

from tests.support.inline import InlineTune
from tests.support.study import Study


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.183.01  Sun May 12 2024\n")
    monkeypatch.setattr(devices, "DRIVER_VERSION", tmp_path / "version")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", MagicMock(side_effect=RuntimeError("The driver is too old. Update it")))


def test_a_job_that_cannot_use_its_gpu_fails_and_names_the_driver(old_driver, monkeypatch):
    with pytest.raises(TrainingError, match=r"too old\). Its CUDA 13.0 needs NVIDIA driver 580 or.* has 535.183.01$"):
        limit_torch(1, 0.5)
    assert limit_torch(1, 0) == "cpu"
    monkeypatch.setenv(PRETEND_GPUS, "1")
    assert limit_torch(1, 0.5) == "cpu"


def test_a_ranks_cap_leaves_room_for_what_torch_does_not_allocate(monkeypatch):
    monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
    cuda.get_device_properties.return_value.total_memory = 80 * 2**30
    assert limit_torch(1, 0.5, 2 * 2**30) == "cuda"
    cuda.set_per_process_memory_fraction.assert_called_once_with(pytest.approx(38 / 80))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine whose torch can use no GPU")
def test_run_refuses_unusable_gpus_unless_the_sweep_takes_none(tmp_path, tiny, monkeypatch):
    node = Node("here", 1, 2**36, 1, 2**36, findings=check_node(NodeRequirements(version_string()), 1).findings)
    monkeypatch.setattr(InlineTune, "cluster", lambda _: Cluster.of([node], attached=False))
    study = Study(tmp_path, tiny, {"train.max_steps": 1})
    said = " ".join(study.run_inline(status=2).err.split())
    assert "NVIDIA driver 580 or later" in said and "--gpus 0" in said and not study.steps()
    study.run_inline("--gpus", 0)
    assert study.steps() == 1


@pytest.mark.parametrize(
    ("given", "wanted", "options"),
    [
        ("", True, "expandable_segments:True"),
        ("expandable_segments:False", True, "expandable_segments:False"),
        ("expandable_segments:True, max_split_size_mb:64", False, "max_split_size_mb:64,expandable_segments:False"),
    ],
)
def test_the_allocator_keeps_the_users_other_options(given, wanted, options):
    with patch.dict(os.environ, {"PYTORCH_CUDA_ALLOC_CONF": given}, clear=True):
        set_expandable_segments(wanted)
        assert os.environ["PYTORCH_ALLOC_CONF"] == os.environ["PYTORCH_CUDA_ALLOC_CONF"] == options


@pytest.mark.parametrize(("one_node", "strategy"), [(True, "STRICT_PACK"), (False, "PACK")])
def test_a_job_that_fits_one_node_waits_for_one(one_node, strategy):
    request = MagicMock(size=JobResources(2, 0, 2, 2.0, one_node=one_node))
    assert StageTrainable.default_resource_request({"request": request}).strategy == strategy


def test_the_ranks_of_a_node_are_consecutive(monkeypatch):
    monkeypatch.setattr(worker_group, "ray", ray := MagicMock())
    ray.util.placement_group_table.return_value = {"bundles_to_node_id": dict(enumerate("abab"))}
    assert worker_group._rank_bundles(JobResources(4, 0, 4, 4.0), attached=True) == [0, 2, 1, 3]
