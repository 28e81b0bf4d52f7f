"""The publisher, against a real SQLite store."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

import curricle
from curricle.api.results import export
from curricle.folder.records import Folder
from curricle.tracking import database
from curricle.tracking.process import DATABASE, Tracking
from curricle.tracking.views import VIEW
from curricle_trainers.storage.alarms import CONSTANT_REWARD, NO_GRADIENT
from curricle_trainers.storage.files import write_json
from curricle_trainers.storage.layout import MLFLOW_ARTIFACTS
from curricle_trainers.storage.rollouts import write_rollouts

from tests.support.synthetic import BASE, build

pytestmark = pytest.mark.slow

GRID = {"curriculum": ["standard", "up_to_diff"]}


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / DATABASE
    database.create(path)
    return path


@pytest.fixture
def root(tmp_path, blank):
    root = tmp_path / "a sweep"
    Folder.create(root)
    shutil.copy(blank, root)
    return root


def publisher(root):
    from curricle.tracking.publisher import Publisher

    return Publisher(Folder(root), database.uri(root / DATABASE))


def client(root):
    from mlflow import MlflowClient

    return MlflowClient(database.uri(root / DATABASE))


def runs(root):
    found = client(root).search_runs(["1"])
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def points(root):
    with closing(sqlite3.connect(root / DATABASE)) as connection:
        query = "SELECT name, key, step, value FROM metrics JOIN runs USING (run_uuid)"
        rows = connection.execute(query).fetchall()
    found = {(name, key, step): value for name, key, step, value in rows}
    assert len(found) == len(rows), "a step has two points"
    return found


def artifacts(root, name):
    return {file.path for file in client(root).list_artifacts(runs(root)[name].info.run_id)}


def view(root, key):
    """Returns a view's state, and the runs that it lists."""
    state = json.loads(json.loads(client(root).get_experiment("1").tags[VIEW + key])["state"])
    return state, client(root).search_runs(["1"], state["searchFilter"])


def viewed(root, key, metric):
    """What a view draws for a metric: each run's last value."""
    state, found = view(root, key)
    (name,) = (chart["metricKey"] for chart in state["compareRunCharts"] if chart["displayName"] == metric)
    return sorted(run.data.metrics[name] for run in found if "curricle.sweep" not in run.data.tags)


def test_exports_equal_what_mlflow_shows(root):
    build(root, GRID, {"eval": {"every": 2, "benchmarks": ["amc23"]}})
    publisher(root).publish()
    shown = points(root)
    for measure in ("accuracy", "response_length", "format_rate", "truncated_rate"):
        for row in export(root).to_pylist():
            key = f"amc23/{measure}" if row["eval_set"] == "amc23" else f"{measure}/d{row['difficulty']:02}"
            assert shown[row["curriculum"], f"eval/{key}", row["step"]] == pytest.approx(row[measure], abs=1e-12)
        for row in export(root, "summary", measure=measure).to_pylist():
            for split in ("in_dist", "ood", "gap"):
                assert shown[row["curriculum"], f"eval/{measure}/{split}", 4] == pytest.approx(row[split], abs=1e-11)
    for row in export(root, "benchmarks").to_pylist():
        assert shown[row["curriculum"], "eval/amc23/accuracy", 4] == pytest.approx(row["amc23"], abs=1e-11)
    for row in export(root, "training").to_pylist():
        assert shown[row["curriculum"], "train/reward", row["step"]] == row["reward"]


def test_the_views_show_only_current_trials_and_their_current_evaluation(root):
    def publish(seeds, base):
        build(root, {"seed": seeds}, base)
        publisher(root).publish()
        rows = [row for row in export(root).to_pylist() if (row["step"], row["split"]) == (4, "ood")]
        means = [fmean(row["accuracy"] for row in rows if row["seed"] == seed) for seed in seeds]
        assert viewed(root, "trials", "ood") == pytest.approx(sorted(means))
        assert viewed(root, "curves", "ood") == pytest.approx([fmean(means)])

    faster = {"train": BASE["train"] | {"lr": 0.01}}
    publish([0, 1], {})
    publish([0, 1], faster)
    publish([0, 1, 2], faster | {"dataset": BASE["dataset"] | {"eval_levels": "1-12"}})
    publish([0, 1, 2], faster)
    shown = {key.partition("/")[0] for run in client(root).search_runs(["1"]) for key in run.data.metrics}
    assert shown == {"train", "eval", "eval-2", "eval-3", "final"}


