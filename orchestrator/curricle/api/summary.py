"""The table that ends a run. It reads only the evaluations' summaries, so it is quick at any size."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from curricle.folder.records import Folder
from curricle.planning.trial import Trial
from curricle.results.measures import evaluations, overall, result_sets, split_means, trained_levels
from curricle.terminal.streams import tell
from curricle.terminal.table import Column, print_table
from curricle.terminal.text import one_line
from curricle_datasets.core.section import spell_levels
from curricle_datasets.published.catalog import TEST_SETS
from curricle_trainers.storage.measures import HELD_OUT_LOSS
from curricle_trainers.storage.store import Store

MAX_TRIALS_SHOWN = 40
"""The most trials in the table. More would scroll the run's errors out of sight."""
MEANS = ("in_dist", "ood", "gap", "format")

Scores = dict[str, str]


def print_summary(folder: Path, trial_ids: Sequence[str]) -> None:
    """Prints the accuracy or held-out loss of these trials at their latest evaluation, and at their start."""
    opened, wanted = Folder(folder), set(trial_ids)
    latest = [(t, step) for t in opened.trials() if t.id in wanted and (step := _latest(opened.store, t)) is not None]
    if not latest:
        tell("No trial has been evaluated yet.")
        return
    # Trials from one model and prompt have one step 0, so it is shown once, above them.
    blocks: dict[tuple[str, bool], dict[object, list[tuple[Trial, int]]]] = defaultdict(lambda: defaultdict(list))
    for trial, step in latest[:MAX_TRIALS_SHOWN]:
        title = f"{trial.config['dataset']['name']}, trained on {spell_levels(trained_levels(trial))}"
        for graded in dict.fromkeys(own.graded for own in result_sets(trial)):
            start = trial.config["model"]["name"], *_scores(opened.store, trial, 0, graded).items()
            blocks[title, graded][start].append((trial, step))
    for (title, graded), starts in blocks.items():
        rows = []
        for members in starts.values():
            if all(trial.steps for trial, _ in members):
                rows.append({"": "(start)", "step": "0"} | _scores(opened.store, members[0][0], 0, graded))
            for trial, step in sorted(members, key=lambda member: bool(member[0].steps)):
                reached = str(step) if step == trial.steps else f"{step}/{trial.steps}"
                rows.append({"": trial.name, "step": reached} | _scores(opened.store, trial, step, graded))
        tell(f"{'Accuracy in %' if graded else 'Held-out loss, in nats a token'} ({one_line(title)})")
        _print_rows(rows)
    if latest[MAX_TRIALS_SHOWN:]:
        tell(f"{len(latest) - MAX_TRIALS_SHOWN:,} more trials have results.")
    if any(_is_gui(eval_set.name) for trial, _ in latest[:MAX_TRIALS_SHOWN] for eval_set in result_sets(trial)):
        tell(f"That is strict success. Type, GR and SR: curricle export {shlex.quote(str(folder))} --table gui")
    tell(f"Intervals and figures: curricle report {shlex.quote(str(folder))} -o report.html")


def _is_gui(name: str) -> bool:
    return name in TEST_SETS and TEST_SETS[name].grader == "gui"


def _latest(store: Store, trial: Trial) -> int | None:
    return next((step for step, _, _ in evaluations(store, trial, reversed(trial.eval_steps))), None)


def _scores(store: Store, trial: Trial, step: int, graded: bool) -> Scores:
    """Returns the figures of the sets that are graded, or else of those that are not."""
    measure, scale, level_digits, digits = ("accuracy", 100, 0, 1) if graded else (HELD_OUT_LOSS, 1, 3, 3)
    scores: Scores = {}
    for _, eval_set, summary in evaluations(store, trial, [step]):
        if eval_set.graded != graded:
            continue
        if eval_set.kind == "levels":
            scores |= {f"d{row['difficulty']}": f"{scale * row[measure]:.{level_digits}f}" for row in summary["levels"]}
            means = split_means(trial, eval_set, summary, measure)
        else:
            means = {eval_set.name: overall(summary, measure)}
        if graded and eval_set == result_sets(trial)[0]:
            means["format"] = overall(summary, "format_rate")
        scores |= {name: f"{round(scale * value, digits) or 0:.{digits}f}" for name, value in means.items()}
    return scores


def _print_rows(rows: list[Scores]) -> None:
    columns = []
    for name in dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row):
        cells, group = [one_line(row.get(name, "-")) for row in rows], "means" if name in MEANS else ""
        columns.append(Column(one_line(name), cells, numeric=bool(name), key=name in ("", "step"), group=group))
    print_table(columns)
    print()
