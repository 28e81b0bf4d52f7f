"""Against a real vLLM. `make test-vllm` builds one for the CPU."""

import os
import re
import subprocess
import sys

import pytest
import torch

import curricle
from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime

from tests.conftest import ROOT
from tests.support.generation import STOPS, generate
from tests.support.lab import config_of, nudged
from tests.support.study import Study

pytestmark = pytest.mark.vllm

# Over two cache blocks, with a beginning in common, so that a stale prefix cache would be used.
PROMPTS = [(1, *(5 + i * 7 % 250 for i in range(270)), *range(9 + n, 20 + 3 * n)) for n in range(4)]
REQUESTS = [Request(i, prompt, seed=1000 * i, max_tokens=24) for i, prompt in enumerate(PROMPTS)]


@pytest.fixture(scope="module")
def runtime(models):
    return Runtime(models("qwen3"), engine="vllm", cache_bytes=2**27)


@pytest.fixture(scope="module")
def engine(runtime):
    os.environ.update(CPU)
    return start_engine(runtime)


def test_greedy_output_equals_the_torch_engines(engine, runtime):
    ours, theirs = (
        generate(e, REQUESTS, Sampling(0, 1, STOPS)) for e in (start_engine(Runtime(runtime.model)), engine)
    )
    assert [(c.tokens, c.truncated) for c in ours] == [(c.tokens, c.truncated) for c in theirs]


