import pytest
from benchmarks import graders as published

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Grade, Problem

ROLES = "(1) Ann is a knight\n(2) Joanna is a knave"


def tagged(answer):
    return f"Hmm.</think><answer>{answer}</answer>"


@pytest.mark.parametrize(
    ("completion", "correct", "format_ok", "reward"),
    [
        (tagged("25"), True, True, 6),
        (tagged(" 025 "), True, True, 6),
        (tagged("$25.0$"), True, True, 6),
        (tagged("24"), False, True, 2),
        (tagged("-25"), False, True, 2),
        (tagged("9" * 5000), False, True, 2),
        (tagged("25.5"), False, True, 1),
        (tagged(""), False, True, 1),
        (tagged("24 or 25"), False, True, 1),
        (tagged("21 + 4 = 25 pears"), True, True, 5),
        (tagged("25") + "<answer>3</answer>", True, False, 6),
        ("Final answer: 3 </think><answer>25</answer>", True, True, 6),
        ("x</think><answer>25", True, False, 6),
        ("x</think>25</answer>", True, False, 6),
        ("3 Final answer: 25</answer> 4", True, False, 6),
        ("25</answer>", True, False, 6),
        ("<answer>25", True, False, 4),
        ("3</think> 4. Final answer: 25.", True, False, 6),
        ("3</think>25", True, False, 6),
        ("25", True, False, 5),
        ("24", False, False, 1),
        ("No idea.", False, False, 0),
    ],
    ids=lambda value: str(value)[:50],
)
def test_mathgap_rewards_parsing_an_integer_and_four_times_correctness(completion, correct, format_ok, reward):
    assert GRADERS["mathgap"].grade(completion, "25", False) == Grade(correct, format_ok, reward)


def test_mathgap_penalises_truncation_and_credits_no_number_that_was_only_passed_on_the_way():
    assert GRADERS["mathgap"].grade(tagged(25) + " and", "25", True) == Grade(True, True, -2)
    assert GRADERS["mathgap"].grade("So 21 + 4 = 25", "25", True) == Grade(False, False, -2)


@pytest.mark.parametrize(
    ("completion", "correct", "format_ok", "reward"),
    [
        (tagged(ROLES), True, True, 3),
        (tagged("JOANNA is a **knave**, and Ann is a knight.") + " Done.", True, True, 3),
        (tagged("Ann is a knave, Joanna is a knave"), False, True, -0.5),
        (tagged(ROLES + " Ann is a knave"), False, True, -0.5),
        (tagged("Joanna is a knave"), False, True, -1),
        (tagged(" "), False, True, -2),
        (f"<answer>{ROLES}</answer>", True, False, -2),
        (f"<answer>{ROLES}</answer></think>", True, False, -2),
        (tagged(ROLES) * 2, True, False, -2),
    ],
)
def test_knights_and_knaves_rewards_are_those_of_the_paper(completion, correct, format_ok, reward):
    assert GRADERS["knights_knaves"].grade(completion, ROLES, False) == Grade(correct, format_ok, reward)


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("4.5e33", r"4.5 \times 10^{33}", r"4.6 \times 10^{33}"),
        (r"1.3 \times 10^{-27}", "1.3e-27", "0.0"),
        ("2e-9", r"x = 2 \cdot 10^{-9}", r"x = 3 \cdot 10^{-9}"),
        ("10^{100}", "100^{50}", "10^{100} + 1"),
        ("0", "1 - 1", "1e-20"),
        ("2 e-1", "2e-1", "2e-2"),
        ("025", "25", "250"),
        ("10{,}000", "10000", "10"),
        (r"\frac{1}{3}", "0.333333", "0.33"),
        ("17.5%", "17.5", "18"),
        ("np.arcsin(10/13)", r"\arcsin\frac{10}{13}", r"\arcsin\frac{10}{11}"),
        ("$-5,0$", "0, -5", "0, 5"),
        ("(x-3)^2", "x^2 - 6x + 9", "x^2 + 9"),
        ("x^2+50=0", "2x^2 = -100", "x^2 + 7 = 0"),
        ("52_8", "52_{8}", "52_9"),
        (r"9 \mathrm{~d}, 12 \mathrm{q}", "9, 12", r"9 \mathrm{~d}, 13 \mathrm{q}"),
        ("No", r"\text{no}", r"\text{yes}"),
    ],
)
def test_math_answers_are_compared_by_value(gold, right, wrong):
    grade = GRADERS["math"].grade
    assert grade(rf"First \boxed{{7}}, but no: $\boxed{{{right}}}$.", gold, False) == Grade(True, True, 1)
    assert grade(rf"$\boxed{{{wrong}}}$", gold, False) == Grade(False, True, 0)


def test_a_math_answer_without_a_box_counts_unless_it_was_cut_off():
    grade = GRADERS["math"].grade
    assert grade("So the answer is 18.", "18", False) == Grade(True, False, 1)
    assert grade("So far we have 18", "18", True) == Grade(False, False, 0)
    assert grade(r"\boxed{}", "18", False) == Grade(False, False, 0)


@pytest.mark.parametrize(
    ("completion", "correct", "format_ok"),
    [
        (r"\boxed{A}", True, True),
        (r"\boxed{\text{(a) iron}}", True, True),
        (r"\boxed{B}", False, True),
        (r"\boxed{A or B}", False, False),
        ("Not B. The answer is **A**.", True, False),
        ("A. iron", True, False),
        ("The answer is a magnet.", False, False),
    ],
)
def test_a_choice_is_one_letter_and_not_the_article(completion, correct, format_ok):
    assert GRADERS["multiple_choice"].grade(completion, "A", False) == Grade(correct, format_ok, correct)


@pytest.mark.parametrize(("name", "answer"), [("math", r"\frac{1}{2}"), ("multiple_choice", "C")])
@pytest.mark.parametrize("trace", [None, "Think of 7."])
def test_a_boxed_target_earns_the_reward(name, answer, trace):
    grader = GRADERS[name]
    assert grader.grade(grader.target(Problem("?", answer, trace)), answer, False) == Grade(True, True, 1)


@pytest.mark.parametrize("name", ["mathgap", "knights_knaves", "multiple_choice"])
def test_a_gold_answer_of_the_wrong_kind_is_an_error_rather_than_a_zero(name):
    with pytest.raises(InputError, match=name):
        GRADERS[name].grade("x", "two thirds", False)


@pytest.fixture(scope="module")
def sandbox():
    with GraderSandbox() as sandbox:
        yield sandbox


@pytest.mark.reference
def test_the_math_grader_agrees_with_published_verdicts(reference, sandbox):
    cases = [*published.gsm8k_verdicts(reference), *published.math_verdicts(reference)]
    wrong, _ = published.disagreements(sandbox, cases)
    assert len(wrong) <= 0.01 * len(cases)
    # The published verdicts reject some right answers, so agreement is held tighter on those they accept.
    assert sum(case.expected for case in wrong) <= 0.002 * len(cases)


@pytest.mark.reference
@pytest.mark.parametrize("name", published.FILES)
@pytest.mark.parametrize("right", [True, False], ids=["respelled", "perturbed"])
def test_a_respelled_gold_answer_passes_and_a_perturbed_one_fails(reference, sandbox, name, right):
    cases = list(published.spellings(reference, name, right))
    wrong, _ = published.disagreements(sandbox, cases)
    assert len(wrong) <= 0.02 * len(cases), wrong
