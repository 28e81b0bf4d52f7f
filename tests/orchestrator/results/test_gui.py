"""GUI tables, screenshots and regrading, from folders whose completions are scripted and really graded."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import curricle
from curricle.api.summary import print_summary
from curricle.cli import app
from curricle_dashboards.tables.formats import SUFFIXES
from curricle_datasets.gui.gold import Gold

from tests.support.browser import chromium, visit
from tests.support.gui_folders import HOSTILE, NEAR, SPOTS, STEPS, play, screens
from tests.support.report import blocks
from tests.support.screens import encoded, record, reply, write_parquet
from tests.support.synthetic import build


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    steps = write_parquet(tmp_path / "steps.parquet", screens(row for row, _ in STEPS))
    spots = [record(bbox=[40, 40, 50, 60], group=group, ui_type=kind) for group, kind, _ in SPOTS]
    benchmarks = [
        {"name": "guiact_web", "path": steps},
        {"name": "omniact_web", "path": steps, "size": 2},
        {"name": "screenspot_pro", "path": write_parquet(tmp_path / "spots.parquet", screens(spots))},
    ]
    dataset = {"name": "find_control", "train_levels": 1, "eval_levels": 1, "eval_size": 2}
    base = {"dataset": dataset, "eval.benchmarks": benchmarks}
    return play(tmp_path / "out", base, {"capo.switch": [0, 0.5], "seed": [0, 1]})


def test_the_gui_table_counts_each_metric_over_its_own_steps(folder):
    plain, capo = curricle.export(folder, "gui", baseline="capo.switch=0").to_pylist()
    expected = {"guiact_web": (3 / 6, 2 / 3, 3 / 4, 2 / 6), "omniact_web": (1 / 2, 1, 1, 1 / 2)}
    for name, values in expected.items():
        assert [plain[f"{name}_{metric}"] for metric in ("type", "gr", "sr", "strict_sr")] == pytest.approx(values)
    overall = sum(sum(values[:3]) for values in expected.values()) / 6
    assert (plain["overall"], plain["overall_strict_sr"]) == pytest.approx((overall, 5 / 12))
    assert (capo["seeds"], capo["overall"], capo["overall_gain"]) == pytest.approx(
        (2, (1 + overall) / 2, (1 - overall) / 2)
    )
    assert capo["guiact_web_gr_gain"] == pytest.approx(1 / 6) and "screenspot_pro_gr" not in plain
    (row,) = curricle.compare(folder, "capo.switch=0", on=["guiact_web_gr"]).to_pylist()
    assert (row["difference"], row["problems"]) == pytest.approx((1 / 6, 3))
    same = curricle.export(folder, "benchmarks").to_pylist()[0]
    assert [same[f"guiact_web{side}"] for side in ("", "_low")] == [
        plain[f"guiact_web_strict_sr{s}"] for s in ("", "_low")
    ]


def test_three_metrics_that_always_agree_are_no_surer_together_than_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    benchmarks = [{"name": "guiact_web", "path": write_parquet(tmp_path / "a.parquet", screens([record()] * 40))}]
    base = {"dataset": "gui", "eval.benchmarks": benchmarks}
    out = play(tmp_path / "out", base, {"seed": [0]}, lambda _, name, n, p: reply("click", NEAR) if n % 2 else "")
    (row,) = curricle.export(out, "gui").to_pylist()
    assert (row["overall"], row["overall_low"]) == pytest.approx((0.5, row["guiact_web_gr_low"]))


def test_screenspot_is_scored_by_group_and_kind_and_over_all_problems(folder):
    plain = curricle.export(folder, "screenspot", intervals=False).to_pylist()[0]
    expected = {"dev_text": 0.5, "dev_icon": 0, "cad_icon": 1, "text": 0.5, "icon": pytest.approx(2 / 3), "all": 0.6}
    assert list(plain.items())[3:-1] == list(expected.items())


def test_table_2_is_written_in_every_format(folder, tmp_path, capsys):
    for suffix in SUFFIXES:
        curricle.export(folder, "gui", intervals=False, out=tmp_path / f"table{suffix}")
    assert "| 50.0 | 66.7 | 75.0 | 33.3 |" in (tmp_path / "table.md").read_text()
    print_summary(folder, [trial.id for trial in curricle.status(folder)])
    assert "--table gui" in capsys.readouterr().out


@pytest.mark.parametrize("table", ["gui", "screenspot"])
def test_a_sweep_without_gui_results_says_so(tmp_path, table):
    with pytest.raises(curricle.InputError, match="no trial has a result on"):
        curricle.export(build(tmp_path / "out", {"seed": [0]}).root, table)


def test_the_report_has_each_image_once_and_says_which_the_folder_lacks(folder, tmp_path):
    def images():
        found = blocks(curricle.report(folder, tmp_path / "report.html"))
        assert "ScreenSpot-Pro by group" in [table["title"] for table in found["tables/accuracy"]["results"]]
        return [content for name, content in found.items() if name.startswith("image/")]

    assert len(images()) > 4 and all(image["source"].startswith("data:image/jpeg") for image in images())
    broken, *others = sorted((folder / "images").iterdir())
    broken.write_bytes(broken.read_bytes()[:300])
    for path in others:
        path.unlink()
    assert {image["absent"] for image in images()} == {"The folder lacks this image."}


@pytest.mark.browser
def test_the_report_marks_the_right_point_and_each_trials_own(folder, tmp_path):
    address = curricle.report(folder, tmp_path / "report.html").as_uri()
    with chromium() as browser, visit(browser, f"{address}#view=sides&set=guiact_web") as page:
        for verdict, (x, y) in ("wrong", (180, 20)), ("right", (50, 50)):
            side = page.locator(f".{verdict}", has_text=f"It gave click at ({x}, {y})").first
            image, cross = (side.locator(name).bounding_box() for name in ("img", ".point"))
            centre = [cross["x"] + cross["width"] / 2 - image["x"], cross["y"] + cross["height"] / 2 - image["y"]]
            assert [200 / image["width"] * own for own in centre] == pytest.approx([x, y], abs=1)
        assert HOSTILE in page.inner_text("main") and not page.faults


@pytest.mark.slow
def test_regrading_keeps_the_models_frame_and_tells_screens_apart(folder, tmp_path):
    rows = screens(row for row, _ in STEPS)
    rows[2]["gt_bbox"] = [180, 20]
    write_parquet(tmp_path / "steps.parquet", rows)
    curricle.regrade(folder)
    plain = curricle.export(folder, "gui").to_pylist()[0]
    assert (plain["guiact_web_gr"], plain["guiact_web_strict_sr"]) == (1, 0.5)
    rows[2]["image"] = {"bytes": encoded("black")}
    write_parquet(tmp_path / "steps.parquet", rows)
    with pytest.raises(curricle.InputError, match="problems of guiact_web have changed"):
        curricle.regrade(folder)


def test_drawn_problems_can_be_printed_scored_and_trained_on_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(app, ["data", "find_control", "--level", "2", "--images", "shots"]).stdout
    rows = [json.loads(line) for line in printed.splitlines()]
    answers = [{key: json.loads(row["answer"])[key] for key in ("gt_action", "gt_bbox")} for row in rows]
    graded = [{"completion": reply("click", Gold(**answers[0]).aim()), "answer": answers[n]} for n in (0, 1)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, graded)))
    scored = map(json.loads, CliRunner().invoke(app, ["score", "gui", "in.jsonl"]).stdout.splitlines())
    assert [(s["correct"], s["type"], s["gr"], s["reward"]) for s in scored] == [(1, 1, 1, 1), (0, 1, 0, 0.2)]
    (tmp_path / "own.jsonl").write_text(printed)
    (tmp_path / "own.yaml").write_text("base: {model: acme/eye, dataset: {name: file, path: own.jsonl}}")
    assert len(curricle.plan("own.yaml").trials) == 1
    shutil.rmtree("shots")
    with pytest.raises(curricle.InputError, match="line 1: 'image'"):
        curricle.plan("own.yaml")
