"""One HTML file that needs nothing else: findings, alarms, tables, figures, failures, completions and settings."""

import base64
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jinja2
import pyarrow as pa

from curricle_dashboards.analysis.arms import arms_of, bucket, group
from curricle_dashboards.analysis.comparison import Baseline, compare
from curricle_dashboards.analysis.gui import GuiScorer
from curricle_dashboards.analysis.scores import Scorer
from curricle_dashboards.columns import Row
from curricle_dashboards.errors import RequestError
from curricle_dashboards.figures.canvas import render
from curricle_dashboards.figures.kinds import FIGURES, FigureRequest
from curricle_dashboards.report import findings
from curricle_dashboards.report.screenshots import screenshots
from curricle_dashboards.study import Study, TrialInfo, format_value
from curricle_dashboards.tables import summaries
from curricle_dashboards.tables.display import display
from curricle_dashboards.tables.formats import printable

FIGURE_TITLES = {
    "accuracy": "Accuracy by difficulty",
    "bars": "In and out of distribution",
    "benchmarks": "Benchmarks",
    "switch": "Sensitivity to CAPO's switch point",
    "length": "Response length by difficulty",
    "format": "Format by difficulty",
    "difficulty": "Difficulty of the training batches",
    "reward": "Reward",
    "entropy": "Entropy",
}
GUI_TABLES = {"gui": "GUI tasks: Type, GR, SR and strict SR", "screenspot": "ScreenSpot-Pro by group"}
MAX_PANELS = 6
MAX_SAMPLED_TRIALS = 6
MAX_CHARACTERS = 3000


@dataclass(frozen=True)
class Provenance:
    """What it takes to repeat one sweep."""

    name: str
    sweep_file: str
    facts: dict[str, str]


def report(study: Study, origins: Sequence[Provenance], baseline: Baseline | None = None) -> str:
    """Returns the report's HTML."""
    scorer = Scorer(study)
    baselines = [baseline] if baseline else findings.default_baselines(study)
    comparisons = _main_effects(scorer, baselines) if baselines else None
    tables = {}
    if comparisons:
        tables["Main effects"] = _strongest_first(comparisons)
        if len(every := compare(scorer, baselines)) > len(comparisons):
            tables["Every comparison, corrected as a family of its own"] = _strongest_first(every)
    if any(trial.level_set for trial in study.trials):
        tables["Accuracy in and out of distribution"] = summaries.summary(scorer)
    if scorer.benchmarks():
        tables["Benchmarks"] = summaries.benchmarks(scorer, baseline=baselines[-1] if baselines else None)
        for table, title in GUI_TABLES.items():
            if (own := GuiScorer(study, table=table)).benchmarks():
                tables[title] = summaries.benchmarks(own)
    sampled = _sampled(study)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("curricle_dashboards.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        study=study,
        states=Counter(trial.state for trial in study.trials),
        varied={axis: values for axis in (*study.axes, "seed") if (values := _values(study, axis))[1:]},
        baselines=[", ".join(f"{axis}={value}" for axis, value in own.items()) for own in baselines],
        overview=findings.overview(comparisons) if comparisons else ["These trials have no baseline to compare with."],
        claims=findings.claims(comparisons) if comparisons else [],
        tables={name: display(table) for name, table in tables.items()},
        figures=list(_figures(scorer)),
        troubles=bucket((t for t in study.trials if t.state != "done"), lambda trial: (trial.state, trial.error)),
        alarms=_alarms(study),
        screenshots=dict(screenshots(study, sampled)),
        samples=list(_samples(study, sampled)),
        shortened=_shortened,
        origins=origins,
    )
    return printable(page)


def _main_effects(scorer: Scorer, baselines: Sequence[Baseline]) -> pa.Table:
    """Returns a few broad comparisons. With three seeds, correcting for dozens of narrow ones would hide any effect."""
    study = scorer.study
    splits = {name for arm in arms_of(study) for name in scorer.splits(arm)}
    averaged = {name for members in study.averages.values() for name in members}
    on = [name for name in ("in_dist", "ood") if name in splits] + [n for n in scorer.benchmarks() if n not in averaged]
    return compare(scorer, baselines, ["dataset"] if "dataset" in study.axes else [], on)


def _alarms(study: Study) -> dict[str, list[TrialInfo]]:
    """Returns the trials that raise each alarm, by its message."""
    messages = dict.fromkeys(message for trial in study.trials for message in trial.warnings)
    return {message: [trial for trial in study.trials if message in trial.warnings] for message in messages}


def _values(study: Study, axis: str) -> list[Any]:
    return list(dict.fromkeys(format_value(t.labels[axis]) for t in study.trials if t.labels[axis] is not None))


def _strongest_first(comparisons: pa.Table) -> pa.Table:
    """Returns a long table sorted by p, since it is read from the top. A short one is easier in the sweep's order."""
    return comparisons.sort_by("p") if len(comparisons) > 40 and comparisons["p"].type != pa.null() else comparisons


def _figures(scorer: Scorer) -> Iterator[dict[str, Any]]:
    for kind, title in FIGURE_TITLES.items():
        make, measure = FIGURES[kind]
        with suppress(RequestError):  # not every sweep has every kind
            drawing = make(
                FigureRequest(scorer if measure in (None, scorer.measure) else Scorer(scorer.study, str(measure)))
            )
            image = base64.b64encode(render(replace(drawing, panels=drawing.panels[:MAX_PANELS]), ".svg")).decode()
            hidden = max(0, len(drawing.panels) - MAX_PANELS)
            yield {"kind": kind, "title": title, "image": image, "hidden": hidden, "shown": MAX_PANELS}


def _sampled(study: Study) -> list[TrialInfo]:
    """Returns the first finished trials of each model and data set."""
    arms = [arm for arm in arms_of(study) if any(trial.state == "done" for trial in arm.trials)]
    turns = [(turn, arm) for members in group(arms, ["model", "dataset"]) for turn, arm in enumerate(members)]
    chosen = sorted(turns, key=lambda item: item[0])[:MAX_SAMPLED_TRIALS]
    return [next(trial for trial in arm.trials if trial.state == "done") for _, arm in chosen]


def _samples(study: Study, trials: Sequence[TrialInfo]) -> Iterator[tuple[TrialInfo, dict[str, list[Row]]]]:
    """Yields each trial with its first right and wrong completions of each level."""
    for trial in trials:
        levels = {}
        for name in trial.eval_sets:
            answers = study.answers(trial.id, trial.steps, name)
            for level, rows in sorted(
                bucket(answers.to_pylist() if answers else (), lambda r: r["difficulty"]).items()
            ):
                by_correct = bucket(rows, lambda row: row["correct"])
                place = f"{name}, difficulty {level}" if level or name == trial.level_set else name
                heading = f"{place}: {len(by_correct.get(True, ()))} of {len(rows)} right"
                levels[heading] = [_shortened(by_correct[right][0]) for right in (True, False) if right in by_correct]
        yield trial, levels


def _shortened(row: Row) -> Row:
    """Returns a row with long texts cut in the middle, since the question and the answer are at the ends."""
    half = MAX_CHARACTERS // 2
    long = (name for name in ("problem", "completion") if len(row[name]) > MAX_CHARACTERS)
    return row | {name: f"{row[name][:half]}\n[...]\n{row[name][-half:]}" for name in long}
