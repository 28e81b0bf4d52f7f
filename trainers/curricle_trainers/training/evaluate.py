"""Answers an evaluation's problems, generating only the completions that the folder lacks."""

import io
import logging
from collections import Counter
from statistics import fmean

from curricle_datasets.core.hashing import digest
from curricle_datasets.problem import Problem
from curricle_trainers import distributed
from curricle_trainers.data.problems import load_problems
from curricle_trainers.rollout.manager import RolloutManager
from curricle_trainers.runtime import Runtime
from curricle_trainers.storage.evaluations import find_completions, grade_columns, read_completions, write_evaluation
from curricle_trainers.storage.files import Record, read_bytes, write_bytes
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.evaluations import EvalSpec

log = logging.getLogger(__name__)

SHOWN = 4
"""The report can show the images of this many problems a level."""
SHOWN_SIDE = 1024


def evaluate(store: Store, state: str, evaluation: EvalSpec, generator: RolloutManager, runtime: Runtime) -> None:
    data = load_problems(evaluation.source, evaluation.split, evaluation.prompt, runtime)
    # Seeds follow the problem alone, so trials are paired and training's randomness is untouched.
    seed = getattr(evaluation.source, "seed", 0)
    wanted = [
        (index, ("eval", seed, problem.asked, sample))
        for index, problem in enumerate(data.problems)
        for sample in range(evaluation.samples)
    ]
    sampling = evaluation.temperature, evaluation.top_p
    requests = [digest(data.prompts[index], sampling, evaluation.temperature and seed) for index, seed in wanted]
    known = distributed.all_gather(
        _reusable(store, state, evaluation, set(requests)) if distributed.rank() == 0 else {}
    )[0]
    missing = [place for place, request in enumerate(requests) if request not in known]
    log.info("Generating %d completions, and reusing %d", len(missing), len(wanted) - len(missing))
    rollouts = generator.sample(state, data, [wanted[place] for place in missing], evaluation)
    if distributed.rank() == 0:
        answers = {place: rollout.row() for place, rollout in zip(missing, rollouts, strict=True)}
        old = {place: known[request] for place, request in enumerate(requests) if place not in answers}
        texts = [(wanted[place][0], row["completion"], row["truncated"]) for place, row in old.items()]
        for (place, row), grade in zip(old.items(), generator.grade(data, texts), strict=True):
            answers[place] = row | grade_columns(grade)
        rows = []
        for place, (index, _) in enumerate(wanted):
            problem = data.problems[index]
            asked = {"problem": problem.problem, "answer": problem.answer, "difficulty": problem.difficulty}
            if problem.image:
                asked["image"] = problem.image.key
            rows.append(
                answers[place]
                | asked
                | {"index": index, "sample": place % evaluation.samples, "request": requests[place]}
            )
        notes = {"samples": evaluation.samples, "generated": len(missing), "dropped": data.dropped}
        _save_images(store, data.problems)
        write_evaluation(store, state, evaluation.key, rows, notes)
    distributed.all_gather(None)


def _save_images(store: Store, problems: list[Problem]) -> None:
    counts: Counter[int] = Counter()
    for problem in problems:
        counts[problem.difficulty] += 1
        if problem.image and counts[problem.difficulty] <= SHOWN:
            path = store.root / "images" / f"{problem.image.key}.jpg"
            # A job that was killed may have left one without JPEG's closing marker.
            if not (path.is_file() and read_bytes(path).endswith(b"\xff\xd9")):
                image, content = problem.image.open().copy(), io.BytesIO()
                image.thumbnail((SHOWN_SIDE, SHOWN_SIDE))
                image.save(content, "JPEG", quality=85)
                write_bytes(path, content.getvalue())


def _reusable(store: Store, state: str, evaluation: EvalSpec, requests: set[str]) -> dict[str, Record]:
    """The state's stored completions that this evaluation would only generate again."""
    found = {}
    for key in store.evaluated(state):
        for row in find_completions(store, state, key) or ():
            spare = evaluation.max_tokens - row["response_length"]
            if row.get("request") in requests and (spare == 0 if row["truncated"] else spare >= 0):
                found[row["request"]] = row
    return found


def pass_rates(store: Store, state: str, probe: EvalSpec) -> list[float]:
    """The share of a probe's samples that were right, for each training problem."""
    correct = [row["correct"] for row in read_completions(store, state, probe.key)]
    return [fmean(correct[start : start + probe.samples]) for start in range(0, len(correct), probe.samples)]
