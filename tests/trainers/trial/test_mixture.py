"""A mixture holds its sources by weight, and each keeps its own prompt, reward and evaluation."""

import json
from collections import Counter

import pytest

import curricle
from curricle_trainers.data.problems import load_problems
from curricle_trainers.runtime import Runtime
from curricle_trainers.trial.sources import read_problems

from tests.support.lab import toy_spec
from tests.support.study import Study

PLUGIN = """
import curricle

@curricle.reward("paid", template="Pay: {problem}", prefill="$", target=lambda problem: "cash", reward_range=(0, 99))
def paid(completion, answer, truncated, price, difficulty, rate=1):
    return curricle.Grade(True, True, price * rate + difficulty, metrics={"seen": price * rate + difficulty})
"""
TOYS = {"name": "toys", "task": "toy", "train_size": 3}


@pytest.fixture
def mine(tmp_path):
    rows = ({"problem": f"Say {n}", "answer": n, "price": 50, "trace": "So"} for n in range(5))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"name": "mine", "path": str(tmp_path / "a.jsonl"), "grader": "paid"}


@pytest.fixture
def mixed(tmp_path, mine):
    (tmp_path / "paid.py").write_text(PLUGIN)

    def make(settings=(), model="model"):
        data = {"dataset.name": "mixture", "dataset.sources": [TOYS, mine]}
        return toy_spec(model, data | dict(settings), [str(tmp_path / "paid.py")])

    return make


@pytest.mark.parametrize(("size", "toys", "own"), [(8, 2, 6), (7, 2, 5), (None, 3, 9)])
def test_every_level_holds_the_sources_by_weight(mixed, size, toys, own):
    problems = read_problems(mixed({"dataset.weights.mine": 3, "dataset.train_size": size}).dataset, "train")[1]
    found = Counter((problem.difficulty, problem.grading.grader) for problem in problems)
    assert found == {(1, "letters"): toys, (1, "paid"): own, (2, "letters"): toys, (2, "paid"): own}


def test_the_id_follows_proportions_and_every_sources_reward_and_not_evaluation(mixed, mine):
    plain = mixed()
    assert mixed({"dataset.weights": {"toys": 2, "mine": 2}, "dataset.eval_size": 1}).id == plain.id
    others = [{"dataset.weights.mine": 3}, {"dataset.sources": [TOYS, mine | {"grader_options": {"rate": 2}}]}]
    assert len({plain.id, *(mixed(other).id for other in others)}) == 3
    unweighted = mixed({"dataset.weights.mine": 0})
    assert [own.key for own in unweighted.evaluations] == [own.key for own in plain.evaluations]
    assert [own.name for own in plain.evaluations] == ["toys", "mine"]


def test_no_weight_changes_how_an_evaluation_is_asked(mixed):
    settings = {
        "dataset.sources": ["knights_knaves", TOYS],
        "eval.benchmarks": [{"name": "k", "task": "knights_knaves"}],
    }
    specs = [mixed(settings | {"dataset.weights.knights_knaves": weight, "dataset.train_size": 8}) for weight in (0, 1)]
    assert specs[0].evaluations == specs[1].evaluations
    assert [own.prompt.one_shot for own in specs[0].evaluations] == [True, None, True]


def test_each_problem_has_its_own_sources_prompt_and_target(mixed, tiny):
    spec = mixed(model=tiny)
    data = load_problems(spec.dataset, "train", spec.prompt, Runtime(tiny))
    for problem, target in zip(data.problems, data.targets, strict=True):
        text, is_mine = data.renderer.text(problem), problem.problem.startswith("Say")
        assert ("Pay: " in text, text.endswith("$"), data.renderer.decode(target) == "cash") == (is_mine,) * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset.weights.mien": 1}, "Did you mean 'mine'"),
        ({"dataset.weights": {"mine": 0, "toys": 0}}, "at least one"),
        ({"dataset.weights.mine": 100}, "leave toys none"),
        ({"dataset.sources": [TOYS, TOYS]}, "a name of its own"),
        ({"dataset.sources": ["nothing"]}, "needs a `path`, or a `task`"),
        ({"dataset.sources": [TOYS | {"grader": "paid"}]}, "sources: toys: the reward paid names 'price'"),
        ({"dataset.grader": "math"}, "set it in dataset.sources"),
        ({"dataset.train_levels": 9}, "no source trains on level 9"),
        ({"dataset.name": "toy"}, "need dataset.name to be mixture"),
    ],
)
def test_a_bad_mixture_is_refused(mixed, settings, message):
    with pytest.raises(ValueError, match=message):
        mixed(settings)


@pytest.mark.slow
def test_a_mixture_trains_and_is_scored_and_regraded_by_source(tmp_path, tiny, mine):
    base = {"dataset.name": "mixture", "dataset.sources": [TOYS, mine | {"path": "a.jsonl"}], "train.max_steps": 1}
    study = Study(tmp_path, tiny, base | {"train.batch_size": 8}, {"dataset.weights.mine": [0, 3]}, plugin=PLUGIN)
    said = study.run_inline(isolate=False)
    assert "different ranges" in said.out + said.err
    without, mostly = sorted(curricle.export(study.out, "training").to_pylist(), key=lambda row: row["reward"])
    assert without["reward"] <= 1 < mostly["reward"] and (without["seen"], mostly["seen"]) == (None, 50)

    (tmp_path / "a.jsonl").write_text((tmp_path / "a.jsonl").read_text().replace("50", "70"))
    study.inline("regrade", study.out, isolate=False)
    rows = curricle.export(study.out, "samples").to_pylist()
    assert {(row["eval_set"], row["seen"]) for row in rows} == {("toys", None), ("mine", 70)}
    table = curricle.export(study.out, "benchmarks")
    assert len(table) == 2 and {"toys", "mine"} <= set(table.column_names)