def test_a_mean_is_that_of_export_at_every_step_and_is_replaced_with_its_notes_when_a_failed_seed_goes_on(root):
    def unlucky(trial):
        return trial.name == "standard seed=1"

    def assert_means_are_exports():
        publisher(root).publish()
        means = {run.data.params["curriculum"]: run for run in view(root, "curves")[1]}
        assert len(means) == len(view(root, "curves")[1]) == 2

        def history(row, name):
            found = client(root).get_metric_history(means[row["curriculum"]].info.run_id, name)
            return {point.step: point.value for point in found}

        for step in (0, 2, 4):
            for row in export(root, "summary", step=step, measure="response_length").to_pylist():
                assert history(row, "eval/response_length/gap")[step] == row["gap"]
            for row in export(root, by=["curriculum"], step=step).to_pylist():
                assert history(row, f"eval/accuracy/d{row['difficulty']:02}")[step] == row["accuracy"]
        for row in export(root, "benchmarks").to_pylist():
            assert history(row, "final/amc23/accuracy") == {4: row["amc23"]}
        for row in export(root, "training", by=["curriculum"]).to_pylist():
            assert history(row, "train/reward")[row["step"]] == row["reward"]
        return means

    grid, base = GRID | {"seed": [0, 1]}, {"eval": {"every": 2, "benchmarks": ["amc23"]}}
    build(root, grid, base, reached=lambda trial: 3 if unlucky(trial) else None, failed=lambda t: unlucky(t) and "OOM")
    before = assert_means_are_exports()
    assert [before["standard"].data.tags[f"curricle.{tag}"] for tag in ("seeds", "missing")] == ["1 of 2", "1 failed"]
    client(root).set_tag(before["standard"].info.run_id, "mlflow.note.content", "Mine")
    build(root, grid, base)
    after = assert_means_are_exports()
    assert after["standard"].data.tags["mlflow.note.content"] == "Mine"
    assert [after[name].info.run_id == before[name].info.run_id for name in GRID["curriculum"]] == [False, True]
    build(root, GRID, base)
    publisher(root).publish()
    assert not [name for name in runs(root) if name.endswith("(mean)")]


def test_a_setting_whose_seeds_all_failed_has_no_final_mean(root):
    build(root, {"seed": [0, 1]}, reached=lambda trial: 2, failed=lambda trial: "OOM")
    publisher(root).publish()
    state, (mean,) = view(root, "curves")
    assert "eval/accuracy/ood" in mean.data.metrics and runs(root)["study"].info.status == "FAILED"
    columns = [column.split("`")[1] for column in state["selectedColumns"] if column.startswith("metrics.")]
    assert columns and not set(columns) & set(mean.data.metrics)


def test_each_pair_of_curricula_has_a_view_while_the_sweep_has_both(root):
    build(root, {"curriculum": ["standard", "up_to_diff", "down_to_diff"]})
    publisher(root).publish()
    _, shown = view(root, "curricula-standard-down_to_diff")
    assert {run.info.run_name for run in shown} == {
        "standard",
        "down_to_diff",
    }
    build(root, GRID)
    publisher(root).publish()
    assert not [key for key in client(root).get_experiment("1").tags if "curricula-" in key]


def test_what_is_renamed_or_deleted_in_mlflow_leaves_one_experiment_with_every_run(root):
    def outcome():
        publisher(root).publish()
        assert {own.experiment_id for own in client(root).search_experiments()} == {"0", "1"}
        return {run.info.run_id for run in runs(root).values()}

    build(root, {"seed": [0, 1]})
    whole = outcome()
    for id in whole:
        client(root).delete_run(id)
    assert outcome() == whole and len(whole) == 4
    client(root).delete_experiment("1")
    assert outcome() == whole
    client(root).rename_experiment("1", "mine")
    assert outcome() == whole
    build(root, {"seed": [0, 1]}, name="renamed")
    assert outcome() == whole and "renamed" in runs(root)


def test_a_lost_file_is_made_again_and_a_rebuild_removes_only_ours(root):
    from curricle.tracking.artifacts import remove_all

    def publish():
        own = publisher(root)
        own.publish()
        own.publish_samples()

    build(root, GRID)
    publish()
    lost, _ = root.glob(f"{MLFLOW_ARTIFACTS}/*/artifacts/samples.json")
    lost.unlink()
    publish()
    assert lost.exists()
    mine = Path(shutil.copy(lost, lost.with_name("mine.json")))
    remove_all(root)
    assert set((root / MLFLOW_ARTIFACTS).rglob("*")) == {mine, mine.parent, mine.parent.parent}


