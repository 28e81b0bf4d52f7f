"""Options reach the prompt, and the answer becomes the right one's letter."""

import pytest

from curricle_datasets.core.errors import InputError

METALS = ["iron", "tin", "gold"]
ASKED = "Which?\nA. iron\nB. tin\nC. gold"


def rows(options, answers, answer="answer"):
    cells = options if isinstance(options, dict) else {"choices": options}
    return [{"question": "Which?", answer: own} | cells for own in answers]


@pytest.mark.parametrize(
    "records",
    [
        rows(METALS, "AC"),
        rows(METALS, ["(a)", "C. gold"]),
        rows(METALS, [0, 2]),
        rows(METALS, ["0", "2.0"], "label"),
        rows(METALS, [1, 3]),
        rows(METALS, [["iron"], ["gold"]]),
        rows(METALS, ["iron", "gold"]),
        rows([*METALS, None, ""], "AC"),
        rows(["A) iron", "B)tin", "C) gold"], "AC"),
        rows(str(METALS), "AC"),
        rows("['iron' 'tin'\n 'gold']", "AC"),
        rows({"options": {"B": "tin", "A": "iron", "C": "gold"}}, "AC"),
        rows({"choices": {"text": METALS, "label": ["1", "2", "3"]}}, "13", "answerKey"),
        rows([{"label": label, "text": text} for label, text in zip("ABC", METALS, strict=True)], "AC"),
        rows(dict(zip("ABC", METALS, strict=True)), [1, 3]),
        rows({"option_a": "iron", "option_b": "tin", "option_c": "gold", "option_d": ""}, "AC"),
    ],
)
def test_options_and_answers_are_the_same_however_they_are_written(read, records):
    found, problems = read(records)
    assert [(problem.problem, problem.answer) for problem in problems] == [(ASKED, "A"), (ASKED, "C")]
    assert (found.grader, found.warnings) == ("multiple_choice", ())


def test_rows_may_label_their_options_differently(read):
    records = [*rows({"choices": {"text": METALS, "label": ["1", "2", "3"]}}, "2"), *rows(METALS, "C")]
    assert [problem.answer for problem in read(records)[1]] == ["B", "C"]


@pytest.mark.parametrize(("form", "letters"), [("index0", "BC"), ("index1", "AB"), ("text", "CB")])
def test_an_answer_that_could_pick_either_of_two_options_needs_a_setting(read, form, letters):
    records = rows([3, 2, 1], [1, 2])
    with pytest.raises(InputError, match=r"dataset.columns.answer_is.*Set it to text or index0 or index1"):
        read(records)
    assert "".join(problem.answer for problem in read(records, columns={"answer_is": form})[1]) == letters


def test_an_evaluation_file_counts_as_its_training_file_does(read):
    training, _ = read(rows(METALS, [1, 3]))
    assert read(rows(METALS, [1]), training=training)[1][0].answer == "A"
    with pytest.raises(InputError, match=r"line 1.*counted from 1"):
        read(rows(METALS, [0]), training=training)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (rows(METALS, [0, 1, 0, 3]), "line 4: 'answer' is '3', which is not an option's place, counted from 0"),
        (rows(METALS, "ABD"), "line 3: 'answer' is 'D'"),
        (rows(METALS, ["A", "B. gold"]), "line 2"),
        (rows(METALS, [0, [0, 2]]), "line 2"),
        (rows(METALS, [0, -1]), "line 2"),
        (rows(METALS, "A") + rows(["iron", "", "gold"], "C"), "line 2: 'choices' must hold from 2 to 26"),
        (rows(METALS, "A") + rows(list(range(27)), "C"), "line 2: 'choices' must hold from 2 to 26"),
        (rows(METALS, "A") + rows([float("nan"), 2, 3], "C"), "line 2: 'choices' must hold"),
        (rows({"a": 5, "b": 6, "c": 7}, [0, 2]) + rows({"a": "", "b": 6, "c": 7}, [1]), "line 3: 'a', 'b', 'c' must"),
        (rows("iron; tin; gold", [0, 1]), "'choices' must hold from 2 to 26"),
    ],
)
def test_an_answer_that_picks_no_one_option_is_named_by_its_row(read, records, message):
    with pytest.raises(InputError, match=message):
        read(records)


def test_a_question_that_lists_its_options_stays_as_it_is(read):
    question = "Which? (A) iron (B) tin (C) gold"
    assert read([{"question": question, "choices": METALS, "answer": "B"}])[1][0].problem == question


def test_options_go_into_a_rows_own_prompt(read):
    (problem,) = read([{"messages": [{"role": "user", "content": "Which?"}], "options": METALS, "answer": "B"}])[1]
    assert problem.messages == (("user", ASKED),)


def test_a_template_may_place_the_options_itself(read):
    (problem,) = read(rows(METALS, "B"), shown=["choices"])[1]
    assert (problem.problem, problem.shown) == ("Which?", (("choices", ASKED.removeprefix("Which?\n")),))


def test_a_grader_of_values_refuses_indices_and_takes_the_options_texts(read):
    with pytest.raises(InputError, match="math would take it for the answer itself"):
        read(rows([10, 20, 30], [0, 2]), grader="math")
    found, problems = read(rows([10, 20, 30], [10, 30]), grader="math")
    assert [(p.problem, p.answer) for p in problems] == [("Which?", "10"), ("Which?", "30")]
    assert "not shown the column 'choices'" in found.warnings[0]
    assert read(rows([10, 20, 30], [10]), columns={"options": "none"})[0].warnings == ()


def test_the_operands_of_a_sum_are_no_options(read):
    found, (problem,) = read([{"question": "The largest?", "a": 5, "b": 9, "c": 7, "answer": 9}])
    assert (found.grader, problem.answer) == ("mathgap", "9")
