import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.files import rows
from curricle_datasets.graders.base import GRADERS

RECORDS = [
    {"problem": f"Zoë has {n} sets; of {level}, how many?", "answer": n * level, "difficulty": level}
    for level in (1, 2, 3)
    for n in range(10, 20)
]


def table(row='"{problem}",{answer},{difficulty}', header="problem,answer,difficulty", records=RECORDS):
    return "\n".join([header, *(row.format(**record) for record in records)]) + "\n"


@pytest.fixture
def write(tmp_path):
    def written(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return written


def everything(data):
    return data.train(), data.evaluation(), data.train_identity(), data.eval_identity()


def texts(problems):
    return {problem.problem for problem in problems}


FORMS = {
    "bom_crlf.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + table('"{problem}";{answer},0;{difficulty}', "problem;answer;difficulty"),
    "tabs.tsv": table("{problem}\t{answer}\t{difficulty}", "problem\tanswer\tdifficulty"),
    "title.csv": "My sums,May,\n,,\n" + table(header=" Question ,ANSWER,Level") + ",,\n\n",
    "padded.csv": table('"{problem}", 0{answer}, Level {difficulty},'),
    "floats.csv": table('"{problem}",{answer}.0,{difficulty}.0'),
    "exponents.csv": table('"{problem}",{answer:.2E},{difficulty}'),
    "sorted.csv": table(records=RECORDS[::-1]),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_saved_another_way_is_the_same_data(dataset, write, name):
    clean = dataset("file", path=write(table()))
    assert everything(dataset("file", path=write(FORMS[name], name))) == everything(clean)


def test_rows_keep_their_values_and_a_fifth_of_each_level_is_held_out(dataset, tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "data.parquet")
    data = dataset("file", path=tmp_path / "data.parquet")
    assert (data.grader, data.train_sizes, data.eval_levels) == ("mathgap", {1: 8, 2: 8, 3: 8}, (1, 2, 3))
    read = [(p.problem, int(p.answer), p.difficulty) for p in data.train() + data.evaluation()]
    assert sorted(read) == sorted(tuple(record.values()) for record in RECORDS)


def test_the_seed_and_the_content_decide_the_identity(dataset, write):
    first = dataset("file", path=write(table()))
    reseeded = dataset("file", path=write(table()), seed=1)
    edited = dataset("file", path=write(table('"{problem}",1{answer},{difficulty}')))
    assert texts(reseeded.evaluation()) != texts(first.evaluation())
    assert first.train_identity() not in (reseeded.train_identity(), edited.train_identity())


def test_copies_of_a_problem_stay_on_one_side_even_across_levels(dataset, write):
    copies = RECORDS + RECORDS[:15] + [record | {"difficulty": 3} for record in RECORDS[:5]]
    for seed in range(5):
        data = dataset("file", path=write(table(records=copies)), train_levels="1-2", seed=seed)
        assert texts(data.train()).isdisjoint(texts(data.evaluation()))


def test_a_level_not_trained_on_evaluates_all_its_rows_with_the_held_out_ones_first(dataset, write):
    trained = dataset("file", path=write(table()), eval_levels=3).evaluation()
    untrained = dataset("file", path=write(table()), train_levels=1, eval_levels=3).evaluation()
    assert len(untrained) == 10 and untrained[:2] == trained


def test_sizes_cap_each_level_and_evaluation_settings_leave_training_alone(dataset, write):
    a = dataset("file", path=write(table()), train_size=3)
    b = dataset("file", path=write(table()), train_size=3, eval_size=1, eval_levels="2-3")
    assert a.train_sizes == {1: 3, 2: 3, 3: 3} and len(b.evaluation()) == 2
    assert (a.train(), a.train_identity()) == (b.train(), b.train_identity())


def test_with_an_evaluation_file_all_rows_train_whatever_it_holds(dataset, write):
    path = write(table())
    a, b = (dataset("file", path=path, eval_path=write(f"question,answer\n{q},4\n", "e.csv")) for q in "XY")
    assert len(a.train()) == 30 and a.train_identity() == b.train_identity()
    assert (a.eval_levels, texts(a.evaluation())) == ((0,), {"X"})
    assert a.eval_identity() != b.eval_identity()


def test_named_columns_may_be_nested_and_in_any_case(dataset, write):
    path = write(json.dumps({"Task Text": "Half?", "gold": {"value": "1/2"}, "why": "So.", "hard": 12.5}), "d.jsonl")
    columns = {"problem": "task text", "answer": "gold.value", "trace": "WHY", "rating": "hard"}
    data = dataset("file", path=path, columns=columns, grader="math")
    assert [(p.problem, p.answer, p.trace, p.rating) for p in data.train()] == [("Half?", "1/2", "So.", 12.5)]
    assert data.has_traces and data.has_ratings


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (table(), {"train_levels": "3-4"}, r"dataset.train_levels: .*data.csv has no level 4.*nearest is 3"),
        (table(), {"eval_levels": 9}, "dataset.eval_levels.*no level 9"),
        (table(), {"eval_levels": 1, "holdout": 0}, "dataset.eval_levels.*no eval rows"),
        (table(), {"columns": {"trace": "answers"}}, "dataset.columns.trace.*Did you mean 'answer'"),
        (table(), {"eval_path": "/e.csv", "holdout": 0.5}, "dataset.holdout"),
        (table(header="text,answer,level"), {}, "dataset.columns.problem.*text, answer, level"),
        (table(header="problem,answer,Answer"), {}, "two columns are named 'answer'"),
        (table() + "Why?,1/2,1", {}, "line 32.*'1/2' is not an integer.*dataset.grader"),
        (table() + "Why?,1.000,1", {}, "line 32.*may mean 1 or 1000"),
        (table() + "Why?,1.23E+11,1", {}, "line 32.*lost digits"),
        (table() + "Why?,,1", {}, "dataset.path.*line 32: 'answer' is empty"),
        (table() + "Why?,1,hard", {}, "line 32: 'difficulty' is 'hard'"),
        (table() + "Why, then?,1,1", {}, "line 32: 4 values under 3"),
        (table() + '"Why?,1,1\nHow?,1,1', {}, "line 32.*quote left open"),
        (table() + "Total,870,60", {}, "line 32.*row of totals"),
        (table().encode("cp1252"), {}, "line 2: not UTF-8"),
        (table().encode("utf-16"), {}, "Save the file as UTF-8"),
        ("problem,answer\n", {}, "no rows"),
        ("", {}, "no rows"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named_with_its_place(dataset, write, content, settings, message):
    with pytest.raises(InputError, match=message):
        dataset("file", path=write(content), **settings)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": 1,}', "line 2: not valid JSON"),
        ("a.jsonl", '{"a": 1}\n\n7', "line 3: expected an object"),
        ("a.json", "[" * 10_000, "nested too deeply"),
        ("a.parquet", "problem,answer", "not a readable .parquet"),
        ("a.xlsx", "PK", "Save the table as CSV"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_table_is_refused(write, name, content, message):
    with pytest.raises(InputError, match=message):
        rows.read_rows(write(content, name))


def test_a_missing_file_gets_the_nearest_name(write):
    with pytest.raises(InputError, match=r"no such file. Did you mean 'data.csv'"):
        rows.read_rows(write("").with_name("date.csv"))


def test_verl_rows_keep_their_own_prompt_and_are_graded_as_mathematics(dataset, write):
    row = {
        "prompt": [{"role": "system", "content": "Box it."}, {"role": "user", "content": "1 + 1?"}],
        "reward_model": {"ground_truth": "2"},
        "extra_info": {"difficulty": 3.5},
    }
    data = dataset("file", path=write(json.dumps(row), "verl.jsonl"))
    [problem] = data.train()
    assert (data.grader, problem.answer, problem.rating, problem.rendered) == ("math", "2", 3.5, False)
    assert problem.messages == (("system", "Box it."), ("user", "1 + 1?"))
    with pytest.raises(InputError, match=r"'code' has no default grader.*dataset.grader"):
        dataset("file", path=write(json.dumps(row | {"ability": "code"}), "verl.jsonl"))


@pytest.mark.reference
@pytest.mark.parametrize(("name", "level", "extra"), [("depth", "depth", 1), ("partwhole", "width", 0)])
def test_mathgap_files_read_as_published(dataset, reference, name, level, extra):
    columns = {"trace": "reasoning_trace", "difficulty": level}
    data = dataset("file", path=reference / f"mathgap/linear_{name}.csv", columns=columns)
    assert data.grader == "mathgap" and len(data.eval_levels) > 1
    for problem in data.train() + data.evaluation():
        assert f"= {problem.answer} " in problem.trace
        assert sum(word.isdigit() for word in problem.problem.split()) == problem.difficulty + extra


@pytest.mark.reference
@pytest.mark.parametrize(("pattern", "rendered"), [("logic_rl/*.parquet", True), ("knights_knaves/*", False)])
def test_published_puzzles_need_no_settings(dataset, reference, pattern, rendered):
    files = list(reference.glob(pattern))
    assert files
    for path in files:
        data = dataset("file", path=path)
        grader = GRADERS[data.grader]
        for problem in data.train():
            assert problem.trace and problem.rendered == rendered
            assert problem.difficulty == problem.answer.count(" is a ")
            assert grader.grade(grader.target(problem), problem.answer, False).reward == 3


@pytest.mark.reference
def test_published_verl_mathematics_needs_no_settings(dataset, reference):
    levelled = dataset("file", path=reference / "math_train/train_level3to5.parquet")
    rated = dataset("file", path=reference / "adarft/deepscaler_uniform_train.parquet")
    assert levelled.grader == rated.grader == "math"
    assert set(levelled.train_sizes) <= {3, 4, 5} and levelled.has_traces
    assert set(rated.train_sizes) == {0} and rated.has_ratings
    for problem in levelled.train() + rated.train():
        assert problem.messages[-1][0] == "user" and not problem.rendered
