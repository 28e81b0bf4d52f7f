"""What is evaluated was not trained on, counts once, and was asked as the folder says."""

import json
import shutil

import pytest
import yaml

import curricle
from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.data.problems import load_problems
from curricle_trainers.runtime import Runtime
from curricle_trainers.trial.sources import read_problems

from tests.conftest import ROOT
from tests.support.lab import train

ROWS = [
    {"problem": f"What is {level} + {n}?", "answer": level + n, "trace": "Add.", "difficulty": level}
    for level in (1, 2, 3)
    for n in range(10)
]
FILE = {"name": "file", "path": "rows.jsonl"}


@pytest.fixture
def plan(tmp_path):
    """Plans a sweep beside its files, each of which is rows or text."""

    def plan(base, files=None, **top):
        for name, rows in ({"rows.jsonl": ROWS} | (files or {})).items():
            (tmp_path / name).write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"base": {"model": "m"} | base} | top))
        return make_sweep(SweepFile.read(tmp_path / "sweep.yaml"))

    return plan


def only(sweep):
    (spec,) = sweep.specs.values()
    return spec


def asked(spec, index=0):
    return read_problems(spec.evaluations[index].source, "eval")[1]


def test_what_a_warm_start_trained_on_is_neither_evaluated_nor_called_ood(plan):
    sweep = plan({"dataset": FILE | {"train_levels": 1}, "warm_start": {"train_levels": "1-2"}})
    spec = only(sweep)
    trained = {p.problem for stage in (spec, spec.warm) for p in read_problems(stage.dataset, "train")[1]}
    assert len(trained) == 16 and not trained & {p.problem for p in asked(spec)}
    assert [p.difficulty for p in asked(spec)] == [1] * 2 + [2] * 2 + [3] * 10
    assert sweep.trials[0].train_levels == (1, 2)


def test_rows_of_eval_path_that_are_trained_on_are_left_out_with_a_warning(plan):
    new = {"problem": "What is 9 + 9?", "answer": 18, "difficulty": 1}
    respaced = ROWS[0] | {"problem": ROWS[0]["problem"].replace(" ", "  ")}
    sweep = plan({"dataset": FILE | {"eval_path": "test.jsonl"}}, {"test.jsonl": [respaced, new, ROWS[15]]})
    assert [p.problem for p in asked(only(sweep))] == [new["problem"]]
    assert sweep.warnings == ["dataset.eval_path: 2 of its 3 rows are trained on, so are not evaluated"]


def test_evaluating_the_training_file_itself_is_warned_of(plan):
    (warning,) = plan({"dataset": FILE | {"eval_path": "rows.jsonl"}}).warnings
    assert "every problem in it is trained on" in warning


def test_a_benchmark_that_overlaps_the_training_file_is_warned_of(plan):
    (warning,) = plan(
        {
            "dataset": FILE | {"holdout": 0, "train_levels": 1},
            "eval.benchmarks": [{"name": "amc23", "path": "b.jsonl"}],
        },
        {"b.jsonl": ROWS[8:12]},
    ).warnings
    assert "2 of the 4 problems of amc23" in warning


@pytest.mark.parametrize("size", [None, 2])
def test_copies_in_a_file_count_as_one(plan, size):
    dataset = FILE | {"eval_size": size}
    once = only(plan({"dataset": dataset}))
    problems, copied = asked(once), only(plan({"dataset": dataset}, {"rows.jsonl": ROWS * 32}))
    assert asked(copied) == problems and len(problems) == 6
    assert copied.evaluations[0].key == once.evaluations[0].key


def test_a_small_generated_level_and_a_benchmark_count_each_problem_once(plan):
    plugin = """
import curricle
@curricle.task("four", disjoint=False)
def four(level, rng):
    return curricle.Problem(f"Say {rng.randrange(4)}", "1")
"""
    base = {"dataset": {"name": "four", "eval_size": 64}, "eval.benchmarks": [{"name": "amc23", "path": "b.jsonl"}]}
    spec = only(plan(base, {"four.py": plugin, "b.jsonl": ROWS[:3] * 2}, plugins=["four.py"]))
    assert (len(asked(spec, 0)), len(asked(spec, 1))) == (4, 3)


def test_sorting_a_file_with_two_traces_of_a_problem_keeps_the_trial(plan):
    rows = [*ROWS, *(row | {"trace": "Count."} for row in ROWS)]
    ids = {only(plan({"dataset": FILE, "algorithm": "sft"}, {"rows.jsonl": own})).id for own in (rows, rows[::-1])}
    assert len(ids) == 1


def test_seeds_have_one_content_and_other_data_has_another(plan):
    first, second = plan({"dataset": FILE}, grid={"seed": [0, 1]}).trials
    (other,) = plan({"dataset": FILE}, {"rows.jsonl": ROWS[1:]}).trials
    assert first.content == second.content != other.content


def test_a_benchmark_that_asks_for_samples_is_sampled(plan):
    spec = only(plan({"eval.benchmarks": ["amc23", {"name": "aime24", "samples": 8}]}))
    assert [(own.samples, own.temperature) for own in spec.evaluations] == [(1, 0), (1, 0), (8, 1)]
    with pytest.raises(curricle.InputError, match="greedy samples"):
        plan({"eval.benchmarks": [{"name": "aime24", "samples": 8, "temperature": 0}]})


