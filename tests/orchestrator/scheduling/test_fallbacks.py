"""Shared work depends on nothing particular to one trial, and one trial's fault does not fail the others."""

from dataclasses import replace
from itertools import permutations

import pytest

from curricle.cluster.failures import classify
from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.scheduling.fallbacks import ways_of
from curricle.scheduling.placement import assign
from curricle.scheduling.resources import Cluster, JobResult, Node
from curricle.scheduling.scheduler import ScheduledJob, Scheduler
from curricle.scheduling.sizing import GB, Sizer
from curricle.sweep.sweep_file import SweepFile
from curricle_trainers.runtime import SleepError

from tests.orchestrator.scheduling.examples import LARGE, NODE, SMALL, WARM, specs_of, stages_of
from tests.support.study import Study

ODD = {
    "resources": {"workers": 2, "cpus": 5, "stall_timeout": "1s", "retries": 0},
    "train": {"micro_batch_tokens": 7, "gradient_checkpointing": False},
    "rollout.cache_gb": 70,
}
SHARING = {
    "step 0": ({"lora": {"rank": 4, "targets": "nothing"}, "algorithm": "ppo"}, {}, 0),
    "warm start": (WARM | {"algorithm": "ppo", "lora.rank": 4}, WARM, 6),
    "end of a warm start": (WARM | {"algorithm": "ppo", "lora.rank": 4}, WARM, 0),
    "prefix": ({"capo.switch_step": 2}, {"capo.switch_step": 4}, 2),
}


def shared_job(settings, end, model=SMALL, cluster=NODE):
    (stage,) = (s for s in stages_of(specs_of(*settings)) if s.end == end and len(s.trials) == len(settings))
    stage.after = set()
    sizer = Sizer(cluster, 100)
    job = ScheduledJob.of(
        stage, ways_of(stage, lambda config: sizer.place(config, model, "vllm", "bfloat16")), sizer.fits
    )
    return job, Scheduler([job], cluster, lambda job: None)


def fail(scheduler, result):
    return scheduler.finish(*scheduler.release(), result)[0]


@pytest.mark.parametrize("kind", SHARING)
def test_shared_work_runs_as_if_the_odd_trial_were_not_there(kind):
    odd, plain, end = SHARING[kind]
    expected, _ = shared_job([odd, plain], end)
    for order in permutations([odd | ODD, plain]):
        job, _ = shared_job(order, end)
        config = job.stage.spec.config
        assert job.placement == expected.placement and job.placement.size.workers == 1
        assert (config.lora.rank, config.resources.stall_timeout, config.resources.retries) == (0, "30m", 3)
        assert end or config.algorithm.name == "zero_shot"


def test_settings_that_all_its_trials_have_are_kept():
    job, _ = shared_job([ODD, ODD | {"seed": 1, "resources": ODD["resources"] | {"retries": 1}}], 0)
    assert (job.placement.size.workers, job.placement.size.cpus, job.placement.runtime.micro_batch_tokens) == (
        2,
        5,
        7,
    )


def test_a_fast_path_that_one_trial_turns_off_is_off_in_what_it_shares():
    job, _ = shared_job([{"capo.switch_step": 2, "resources.turn_off": "sleep"}, {"capo.switch_step": 4}], 2, LARGE)
    assert job.placement.runtime.turned_off == ("sleep",) and not job.placement.runtime.engine_sleeps


def test_a_job_that_only_samples_from_a_trained_state_takes_no_trainers_gpus():
    job, _ = shared_job([{"algorithm": "ppo", "train.max_steps": 2}], 2, LARGE)
    sizer, stage = Sizer(NODE, 100), replace(job.stage, start=2)
    way = ways_of(stage, lambda config: sizer.place(config, LARGE, "vllm", "bfloat16"))[0]
    assert way.placement.size.gpus <= 1 and job.placement.size.gpus == 8 and way.spec.config.algorithm.name == "ppo"


