"""Four ranks that read only their shards, hold two copies of a network and offload, against a lone rank."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store

from tests.conftest import ROOT
from tests.support.lab import config_of, distance, nudged
from tests.support.on_mesh import ADAPTER, FULL, RANKS, RUNS, STARTS, run, start, whole
from tests.support.tiny import build_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    for family in ("qwen2", "idefics3"):
        shutil.copytree(models(family), folder / family)
    build_model(folder / "llama", vocab_size=265)  # which no number of ranks divides
    # One model is a .bin file that has its tied weights twice, and one is in bfloat16 over several files.
    weights = load_file(folder / "qwen2/model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    torch.save(weights, folder / "qwen2/pytorch_model.bin")
    (folder / "qwen2/model.safetensors").unlink()
    mixture = AutoModelForCausalLM.from_pretrained(models("mixtral"), dtype=torch.bfloat16)
    mixture.save_pretrained(folder / "mixtral", max_shard_size="50KB")
    for state, family, lora in (("full-1", "qwen2", FULL), ("adapter-1", "mixtral", ADAPTER)):
        config = config_of({"model": str(folder / family), "lora": lora.model_dump()})
        policy = nudged(Policy, config, Runtime(config.model.name))
        checkpoints.save(Store(folder), state, {WEIGHTS: policy.trainable()}, {})
    return folder


@pytest.fixture(scope="module")
def lone(folder):
    return {case: run(folder, case) for case in RUNS}


@pytest.fixture(scope="module")
def ranks(folder, lone):
    tensors = {name: tensor + 1 for name, tensor in whole(lone["ppo"][1]).items()}
    checkpoints.save(Store(folder), "lone-1", {WEIGHTS: {"none": torch.zeros(1)}, TRAINING: tensors}, {})
    subprocess.run([sys.executable, "-m", "tests.support.on_mesh", folder], cwd=ROOT, check=True, timeout=600)
    return [torch.load(folder / f"rank{rank}") for rank in range(RANKS)]


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("case", STARTS)
def test_ranks_that_read_only_their_shards_start_from_a_lone_ranks_weights(folder, ranks, case):
    expected, _ = start(folder, case)
    for found, unread in (rank[case] for rank in ranks):
        assert unread
        assert_equal(found, expected)


@pytest.mark.parametrize("case", RUNS)
def test_two_copies_on_two_ranks_each_make_a_lone_ranks_updates(lone, ranks, case):
    (metrics, tensors), (expected_metrics, expected) = ranks[0][case], lone[case]
    assert metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-6)
    assert metrics["grad_norm"] > 0.01
    for owner in {name.partition(".")[0] for name in expected}:
        names = [name for name in expected if name.startswith(owner) and name.endswith(".exp_avg")]
        assert distance(*(torch.cat([own[name].flatten() for name in names]) for own in (tensors, expected))) < 1e-4
    for rank in ranks[1:]:
        assert_equal(rank[case][1], tensors)


def test_each_rank_of_a_copy_holds_half(ranks):
    name = "actor.model.model.embed_tokens.weight"
    for key in (name, f"{name}.exp_avg"):
        assert [rank["held"][key] for rank in ranks] == [133 * 32, 132 * 32] * 2


def test_checkpoints_pass_between_the_mesh_and_a_lone_rank(folder, lone, ranks):
    tensors = whole(lone["ppo"][1])
    for rank in ranks:
        assert_equal(rank["restored"], {name: tensor + 1 for name, tensor in tensors.items()})
    checkpoints.load(Store(folder), "mesh-1", WEIGHTS, tensors)
    assert_equal(tensors, ranks[0]["ppo"][1])


def test_all_ranks_learn_together_that_one_is_to_stop(ranks):
    assert [rank["polls"] for rank in ranks] == [[False, False, True, True]] * RANKS
