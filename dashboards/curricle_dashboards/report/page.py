"""One HTML file that needs nothing else: what was studied and found, and every result, to be explored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

import jinja2

from curricle_dashboards.analysis.arms import Arm, arms_of, bucket
from curricle_dashboards.analysis.comparison import Baseline
from curricle_dashboards.analysis.series import Series, pass_ks
from curricle_dashboards.report import description, numbers, wording
from curricle_dashboards.report.blocks import pack
from curricle_dashboards.report.completions import Completions
from curricle_dashboards.report.findings import Finding, Story, default_baselines
from curricle_dashboards.report.glossary import TERMS
from curricle_dashboards.report.scripts import modules
from curricle_dashboards.study import Study, TrialInfo
from curricle_dashboards.tables import formats


@dataclass(frozen=True)
class Provenance:
    """What it takes to repeat one sweep."""

    name: str
    sweep_file: str
    facts: dict[str, str]


def report(
    study: Study, origins: Sequence[Provenance], baseline: Baseline | None = None, options: Sequence[str] = ()
) -> str:
    """Returns the report's HTML. `options` are the words of the command line that chose the study's trials."""
    arms, series = arms_of(study), Series(study)
    blocks: dict[str, str] = {}
    for measure, points in numbers.points(series, arms).items():
        blocks |= {f"points/{measure}": pack(points), f"ends/{measure}": pack(numbers.ends(points, arms))}
    baselines = [baseline] if baseline else default_baselines(study)
    stories = {measure: [Story(series.scorer(measure), own) for own in baselines] for measure in series.measures}
    blocks |= {f"tables/{name}": pack(numbers.final_tables(series, name, own)) for name, own in stories.items()}
    stride, metrics = numbers.training(study, arms)
    blocks |= {f"training/{name}": pack(own) for name, own in metrics.items()}
    blocks |= Completions(study, arms).blocks()
    reading = {"folders": [origin.name for origin in origins], "options": options}
    blocks["study"] = pack(_catalog(series, arms) | reading | {"metrics": list(metrics), "stride": stride})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("curricle_dashboards.report", "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: type(value)(formats.printable(value)) if isinstance(value, str) else value,
    )
    return environment.get_template("report.html").render(
        study=study,
        written=datetime.now(UTC),
        studied=description.studied(study, arms),
        where=[clause for flag, clause in pairwise(options) if flag == "--where"],
        stories=next(iter(stories.values())),
        address=_address,
        alarms=_alarms(study),
        failures=bucket((trial for trial in study.trials if trial.error), lambda trial: (trial.state, trial.error)),
        counted=wording.counted,
        origins=origins,
        blocks=blocks,
        modules=modules(),
    )


def _catalog(series: Series, arms: Sequence[Arm]) -> dict[str, Any]:
    """Returns what the pickers offer, and the rules by which `export` writes text, for the page's own downloads."""
    study = series.study
    measures = [{"name": name, "title": info.title, "unit": info.unit} for name, info in series.measures.items()]
    averages = {name: f"The mean of {wording.listed(members)}." for name, members in study.averages.items()}
    rules = {"latex": formats.LATEX, "typeset": formats.TYPESET.pattern, "control": formats.CONTROL.pattern}
    return description.choices(study, arms) | {
        "name": study.name,
        "measures": measures,
        "ks": pass_ks(study) if "accuracy" in series.measures else [],
        "benchmarks": list(series.scorer(next(iter(series.measures))).benchmarks()),
        "terms": TERMS | averages,
        "text": rules | {"formula": formats.FORMULA.pattern.replace(r"\Z", "$")},
    }


def _address(story: Story, finding: Finding) -> str:
    """Returns the address of the charts that show a finding."""
    axis, *_ = story.baseline
    shown = {name: [finding.row[name]] for name in story.by}
    shown |= {name: [value, finding.row[name]] for name, value in story.base.items()}
    picks = [(f"where.{name}", description.text_of(own)) for name, values in shown.items() for own in values]
    view = "summary" if finding.row["on"] not in ("in_dist", "ood") else "levels"
    return "#" + urlencode([("view", view), ("color", axis), *picks])


def _alarms(study: Study) -> dict[str, list[TrialInfo]]:
    """Returns the trials that raise each alarm, by its message."""
    messages = dict.fromkeys(message for trial in study.trials for message in trial.warnings)
    return {message: [trial for trial in study.trials if message in trial.warnings] for message in messages}
