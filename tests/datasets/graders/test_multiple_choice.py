"""The verdicts of the grader `multiple_choice`. The expected ones are model-labelled."""

import pytest

from curricle_datasets.graders.base import GRADERS

CHOICE = GRADERS["multiple_choice"]


def passing(completion, truncated=False):
    """Returns the gold letters for which a completion is right."""
    return "".join(letter for letter in "ABCDEFGHIJS" if CHOICE.grade(completion, letter, truncated).correct)


@pytest.mark.parametrize(
    "completion",
    [
        "The answer is B, since ice floats.",
        "The answer is B because a car moves.",
        "The answer is B because I computed it.",
        "The answer is B. Note that A is a common distractor.",
        "ANSWER IS B. A is incorrect.",
        "The answer is (B), not (A).",
        "The answer is B, and I am sure.",
        "The correct answer is option B",
        "The correct option is **(B) ice**.",
        "The best answer is B: a magnet",
        "The answer is B (ice).",
        "The answer is B - ice",
        "Answer seems to be A.\n\nAnswer: B",
        "Answer:\n\nAnswer: B",
        "Answer: $B$",
        "**Answer:**\nB",
        '{"answer": "B"}',
        "Answer: B\n\nA. is too light\nC. is too heavy",
        "We find \\boxed{E \\ll k T}.\n\n**Answer: B**",
        "Answer: B, since \\boxed{\\Delta E}",
        "I would pick B — a safe choice.",
        "Option B is correct.",
        "A is wrong. So B is the correct answer.",
        "答案是B。",
        "b",
        "b. 4",
        "(B) ice",
        "Ice floats.\n\nB",
        "#### B",
        "<answer>B</answer>",
        "<think>The answer is \\boxed{A}</think>B",
        "\\boxed{A}. No, wait. The answer is B.",
        "\\boxed{\\textbf{(B)}\\ 12}",
        "\\boxed{\\text{B. Both A and C}}",
        "\\boxed{B. Vitamin C}",
        "\\boxed{\\mathrm{B}}. The answer is clear.",
    ],
)
def test_a_plainly_stated_letter_is_read(completion):
    assert passing(completion) == "B"


@pytest.mark.parametrize(
    "completion",
    [
        "\\boxed{(A), (C)}",
        "\\boxed{A, C}",
        "\\boxed{AC}",
        "\\boxed{A/C}",
        "\\boxed{(A)(C)}",
        "\\boxed{A) or C)}",
        "\\boxed{A. C.}",
        "\\boxed{\\text{(A) iron, (C) zinc}}",
        "\\boxed{A. iron or C. zinc}",
        "\\boxed{A. iron B. zinc}",
        "\\boxed{A} or \\boxed{C}",
        "\\boxed{A}\n\\boxed{B}\n\\boxed{C}",
        "\\boxed{A} or C",
        "<answer>A or B or C</answer>",
        "<answer>A\nB</answer>",
        "The answer is A and C.",
        "The answer is (a) or (c).",
        "The answer is A, or maybe C.",
        "The answer is A. Or C.",
        "The answer is A, but C is also possible.",
        "The answer is A, B, C, or D.",
        "The answer is either A or C.",
        "The answer is A or the answer is C.",
        "Either A or C is correct.",
        "A is correct. C is correct.",
        "The answer is not B.",
        "A wrong answer is B.",
        "The answer is a magnet.",
        "Answer: A magnet",
        "Answer: I do not know",
        "Answer seems fine",
        "A. iron\nB. zinc\nC. tin",
        "\\boxed{\\Delta E}",
        "\\boxed{E = 3}",
        "\\boxed{B}</think>I cannot tell.",
    ],
)
def test_a_hedge_a_word_or_a_variable_is_no_choice(completion):
    assert passing(completion) == ""


def test_a_completion_that_was_cut_off_needs_a_whole_mark():
    cut = ("\\boxed{B} so", "<answer>B</answer> so", "The answer is B", "<think>\\boxed{B}")
    assert [passing(text, True) for text in cut] == ["B", "B", "", ""]


def test_a_gold_answer_with_two_letters_is_refused_unless_they_are_in_its_text():
    assert "needs a letter" in CHOICE.misfit("(A) and (C)")
    assert CHOICE.gold("D. (A) and (C)") == "D"


def test_version_1_keeps_its_verdicts_for_the_folders_that_began_with_it():
    assert GRADERS[GRADERS.at("multiple_choice", {})].grade("\\boxed{(A), (C)}", "A", False).correct