def test_a_job_whose_engine_cannot_sleep_is_sized_again_for_one_that_stays_awake(tiny, tmp_path):
    study = Study(tmp_path, tiny, {"rollout.engine": "vllm", "resources.gpus": 1}, {"seed": [0]})
    sweep = make_sweep(SweepFile.read(study.file, ()))
    stages = [stage for stage in stages_of(sweep.specs.values()) if stage.end]
    stages[0].after = set()
    node = Node("one", 16, 200 * GB, 1, 80 * GB, engines=frozenset({"vllm"}))
    scheduler, _ = assign(Folder.create(study.out), sweep, stages, Cluster.of([node], attached=False))
    (job,) = scheduler.release()
    assert job.placement.runtime.engine_sleeps
    failed, message = scheduler.finish(job, classify(SleepError("no memory was freed"), tmp_path, "rank0"))
    assert not failed and "sleep failed its check (no memory was freed), so the engine stays awake" in message
    assert scheduler.release() == [job] and not job.placement.runtime.engine_sleeps and job.placement.engine_fraction


def test_a_lora_sweep_is_evaluated_on_a_gpu_too_small_for_float32_weights():
    lora = {"lora.rank": 8, "train.micro_batch_tokens": 512}
    job, _ = shared_job([lora, lora | {"seed": 1}], 0, LARGE, Cluster(16, 500 * GB, 1, 48 * GB))
    assert job.placement.memory < 0.9 * 48 * GB


@pytest.mark.parametrize("kind", ["out_of_memory", "crash"])
def test_a_trial_fails_only_once_the_shared_stage_has_failed_with_its_own_settings(kind):
    settings = [{"capo.switch_step": 2, "resources.workers": 2}, {"capo.switch_step": 4, "resources.workers": 4}]
    (first, second), (job, scheduler) = specs_of(*settings), shared_job(settings, 2)
    tried = []
    while scheduler.waiting:
        tried.append((job.placement.size.workers, fail(scheduler, JobResult(kind))))
    assert tried == [(1, set())] * (4 if kind == "crash" else 1) + [(2, {first.id}), (4, {second.id})]


def test_an_error_with_the_common_settings_is_not_tried_again():
    _, scheduler = shared_job([{"capo.switch_step": 2} | ODD, {"capo.switch_step": 4}], 2)
    assert len(fail(scheduler, JobResult("error"))) == 2


@pytest.mark.parametrize(("kind", "tries"), [("out_of_memory", 1), ("crash", 4)])
def test_an_evaluation_that_hangs_or_exhausts_memory_fails_only_the_trials_that_want_it(kind, tries):
    own = {"capo.switch_step": 2, "eval": {"every": 1, "max_tokens": 5}}
    (spec,), (job, scheduler) = specs_of(own), shared_job([own, {"capo.switch_step": 4}], 2)
    failed = [fail(scheduler, JobResult(kind, evaluation=spec.evaluations[0].key)) for _ in range(tries)]
    assert failed[-1] == {spec.id} and scheduler.release() == [job] and not job.crashes


def test_a_job_that_only_samples_is_sized_as_such_after_running_out_of_memory_too(tiny, tmp_path):
    def after_failure(algorithm, start):
        settings = {"algorithm.name": algorithm, "rollout.engine": "vllm", "resources.gpus": 1}
        study = Study(tmp_path / f"{algorithm}{start}", tiny, settings | {"train.max_steps": 2}, {"seed": [0]})
        sweep = make_sweep(SweepFile.read(study.file, ()))
        (stage,) = (replace(own, start=start, after=set()) for own in stages_of(sweep.specs.values()) if own.end)
        node = Node("one", 16, 200 * GB, 1, 80 * GB, engines=frozenset({"vllm"}))
        scheduler, _ = assign(Folder.create(study.out), sweep, [stage], Cluster.of([node], attached=False))
        fail(scheduler, JobResult("out_of_memory"))
        return [job.placement.memory for job in scheduler.waiting]

    assert after_failure("ppo", 2) == after_failure("grpo", 2) != after_failure("ppo", 0)
