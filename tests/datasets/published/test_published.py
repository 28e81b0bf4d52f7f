import json
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from benchmarks.graders import FILES

from curricle_datasets.catalog import open_benchmark
from curricle_datasets.core.errors import InputError
from curricle_datasets.files.rows import read_rows
from curricle_datasets.graders.equivalence import same
from curricle_datasets.published.catalog import MATH_TRAIN
from curricle_datasets.published.hub import HubSplit
from curricle_datasets.settings import BenchmarkSettings

ARC = {"question": "Which?", "choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"}


def benchmark(name, **settings):
    return open_benchmark(BenchmarkSettings(name=name, **settings))


@pytest.fixture
def hub(monkeypatch):
    """Stands in for `datasets`, serving the rows put under a repository's name."""
    repositories = {}

    def load_dataset(repository, config, split):
        if repository not in repositories:
            raise ConnectionError("no route")
        return repositories[repository]

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    return repositories


@pytest.mark.parametrize(
    ("name", "row", "answer"),
    [
        ("aime24", {"Problem": "Q", "Answer": "025"}, "25"),
        ("amc23", {"question": "Q", "answer": 27.0}, "27"),
        ("gsm8k", {"question": "Q", "answer": "Add.\n#### 1,200"}, "1200"),
        ("minerva", {"problem": "Q", "solution": r"So $\boxed{\frac{a}{b}}$ cm."}, r"\frac{a}{b}"),
        ("olympiadbench", {"question": "Q", "context": None, "final_answer": ["$1$,$2$"]}, "1,2"),
        ("arc_challenge", ARC, "B"),
    ],
)
def test_each_published_schema_yields_its_gold_answer(tmp_path, name, row, answer):
    path = tmp_path / "test.jsonl"
    path.write_text(json.dumps(row))
    assert [problem.answer for problem in benchmark(name, path=str(path)).problems()] == [answer]


def test_a_file_in_another_schema_is_refused_with_its_place(tmp_path):
    path = tmp_path / "test.jsonl"
    path.write_text(json.dumps(ARC))
    with pytest.raises(InputError, match=r"path of gsm8k: .*line 1: there is no 'answer'"):
        benchmark("gsm8k", path=str(path))


def test_size_takes_the_first_problems_and_is_part_of_the_identity(hub):
    hub["math-ai/amc23"] = [{"question": f"Q{n}", "answer": n} for n in range(5)]
    assert [problem.answer for problem in benchmark("amc23", size=2).problems()] == ["0", "1"]
    assert benchmark("amc23", size=2).identity() != benchmark("amc23").identity()
    assert benchmark("amc23", samples=8).identity() == benchmark("amc23").identity()


def test_gpqa_options_are_shuffled_evenly_and_the_same_way_each_time(hub):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    hub["Idavidrein/gpqa"] = [{"Question": f"Q{n}", "Correct Answer": "right\n", **wrong} for n in range(200)]
    problems = benchmark("gpqa_diamond").problems()
    assert all(f"{problem.answer}. right" in problem.problem for problem in problems)
    assert min(Counter(problem.answer for problem in problems)[letter] for letter in "ABCD") > 30
    assert problems == benchmark("gpqa_diamond").problems()


def test_a_failed_download_says_what_to_do(hub):
    with pytest.raises(InputError, match=r"gated.*huggingface.co/datasets/Idavidrein/gpqa.*HF_TOKEN"):
        benchmark("gpqa_diamond").problems()
    with pytest.raises(InputError, match=r"no route\). To read a local copy"):
        benchmark("gsm8k").problems()


def test_math_is_planned_offline_and_checked_when_it_arrives(hub, dataset):
    data = dataset("math")
    assert (sum(data.train_sizes.values()), data.eval_levels, data.evaluation()) == (5586, (), [])
    rows = [
        {"problem": f"{level}.{n}", "level": f"Level {level}", "solution": r"It is $\boxed 2$."}
        for level, count in [*MATH_TRAIN.counts.items(), ("?", 2)]
        for n in range(count)
    ]
    hub[MATH_TRAIN.hub.repository] = rows
    assert Counter(problem.difficulty for problem in data.train()) == data.train_sizes
    assert {problem.answer for problem in data.train()} == {"2"}
    hub[MATH_TRAIN.hub.repository] = rows[1:]
    with pytest.raises(InputError, match="563 rows at level 1"):
        dataset("math", train_levels=1).train()


def test_multiple_choice_trains_from_a_file(dataset, tmp_path):
    path = tmp_path / "train.jsonl"
    path.write_text(json.dumps(ARC))
    data = dataset("multiple_choice", path=path)
    assert (data.grader, data.train_sizes) == ("multiple_choice", {0: 1})
    assert data.train()[0].problem == "Which?\nA. x\nB. y\nC. z"


@pytest.mark.slow
def test_a_split_loads_through_the_real_datasets_library(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    folder = tmp_path / "arc"
    folder.mkdir()
    (folder / "test.jsonl").write_text(json.dumps(ARC))
    [row] = HubSplit(str(folder), None, "test").rows("path")
    assert (row["choices.text"], row.text("answerkey")) == (["x", "y", "z"], "2")


@pytest.mark.reference
@pytest.mark.parametrize("name", FILES)
def test_every_row_of_a_published_benchmark_becomes_a_problem(reference, name):
    path = reference / FILES[name]
    for row, problem in zip(read_rows(path), benchmark(name, path=str(path)).problems(), strict=True):
        assert row.text("problem", "question") in problem.problem and problem.answer


@pytest.mark.reference
def test_math_reads_its_answers_from_the_published_solutions(dataset, reference):
    path = reference / "math_train/train_level3to5.parquet"
    truths = [row["reward_model.ground_truth"] for row in read_rows(path)]
    targets = {truth["question"].strip(): truth["target"].strip() for truth in truths}
    problems = dataset("math", path=path).train()
    # The published targets are normalised, and matrices in them have lost their row breaks.
    assert sum(same(targets[problem.problem], problem.answer) for problem in problems) >= 0.97 * len(problems)


def test_a_row_of_math_with_an_empty_box_is_left_out(tmp_path, dataset, caplog):
    rows = [{"problem": f"Count {n}", "solution": f"So \\boxed{{{n}}}.", "level": 3} for n in ("1", "", "2")]
    (tmp_path / "math.jsonl").write_text("\n".join(map(json.dumps, rows)))
    opened = dataset("math", path=tmp_path / "math.jsonl", train_levels=3)
    assert sorted(problem.answer for problem in opened.train()) == ["1", "2"] and opened.train_sizes == {3: 2}
    assert "empty answer" in caplog.text
