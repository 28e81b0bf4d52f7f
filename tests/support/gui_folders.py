"""Sweep folders of GUI tasks, whose completions are scripted and really graded."""

import io

import yaml

from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.graders.base import GRADERS
from curricle_trainers.storage.evaluations import grade_columns, write_evaluation
from curricle_trainers.storage.files import write_bytes, write_json
from curricle_trainers.storage.layout import MARKER
from curricle_trainers.trial.sources import read_problems

from tests.support.screens import encoded, record, reply

FRAME = (1000, 1000)
HOSTILE = "<script>alert(1)</script>"
NEAR, FAR = (250, 500), (900, 200)
"""In the frame. The first is (50, 50) on a screen of 200 x 100."""

STEPS = [
    (record(), reply("click", NEAR)),
    (record(), reply("long_press", NEAR)),
    (record(), reply("click", FAR)),
    (record("scroll", text="up"), reply("scroll", text="up")),
    (record("complete"), reply(HOSTILE)),
    (record("complete"), HOSTILE),
]
SPOTS = [
    ("Dev", "text", NEAR),
    ("Dev", "text", FAR),
    ("Dev", "icon", FAR),
    ("CAD", "icon", NEAR),
    ("CAD", "icon", NEAR),
]


def scripted(trial, name, index, problem):
    """With CAPO, seed 0 is always right. Every other trial follows the script."""
    if trial.config["capo"]["switch"] and not trial.config["seed"]:
        return GRADERS["gui"].target(problem)
    if name == "find_control":
        return reply("click", FAR)
    return reply("click", SPOTS[index][2]) if name == "screenspot_pro" else STEPS[index][1]


def screens(rows):
    """Each row has a screen of its own, and all have one instruction."""
    return [row | {"image": {"bytes": encoded((255, 255, 255 - n))}} for n, row in enumerate(rows)]


def play(root, base, grid, answer=scripted):
    """Stores what a trainer would for a model that answers in thousandths."""
    file = root.with_name("sweep.yaml")
    file.write_text(yaml.safe_dump({"base": {"model": "acme/eye", "train.max_steps": 2} | base, "grid": grid}))
    sweep, folder = make_sweep(SweepFile.read(file)), Folder.create(root)
    run = folder.begin(folder.next_run(), sweep, None)
    run.write("started", 1, {"trials": [trial.id for trial in sweep.trials]})
    for trial in sweep.trials:
        for evaluation in sweep.specs[trial.id].evaluations:
            (name, problems), rows = read_problems(evaluation.source, evaluation.split), []
            for index, problem in enumerate(GRADERS[name].reframe(problem, FRAME) for problem in problems):
                text = answer(trial, evaluation.name, index, problem)
                row = {"index": index, "sample": 0, "completion": text, "truncated": False, "response_length": 9}
                row |= {"problem": problem.problem, "answer": problem.answer, "difficulty": problem.difficulty}
                rows.append(row | grade_columns(GRADERS[name].grade(text, problem.answer, False)))
                problem.image.open().save(jpeg := io.BytesIO(), "JPEG")
                write_bytes(root / "images" / f"{problem.image.key}.jpg", jpeg.getvalue())
            for state in map(trial.history.state, trial.eval_steps):
                write_evaluation(folder.store, state, evaluation.key, rows, {"samples": 1, "dropped": {}})
        write_json(folder.store.checkpoint_path(trial.history.final) / MARKER, {"attempt": "made-up", "files": {}})
    run.end("finished")
    return root
