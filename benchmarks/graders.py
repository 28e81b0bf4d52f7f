"""Checks the graders on public data, and lists each disagreement: python benchmarks/graders.py FOLDER"""

import argparse
import re
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from curricle_datasets.catalog import open_benchmark
from curricle_datasets.files.rows import read_rows
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.settings import BenchmarkSettings

FILES = {
    "aime24": "aime24/test.jsonl",
    "amc23": "amc23/test.jsonl",
    "math500": "math500/test.jsonl",
    "gsm8k": "gsm8k/test.jsonl",
    "minerva": "minerva_math/test.jsonl",
    "olympiadbench": "olympiadbench/test.jsonl",
    "college_math": "college_math/test.jsonl",
    "arc_challenge": "arc_challenge/validation.arrow",
}
DECIMAL = re.compile(r"[-+]?\d+(\.\d+)?(e-?\d+)?")


class Case(NamedTuple):
    grader: str
    completion: str
    gold: str
    expected: bool


def gsm8k_verdicts(folder: Path) -> Iterator[Case]:
    for row in read_rows(folder / "gsm8k/example_model_solutions.jsonl"):
        gold = row.text("ground_truth").rpartition("A:")[2].strip()
        for model in (key for key, value in row.items() if isinstance(value, dict)):
            yield Case("math", row[model]["solution"], gold, row[model]["is_correct"])


def math_verdicts(folder: Path) -> Iterator[Case]:
    for row in read_rows(folder / "qwen_math_completions/math_cot_100.jsonl"):
        for completion, verdict in zip(row["response"], row["score"], strict=True):
            yield Case("math", completion, row.text("answer"), verdict)


def respelled(gold: str) -> str:
    """The same answer, written another way where a rule applies."""
    gold = re.sub(r"\\?\$", "", gold).strip().rstrip(".")
    if match := DECIMAL.fullmatch(gold):
        if match[2]:
            return re.sub(r"e(-?\d+)", r" \\times 10^{\1}", gold)
        if match[1]:
            return "\\frac{{{}}}{{{}}}".format(*Decimal(gold).as_integer_ratio())
        return f"{int(gold):,}" if abs(int(gold)) >= 1000 else f"{int(gold)}.0"
    if match := re.fullmatch(r"(-?)\\frac\{([^{}]+)\}\{([^{}]+)\}", gold):
        return f"{match[1]}(2 \\cdot ({match[2]})) / (2 \\cdot ({match[3]}))"
    term = r"((?:[\w^ \\]|\{[^{}]*\})+)"
    if match := re.fullmatch(rf"{term}\+{term}", gold):
        return f"{match[2]} + {match[1]}"
    gold = re.sub(r"\\sqrt\{(\d)\}", r"\\sqrt\1 ", gold)
    return re.sub(r"\\left(?=[(\[])|\\right(?=[)\]])", "", gold).replace("\\frac", "\\dfrac")


def perturbed(gold: str) -> str:
    """A near miss: a decimal grows by 1%, and anything else has its last number raised by one."""
    gold = re.sub(r"\\?\$", "", gold).strip().rstrip(".")
    if (match := DECIMAL.fullmatch(gold)) and (match[1] or match[2]) and Decimal(gold):
        return respelled(str(Decimal(gold) * Decimal("1.01")).lower().replace("+", ""))
    changed, count = re.subn(r"\d+(?=\D*$)", lambda number: str(int(number[0]) + 1), gold)
    return changed if count else f"{gold} + 1"


def spellings(folder: Path, benchmark: str, right: bool) -> Iterator[Case]:
    opened = open_benchmark(BenchmarkSettings(name=benchmark, path=str(folder / FILES[benchmark])))
    for problem in opened.problems():
        if opened.grader == "multiple_choice":
            other = "B" if problem.answer == "A" else "A"
            given = f"\\text{{({(problem.answer if right else other).lower()})}}"
        else:
            given = respelled(problem.answer) if right else perturbed(problem.answer)
        yield Case(opened.grader, f"So we get $\\boxed{{{given}}}$.", problem.answer, right)


def disagreements(judge: GraderSandbox, cases: list[Case]) -> tuple[list[Case], int]:
    """The cases graded against expectation, and how many answers ran out of time."""
    futures = [judge.submit(case.grader, case.completion, case.gold, False) for case in cases]
    grades = [future.result() for future in futures]
    wrong = [case for case, grade in zip(cases, grades, strict=True) if grade.correct != case.expected]
    return wrong, sum(grade.timed_out for grade in grades)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the public reference data")
    folder = parser.parse_args().folder.resolve()
    checks = {"GSM8K verdicts": gsm8k_verdicts(folder), "MATH verdicts": math_verdicts(folder)}
    for benchmark in FILES:
        checks[f"{benchmark}, respelled"] = spellings(folder, benchmark, right=True)
        checks[f"{benchmark}, perturbed"] = spellings(folder, benchmark, right=False)
    with GraderSandbox() as judge:
        judge.submit("math", "1", "1", False).result()
        for title, stream in checks.items():
            cases, start = list(stream), time.perf_counter()
            wrong, late = disagreements(judge, cases)
            each = 1000 * (time.perf_counter() - start) / len(cases)
            print(
                f"{title}: {len(cases) - len(wrong)} of {len(cases)}, {late} timed out, {each:.1f} ms each",
                flush=True,
            )
            for case in wrong:
                print(f"    expected {case.expected}: gold {case.gold[-120:]!r}, {case.completion[-120:]!r}")


if __name__ == "__main__":
    main()
