"""Seeded properties of the graders: no wrong answer that is built from a gold passes, and no text breaks a parser."""

import random
from string import ascii_uppercase

import pytest

from curricle_datasets.graders.base import GRADERS

ROUNDS = 40
VARIABLES = "abcdghklmnpqrstuvwxyz"
UNITS = ["m", "cm", "km", "mm", "kg", "g", "s", "hours", "minutes", "feet", "inches", "L", "mL", "N", "J", "m/s"]
MARKS = [r"So $\boxed{%s}$.", "<think>Hm, 1.</think><answer>%s</answer>", "Hm, 1.\n#### $%s$", "The answer is $%s$."]


def dropped_factor(draw):
    factors = [str(draw.randint(2, 9)), *[r"\pi"] * draw.randint(0, 1), *draw.sample(VARIABLES, draw.randint(1, 3))]
    before, gone = draw.choice(["", "5 + ", "x^2 - "]), draw.choice([len(factors) - 1, draw.randrange(len(factors))])
    kept = factors[:gone] + factors[gone + 1 :]
    return before + " ".join(factors), before + r" \cdot ".join(reversed(factors)), before + " ".join(kept)


def swapped_letters(draw):
    letters, between = (
        draw.sample(draw.choice([ascii_uppercase, VARIABLES]), draw.randint(3, 5)),
        draw.choice(["", ", "]),
    )
    swapped, (a, b) = list(letters), draw.sample(range(len(letters)), 2)
    swapped[a], swapped[b] = swapped[b], swapped[a]
    return between.join(letters), rf"\text{{{between.join(letters)}}}", between.join(swapped)


def changed_unit(draw):
    value, (unit, other) = draw.randint(2, 500), draw.sample(UNITS, 2)
    style = draw.choice([r"%s \text{ %s}", r"%s\,\mathrm{%s}", r"%s \mbox{ %s}^2"])
    return style % (value, unit), str(value), draw.choice([style, "%s %s"]) % (value, other)


def scaled_time(draw):
    hour, minute = draw.randint(1, 6), draw.randint(10, 29)
    return f"{hour}:{minute}", f"0{hour}:{minute}", f"{2 * hour}:{2 * minute}"


def added_percent_sign(draw):
    hundredths = draw.randint(1, 99)
    return rf"\frac{{{hundredths}}}{{100}}", rf"{hundredths}\%", rf"{hundredths / 100}\%"


def changed_repeat(draw):
    a, b = draw.sample(range(1, 99), 2)
    return f"{a}, {a}, {b}", f"{b}, {a}, {a}", draw.choice([f"{a}, {b}, {b}", f"{a}, {b}"])


def swapped_coordinates(draw):
    a, b = draw.sample(range(-20, 200), 2)
    return f"({a},{b})", f"x = {a}, y = {b}", draw.choice([f"({b},{a})", f"[{a},{b}]", f"x = {b}, y = {a}"])


def hedge(draw):
    values = draw.sample(range(1, 99), 2)
    gold = draw.choice(values)
    return str(gold), f"{gold}.0", draw.choice([", ", r" \text{ or } ", r" \pm ", " = ", " "]).join(map(str, values))


@pytest.mark.parametrize(
    "build",
    [
        dropped_factor,
        swapped_letters,
        changed_unit,
        scaled_time,
        added_percent_sign,
        changed_repeat,
        swapped_coordinates,
        hedge,
    ],
)
def test_a_wrong_answer_built_from_a_gold_fails_where_a_right_one_passes(build):
    draw, grade = random.Random(build.__name__), GRADERS["math"].grade
    for _ in range(ROUNDS):
        (gold, right, wrong), mark = build(draw), draw.choice(MARKS)
        assert grade(mark % right, gold, False).correct, (gold, mark % right)
        assert not grade(mark % wrong, gold, False).correct, (gold, mark % wrong)


def test_no_two_letters_pass_for_either():
    draw, grade = random.Random(0), GRADERS["multiple_choice"].grade
    for _ in range(500):
        letters, style = draw.sample("ABCDEFGHIJ", 2), draw.choice(["%s", "(%s)", r"\text{%s}", "**%s**", "%s)"])
        link, mark = draw.choice([", ", " or ", " and ", "/", " & ", ", or perhaps "]), draw.choice(MARKS)
        assert grade(mark % style % letters[0], letters[0], False).correct
        both = mark % link.join(style % letter for letter in letters)
        assert not any(grade(both, letter, False).correct for letter in letters), both


@pytest.mark.parametrize(
    ("gold", "given"),
    [
        (r"t \begin{pmatrix} 1 \\ 1 \end{pmatrix} s", r"t \begin{pmatrix} 1 \\ 2 \end{pmatrix} s"),
        ("x + 1", r"x + 1 \approx \langle"),
        ("2", "|" * 250),
        ("2 + " * 200 + "2", "{" * 1500 + "2" + "}" * 1500),
        ("2", "½" * 1900),
        ("2", "not" * 600),
    ],
    ids=lambda text: text[:20],
)
def test_what_fuzzing_found_is_wrong(gold, given):
    assert not GRADERS["math"].grade(rf"\boxed{{{given}}}", gold, False).correct


def test_a_looping_hedge_ends():
    assert not GRADERS["multiple_choice"].grade("The answer is A" + " or" * 500 + " B", "A", False).correct


PIECES = [
    *"{}()[],:=<+-*/^_.%$'\"\\01xA٣² \n\0\ud800",
    *(r"\boxed{", r"\pm", r"\frac", r"\text{", "2.5", "1e999", "NaN", "or", "'action'", "'point'", "'click'"),
    *("####", "<answer>", "</answer>", "</think>", "The answer is "),
]


@pytest.mark.parametrize(
    ("name", "gold"),
    [
        ("math", "7341"),
        ("multiple_choice", "J"),
        ("mathgap", "7341"),
        ("countdown", "(7 - 3) * 6 = 24"),
        ("knights_knaves", "Ann is a knight"),
        ("gui", '{"gt_action": "click", "gt_bbox": [70, 70, 90, 90]}'),
    ],
)
def test_random_text_is_wrong_and_raises_nothing(name, gold):
    draw = random.Random(0)
    for _ in range(300):
        text = draw.choice(["%s", *MARKS]) % "".join(draw.choices(PIECES, k=draw.randint(1, 8)))
        assert not GRADERS[name].grade(text, gold, False).correct, text
