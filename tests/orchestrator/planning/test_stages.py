import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from curricle.planning import stages as planner
from curricle_trainers.storage.files import write_json
from curricle_trainers.storage.layout import MARKER, PART_INDEX, TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.spec import SpecBuilder

from tests.support.lab import config_of

BASE = {"model": "m", "dataset": {"train_levels": "1-3", "train_size": 8}, "train.batch_size": 4}
ATTEMPT = "a" * 8
WARM = {"warm_start.train": {"batch_size": 4, "max_steps": 6}}


def recipes_of(*settings):
    return list({r.id: r for r in (SpecBuilder().make(config_of(BASE, each)) for each in settings)}.values())


def cut_stages(specs, store=None):
    return planner.build_stage_tree([planner.Target.whole(spec) for spec in specs], store)


def pretend_saved(store, state):
    write_json(store.checkpoint_path(state) / MARKER, {"attempt": ATTEMPT, "files": {}, "scalars": {}})
    for part in (WEIGHTS, TRAINING):
        write_json(store.checkpoint_path(state) / ATTEMPT / part / PART_INDEX, {})


def test_switch_points_fork_from_one_positive_only_trunk():
    stages = cut_stages(recipes_of(*({"capo.switch_step": step} for step in (0, 2, 4, 6))))
    spans = sorted((stage.start, stage.end, len(stage.trials)) for stage in stages)
    assert spans == [(0, 0, 4), (0, 2, 3), (0, 8, 1), (2, 4, 2), (2, 8, 1), (4, 8, 1), (4, 8, 1)]


def test_a_warm_start_and_a_probe_run_once_before_the_trials_that_need_them():
    stages = cut_stages(recipes_of(WARM | {"curriculum": "static"}, WARM | {"curriculum": "adarft"}))
    (warm,) = [stage for stage in stages if stage.spec.config.algorithm.name == "sft"]
    (probe,) = [stage for stage in stages if any(e.kind == "probe" for e, _ in stage.evaluations.values())]
    assert (warm.end, len(warm.trials), probe.after) == (6, 2, {warm})
    assert [stage.after for stage in stages if stage.end == 8] == [{warm, probe}] * 2


def test_long_chains_start_first():
    stages = cut_stages(recipes_of({"train.max_steps": 3}, {"seed": 1, "train.max_steps": 9}, WARM))
    assert [stage.end for stage in stages if stage.end and not stage.after] == [6, 9, 3]


trials = st.fixed_dictionaries(
    {
        "algorithm": st.sampled_from(["grpo", "grpo", "sft", "zero_shot"]),
        "curriculum": st.sampled_from(["standard", "single_diff_inc", "up_to_diff"]),
        "capo.switch_step": st.integers(0, 8),
        "train.max_steps": st.sampled_from([6, 8]),
        "eval.every": st.sampled_from([2, 3, None]),
    }
).flatmap(lambda settings: st.sampled_from([settings, settings | WARM]))


@given(st.lists(trials, min_size=1, max_size=8), st.data())
def test_stages_do_all_that_is_missing_once_and_in_a_possible_order(settings, data):
    specs = recipes_of(*settings)
    histories = [part.history for spec in specs for part in (spec, spec.warm) if part]
    states = sorted({history.state(step + 1) for history in histories for step in range(history.steps)})
    saved = data.draw(st.sets(st.sampled_from(states), max_size=3)) if states else set()
    with tempfile.TemporaryDirectory() as root:
        for state in saved:
            pretend_saved(Store(Path(root)), state)
        stages = cut_stages(specs, Store(Path(root)))

    missing = set()
    for history in histories:
        path = [history.state(step + 1) for step in range(history.steps)]
        missing.update(path[max((i + 1 for i, state in enumerate(path) if state in saved), default=0) :])
    trained = Counter(s.spec.history.state(step + 1) for s in stages for step in range(s.start, s.end))
    assert trained == Counter(missing)
    for stage in stages:
        begins = stage.spec.history.state(stage.start)
        parents = {parent.spec.history.state(parent.end) for parent in stage.after}
        assert begins in saved | parents or (stage.start == 0 and not stage.spec.warm)
    evaluated = Counter((s.spec.history.state(step), key) for s in stages for step, key in s.evaluations)
    assert set(evaluated.values()) == {1}
    for spec in specs:
        due = [spec.history.state(step) for step in spec.eval_steps]
        needed = {due[0], due[-1], *(due if not saved else ())}
        assert {(state, spec.evaluations[0].key) for state in needed} <= set(evaluated)