@pytest.mark.parametrize(("rank", "temperature", "top_p"), [(0, 1.0, 1.0), (4, 1.0, 1.0), (0, 0.7, 0.7)])
def test_after_an_update_log_probs_agree_with_the_trainers(engine, runtime, rank, temperature, top_p):
    sampling = Sampling(temperature, top_p, STOPS)
    policy = nudged(Policy, config_of({"model": runtime.model, "lora.rank": rank}), runtime)

    def gap():
        found = generate(engine, REQUESTS, sampling)
        expected = policy(PROMPTS, [c.tokens for c in found], temperature, top_p).top_p_logprobs
        return (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max().item()

    engine.load_weights(policy.weights(), "before")
    assert gap() < 1e-3
    with torch.no_grad():
        for parameter in policy.trainable().values():
            parameter += 0.05 * torch.randn_like(parameter)
    assert gap() > 0.05
    engine.load_weights(policy.weights(frozen=False), "after")
    print(f"largest gap {gap():.1e}")
    assert gap() < 1e-3 and generate(engine, REQUESTS, sampling)[0].version == "after"


@pytest.mark.parametrize("rank", [0, 4])
def test_the_policys_weights_restore_all_that_sleep_discards(engine, runtime, rank):
    policy = nudged(Policy, config_of({"model": runtime.model, "lora.rank": rank}), runtime)
    # On CPUs, vLLM's sleep keeps the weights that it would discard on a GPU.
    engine._llm.apply_model(lambda model: [weight.data.fill_(torch.nan) for weight in model.parameters()])
    engine.sleep()
    with pytest.raises(RuntimeError, match="asleep"):
        generate(engine, REQUESTS, Sampling(1.0, 1.0, STOPS))
    for weight in policy.weights():  # the smallest of buckets, which part the matrices that vLLM fuses
        engine.load_weights([weight], "woken")
    found = generate(engine, REQUESTS, Sampling(1.0, 1.0, STOPS))
    expected = policy(PROMPTS, [c.tokens for c in found]).logprobs
    assert (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max() < 1e-3


def test_a_sweep_runs_on_two_ranks_and_vllm_loads_what_it_saves(tmp_path, runtime):
    base = {"rollout": {"engine": "vllm", "cache_gb": 0.125}, "resources": {"workers": 2, "cpus": 2}}
    study = Study(
        tmp_path, runtime.model, base | {"train.max_steps": 12, "algorithm.group_size": 8}, {"lora.rank": [0, 4]}
    )
    study.run("--cpus", 2)
    study.assert_mlflow_is_whole()
    for ((_, metrics),) in study.mlflow().values():
        assert max(gap for _, gap in metrics["train/logprob_gap"]) < 1e-3
    rewards = study.mlflow()[study.trials()["lora.rank=0"].id][0][1]["train/reward"]
    assert rewards[-1][1] > rewards[0][1] + 0.1
    engines = [log for name in ("engine0", "engine1") for log in study.logs(name=name)]
    assert len(engines) == 6 and len({re.search(r"Process \d+", log)[0] for log in engines}) == 2

    for name, adapter in (("merged", False), ("adapter", True)):
        curricle.save_model(study.out, tmp_path / name, where=["lora.rank=4"], adapter=adapter)
    script = [sys.executable, "-c", LOAD_BOTH, runtime.model, tmp_path / "merged", tmp_path / "adapter"]
    subprocess.run(script, check=True, env=os.environ | CPU)


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl"])
def test_log_probs_with_images_agree_with_the_trainers_after_an_update(models, family):
    """A process holds one vLLM."""
    subprocess.run(
        [sys.executable, "-m", "tests.support.vllm_images", models(family)], check=True, env=os.environ | CPU, cwd=ROOT
    )


# SmolVLM earns nothing from GUI-R1's reward at first, so a group's samples would all have an advantage of 0.
SHAPED = """
from dataclasses import replace
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.gui import GUI
from curricle_datasets.core.registry import FROM_PLUGIN

def grade(completion, answer, truncated):
    own = GUI.grade(completion, answer, truncated)
    return replace(own, reward=own.reward + len(set(completion)) / 100)

GRADERS.add("shaped", replace(GUI, grade=grade), FROM_PLUGIN)
"""


@pytest.mark.parametrize("name", ["torch", "vllm"])
def test_smolvlm_trains_on_screens_with_and_without_capo(tmp_path, name):
    base = {
        "dataset": {"name": "find_control", "grader": "shaped", "train_levels": 1, "eval_levels": 1, "eval_size": 1},
        "prompt.max_pixels": 512 * 512,
        "lora.rank": 4,
        "train": {"lr": 1e-3, "batch_size": 1, "max_steps": 2},
        "rollout": {"engine": name, "cache_gb": 0.25},
        "resources.cpus": 2,
    }
    study = Study(tmp_path, "HuggingFaceTB/SmolVLM-256M-Instruct", base, {"capo.switch": [0, 0.5]}, SHAPED)
    study.run("--cpus", 2)
    study.assert_mlflow_is_whole()
    store, trials = study.folder.store, study.trials().values()
    plain, capo = ([store.step(trial.history.state(step))["metrics"] for step in (1, 2)] for trial in trials)
    print(f"{name}: gaps {[step['logprob_gap'] for step in plain + capo]}")
    # The second step's samples come from weights that the first has changed, in the tower too.
    assert all(step["grad_norm"] > 0 and 0 < step["logprob_gap"] < 1e-3 for step in plain + capo)
    assert 0 < capo[0]["capo_kept_share"] < plain[0]["capo_kept_share"] == capo[1]["capo_kept_share"] == 1
    assert len(list((study.out / "images").iterdir())) == 1


CPU = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
CPU |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
LOAD_BOTH = """
import sys
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

base, merged, adapter = sys.argv[1:]
options = dict(dtype="float32", enforce_eager=True, kv_cache_memory_bytes=2**27, gpu_memory_utilization=0.05)

greedy = SamplingParams(temperature=0, max_tokens=4, logprobs=0)
first = LLM(merged, **options).generate("12 7", greedy)[0].outputs[0]
llm = LLM(base, enable_lora=True, **options)
requests = None, LoRARequest("a", 1, adapter)
plain, adapted = (llm.generate("12 7", greedy, lora_request=r)[0].outputs[0] for r in requests)
gaps = [abs(output.cumulative_logprob - first.cumulative_logprob) for output in (adapted, plain)]
assert gaps[0] < 1e-3 < gaps[1], gaps
"""
