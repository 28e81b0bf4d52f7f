"""Countdown's problems are solvable, and its grader agrees with an independent solver and evaluator."""

import ast
import re
from fractions import Fraction
from itertools import permutations
from random import Random

import pytest

from curricle_datasets.catalog import open_dataset, sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.countdown import value_of
from curricle_datasets.problem import Grade
from curricle_datasets.settings import DatasetSettings

GRADER = GRADERS["countdown"]
GOLD = "(7 - 3) * 6 = 24"
TIMES, DIVIDED, MINUS = "\N{MULTIPLICATION SIGN}", "\N{DIVISION SIGN}", "\N{MINUS SIGN}"


def accepts(expression, gold=GOLD):
    return GRADER.grade(f"Hm.</think><answer>{expression}</answer>", gold, False).correct


def asked(problem):
    target, *numbers = map(int, re.findall(r"\d+", problem.problem))
    return target, tuple(sorted(numbers))


def expressions(numbers):
    """Every (value, text) that keeps the numbers in this order."""
    if len(numbers) == 1:
        yield Fraction(numbers[0]), str(numbers[0])
    for cut in range(1, len(numbers)):
        for a, left in expressions(numbers[:cut]):
            for b, right in expressions(numbers[cut:]):
                values = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a / b} if b else {})
                yield from ((value, f"({left}{sign}{right})") for sign, value in values.items())


def by_python(node):
    """The value of a tree from Python's own parser. It raises KeyError for what Countdown does not allow."""
    if isinstance(node, ast.Constant):
        return Fraction(node.value)
    if not isinstance(node, ast.BinOp):
        raise KeyError(node)
    method = {ast.Add: "__add__", ast.Sub: "__sub__", ast.Mult: "__mul__", ast.Div: "__truediv__"}[type(node.op)]
    return getattr(by_python(node.left), method)(by_python(node.right))


@pytest.mark.parametrize(("level", "count"), [(2, 40), (3, 15), (4, 1)])
def test_the_grader_accepts_exactly_the_solvers_solutions(level, count):
    for problem in sample_problems("countdown", level, count, 0, {}):
        target, numbers = asked(problem)
        found = {text: value for order in permutations(numbers) for value, text in expressions(order)}
        solutions = {text for text, value in found.items() if value == target}
        assert solutions and {text for text in found if accepts(text, problem.answer)} == solutions


def test_random_text_has_the_value_that_pythons_parser_finds_or_none():
    rng, valid = Random(0), 0
    for _ in range(5000):
        tokens = [token for _ in range(rng.randint(1, 5)) for token in (rng.choice("01237"), rng.choice("+-*/"))][:-1]
        for extra in rng.choice(["", "()", "()", "(())", "-", "*", "5", ")"]):
            tokens.insert(rng.randint(0, len(tokens)), extra)
        text = " ".join(tokens)
        try:
            expected = by_python(ast.parse(text, mode="eval").body)
        except (SyntaxError, KeyError, ZeroDivisionError):
            expected = None
        assert value_of(text) == expected, text
        valid += expected is not None
    assert 500 < valid < 4500


@pytest.mark.parametrize("level", range(2, 11))
def test_what_sft_teaches_is_true_and_earns_the_reward(level):
    for problem in sample_problems("countdown", level, 20, 1, {}):
        target, numbers = asked(problem)
        left = list(numbers)
        for a, sign, b, result in re.findall(r"(\d+) (.) (\d+) = (\d+)\.", problem.trace):
            assert by_python(ast.parse(a + sign + b, mode="eval").body) == int(result)
            left.remove(int(a))
            left.remove(int(b))
            left.append(int(result))
        assert len(numbers) == level and left == [target]
        assert GRADER.grade(GRADER.target(problem), problem.answer, False) == Grade(True, True, 1)


def test_a_puzzle_is_on_one_side_of_the_split_in_any_order():
    train = open_dataset(DatasetSettings(name="countdown", train_levels=2, train_size=3000)).train()
    held_out = open_dataset(DatasetSettings(name="countdown", eval_levels=2, eval_size=200, seed=1)).evaluation()
    assert len(set(map(asked, train))) < len(train), "the sample holds no reordered puzzle, so it shows nothing"
    assert not set(map(asked, train)) & set(map(asked, held_out))


RIGHT = [
    "6*(7-3)",
    "6 * (7 - 3) = 24",
    f"6 {TIMES} (7 {MINUS} 3)",
    "\n(7-3)*6\n",
    "(" * 10**5 + "7-3" + ")" * 10**5 + "*6",
]
WRONG = [
    *("", "24", "= 24", "6*7-3", "6*4", "6*(7-3)*1", "6*(7-3)+3-3", "6*(7-3) = 25", "6*7-3 = 24", "6*(7-3) = 24 = 24"),
    *("6(7-3)", "6*(7-3", "6*7-3)", "6*(7-3)!", "6*(7-3) or so", "6*(7-03)", "6.*(7-3)", "-6*(3-7)", "6*(7-3)#"),
    *("7**6**3", "6*(7-3)\N{SUPERSCRIPT TWO}", "6*(7-3)+\N{ARABIC-INDIC DIGIT ONE}", "6*abs(7-3)", "6*(7-3)\0"),
    *("9" * 10**6, "(" * 10**6, "6*(7-3) = " + "9" * 10**6, "1+" * 10**5 + "1"),
]


@pytest.mark.parametrize("expression", RIGHT + WRONG, ids=lambda text: ascii(text[:20]))
def test_only_a_plain_expression_of_the_numbers_is_right(expression):
    assert accepts(expression) == (expression in RIGHT)


def test_arithmetic_is_exact():
    assert accepts(f"8 {DIVIDED} (3 - 8/3)", "8/(3-8/3) = 24")
    assert not accepts("8/(3-3)*8", "8/(3-8/3) = 24")
    assert not accepts(f"{10**20} + 1/1", f"{10**20} * 1/1 = {10**20}")
    assert not accepts("7//3*1", "(7-1)/3 = 2")


def test_an_answer_that_was_cut_off_is_wrong_and_format_is_reported_apart():
    assert GRADER.grade("</think><answer>6*(7-3)", GOLD, True) == Grade(False, False, 0)
    assert GRADER.grade("</think><answer>6*(7-3)", GOLD, False) == Grade(True, False, 1)
    assert GRADER.grade("</think><answer>6*(7-3)</answer> So", GOLD, True) == Grade(True, True, 1)


@pytest.mark.parametrize(
    "gold", ["24", "7 - 3 = 5", "1/0 = 0", "x = 1", "9" * 5000 + " = 1"], ids=lambda text: text[:9]
)
def test_a_gold_answer_must_be_a_true_equation(gold):
    with pytest.raises(InputError, match="needs a true equation"):
        GRADER.clean_gold(gold)
