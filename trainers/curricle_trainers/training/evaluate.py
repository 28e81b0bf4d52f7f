"""Answers an evaluation's problems, generating only the completions that the folder lacks."""

import io
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from curricle_datasets.core.hashing import digest
from curricle_datasets.problem import Problem
from curricle_trainers import distributed
from curricle_trainers.data.problems import load_problems
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.storage import layout
from curricle_trainers.storage.evaluations import (
    IMAGES_PER_LEVEL,
    find_completions,
    grade_columns,
    read_completions,
    write_evaluation,
)
from curricle_trainers.storage.files import Record, read_bytes, write_bytes
from curricle_trainers.storage.store import Store
from curricle_trainers.training.held_out import loss_rows
from curricle_trainers.trial.evaluations import EvalSpec

log = logging.getLogger(__name__)

IMAGE_SIDE = 1024
"""The most pixels along a side of the report's copy of an image."""


def evaluate(
    store: Store,
    state: str,
    evaluation: EvalSpec,
    rollouts: RolloutManager,
    runtime: Runtime,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    """Answers and grades an evaluation's problems with the policy in `state`, and writes the result to the folder."""
    data = load_problems(evaluation.source, evaluation.split, evaluation.prompt, runtime)
    # Seeds follow the problem alone, so trials are paired and training's randomness is untouched.
    data_seed = getattr(evaluation.source, "seed", 0)
    requests = [
        (index, ("eval", data_seed, problem.asked, sample))
        for index, problem in enumerate(data.problems)
        for sample in range(evaluation.samples)
    ]
    sampling = evaluation.temperature, evaluation.top_p
    names = [digest(data.prompts[index], sampling, evaluation.temperature and seed) for index, seed in requests]
    known = _reusable(store, state, evaluation, set(names)) if distributed.rank() == 0 else {}
    known = distributed.all_gather(known)[0]
    missing = [place for place, name in enumerate(names) if name not in known]
    log.info("Generating %d completions, and reusing %d", len(missing), len(requests) - len(missing))
    generated = rollouts.sample(state, data, [requests[place] for place in missing], evaluation)
    before_writing()
    if distributed.rank() == 0:
        answers = {place: rollout.row() for place, rollout in zip(missing, generated, strict=True)}
        reused = {place: known[name] for place, name in enumerate(names) if place not in answers}
        texts = [
            (requests[place][0], row["completion"], row["truncated"], row["response_length"])
            for place, row in reused.items()
        ]
        for (place, row), grade in zip(reused.items(), rollouts.grade(data, texts), strict=True):
            answers[place] = row | grade_columns(grade)
        rows = [
            answers[place]
            | _problem_columns(data.problems[index])
            | {"index": index, "sample": place % evaluation.samples, "request": names[place]}
            for place, (index, _) in enumerate(requests)
        ]
        notes = {"samples": evaluation.samples, "generated": len(missing), "dropped": data.dropped}
        _save_images(store, data.problems)
        write_evaluation(store, state, evaluation.key, rows, notes)
    distributed.all_gather(None)  # the other ranks wait until it is written


def measure_loss(
    store: Store,
    state: str,
    evaluation: EvalSpec,
    policy: Policy,
    heartbeat: Heartbeat,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    """Writes the held-out loss of the policy in `state` to the folder, for an evaluation that has no grader."""
    data = load_problems(evaluation.source, evaluation.split, evaluation.prompt, policy.runtime)
    rows = loss_rows(data, policy, heartbeat)
    before_writing()
    if distributed.rank() == 0:
        rows = [_problem_columns(problem) | row for problem, row in zip(data.problems, rows, strict=True)]
        write_evaluation(store, state, evaluation.key, rows, {"samples": 1, "generated": 0, "dropped": data.dropped})
    distributed.all_gather(None)  # the other ranks wait until it is written


def _problem_columns(problem: Problem) -> Record:
    columns = {"problem": problem.stated, "answer": problem.answer, "difficulty": problem.difficulty}
    return columns | {"image": problem.image.key} if problem.image else columns


def _save_images(store: Store, problems: Sequence[Problem]) -> None:
    counts: Counter[int] = Counter()
    for problem in problems:
        counts[problem.difficulty] += 1
        if problem.image and counts[problem.difficulty] <= IMAGES_PER_LEVEL:
            path = layout.image_path(store.root, problem.image.key)
            # A job that was killed may have left one without JPEG's closing marker.
            if not (path.is_file() and read_bytes(path).endswith(b"\xff\xd9")):
                image, content = problem.image.open().copy(), io.BytesIO()
                image.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
                image.save(content, "JPEG", quality=85)
                write_bytes(path, content.getvalue())


def _reusable(store: Store, state: str, evaluation: EvalSpec, requests: set[str]) -> dict[str, Record]:
    """Returns the state's stored completions that this evaluation would only generate again."""
    found = {}
    for key in store.evaluated(state):
        for row in find_completions(store, state, key) or ():
            if row.get("request") in requests:
                spare = evaluation.max_tokens - row["response_length"]
                if spare == 0 if row["truncated"] else spare >= 0:
                    found[row["request"]] = row
    return found


def pass_rates(store: Store, state: str, probe: EvalSpec) -> list[float]:
    """Returns, for each training problem, the fraction of the probe's samples that were right."""
    correct = [row["correct"] for row in read_completions(store, state, probe.key)]
    return [fmean(correct[start : start + probe.samples]) for start in range(0, len(correct), probe.samples)]