def test_a_done_trial_gets_an_evaluation_that_another_made_later(root):
    folder = build(root, {"seed": [0]})
    (trial,) = folder.trials()
    path = folder.store.evaluation_path(trial.history.state(2), trial.eval_sets[0].key)
    aside = path.rename(root / "aside")
    publisher(root).publish()
    assert runs(root)["grpo"].info.status == "FINISHED"
    aside.rename(path)
    publisher(root).publish()
    assert [step for _, key, step in sorted(points(root)) if key == "eval/accuracy/ood"] == [0, 2, 4]


def test_an_axis_that_is_not_in_a_trials_id_is_a_param_too(root):
    for name in "xy":
        root.with_name(f"{name}.csv").write_text("question,answer\n" + "".join(f"{name}{i},1\n" for i in range(20)))
    folder = build(root, {"dataset.path": ["x.csv", "y.csv"]}, {"dataset": {"name": "file"}}, reached=lambda _: -1)
    publisher(root).publish()
    params = [runs(root)[trial.name].data.params for trial in folder.trials()]
    assert [(own["dataset.path"], own["extend"]) for own in params] == [("x.csv", "none"), ("y.csv", "none")]


def test_a_sweep_older_than_the_first_page_of_experiments_keeps_its_runs(root, monkeypatch):
    build(root, GRID)
    publisher(root).publish()
    monkeypatch.setattr("mlflow.MlflowClient.search_experiments", lambda own: [own.get_experiment("0")])
    publisher(root).publish()
    assert len(runs(root)) == 3


def test_a_publisher_cut_off_after_any_write_ends_as_one_that_was_not(root, blank, monkeypatch):
    from mlflow import MlflowClient

    def outcome():
        return points(root), {n: (r.info.status, r.data.params, sorted(r.data.tags)) for n, r in runs(root).items()}

    def cutting(write):
        def cut(*arguments, **options):
            result = write(*arguments, **options)
            if next(writes) == limit:
                raise KeyboardInterrupt
            return result

        return cut

    build(root, GRID, reached=lambda t: 3 if "up" in t.name else None, failed=lambda t: "up" in t.name and "OOM")
    publisher(root).publish()
    whole = outcome()
    assert {name: run[0] for name, run in whole[1].items()} == {
        "study": "FINISHED",
        "standard": "FINISHED",
        "up_to_diff": "FAILED",
    }
    root = Path(shutil.copytree(root, root.with_name("again")))
    shutil.copy(blank, root)
    for name in ("create_experiment", "create_run", "log_batch", "set_terminated"):
        monkeypatch.setattr(MlflowClient, name, cutting(getattr(MlflowClient, name)))
    for lives in range(60):  # each life makes one write, so every write is a last one
        writes, limit = count(), 0
        try:
            publisher(root).publish()
        except KeyboardInterrupt:
            continue
        assert lives > 10
        break
    assert outcome() == whole


def test_a_trial_keeps_its_run_when_it_goes_on_is_superseded_and_returns(root):
    build(root, GRID, reached=lambda trial: 2, failed=lambda trial: "up" in trial.name and "OOM")
    publisher(root).publish()
    first = runs(root)
    assert (first["standard"].info.status, first["up_to_diff"].data.tags["curricle.error"]) == ("KILLED", "OOM")
    for path in root.glob("evals/*.json"):  # as if they had been lost and made again
        path.write_text(json.dumps(json.loads(path.read_text()) | {"time": 1.8e9}))

    build(root, {"curriculum": ["standard", "down_to_diff"]})
    publisher(root).publish()
    left = runs(root)["up_to_diff"]
    assert (left.data.tags["curricle.superseded"], left.info.status) == ("true", "FAILED")

    build(root, GRID)
    publisher(root).publish()
    back = runs(root)["up_to_diff"]
    assert (back.info.run_id, back.info.status) == (first["up_to_diff"].info.run_id, "FINISHED")
    assert back.data.tags["curricle.superseded"] == "false" and "curricle.error" not in back.data.tags
    assert [step for name, key, step in sorted(points(root)) if (name, key) == ("standard", "eval/accuracy/ood")] == [
        0,
        2,
        4,
    ]


