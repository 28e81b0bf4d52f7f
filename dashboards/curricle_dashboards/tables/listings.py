"""Tables of what single trials recorded: `levels`, `training`, `samples` and `rollouts`."""

from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curricle_dashboards.analysis.pass_at_k import pass_at_k
from curricle_dashboards.analysis.statistics import Floats, wilson
from curricle_dashboards.columns import KEY, NOTE, RATE, VALUE, Hints, array, assemble, value_hints, with_bounds
from curricle_dashboards.study import Step, Study

HINTS: dict[str, Hints] = {
    **dict.fromkeys(("step", "eval_set", "difficulty", "split", "index", "sample"), KEY),
    **dict.fromkeys(("epoch", "n", "samples", "grader_timeouts", "problem", "answer"), NOTE),
    **with_bounds("accuracy", RATE),
    "pass_at_k": RATE,
}

UNGRADED_LACK = ["accuracy", "response_length", "format_rate", "truncated_rate", "pass_at_k", "grader_timeouts"]
"""The columns of `levels` that are empty where the only measure is a held-out loss."""


def levels(study: Study, step: Step = "all", k: int | None = None) -> pa.Table:
    """Returns a row for each trial, evaluation step, set and difficulty. With `k`, it also has pass@k."""
    table = study.levels(step)
    hints, accuracy = _hints(study), table["accuracy"].to_numpy()
    if "accuracy" in study.measures:
        for name, values in zip(("low", "high"), wilson(accuracy, table["n"].to_numpy()), strict=True):
            table = table.append_column(f"accuracy_{name}", pa.array(values, mask=np.isnan(accuracy)))
    else:  # nothing was generated or graded
        table = table.drop_columns(UNGRADED_LACK)
    if k:
        rates, own = _pass_rates(study, table, k), with_bounds(f"pass@{k}", RATE)
        for name, values in zip(own, (rates, *wilson(rates, table["n"].to_numpy())), strict=True):
            table = table.append_column(name, pa.array(values, mask=np.isnan(rates)))
        notes = [f"fewer than {k} samples" if lacking else None for lacking in np.isnan(rates)]
        table = table.append_column("missing", pa.array(notes, pa.string()))
        hints |= own | {"missing": NOTE}
    return _labelled(study, table, hints)


def _pass_rates(study: Study, table: pa.Table, k: int) -> Floats:
    """Returns pass@k for each row of a table of levels, or NaN where it has too few samples."""
    rates, columns = [], ["index", "difficulty", "correct"]
    places = table.select(["trial", "step", "eval_set", "difficulty"]).to_pylist()
    for (trial, step, eval_set), rows in groupby(places, itemgetter("trial", "step", "eval_set")):
        answers = study.answers(trial, step, eval_set, columns)
        assert answers is not None, "a row of levels is of a finished evaluation"
        if "correct" not in answers.column_names:
            rates += [np.nan for _ in rows]
            continue
        index, difficulty, correct = (answers[name].to_numpy() for name in columns)
        firsts, chances = pass_at_k(index, correct, k)
        rates += [chances[difficulty[firsts] == row["difficulty"]].mean() for row in rows]
    return np.array(rates, np.float64)


def training(study: Study, step: Step = "all") -> pa.Table:
    """Returns a row of training metrics for each trial and step."""
    parts = [_tagged(study.training(trial.id).slice(0, 0), trial=trial.id) for trial in study.trials[:1]]
    for trial in study.trials:
        table = study.training(trial.id)
        chosen = table if step == "all" else table.filter(pc.field("step") == trial.at(step)[0])
        parts.append(_tagged(chosen, trial=trial.id))
    return _labelled(study, pa.concat_tables(parts, promote_options="permissive"), {"step": KEY})


def samples(study: Study, step: Step = "final") -> pa.Table:
    """Returns a row for each completion, with its grade."""
    parts = [_tagged(pa.table({"index": pa.array([], pa.int64())}), trial="", step=0, eval_set="")]
    for trial in study.trials:
        for own in trial.at(step):
            for name in trial.eval_sets:
                if (answers := study.answers(trial.id, own, name, copies=True)) is not None:
                    parts.append(_tagged(answers, trial=trial.id, step=own, eval_set=name))
    return _labelled(study, pa.concat_tables(parts, promote_options="permissive"), _hints(study))


def rollouts(study: Study, step: Step = "all") -> pa.Table:
    """Returns a row for each response that was kept from training, with its grade."""
    parts = [_tagged(study.rollouts(trial.id, step), trial=trial.id) for trial in study.trials]
    return _labelled(study, pa.concat_tables(parts, promote_options="permissive"), _hints(study) | {"group": KEY})


def _hints(study: Study) -> dict[str, Hints]:
    return {name: value_hints(measure) for name, measure in study.measures.items()} | HINTS


def _tagged(table: pa.Table, **values: object) -> pa.Table:
    for place, (name, value) in enumerate(values.items()):
        table = table.add_column(place, name, pa.repeat(value, len(table)))
    return table


def _labelled(study: Study, table: pa.Table, hints: dict[str, Hints]) -> pa.Table:
    """Puts each trial's labels after its id."""
    rows = pc.index_in(table["trial"], pa.array([trial.id for trial in study.trials]))
    columns = {"trial": (array([trial.planned_id for trial in study.trials]).take(rows), NOTE)}
    for name in study.columns:
        columns[name] = array([trial.labels[name] for trial in study.trials]).take(rows), KEY
    return assemble(columns | {name: (table[name], hints.get(name, VALUE)) for name in table.column_names[1:]})
