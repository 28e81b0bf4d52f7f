"""Tables of what single trials recorded: `levels`, `training`, `samples` and `rollouts`."""

import pyarrow as pa
import pyarrow.compute as pc

from curricle_dashboards.analysis.statistics import wilson
from curricle_dashboards.columns import KEY, NOTE, RATE, VALUE, Hints, array, assemble, value_hints, with_bounds
from curricle_dashboards.study import Step, Study

HINTS: dict[str, Hints] = {
    **dict.fromkeys(("step", "eval_set", "difficulty", "split", "index", "sample"), KEY),
    **dict.fromkeys(("epoch", "n", "samples", "grader_timeouts", "problem", "answer"), NOTE),
    **with_bounds("accuracy", RATE),
    "pass_at_k": RATE,
}


def levels(study: Study, step: Step = "all") -> pa.Table:
    """Returns a row for each trial, evaluation step, set and difficulty."""
    table = study.levels(step)
    low, high = wilson(table["accuracy"].to_numpy(), table["n"].to_numpy())
    return _labelled(
        study, table.append_column("accuracy_low", [low]).append_column("accuracy_high", [high]), _hints(study)
    )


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