def test_a_done_trial_whose_steps_grow_gets_the_new_points(root, monkeypatch):
    (short,) = build(root, {"seed": [0]}).trials()
    publisher(root).publish()
    (long,) = build(root, {"seed": [0]}, {"train": BASE["train"] | {"max_steps": 6}}).trials()
    monkeypatch.setattr(Folder, "trials_of", lambda *_: [replace(long, id=short.id)])
    publisher(root).publish()
    assert [step for _, key, step in sorted(points(root)) if key == "train/loss"] == [1, 2, 3, 4, 5, 6]
    assert runs(root)["grpo"].data.tags["curricle.steps"] == "6"


def test_validation_has_names_of_its_own(root, monkeypatch):
    (trial,) = build(root, {"seed": [0]}).trials()
    validated = replace(trial, eval_sets=(replace(trial.eval_sets[0], kind="validation"),))
    monkeypatch.setattr(Folder, "trials_of", lambda *_: [validated])
    publisher(root).publish()
    assert {key.partition("/")[0] for _, key, _ in points(root)} == {"train", "validation"}


def test_a_sweep_that_stopped_trials_on_purpose_has_finished(root):
    run = build(root, GRID, reached=lambda trial: 2 if "up" in trial.name else None).latest()
    for reason, status in (("time_limit", "KILLED"), ("finished", "FINISHED")):
        run.end(reason)
        publisher(root).publish()
        assert (runs(root)["study"].info.status, runs(root)["up_to_diff"].info.status) == (status, "KILLED")


def test_a_users_descriptions_names_and_tags_stay(root):
    build(root, GRID, reached=lambda trial: 2)
    live = publisher(root)
    live.publish()
    ids = {name: run.info.run_id for name, run in runs(root).items()}
    build(root, GRID, reached=lambda trial: 2 if "up" in trial.name else None)
    live.publish()
    ours = runs(root)["study"].data.tags["mlflow.note.content"]
    assert "1 done" in ours
    theirs = {"mlflow.note.content": f"{ours} Looks promising.", "verdict": "keep"}
    for name in ("study", "up_to_diff"):
        for key, value in (theirs | {"mlflow.runName": f"my {name}"}).items():
            client(root).set_tag(ids[name], key, value)
    build(root, GRID | {"seed": [0, 1]})
    for restarted in (False, True):
        (publisher(root) if restarted else live).publish()
        found = runs(root)
        assert all(theirs.items() <= found[name].data.tags.items() for name in ("my study", "my up_to_diff"))
        assert found["standard seed=0"].info.run_id == ids["standard"]


def test_on_databricks_the_experiment_is_a_path_and_searches_name_few_experiments(root, monkeypatch):
    from mlflow import MlflowClient

    from curricle.tracking import publisher as module

    class Workspace(MlflowClient):
        def __init__(self, uri):
            super().__init__(database.uri(root / DATABASE))

        def create_experiment(self, name, location, tags):
            assert name.startswith("/")
            return super().create_experiment(name, (root / "artifacts").as_uri(), tags)

        def search_experiments(self):
            return [SimpleNamespace(experiment_id=str(number)) for number in range(250)]

        def search_runs(self, experiments, *arguments, **options):
            assert len(experiments) <= 100
            return super().search_runs(experiments, *arguments, **options)

    monkeypatch.setattr(module, "MlflowClient", Workspace)
    for _ in range(2):
        module.Publisher(build(root, GRID), "databricks").publish()
    assert len(runs(root)) == 3 and client(root).get_experiment("1").name == "/Shared/study"


DAMAGE = {
    "empty": lambda content: b"",
    "text": lambda content: b"not a database" * 100,
    "cut short": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:-40960] + b"\xff" * 40960,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_told_from_a_sound_one_and_never_overwritten(root, damage):
    path = root / DATABASE
    assert database.verify(path)
    damaged = DAMAGE[damage](path.read_bytes())
    for _ in range(2):
        path.write_bytes(damaged)
        assert not database.verify(path)
        database.set_aside(path)
    assert [old.read_bytes() for old in root.glob("mlflow*")] == [damaged] * 2


def test_a_damaged_database_is_rebuilt_and_the_user_is_told_where_the_old_one_is(root):
    build(root, GRID).latest().end("time_limit")
    (root / DATABASE).write_bytes(b"my notes" * 100)
    said = []
    with Tracking(root, None, said.append) as tracking:
        assert tracking.finish(timeout=None) is None
    aside = root / "mlflow.damaged-1.db"
    assert len(runs(root)) == 3 and aside.read_bytes() == b"my notes" * 100 and str(aside) in said[0]


