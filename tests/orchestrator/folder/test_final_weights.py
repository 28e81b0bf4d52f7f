"""`checkpoint.final: weights` saves disk, and costs only a replay to whoever later trains longer."""

import pytest

import curricle
from curricle.planning.stages import Target, build_stage_tree
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import files_of

from tests.support.inline import inline
from tests.support.lab import toy_spec
from tests.support.study import Study

BASE = {"algorithm": "sft", "checkpoint.final": "weights"}


@pytest.fixture(autouse=True)
def jobs():
    with inline(isolate=False) as done:
        yield done


@pytest.fixture
def study(tmp_path, tiny):
    return Study(tmp_path, tiny, BASE, {"train.max_steps": [2, 4]})


@pytest.fixture(scope="module")
def expected(tmp_path_factory, tiny):
    """The results of the same trials with their optimisers kept."""
    whole = Study(tmp_path_factory.mktemp("whole"), tiny, {"algorithm": "sft"}, {"train.max_steps": [2, 4]})
    with inline(isolate=False):
        run(whole)
    return whole.results()


def run(study, *overrides, **options):
    assert curricle.run(study.file, overrides, out=study.out, **options).exit_status == 0


def kept(study):
    """Returns the parts that each checkpoint has, by step."""
    store = study.folder.store
    return {
        int(state.partition("-")[2]): [part for part in (WEIGHTS, TRAINING) if store.verify(state, part)]
        for state in store.checkpoint_states()
    }


def test_an_end_has_optimisers_only_while_another_trial_needs_them(study, jobs, expected):
    run(study, where=["train.max_steps=2"])
    assert kept(study) == {2: [WEIGHTS, TRAINING]}
    run(study)
    assert kept(study) == {2: [WEIGHTS], 4: [WEIGHTS]} and jobs.steps == 4 and study.results() == expected
    longer = max(study.folder.trials(), key=lambda trial: trial.steps)
    assert not files_of(study.folder.store.checkpoint(longer.history.final), TRAINING), "they were written"
    assert curricle.clean(study.out) == 0
    run(study, "base.dataset.eval_size=3")
    curricle.save_model(study.out, study.root / "model", where=[f"trial={longer.id}"])
    curricle.pack(study.out, study.root / "pack")
    assert jobs.steps == 4 and {trial.state for trial in curricle.status(study.root / "pack")} == {"done"}


def test_a_stopped_trial_keeps_its_optimiser(study, expected):
    with inline(stop_after=3, isolate=False) as jobs:
        assert curricle.run(study.file, out=study.out).stopped
        assert kept(study)[3] == [WEIGHTS, TRAINING]
        curricle.resume(study.out)
    assert jobs.steps == 4 and kept(study) == {2: [WEIGHTS], 4: [WEIGHTS]} and study.results() == expected


def test_training_longer_replays_and_says_so_and_the_weights_stay(study, jobs, expected, capsys):
    run(study, "grid.train.max_steps=[2]", "base.checkpoint.every=1")
    store, (short,) = study.folder.store, study.folder.trials()
    marker = store.checkpoint(short.history.final)
    run(study, "base.checkpoint.every=1")
    assert "steps 1 to 2 are trained again" in capsys.readouterr().err
    assert jobs.steps == 2 + 4 and store.checkpoint(short.history.final) == marker and study.results() == expected


def test_a_finished_trial_is_scored_on_its_stored_weights_and_not_on_a_replay(study, jobs):
    run(study, "grid.train.max_steps=[2]")
    jobs.orders.clear()
    run(study, "base.dataset.eval_size=3", "base.eval.every=2")
    assert {(order.job.end, *order.job.evaluations) for order in jobs.orders} == {(0, 0), (2, 2), (4, 4)}


def test_extensions_that_part_where_only_weights_are_kept_share_their_replay(study, jobs):
    run(study, "grid.train.max_steps=[4]")
    model = study.folder.trials()[0].config["model"]["name"]
    longer = [toy_spec(model, BASE | {"train.max_steps": 4, "extend": [{"steps": 6, "lr": lr}]}) for lr in (0.1, 0.2)]
    assert longer[0].history.state(4) == study.folder.trials()[0].history.final
    stages = build_stage_tree([Target.whole(spec) for spec in longer], study.folder.store)
    assert [(stage.start, stage.end, stage.replayed) for stage in stages] == [(0, 3, 4), (3, 6, 0), (3, 6, 0)]


def test_a_folder_that_gains_the_setting_loses_nothing_until_it_is_cleaned(study, jobs):
    run(study, "base.checkpoint.final=all")
    before = study.trials()
    run(study, "grid.train.max_steps=[2, 4, 5]")
    assert {trial.id for trial in before.values()} < {trial.id for trial in study.trials().values()}
    assert jobs.steps == 5 and kept(study) == {2: [WEIGHTS, TRAINING], 4: [WEIGHTS, TRAINING], 5: [WEIGHTS]}
    curricle.clean(study.out)
    assert kept(study) == {2: [WEIGHTS], 4: [WEIGHTS], 5: [WEIGHTS]}


@pytest.mark.parametrize("other", ["weights", "all"])
def test_a_warm_start_keeps_its_optimiser_if_any_trial_that_ends_there_does(tmp_path, tiny, other):
    base = {"checkpoint.final": "weights", "train.max_steps": 1, "warm_start.train": {"max_steps": 2}}
    rules = [{"when": {"algorithm": "grpo"}, "set": {"checkpoint.final": other}}]
    study = Study(tmp_path, tiny, base, {"algorithm": ["ppo", "grpo"]}, rules=rules)
    run(study)
    store, (ppo, grpo) = study.folder.store, study.folder.trials()
    states = ppo.history.final, ppo.warm_history.final, grpo.history.final
    assert ppo.warm_history == grpo.warm_history and all(store.verify(state, WEIGHTS) for state in states)
    assert [store.verify(state, TRAINING) for state in states] == [False, other == "all", other == "all"]
