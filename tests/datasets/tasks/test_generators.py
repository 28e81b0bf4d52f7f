"""Each generator against a solver that reads only the text of a problem."""

import ast
import itertools
import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curricle_datasets.catalog import grader_of, sample_problems
from curricle_datasets.core.hashing import digest
from curricle_datasets.files.rows import read_rows
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.tasks import knights_knaves, linear_depth, logic, part_whole
from curricle_datasets.tasks.base import split_of

seeds = st.integers(0, 2**32)


def follow_story(text):
    """Every count that the story implies, in order, and the one asked for."""
    first, *steps, question = text.split(". ")
    name, count = re.fullmatch(r"(\w+) has (\d+) .*", first).groups()
    known, counts = {name: int(count)}, [int(count)]
    for step in steps:
        if match := re.fullmatch(r"(\w+) then (gets|gives) (\d+) .* (?:from|to) (\w+)", step):
            name, verb, amount, other = match.groups()
            assert other not in known
            known[name] += int(amount) if verb == "gets" else -int(amount)
        else:
            name, amount, word, other = re.fullmatch(r"(\w+) has (\d+) (more|fewer) .* than (\w+)", step).groups()
            lead = int(amount) if word == "more" else -int(amount)
            assert (name in known) != (other in known)
            if name in known:
                name, other, lead = other, name, -lead
            known[name] = known[other] + lead
        counts.append(known[name])
    return counts, known[re.fullmatch(r"How many .* does (\w+) have now\?", question)[1]]


def holds(claim, roles):
    if match := re.fullmatch(r"(.*) if and only if (.*)", claim):
        return holds(match[1], roles) == holds(match[2], roles)
    if match := re.fullmatch(r"if (.*) then (.*)", claim):
        return not holds(match[1], roles) or holds(match[2], roles)
    if match := re.fullmatch(r"(.*) (and|or) (.*)", claim):
        return (all if match[2] == "and" else any)(holds(part, roles) for part in (match[1], match[3]))
    name, negated, role = re.fullmatch(r"(\w+) is (not )?a (knight|knave)", claim).groups()
    return (roles[name] == role) != bool(negated)


def solutions(text):
    claims = dict(re.findall(r'(\w+) \w+: "(.*?)"', text))
    worlds = (dict(zip(claims, w, strict=True)) for w in itertools.product(["knight", "knave"], repeat=len(claims)))
    return [w for w in worlds if all(holds(claim, w) == (w[name] == "knight") for name, claim in claims.items())]


def equations(trace):
    """The results of a trace's equations, each of which must be true."""
    found = re.findall(r"(\d+(?: [+-] \d+)+) = (\d+)", trace)
    for left, right in found:
        assert sum(map(int, re.findall(r"-?\d+", left.replace(" ", "")))) == int(right)
    return [int(right) for _, right in found]


@given(st.integers(1, 100), seeds)
def test_a_linear_depth_story_leads_to_its_answer_in_as_many_steps_as_its_level(level, seed):
    problem = linear_depth.generate(level, Random(seed))
    counts, asked = follow_story(problem.problem)
    assert str(asked) == problem.answer
    assert equations(problem.trace) == counts[1:]
    assert len(counts) == level + 1
    assert min(counts) >= 2
    assert all(2 <= int(stated) <= 20 for stated in re.findall(r"\d+", problem.problem))
    assert len(set(re.findall(r"[A-Z]\w+", problem.problem)) - {"How"}) == level + 1


@given(st.integers(2, 100), seeds, st.sampled_from(["one_step", "stepwise"]))
def test_a_part_whole_answer_is_the_sum_of_its_parts(level, seed, trace):
    problem = part_whole.generate(level, Random(seed), trace)
    parts = dict(re.findall(r"(\w+) has (\d+)", problem.problem))
    results = equations(problem.trace)
    assert len(parts) == level
    assert sum(map(int, parts.values())) == int(problem.answer) == results[-1]
    assert len(results) == (1 if trace == "one_step" else level - 1)


def check_puzzle(problem):
    answer = dict(re.findall(r"(\w+) is a (\w+)", problem.answer))
    assert solutions(problem.problem) == [answer]
    assert len(answer) == problem.difficulty
    assert dict(re.findall(r"Suppose (\w+) is a (\w+)", problem.trace)) == answer


@given(st.integers(2, 8), seeds)
def test_a_puzzle_has_one_solution_and_its_trace_ends_there(level, seed):
    check_puzzle(knights_knaves.generate(level, Random(seed)))


@pytest.mark.slow
@pytest.mark.parametrize("level", range(9, 16))
def test_large_puzzles_have_one_solution_too(level):
    check_puzzle(knights_knaves.generate(level, Random(level)))


def test_a_training_puzzle_never_returns_in_evaluation_under_other_names(dataset):
    def anonymous(problem):
        text = " | ".join(re.findall(r'"(.*?)"', problem.problem))
        for number, name in enumerate(re.findall(r"\) (\w+)", problem.answer)):
            text = re.sub(rf"\b{name}\b", str(number), text)
        return text

    puzzles = dataset("knights_knaves", train_levels=2, eval_levels=2, train_size=300, eval_size=30)
    assert set(map(anonymous, puzzles.train())).isdisjoint(map(anonymous, puzzles.evaluation()))


def test_the_one_shot_example_is_what_the_generator_writes_and_is_never_evaluated():
    statements = [("lying", 1), ("and", ("telling-truth", 0), ("telling-truth", 1))]
    example = knights_knaves.puzzle(statements, [True, False], ["Zoe", "Milo"], ["says", "says"])
    grader = GRADERS["knights_knaves"]
    check_puzzle(example)
    assert f"{example.problem}\n<think>{grader.target(example)}" in grader.one_shot_template
    assert split_of(knights_knaves.split_key(example)) == "train"


@pytest.mark.reference
def test_our_solver_finds_each_published_solution_in_the_published_number_of_steps(reference):
    files = [*reference.glob("knights_knaves/*.jsonl"), *reference.glob("logic_rl/*.parquet")]
    assert files
    for row in itertools.chain.from_iterable(map(read_rows, files)):
        statements = ast.literal_eval(row["statements"])
        assert logic.unique_solution(statements) == row["solution"], row.place
        assert len(list(logic.search(statements))) == len(row["cot_repeat_steps"]), row.place


@pytest.mark.parametrize("task", ["linear_depth", "part_whole", "knights_knaves"])
def test_what_sft_teaches_earns_the_highest_reward(task):
    grader = GRADERS[grader_of(task)]
    for problem in sample_problems(task, 4, 10, 0, {}):
        grade = grader.grade(grader.target(problem), problem.answer, False)
        assert (grade.correct, grade.format_ok, grade.reward) == (True, True, grader.reward_range[1])


@pytest.mark.parametrize(
    ("task", "options", "pinned"),
    [
        ("linear_depth", {}, "459d7d16eb25c97b"),
        ("part_whole", {}, "3850d4e0df94bf80"),
        ("part_whole", {"trace": "stepwise"}, "8c733943b9448c4a"),
        ("knights_knaves", {}, "6f6c43da3fe9b4de"),
    ],
)
def test_generated_data_never_changes_unless_the_tasks_version_is_raised(dataset, task, options, pinned):
    data = dataset(task, train_levels="2,9", eval_levels="3,12", train_size=40, eval_size=4, options=options)
    rows = [(p.problem, p.trace, p.answer) for p in data.train() + data.evaluation()]
    assert digest(rows, data.train_identity(), data.eval_identity()) == pinned