def test_a_failed_report_costs_nothing_else(root, monkeypatch):
    build(root, GRID)
    monkeypatch.setattr("curricle_dashboards.report.page.report", lambda *_: 1 / 0)
    own = publisher(root)
    own.publish()
    own.publish_report()
    assert "ZeroDivisionError" in runs(root)["study"].data.tags["curricle.error.report"]
    assert artifacts(root, "study") == {"sweep.yaml", "levels.csv", "summary.csv"}
    assert runs(root)["standard"].info.status == "FINISHED"


def test_a_stopped_run_skips_the_artifacts_and_sync_makes_them_wherever_the_folder_is(root):
    secret = "postgresql://me:hunter2@127.0.0.1/runs"
    folder = build(root, GRID, {"prompt": {"system": f"See {secret}"}}, vars={"token": "hunter2"})
    run = folder.latest()
    (run.path / "run.json").write_text(json.dumps(run.record | {"git_commit": "abc123"}))
    run.end("time_limit")
    with Tracking(root, None, print) as tracking:
        assert tracking.finish(timeout=None) is None
    assert points(root) and not artifacts(root, "study")

    moved = root.rename(root.with_name("moved"))
    curricle.sync(moved)
    parent, trial = runs(moved)["study"], runs(moved)["up_to_diff"]
    assert artifacts(moved, "study") == {"sweep.yaml", "levels.csv", "summary.csv", "report.html"}
    assert not root.exists()
    assert "curricle.trial" not in parent.data.tags
    assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (trial.data.params["curriculum"], trial.data.tags["mlflow.source.git.commit"]) == ("up_to_diff", "abc123")
    assert trial.data.tags["version.torch"] == run.record["versions"]["torch"]
    table = json.loads((moved / MLFLOW_ARTIFACTS / trial.info.run_id / "artifacts" / "samples.json").read_text())
    assert [row[table["columns"].index("difficulty")] for row in table["data"]] == sorted([1, 2, 3, 4] * 4)
    assert "up_to_diff" in (moved / MLFLOW_ARTIFACTS / trial.info.run_id / "artifacts" / "accuracy.svg").read_text()
    files = [moved / DATABASE, *(path for path in (moved / MLFLOW_ARTIFACTS).rglob("*") if path.is_file())]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]
    (sweep_file,) = (path for path in files if path.name == "sweep.yaml")
    assert len(curricle.plan(sweep_file).trials) == 2


def test_a_run_shows_its_alarms_and_rollouts_and_loses_an_alarm_that_clears(root):
    grid, base = {"curriculum": ["standard"]}, {"train": {"max_steps": 9, "batch_size": 4}}
    folder = build(root, grid, base, reached=lambda trial: 6)
    (trial,) = folder.trials()
    response = {"completion": "<b>", "response_length": 1, "reward": 0.0, "metrics": {}}
    response |= dict.fromkeys(("truncated", "correct", "format_ok", "timed_out"), False)
    group = {"group": 0, "difficulty": 1, "problem": "p", "answer": "7", "responses": [response]}
    for state in map(trial.history.state, range(1, 7)):
        metrics = {"reward": 0.0, "reward/d01": 0.0, "grad_norm": 0.0}
        write_json(folder.store.step_path(state), {"time": 1.7e9, "metrics": metrics})
        write_rollouts(folder.store, state, [group])

    def published():
        own = publisher(root)
        own.publish()
        own.publish_samples()
        (run,) = (run for run in runs(root).values() if "curricle.trial" in run.data.tags)
        return run, [table["path"] for table in json.loads(run.data.tags["mlflow.loggedArtifacts"])]

    run, tables = published()
    assert run.data.tags["curricle.warnings"].splitlines() == [NO_GRADIENT, CONSTANT_REWARD]
    assert (tables, run.data.metrics["train/reward/d01"]) == (["rollouts.json"], 0)
    table = json.loads((root / MLFLOW_ARTIFACTS / run.info.run_id / "artifacts" / "rollouts.json").read_text())
    shown = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [(row["step"], row["completion"]) for row in shown] == [(step, "<b>") for step in range(1, 7)]
    for step in range(7, 10):
        metrics = {"reward": step / 10, "grad_norm": 1.0}
        write_json(folder.store.step_path(trial.history.state(step)), {"time": 1.7e9, "metrics": metrics})
    build(root, grid, base)
    run, tables = published()
    assert "curricle.warnings" not in run.data.tags and tables == ["samples.json", "rollouts.json"]
