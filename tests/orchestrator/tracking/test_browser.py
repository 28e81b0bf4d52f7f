"""MLflow's UI in Chromium, from `curricle ui`, while a real sweep trains and after it ends with one failed trial.

Starting the server and its page is slow, so the tests share them, and follow the run in order.
"""

import re
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import curricle
from curricle_datasets.core.plugins import load_plugins

from tests.support.browser import LAPTOP, chromium, visit
from tests.support.inline import inline
from tests.support.ports import free_port
from tests.support.study import Study, wait_for
from tests.support.tables import rows

pytestmark = pytest.mark.browser

PLUGIN = """
import itertools, pathlib, time
import curricle

calls = itertools.count(1)

@curricle.estimator("fickle")
def fickle(batch):
    call, gate = next(calls), pathlib.Path(GATE)
    if call == 4:
        raise ValueError("<script>alert(1)</script>")
    while call == 12 and not gate.with_name("open").exists():
        gate.touch()
        time.sleep(0.1)
    return batch.spread(batch.centred())
"""
"""Each trial has two steps. The second trial fails in its last, and the sixth waits in its last."""
BASE = {"algorithm.name": "fickle", "train.max_steps": 2, "eval.every": 1, "dataset.eval_size": 5}
GRID = {"curriculum": ["standard", "up_to_diff", "down_to_diff"], "seed": [0, 1]}
PATIENCE_MS = 180_000
SPLITS = ("in_dist", "ood")


@pytest.fixture(scope="module", autouse=True)
def no_plugins_left_over():
    """Replaces the fixture that unloads them after each test, since the run goes on."""
    yield
    load_plugins([])


@pytest.fixture(scope="module")
def live(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("ui")
    study = Study(root, tiny, BASE, GRID, PLUGIN.replace("GATE", repr(str(root / "waiting"))))
    with inline(isolate=False, publish=True), ThreadPoolExecutor(1) as pool:
        run = pool.submit(curricle.run, study.file, out=study.out)

        def finish():
            (root / "open").touch()
            run.result()

        server = None
        try:
            wait_for(lambda: (root / "waiting").exists() or (run.done() and pytest.fail(str(run.result()))))
            server, said = study.spawn("ui", study.out, "--port", free_port()), ""
            while "Ctrl-C" not in said:
                said += server.stderr.readline() or pytest.fail(said)
            with chromium() as browser, visit(browser, re.search(r"http\S+", said)[0]) as page:
                page.set_default_timeout(PATIENCE_MS)
                page.get_by_role("button", name="Close", exact=True).last.click()  # MLflow's Assistant
                yield SimpleNamespace(study=study, page=page, finish=finish, server=server)
        finally:
            (root / "open").touch()
            if server:
                server.terminate()
                server.wait()


def cell(page, name, column):
    """Returns a run's cell. The table keeps a row's name and its other cells in different elements."""
    row = page.locator(".ag-row", has=page.get_by_role("link", name=name, exact=True)).get_attribute("row-id")
    return page.locator(f'.ag-row[row-id="{row}"] [col-id="{column}"]')


def assert_says(page, name, tag, text):
    expect(cell(page, name, f"tags.`curricle.{tag}`")).to_contain_text(text, timeout=PATIENCE_MS)


def number(page, name, metric):
    shown = cell(page, name, f"metrics.`{metric}`")
    assert shown.bounding_box()["x"] + 60 < LAPTOP["width"], "it is out of view"
    return float(shown.inner_text())


def choose(page, current, view):
    page.get_by_role("button", name=current, exact=True).click()
    page.get_by_text(view, exact=True).click()


def test_the_first_screen_has_a_live_runs_states_steps_errors_and_accuracies(live):
    trials = curricle.status(live.study.out)
    assert sorted(trial.state for trial in trials) == ["done"] * 4 + ["failed", "running"]
    for trial in trials:
        assert_says(live.page, trial.name, "progress", f"{trial.state} {trial.step}/2")
    for trial in trials:
        (row,) = rows(live.study.out, "summary", where=[f"trial={trial.id}"], step=trial.step)
        for split in SPLITS:
            assert number(live.page, trial.name, f"eval/accuracy/{split}") == pytest.approx(row[split], abs=1e-3)
        if trial.error:
            assert_says(live.page, trial.name, "error", "<script>alert(1)</script>")


def test_the_page_follows_the_run_to_its_end(live):
    (running,) = (trial for trial in curricle.status(live.study.out) if trial.state == "running")
    with closing(sqlite3.connect(live.study.out / "mlflow.db", timeout=60)) as database:
        query = "SELECT name FROM runs WHERE name LIKE '%(mean)' AND lifecycle_stage = 'active'"
        assert (f"{running.name.split()[0]} (mean)",) not in database.execute(query).fetchall()
    live.finish()
    assert_says(live.page, running.name, "progress", "done 2/2")
    assert_says(live.page, "sweep", "progress", "5 done, 1 failed")


def test_the_means_on_the_screen_are_exports_without_the_failed_seed(live):
    live.finish()
    choose(live.page, "Trials", "Means over seeds")
    summary = rows(live.study.out, "summary")
    assert sorted(row["seeds"] for row in summary) == [1, 2, 2] and len({row["ood"] for row in summary}) > 1
    for row in summary:
        name = f"{row['curriculum']} (mean)"
        assert_says(live.page, name, "seeds", f"{row['seeds']} of 2")
        for split in SPLITS:
            assert number(live.page, name, f"final/accuracy/{split}") == pytest.approx(row[split], abs=1e-3)


def test_three_clicks_draw_two_curricula_as_exported(live):
    page, pair = live.page, ("standard", "up_to_diff")
    choose(page, "Means over seeds", " vs ".join(pair))
    expect(page.get_by_role("link", name="down_to_diff (mean)")).to_have_count(0, timeout=PATIENCE_MS)
    page.locator('label:has(input[value="CHART"])').click()
    lines = page.wait_for_function("""() => {
        const lines = [...document.querySelectorAll(".js-plotly-plot")].flatMap((plot) => plot.data ?? [])
            .filter((line) => line.metricKey === "eval/accuracy/ood" && line.y?.length === 3);
        return lines.length > 1 && Object.fromEntries(lines.map((line) => [line.name, line.y]));
    }""").json_value()
    means = [{row["curriculum"]: row["ood"] for row in rows(live.study.out, "summary", step=n)} for n in range(3)]
    assert lines == {f"{name} (mean)": pytest.approx([own[name] for own in means]) for name in pair}


def test_a_trial_has_its_figure_by_difficulty(live):
    page = live.page
    choose(page, "standard vs up_to_diff", "Trials")
    page.get_by_role("link", name="up_to_diff seed=0", exact=True).click()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("accuracy.svg", exact=True).first.click()
    page.wait_for_function("[...document.images].some((own) => own.src.startsWith('blob:') && own.naturalWidth > 400)")


def test_nothing_left_the_machine_and_the_server_was_quiet_until_ctrl_c(live):
    assert not live.page.outside and not [fault for fault in live.page.faults if fault.startswith("dialog")]
    live.server.send_signal(signal.SIGINT)
    assert live.server.communicate() == ("", "") and live.server.returncode == 0
    wait_for(lambda: not live.study.processes())
