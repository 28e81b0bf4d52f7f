"""Checks every accepted level of every accepted task of reasoning-gym, and prints each fault.

    python benchmarks/reasoning_gym_tasks.py [PROBLEMS_A_LEVEL [TASK ...]]

Gold answers must pass. Junk, and a gold answer with a second guess beside it, must fail. So must other problems'
answers. Levels must differ. A process with another PYTHONHASHSEED, which draws in reverse, must make the same problems.
"""

import json
import os
import subprocess
import sys
from random import Random

from curricle_datasets.core.hashing import digest
from curricle_datasets.graders.gym_catalog import ACCEPTED
from curricle_datasets.graders.reasoning_gym import grade, read_gold
from curricle_datasets.tasks.reasoning_gym import configuration, generate

JUNK = ("", "junk", "?", "nan", "[]", "{}", "null", "[[]]", "__import__('sys').exit(3)", "1/0", "9" * 5000, "[" * 5000)


def problems_of(task, count, step=1):
    """Returns each level's problems. With a `step` of -1 they are drawn in reverse."""
    return {
        level: [generate(level, Random(seed), task) for seed in range(count)[::step]][::step]
        for level in ACCEPTED[task].levels[::step]
    }


def fingerprint(levels):
    return digest([[(problem.problem, problem.answer) for problem in levels[level]] for level in sorted(levels)])


def passes(text, problem):
    return grade(f"</think><answer>{text}</answer>", problem.answer, False).correct


def faults_of(task, levels):
    """Yields what is wrong with a task's problems and their grading."""
    settings, questions = [], []
    for level, problems in levels.items():
        settings.append(configuration(task, level))
        questions.append([problem.problem for problem in problems])
        if settings[-1] in settings[:-1] or questions[-1] in questions[:-1]:
            yield f"level {level} repeats an earlier one"
        answers = [read_gold(problem.answer).answer for problem in problems]
        for problem, answer, other in zip(problems, answers, answers[1:] + answers[:1], strict=True):
            if not passes(answer, problem):
                yield f"level {level} fails its gold {answer[:60]!r}"
            wrong = list(JUNK)
            if other != answer:
                wrong += [f"{answer} or {other}", f"{other}\n{answer}"]
            if task != "graph_color":  # One colouring may well fit two graphs.
                wrong.append(other)
            for text in wrong:
                if text != answer and passes(text, problem):
                    yield f"level {level} passes {text[:60]!r} for {answer[:60]!r}"


def main(count, tasks):
    command = [sys.executable, __file__, "--reversed", str(count), *tasks]
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    faults, ours = [], {}
    with subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, stdout=subprocess.PIPE) as other:
        for task in tasks:
            levels = problems_of(task, count)
            ours[task] = fingerprint(levels)
            faults += [f"{task}: {fault}" for fault in faults_of(task, levels)]
        theirs = json.load(other.stdout)
    faults += [f"{task}: another process makes other problems" for task in tasks if ours[task] != theirs[task]]
    level_count = sum(len(ACCEPTED[task].levels) for task in tasks)
    print(*faults, f"{len(tasks)} tasks, {level_count} levels, {count} problems each: {len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    arguments = sys.argv[1:] or ["20"]
    if arguments[0] == "--reversed":
        print(json.dumps({task: fingerprint(problems_of(task, int(arguments[1]), -1)) for task in arguments[2:]}))
    else:
        sys.exit(main(int(arguments[0]), arguments[1:] or list(ACCEPTED)))
