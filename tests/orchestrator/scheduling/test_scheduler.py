import json

import pytest

from curricle.planning.hub import describe
from curricle.scheduling.resources import Cluster, JobResources, JobResult, Node
from curricle.scheduling.scheduler import QUEUE, ScheduledJob, Scheduler
from curricle.scheduling.sizing import GB, Placement, Sizer
from curricle_datasets.core.errors import InputError
from curricle_trainers.runtime import Runtime

from tests.orchestrator.scheduling.examples import LARGE, NODE, QWEN25_7B, SMALL, SMOLLM2_135M, specs_of, stages_of
from tests.support.lab import config_of


def place(model, settings=None, trials=100, cluster=NODE):
    return Sizer(cluster, trials).place(config_of({"model": model.path}, settings or {}), model, "vllm", "bfloat16")


def scheduler_of(stages, *gpus, after_oom=lambda job: None):
    jobs = [
        ScheduledJob(s, Placement(JobResources(1, 0, 1, g), Runtime("m"), 3 * GB))
        for s, g in zip(stages, gpus, strict=True)
    ]
    return Scheduler(jobs, Cluster(8, GB, 2), after_oom), jobs


def training(*settings):
    return [stage for stage in stages_of(specs_of(*settings)) if stage.end]


@pytest.mark.parametrize(("config", "parameters"), [(SMOLLM2_135M, 134.5e6), (QWEN25_7B, 7.61e9)])
def test_sizes_read_from_a_config_give_the_published_parameter_counts(config, parameters, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert describe(str(tmp_path), None).shape.parameters == pytest.approx(parameters, rel=0.002)


def test_small_models_share_a_gpu_and_large_ones_are_sharded():
    small, large = place(SMALL), place(LARGE)
    assert small.size.gpus <= 0.25 and small.memory < small.size.gpus * 80 * GB
    assert small.runtime.cache_bytes >= small.size.gpus * 20 * GB
    assert large.size.gpus == large.size.workers >= 4 and large.memory < 80 * GB
    assert place(LARGE, {"lora.rank": 32}).size.workers == 1


def test_a_gpu_is_not_split_when_no_other_trial_could_use_it():
    assert place(SMALL, trials=8).size.gpus == 1


def test_cores_are_divided_among_the_trials():
    cores = [place(SMALL, trials=n, cluster=Cluster(16, 1000 * GB)).size.cpus for n in (1, 4, 100)]
    assert cores == [16, 4, 1]


@pytest.mark.parametrize(("cpus", "memory"), [(16, 96), (8, 48), (64, 100), (3, 20)])
def test_the_jobs_that_fit_a_machines_cores_fit_its_memory(cpus, memory):
    placement = place(SMALL, cluster=Cluster(cpus, memory * GB))
    assert memory * GB / 3 < cpus // placement.size.cpus * placement.memory <= memory * GB


def test_a_job_with_engines_of_its_own_leaves_their_nodes_cores_alone():
    cluster = Cluster.of([Node("a", 16, 500 * GB, 2, 80 * GB)] * 3, attached=True)
    size = place(SMALL, {"resources": {"workers": 4, "rollout_workers": 2}}, cluster=cluster).size
    assert size.bundles() == [{"CPU": 8, "GPU": 1}] * 4 + [{"GPU": 1}] * 2


def test_a_job_larger_than_the_cluster_is_refused_with_both_sizes():
    with pytest.raises(InputError, match="needs 64 CPUs and 16 GPUs, and the cluster has 64 CPUs and 8 GPUs"):
        place(LARGE, {"resources.workers": 16})


def test_a_rank_never_asks_for_more_cores_than_a_node_has():
    head, worker = Node("head", 0, GB), Node("worker", 8, 100 * GB)
    empty = Cluster(64, 1000 * GB, nodes=(head,), attached=True)
    assert place(SMALL, trials=2, cluster=empty).size.cpus == 1
    assert place(SMALL, {"resources.cpus": 12}, cluster=empty).size.cpus == 12
    two = Cluster.of([head, worker, worker], attached=True)
    assert place(SMALL, {"resources": {"cpus": 12, "workers": 2}}, cluster=two).size.cpus == 12
    with pytest.raises(InputError, match="a rank would need 12 CPUs, and the largest node has 8"):
        place(SMALL, {"resources.cpus": 12}, cluster=two)


def test_small_jobs_do_not_pass_a_large_one_that_waits():
    scheduler, (first, large, small) = scheduler_of(training(*({"seed": seed} for seed in range(3))), 1, 2, 0.5)
    assert scheduler.release() == [first]
    scheduler.finish(first, JobResult("done"))
    assert scheduler.release() == [large]
    scheduler.finish(large, JobResult("done"))
    assert scheduler.release() == [small]


def test_nor_do_they_while_its_gpu_is_in_halves():
    stages = training(*({"seed": seed} for seed in range(6)))
    scheduler, (*halves, whole, small) = scheduler_of(stages, 0.5, 0.5, 0.5, 0.5, 1, 0.5)
    assert scheduler.release() == halves
    for job in halves[:2]:
        scheduler.finish(job, JobResult("done"))
    assert scheduler.release() == [whole] and not whole.placed
    scheduler.finish(halves[2], JobResult("done"))
    assert not scheduler.release()
    whole.placed = True
    assert scheduler.release() == [small]


def test_among_different_gpus_a_job_takes_any_unless_only_the_larger_holds_it():
    nodes = [Node("a", 16, 500 * GB, 2, 24 * GB, "L4"), Node("b", 64, 500 * GB, 8, 80 * GB, "H100")]
    small, large = (place(model, cluster=Cluster.of(nodes, attached=True)) for model in (SMALL, LARGE))
    assert small.size.card is None and small.memory < small.size.gpus * 24 * GB
    assert large.size.card == "H100" and all("H100" in bundle for bundle in large.size.bundles())


def test_on_a_cluster_jobs_queue_beyond_its_present_size_up_to_any_cap():
    stages = training(*({"seed": seed} for seed in range(30)))

    def attached(cap):
        jobs = [ScheduledJob(stage, Placement(JobResources(1, 0, 1, 1), Runtime("m"), GB)) for stage in stages]
        return Scheduler(jobs, Cluster(1, GB, 1, attached=True), lambda job: None, cap)

    scheduler = attached(None)
    queued = scheduler.release()
    assert len(queued) == QUEUE and not scheduler.release()
    queued[0].placed = True
    assert len(scheduler.release()) == 1 and len(attached(3).release()) == 3


def test_a_crash_is_retried_a_few_times_and_then_fails_all_that_wait_for_it():
    scheduler, (trunk, *_) = scheduler_of(training({"capo.switch_step": 2}, {"capo.switch_step": 4}), 1, 1, 1)
    for _ in range(3):
        assert scheduler.release() == [trunk] and scheduler.finish(trunk, JobResult("crash", "died"))[0] == set()
    failed, message = scheduler.finish(*scheduler.release(), JobResult("crash", "died"))
    assert (len(failed), message, scheduler.waiting) == (2, "died (tried 4 times)", [])


def test_a_failed_evaluation_fails_only_the_trials_that_want_it():
    own = {"capo.switch_step": 2, "eval": {"every": 1, "max_tokens": 5}}
    stages = training(own, {"capo.switch_step": 4})
    scheduler, (trunk, *_) = scheduler_of(stages, 1, 1, 1)
    spec = specs_of(own)[0]
    failed, _ = scheduler.finish(*scheduler.release(), JobResult("error", evaluation=spec.evaluations[0].key))
    assert failed == {spec.id} and scheduler.release() == [trunk] and not trunk.stage.evaluations


def test_nor_does_it_fail_the_others_when_a_job_that_they_share_has_started_with_it():
    own = {"capo.switch_step": 2, "eval": {"every": 1, "max_tokens": 5}}
    stages = stages_of(specs_of(own, {"capo.switch_step": 4}))
    scheduler, _ = scheduler_of(stages, *[0.25] * len(stages))
    spec, started = specs_of(own)[0], scheduler.release()
    error = JobResult("error", evaluation=spec.evaluations[0].key)
    first, trunk = sorted((job for job in started if error.evaluation in job.asked), key=lambda job: job.stage.end)
    assert [scheduler.finish(job, error)[0] for job in (first, trunk)] == [{spec.id}, set()]
    assert trunk in scheduler.release() and not trunk.asked


def test_memory_that_nothing_cures_fails_with_the_sizes():
    scheduler, _ = scheduler_of(training({}), 1)
    failed, message = scheduler.finish(*scheduler.release(), JobResult("out_of_memory", "Tried to allocate 9 GiB"))
    assert failed and all(part in message for part in ("1 GPUs", "1024 tokens", "3.0 GB", "9 GiB"))


def test_a_job_whose_trials_have_failed_elsewhere_is_not_tried_again():
    scheduler, _ = scheduler_of(stages_of(specs_of({})), 1, 1)
    evaluation, training = scheduler.release()
    assert scheduler.finish(evaluation, JobResult("error"))[0]
    assert not scheduler.finish(training, JobResult("error"))[0] and not scheduler.waiting
