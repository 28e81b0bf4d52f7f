"""How the papers' jobs are sized for GPUs, and what a job gives up as memory runs short."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from benchmarks.trace.models import MODELS

import curricle
from curricle.execution.options import RunOptions
from curricle.execution.runner import _within_limits
from curricle.planning.hub import ModelInfo
from curricle.scheduling.fitting import CACHE_STEP, Fitter
from curricle.scheduling.gpus import parse_gpus
from curricle.scheduling.resources import Cluster, Node
from curricle.scheduling.sizing import GB, Sizer
from curricle_trainers.models.sizes import count_together

from tests.orchestrator.scheduling.examples import LARGE, SMALL
from tests.support.lab import config_of

GEMMA = ModelInfo("gemma", None, MODELS["google/gemma-2-9b-it"])
MEDIUM = ModelInfo("medium", None, MODELS["Qwen/Qwen3-1.7B"])
GRPO = {"algorithm": {"name": "grpo", "group_size": 16, "kl_coef": 0.001}, "rollout.max_tokens": 1024}
PPO = {"algorithm": {"name": "ppo", "kl_coef": 0.001}, "rollout.max_tokens": 1024}


def cluster_of(gpus, host_gb=None):
    nodes = parse_gpus(gpus).cluster().nodes
    return Cluster.of([replace(node, memory=host_gb * GB) if host_gb else node for node in nodes], attached=False)


class Job:
    """A job as the sizer places it."""

    def __init__(self, model, gpus, *settings, host_gb=None, trials=100, engine="vllm"):
        self.model, self.config = model, config_of({"model": model.path}, *settings)
        self.cluster = cluster_of(gpus, host_gb)
        self.sizer = Sizer(self.cluster, trials)
        self.placement = self.sizer.place(self.config, model, engine, "bfloat16")
        self.size, self.runtime = self.placement.size, self.placement.runtime
        self.fits = self.sizer.fits(self.placement)

    def would_fit(self, **changes):
        fitter = Fitter(self.config, self.model.shape, self.size, self.cluster.gpu_memory)
        return fitter.fits(replace(self.runtime, **changes))

    def retries(self):
        """Returns its placement, and each that follows while it runs out of memory."""
        tried = [self.placement]
        while following := self.sizer.after_oom(tried[-1], self.config, self.model):
            tried.append(following)
            assert len(tried) < 50
        return tried


@pytest.mark.parametrize("gpus", ["8x79.6GB", "2x8x79.6GB"])  # an H100's 80 GB, as its driver counts them
@pytest.mark.parametrize("sweep", ["capo_math", "curriculum_limits"])
def test_every_job_of_the_papers_fits_one_node_with_micro_batches_of_4096_tokens(tmp_path, sweep, gpus):
    names = [name for name in MODELS if ("Math" in name) == (sweep == "capo_math")]
    count_together(MODELS.values())
    for name in names:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").write_text(json.dumps(MODELS[name]))
    models = "grid.model=" + json.dumps([str(tmp_path / name) for name in names])
    jobs = curricle.plan(sweep, [models], gpus=gpus).forecast["jobs"]
    assert len(jobs) > 8 * len(names)
    assert [job for job in jobs if not job["fits"] or job["micro_batch_tokens"] < 4096 or job["gpus"] > 8] == []


def test_7b_grpo_fits_eight_gpus_of_40_gb_with_an_engine_that_sleeps():
    job = Job(LARGE, "8x40GB", GRPO)
    assert job.fits and job.runtime.micro_batch_tokens >= 4096
    assert job.runtime.engine_sleeps and not job.would_fit(engine_sleeps=False)


@pytest.mark.parametrize(
    ("model", "settings", "engine"),
    [
        (SMALL, {"resources.gpus": 0.5}, "vllm"),
        (MEDIUM, {"resources.turn_off": ["sleep"]}, "vllm"),
        (MEDIUM, {"resources.rollout_workers": 1}, "vllm"),
        (MEDIUM, {"algorithm": "zero_shot", "resources.gpus": 1}, "vllm"),
        (MEDIUM, {}, "torch"),
    ],
)
def test_an_engine_sleeps_only_if_it_can_and_takes_turns_with_a_trainer_on_a_whole_gpu(model, settings, engine):
    assert not Job(model, "8x80GB", settings, engine=engine).runtime.engine_sleeps


def test_a_sleeping_engine_leaves_its_memory_to_the_trainers_allocator():
    asleep, awake = (Job(MEDIUM, "1x80GB", {"resources.turn_off": off}) for off in ([], ["sleep"]))
    assert asleep.placement.engine_fraction < 0.05 and asleep.runtime.cache_bytes > awake.runtime.cache_bytes
    assert awake.placement.engine_fraction * 80 * GB > awake.runtime.cache_bytes


def test_spare_memory_goes_to_speed():
    job = Job(MEDIUM, "1x80GB", GRPO)
    assert not job.runtime.gradient_checkpointing and job.runtime.micro_batch_tokens >= 8192
    assert job.fits and not job.would_fit(cache_bytes=job.runtime.cache_bytes + CACHE_STEP)
    assert Job(MEDIUM, "1xH200", GRPO).runtime.micro_batch_tokens > job.runtime.micro_batch_tokens


@pytest.mark.parametrize("model", [MEDIUM, LARGE, GEMMA])
def test_checkpointing_and_offload_are_used_only_by_a_job_that_would_not_fit_without(model):
    jobs = [Job(model, f"{n}x{gb}GB", own) for n in (1, 2, 8) for gb in (24, 40, 80, 140) for own in (GRPO, PPO)]
    fitting = [job for job in jobs if job.fits]
    for job in fitting:
        if job.runtime.gradient_checkpointing and job.runtime.micro_batch_tokens >= 4096:
            assert not job.would_fit(gradient_checkpointing=False, micro_batch_tokens=4096)
        if job.runtime.offload:
            assert job.size.gpus == job.cluster.gpus
            least = {"micro_batch_tokens": min(4096, job.runtime.micro_batch_tokens), "gradient_checkpointing": True}
            assert not job.would_fit(offload=(), cache_bytes=job.cluster.gpu_memory // 10, **least)
    assert {job.runtime.gradient_checkpointing for job in fitting} == {False, True}
    assert {bool(job.runtime.offload) for job in fitting} == {False, True}


def test_settings_overrule_the_sizer():
    train = {"micro_batch_tokens": 700, "gradient_checkpointing": True}
    runtime = Job(MEDIUM, "8x80GB", {"train": train, "rollout.cache_gb": 3, "resources.offload": ["optimizer"]}).runtime
    assert (runtime.micro_batch_tokens, runtime.gradient_checkpointing) == (700, True)
    assert (runtime.cache_bytes, runtime.offload) == (3 * GB, ("optimizer",))
    assert Job(LARGE, "2x80GB", PPO).fits and not Job(LARGE, "2x80GB", PPO, {"resources.offload": []}).fits


def test_offload_needs_the_host_memory_and_takes_its_part_of_the_cores():
    job = Job(LARGE, "2x80GB", PPO, host_gb=200)
    assert job.fits and "optimizer" in job.runtime.offload
    assert 2 * 8 * LARGE.shape.parameters < job.placement.host_memory < 200 * GB
    assert not Job(LARGE, "2x80GB", PPO, host_gb=100).fits
    many = Job(MEDIUM, "8x80GB", {"resources.offload": ["optimizer"]}, host_gb=100)
    assert many.size.gpus == 1 and many.cluster.cpus // many.size.cpus * many.placement.host_memory <= 100 * GB


@pytest.mark.parametrize(("model", "gpus"), [(LARGE, "2x8x80GB"), (GEMMA, "2x8x80GB"), (LARGE, "2x8x40GB")])
@pytest.mark.parametrize("trials", [1, 100])
def test_a_job_that_fits_one_node_is_held_to_one(model, gpus, trials):
    job = Job(model, gpus, PPO, trials=trials)
    assert job.fits and 1 < job.size.gpus <= 8 and job.size.one_node and not job.runtime.shard_ranks


def test_beyond_a_node_each_holds_a_copy_unless_that_does_not_fit():
    copies = Job(LARGE, "2x8x80GB", PPO, {"resources.workers": 16})
    assert copies.fits and copies.runtime.shard_ranks == 8 and not copies.size.one_node
    spread = Job(GEMMA, "8x1x80GB", PPO, {"resources.offload": []})
    assert spread.fits and spread.size.workers > 1 and not (spread.runtime.shard_ranks or spread.size.one_node)


def test_a_job_that_fits_nowhere_takes_no_cut_that_saves_nothing():
    job = Job(GEMMA, "1x24GB", GRPO, {"resources.offload": []})
    assert not job.fits and job.runtime.micro_batch_tokens == 1024 + 1024
    assert Job(LARGE, "1x24GB", {"algorithm": "zero_shot"}).runtime.offload == ()


@pytest.mark.parametrize(("model", "settings"), [(SMALL, {"resources.gpus": 0.25}), (MEDIUM, GRPO), (LARGE, PPO)])
def test_each_retry_after_running_out_of_memory_needs_less_or_has_more(model, settings):
    tried = Job(model, "8x80GB", settings).retries()
    assert len(tried) > 3 and tried[-1].runtime.offload and tried[-1].size.gpus == (1 if model is SMALL else 8)
    for before, after in pairwise(tried):
        assert after.runtime.micro_batch_tokens >= 1024 + 1024
        assert after.size.gpus > before.size.gpus or after.memory <= before.memory
        assert after.size.gpus >= before.size.gpus and after.runtime.cache_bytes <= before.runtime.cache_bytes


def test_on_cpus_retries_quarter_the_micro_batch_down_to_one_short_sequence():
    config, sizer = config_of({"model": "small", "rollout.max_tokens": 16}), Sizer(Cluster(4, 64 * GB), 1)
    placement, tried = sizer.place(config, SMALL, "torch", "float32"), []
    while placement:
        tried.append(placement.runtime.micro_batch_tokens)
        placement = sizer.after_oom(placement, config, SMALL)
    assert tried[1] == tried[0] // 4 and tried[-1] == 64 + 16


@pytest.mark.parametrize("model", [SMALL, MEDIUM, LARGE])
def test_a_resumed_job_computes_as_before_though_the_hosts_free_memory_differs(model):
    first, resumed = (Job(model, "8x80GB", PPO, host_gb=free) for free in (1000, 400))
    assert (first.size.workers, first.size.gpus, first.runtime) == (
        resumed.size.workers,
        resumed.size.gpus,
        resumed.runtime,
    )


@pytest.mark.parametrize(
    ("gpus", "expected"), [("2x8x80GB", (8, True)), ("16x80GB", (8, False)), ("4x4x80GB", (4, True))]
)
def test_on_a_cluster_with_no_nodes_yet_a_job_keeps_to_one_if_their_size_is_stated(gpus, expected):
    head = Cluster.of([Node("head", 0, 8 * GB)], attached=True)
    cluster = _within_limits(head, RunOptions(cpus=256, gpus=gpus))
    size = Sizer(cluster, 100).place(config_of({"model": LARGE.path}, PPO), LARGE, "vllm", "bfloat16").size
    assert (size.gpus, size.one_node) == expected
