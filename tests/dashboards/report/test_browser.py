"""The report as a reader uses it, in Chromium. Its numbers are held to those of `export`."""

import csv
import io
import logging
import re
from contextlib import contextmanager

import pytest
import yaml

import curricle
from curricle_dashboards.report import completions
from curricle_dashboards.tables.formats import printable
from curricle_datasets.core.plugins import load_plugins

from tests.support.browser import PHONE, chromium, visit
from tests.support.inline import TRAINER_LOG, inline
from tests.support.report import follow, pick, points_in, rows_in, run_shown, section, settle
from tests.support.synthetic import BASE, build, generator
from tests.support.tables import rows

pytestmark = pytest.mark.browser

HOSTILE = "=</script><script>alert(1)</script><img src=//example.com/a onerror=alert(2)> $\\oops{_ 5% \u6570"
GRID = {"algorithm": ["grpo", "ppo"], "curriculum": ["standard", "up_to_diff"], "capo.switch": [0, 0.5], "seed": [0, 1]}
FAILED = "ppo standard capo.switch=0.5 seed=1"
PLUGIN = """
import curricle

@curricle.reward("never")
def never(completion, answer, truncated):
    return curricle.Grade(False, True, 0.0, metrics={"size": len(completion)})

@curricle.reward("fragile")
def fragile(completion, answer, truncated):
    if answer == "trained on":
        raise ValueError("a long story. " * 40 + "<b>The end</b>")
    return curricle.Grade(True, True, 1.0)

@curricle.task("echo", grader="never", train_levels=(1,), eval_levels=(2,))
def echo(level, rng):
    return curricle.Problem(f"Say {rng.randrange(1000)}", "trained on" if level == 1 else "7", difficulty=level)
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as own:
        yield own


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def answer(trial, step, eval_set, difficulty):
        chance = 0.3 + 0.1 * step * ("up_to_diff" in trial.name) - 0.04 * difficulty[:, None]
        return generator(trial.history.state(step), eval_set.name).random((len(difficulty), 2)) < chance

    return build(
        tmp_path_factory.mktemp("explorer") / "out",
        GRID,
        {"eval.benchmarks": ["amc23", "aime24"], "dataset": BASE["dataset"] | {"eval_levels": "1-12", "eval_size": 8}},
        answer,
        reached=lambda trial: 3 if trial.name == FAILED else None,
        failed=lambda trial: trial.name == FAILED and HOSTILE,
        text=HOSTILE,
        name=HOSTILE,
        rules=[{"when": {"curriculum": "up_to_diff"}, "set": {"label": HOSTILE}}],
    ).root


@pytest.fixture(scope="module")
def report(folder):
    return curricle.report(folder, folder.with_name("report.html"))


@contextmanager
def reading(browser, report, address="", **options):
    """Yields the report at an address, and fails if it ran into a fault, ran a text or asked for anything."""
    with visit(browser, f"{report.as_uri()}#{address}", **options) as page:
        settle(page)
        yield page
        assert not page.faults and not page.outside


def cell(row, name, scale=100):
    value, low, high = (f"{round(scale * row[name + end], 1) or 0.0:.1f}" for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]"


def test_every_setting_is_drawn_and_listed_by_difficulty_as_exported(browser, report, folder):
    with reading(browser, report) as page:
        follow(page, "By difficulty")
        for measure, step, scale in ("accuracy", "final", 100), ("response_length", 2, 1):
            pick(page, Measure=measure, Step=step)
            exported = rows(folder, by=list(GRID)[:3], measure=measure, step=step)
            shown = rows_in(section(page, "by difficulty"))
            assert [row[str(level)] for row in shown for level in range(1, 13)] == [
                cell(row, measure, scale) for row in exported
            ]
            assert [row["missing"] for row in shown if row.get("missing")] == ["1 failed"] * (step == "final")
            drawn = [re.search(rf"{measure} (.*)", text)[1] for text in points_in(page)]
            assert sorted(drawn) == sorted(cell(row, measure, scale) for row in exported)


def test_curves_by_step_and_pass_at_k_are_as_exported(browser, report, folder):
    where = ["algorithm=ppo", "curriculum=standard", "capo.switch=0.5"]
    with reading(browser, report, "view=steps") as page:
        pick(page, algorithm="ppo", curriculum="standard", capo_switch=0.5, Problems="ood")
        exported = [cell(rows(folder, "summary", where=where, step=step)[0], "ood") for step in (0, 2, 4)]
        assert [row["ood"] for row in rows_in(section(page, "by step"))] == exported
        assert [text.split("accuracy ")[1] for text in points_in(page)] == [
            f"{own}\n{seeds}" for own, seeds in zip(exported, ["2 seeds", "2 seeds", "1 of 2 seeds"], strict=True)
        ]
        assert page.locator(".hollow path").count() == 1
        follow(page, "pass@k")
        (shown,) = rows_in(section(page, "pass@k"))
        for k in "pass@1", "pass@2":
            assert shown[k] == cell(rows(folder, "summary", where=where, measure=k)[0], "ood")
        follow(page, "Training")
        means = rows(folder, "training", where=where, by=["algorithm"])
        assert [row["reward"] for row in rows_in(section(page, "by step"))] == [f"{m['reward']:.4g}" for m in means]
        assert page.locator(".switch line").get_attribute("aria-label") == "CAPO switches after step 2"
        assert page.locator(".end path").get_attribute("aria-label") == f"{FAILED}\nfailed after step 3"


def test_each_table_is_what_its_command_makes_in_csv_and_latex(browser, report, folder, tmp_path):
    titles = {
        "summary": ["In and out of distribution", "Benchmarks"],
        "comparisons": ["Main effects", "Does an effect depend", "Each setting against"],
    }
    for view, own in titles.items():
        with reading(browser, report, f"view={view}") as page:
            for title in own:
                part = section(page, title)
                for name, suffix in ("CSV", "csv"), ("LaTeX", "tex"):
                    with page.expect_download() as saved:
                        part.get_by_role("button", name=f"Download {name}").click()
                    run_shown(part.locator("code").inner_text(), folder, "-o", tmp_path / f"made.{suffix}")
                    got, made = saved.value.path().read_text(), (tmp_path / f"made.{suffix}").read_text()
                    if name == "LaTeX":
                        assert got == made
                        continue
                    for ours, theirs in zip(*(csv.DictReader(io.StringIO(t)) for t in (got, made)), strict=True):
                        assert {key: number(ours.get(key, "")) for key in theirs} == {
                            key: number(text) for key, text in theirs.items()
                        }


def test_the_command_under_a_chart_draws_it_for_a_paper(browser, report, folder, tmp_path):
    with reading(browser, report, "where.algorithm=grpo&where.capo_switch=0.5&x=epoch&on=d3") as page:
        for title in "Final results", "By difficulty", "By step", "pass@k", "Training":
            follow(page, title)
            for command in page.locator("p", has_text="For a paper").locator("code").all_inner_texts():
                run_shown(command, folder, "-o", tmp_path / "figure.svg")
                assert "up_to_diff" in (tmp_path / "figure.svg").read_text()


def number(text):
    return float(text) if re.fullmatch(r"-?[\d.]+(e-\d+)?", text) else text


def test_a_table_sorts_and_is_copied_a_line_a_row(browser, report):
    with reading(browser, report, "view=summary", permissions=["clipboard-read"]) as page:
        part = section(page, "In and out of distribution")
        part.get_by_role("columnheader", name=re.compile("^ood")).click()
        part.locator("th[aria-sort=descending]").wait_for()
        shown = rows_in(part)
        means = [float(row["ood"].split()[0]) for row in shown]
        assert means == sorted(means, reverse=True) and len(set(means)) > 4
        part.get_by_role("button", name="Copy", exact=True).click()
        copied = list(csv.DictReader(io.StringIO(page.evaluate("navigator.clipboard.readText()")), delimiter="\t"))
        assert [row["ood"] for row in copied] == [row["ood"] for row in shown]
        assert {row["label"] for row in copied} == {"", f"'{HOSTILE}"}
        assert "Out of distribution: the mean over" in part.inner_text()


def test_picks_are_kept_in_the_address_and_back_undoes_one(browser, report, folder):
    def listed():
        settle(page)
        return {(row["algorithm"], row["capo_switch"]) for row in rows_in(section(page, "by difficulty"))}

    with reading(browser, report, "view=levels") as page:
        pick(page, capo_switch=0.5, algorithm="ppo")
        page.reload()
        assert listed() == {("ppo", "0.5")}
        command = section(page, "by difficulty").locator("code").inner_text()
        assert len(run_shown(command, folder).splitlines()) == 1 + 2
        page.go_back()
        assert listed() == {("grpo", "0.5"), ("ppo", "0.5")}
        assert page.get_by_role("combobox", name="algorithm").input_value() == ""
        page.locator(".legend").get_by_role("button", name="standard").click()
        settle(page)
        assert {row["curriculum"] for row in rows_in(section(page, "by difficulty"))} == {"up_to_diff"}


def test_a_point_leads_to_its_trials_and_their_wrong_answers_stay_text(browser, report, folder):
    with reading(browser, report, "view=levels&where.algorithm=ppo&where.capo_switch=0.5") as page:
        assert "standard: 1 of 2 failed" in page.inner_text("figure")
        page.locator(".hollow path[aria-label*='level 7:']").dispatch_event("click")
        settle(page)
        assert [(row["seed"], row["state"]) for row in rows_in(section(page, "2 trials"))] == [
            ("0", "done"),
            ("1", "failed"),
        ]
        follow(page, "open")
        pick(page, Answers="wrong")
        kept = rows(folder, "samples", where=[f"name={FAILED.replace('seed=1', 'seed=0')}"])
        wrong = [row for row in kept if row["difficulty"] == 7 and not row["correct"]]
        assert page.locator(".wrong .completion").all_inner_texts() == [HOSTILE] * len(wrong) != []
        assert f"{16 - len(wrong)} of its 16 answers on linear_depth at level 7" in page.inner_text("main")
        follow(page, "seed 1")
        assert page.inner_text(".error") == HOSTILE == page.inner_text("h1")


def test_two_settings_are_read_where_they_disagree_and_a_budget_is_named(browser, folder, tmp_path, monkeypatch):
    where = ["algorithm=grpo", "capo.switch=0", "seed=0"]
    scores = {"standard": [0] * 96, "up_to_diff": [0] * 96}
    for row in rows(folder, "samples", where=where):
        if row["eval_set"] == "linear_depth":
            scores[row["curriculum"]][row["index"]] += row["correct"]
    leads = [a - b for a, b in zip(*scores.values(), strict=True)]
    counts = f"on {sum(map(bool, leads))} of 96 problems: A did better on {sum(lead > 0 for lead in leads)},"
    for budget in completions.BUDGET, 5000:
        monkeypatch.setattr(completions, "BUDGET", budget)
        with reading(browser, curricle.report(folder, tmp_path / "r.html", where=where), "view=sides") as page:
            assert counts in page.inner_text("main")
            assert page.locator("#view .notice").count() == (budget == 5000)
            pick(page, Did_better="A")
            shown = [int(n) for n in re.findall(r"Problem (\d+)", page.inner_text("main"))]
            assert all(leads[index] > 0 for index in shown)
            assert len(shown) == sum(lead > 0 for lead in leads) or budget == 5000
            assert page.locator(".answers > :first-child").count() == page.locator(".right").count() == len(shown)


def test_every_view_fits_a_phone_and_wide_tables_fit_on_paper(browser, report):
    with reading(browser, report, viewport=PHONE, color_scheme="dark") as page:
        for title in page.locator("header nav a").all_inner_texts():
            follow(page, title)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], title
        follow(page, "By difficulty")
        page.locator(".chart").first.scroll_into_view_if_needed()
        assert page.locator(".role-axis-label text").first.bounding_box()["height"] >= 12
        assert page.locator(".series path[stroke=currentColor]").count()
    with reading(browser, report, "view=levels", viewport={"width": 720, "height": 800}) as page:
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator(".chart svg").count() == 4 and page.locator("table").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 720


def test_its_links_work_in_a_frame_like_mlflows(browser, report, tmp_path):
    (tmp_path / "host.html").write_text("<iframe id=frame sandbox='allow-scripts' width=1200 height=800></iframe>")
    with visit(browser, (tmp_path / "host.html").as_uri()) as page:
        load = "text => frame.src = URL.createObjectURL(new Blob([text], {type: 'text/html'}))"
        page.evaluate(load, report.read_text(encoding="utf-8"))
        frame = page.frame_locator("iframe")
        frame.locator("body[aria-busy=false]").wait_for()
        frame.get_by_role("link", name=FAILED).click()
        assert frame.locator(".error").inner_text() == HOSTILE
        frame.get_by_role("link", name="By difficulty").click()
        frame.locator(".marker path").first.wait_for()
        assert not page.faults and not page.outside


def test_a_real_run_is_read_while_it_goes_and_after_a_trial_has_failed(browser, tiny, tmp_path):
    class Reader(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Step 3") and not live.exists():
                curricle.report(out, live)

    out, live, reader = tmp_path / "out", tmp_path / "live.html", Reader()
    base = {"model": str(tiny), "algorithm": {"name": "grpo", "group_size": 2}, "rollout.max_tokens": 3}
    base |= {"train": {"batch_size": 2, "max_steps": 6}, "dataset": {"name": "echo", "train_size": 4, "eval_size": 2}}
    sweep = {"plugins": ["plugin.py"], "base": base, "grid": {"dataset.grader": ["never", "fragile"]}}
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    TRAINER_LOG.addHandler(reader)
    try:
        with inline(isolate=False):
            done, failed = curricle.run(tmp_path / "sweep.yaml", out=out).trials
    finally:
        TRAINER_LOG.removeHandler(reader)
    load_plugins([])
    with reading(browser, live) as page:
        assert "1 running" in page.inner_text("main") and "still under way" in page.inner_text("main")
        follow(page, "Training")
        assert 2 <= len(points_in(page)) <= 3 and "1 of 1 running" in page.inner_text("figure")
    with reading(browser, curricle.report(out, tmp_path / "report.html")) as page:
        assert "no gradient" in page.inner_text("main")
        follow(page, failed.name)
        assert page.inner_text(".error") == failed.error and "<b>The end</b>" in page.inner_text(".log")
        assert "failed, after step 0 of 6" in page.inner_text("main") and "Traceback" in page.inner_text(".log")
        follow(page, "Trials")
        pick(page, Measure="size", State="warned")
        (exported,) = rows(out, "summary", measure="size", where=[f"trial={done.id}"])
        assert float(rows_in(section(page, "1 trial"))[0]["ood"]) == exported["ood"]
        follow(page, "open")
        pick(page, Read="rollouts", Training_step=2)
        kept = rows(out, "rollouts", step=2, where=[f"trial={done.id}"])
        assert page.locator(".completion").all_text_contents() == [printable(row["completion"]) for row in kept] != []