@pytest.mark.parametrize(("budget", "pixels"), [(None, 4000), (9000, 9000), ("model", None)])
def test_evaluation_may_have_its_own_pixel_budget_outside_the_id(plan, budget, pixels):
    base = {"dataset": "find_control", "prompt.max_pixels": 4000, "eval.benchmarks": ["screenspot_pro", "amc23"]}
    plain, spec = only(plan(base)), only(plan(base | {"eval.max_pixels": budget}))
    assert [own.prompt.max_pixels for own in spec.evaluations] == [pixels, pixels, None]
    assert (spec.id, spec.prompt.max_pixels) == (plain.id, 4000)
    same = [a.key == b.key for a, b in zip(spec.evaluations, plain.evaluations, strict=True)]
    assert same == [not budget, not budget, True]


def test_long_prompts_leave_training_and_stay_in_evaluation(plan, tiny):
    rows = [row | {"problem": row["problem"] + " Think." * 40 * (n % 2)} for n, row in enumerate(ROWS)]
    base = {"model": tiny, "dataset": FILE | {"holdout": 0, "train_levels": "1-2", "max_prompt_tokens": 200}}
    spec = only(plan(base, {"rows.jsonl": rows}))
    training, evaluation = (load_problems(spec.dataset, s, spec.prompt, Runtime(tiny)) for s in ("train", "eval"))
    assert training.dropped == {1: 5, 2: 5} and max(map(len, training.prompts)) <= 200
    assert len(evaluation.problems) == 10


@pytest.mark.parametrize(
    ("returned", "levels", "weights"),
    [
        ("[1, 1, 1, 2]", (1, 2), {1: 0.75, 2: 0.25}),
        ("{1: 3, 2: 1}", (1, 2), {1: 0.75, 2: 0.25}),
        ("[1, 1]", (1,), None),
        ("{1: 0.5, 2: 0.5, 3: 0}", (1, 2), None),
        ("(level for level in levels)", (1, 2, 3), None),
    ],
)
def test_a_curriculums_weights_are_never_ignored(plan, returned, levels, weights):
    plugin = f"import curricle\ncurricle.curriculum('mine')(lambda levels, phase: {returned})"
    schedule = only(plan({"dataset": FILE, "curriculum": "mine"}, {"mine.py": plugin}, plugins=["mine.py"])).schedule
    assert (schedule.levels(0), schedule.weights(0)) == (levels, weights)


def test_options_can_be_axes_and_an_idle_setting_is_warned_of(plan):
    grid = {"curriculum": ["standard", "gaussian"], "curriculum.options.sigma": [0.5, 1]}
    sweep = plan({"dataset": FILE, "algorithm.clip_high": 0.28}, grid=grid)
    names = ["standard", "gaussian curriculum.options.sigma=0.5", "gaussian curriculum.options.sigma=1"]
    assert [trial.name for trial in sweep.trials] == names
    (warning,) = sweep.warnings
    assert "algorithm.clip_high can have no effect" in warning


def test_regrading_refuses_an_edited_system_message_and_takes_an_edited_answer(plan, tmp_path, tiny):
    def rows(system, shift=0):
        return [
            {"question": row["problem"], "answer": row["answer"] + shift}
            | {"prompt": [{"role": "system", "content": system}, {"role": "user", "content": row["problem"]}]}
            for row in ROWS[:5]
        ]

    base = {"model": tiny, "algorithm": "zero_shot", "dataset": FILE | {"holdout": 0.4}, "eval.max_tokens": 2}
    sweep, folder = plan(base, {"rows.jsonl": rows("Be brief.")}), Folder.create(tmp_path / "out")
    folder.begin(1, sweep, None).end("finished")
    train(folder.root, only(sweep), evaluate=True)
    plan(base, {"rows.jsonl": rows("Be thorough.")})
    with pytest.raises(curricle.InputError, match="the prompts of file have changed"):
        curricle.regrade(folder.root)
    plan(base, {"rows.jsonl": rows("Be brief.", shift=1)})
    assert curricle.regrade(folder.root)[0] == 2


def test_a_folder_keeps_to_the_grader_that_it_began_with_until_it_is_regraded(tmp_path):
    shutil.copytree(ROOT / "tests" / "stored" / "format1", tmp_path / "study")

    def planned():
        folder = Folder(tmp_path / "study" / "out")
        sweep = folder.plan(folder.source(), share=True)
        assert [t.id for t in sweep.trials] == [t.id for t in folder.trials()]
        assert [t.eval_sets for t in sweep.trials] == [t.eval_sets for t in folder.trials()]
        spec = sweep.specs[sweep.trials[-1].id]
        graders = [read_problems(source, "eval")[0] for source in (spec.dataset, spec.evaluations[0].source)]
        return [GRADERS[name].grade("x</think><answer>25", "25", False).reward for name in graders], sweep

    rewards, old = planned()
    assert rewards == [5, 5] and len(old.warnings) == 2
    curricle.regrade(tmp_path / "study" / "out")
    rewards, regraded = planned()
    assert rewards == [5, 6] and "run in a new folder" in regraded.warnings[0] and len(regraded.warnings) == 1
    fresh = make_sweep(SweepFile.read(tmp_path / "study" / "sweep.yaml"))
    assert [a.id == b.id for a, b in zip(fresh.trials, old.trials, strict=True)] == [True, True, False, False]
    assert not fresh.warnings
