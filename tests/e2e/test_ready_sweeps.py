"""The shipped sweeps and the example: they plan as published, and run when made small."""

import json

import pytest
import yaml

import curricle
from curricle.planning.planner import make_sweep
from curricle.sweep.document import ready_sweeps
from curricle.sweep.sweep_file import SweepFile

from tests.conftest import ROOT
from tests.support.screens import record, write_parquet
from tests.support.study import Study

SMALL = ["base.eval.max_tokens=4", "base.rollout.max_tokens=4", "base.algorithm.group_size=2"]


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("curriculum_limits", 6 * 3 * (1 + 3 * 5)),
        ("capo_math", 18),
        ("capo_switch_points", 11),
        ("capo_vs_curricula", 5),
        ("capo_x_curriculum", 60),
        ("capo_gui", 3),
    ],
)
def test_a_papers_sweep_plans_without_its_models(name, trials):
    assert len(curricle.plan(name).trials) == trials


@pytest.mark.parametrize(
    ("dataset", "algorithm", "steps", "lr", "max_tokens"),
    [
        ("linear_depth", "grpo", 12 * 16, 1e-6, 2000),
        ("part_whole", "sft", 10 * 32, 1e-4, 2000),
        ("knights_knaves", "ppo", 10 * 4, 3e-7, 6000),
        ("knights_knaves", "sft", 10 * 32, 1e-4, 6000),
    ],
)
def test_the_curriculum_papers_settings_are_its_own(dataset, algorithm, steps, lr, max_tokens):
    trials = curricle.plan("curriculum_limits", where=[f"dataset={dataset}", f"algorithm={algorithm}"]).trials
    assert {(t.steps, t.config["train"]["lr"], t.config["eval"]["max_tokens"]) for t in trials} == {
        (steps, lr, max_tokens)
    }


def test_the_curriculum_papers_sft_and_ppo_are_those_of_its_verl():
    sweep = make_sweep(SweepFile.read("curriculum_limits", ["grid.model=[m]", "grid.curriculum=[single_diff_inc]"]))
    specs = {r.config.algorithm.name: r for r in sweep.specs.values() if r.config.dataset.name == "linear_depth"}
    sft, schedule = specs["sft"].config, specs["sft"].schedule
    assert (sft.train.beta2, sft.lora.alpha, sft.lora.rank) == (0.95, 16, 32)
    rates = [schedule.lr_factor(step) for step in range(schedule.steps)]
    assert rates.index(1.0) + 1 == schedule.steps // 10
    last_level = sum(rate for step, rate in enumerate(rates) if schedule.levels(step) == (5,))
    assert last_level / sum(rates) == pytest.approx(0.07, abs=0.01)
    assert [specs[name].config.algorithm.group_size for name in ("grpo", "ppo")] == [8, 1]


def test_the_gui_sweep_makes_three_passes_over_gui_r1():
    trials = curricle.plan("capo_gui").trials
    assert [(t.config["label"], t.steps) for t in trials] == [("Zero-shot", 0), ("GRPO", 84), ("GRPO + CAPO", 84)]
    assert curricle.plan("capo_gui").steps_to_run == 2 * 84


def run(tmp_path, sweep, overrides, on_ray=False):
    study = Study(tmp_path, "unused")
    command = study.cli if on_ray else study.inline
    command("run", sweep, *overrides, "--out", study.out)
    assert set(study.states().values()) == {"done"}
    return study


@pytest.mark.papers
@pytest.mark.parametrize("name", ["curriculum_limits", "capo_x_curriculum"])
def test_a_sweep_on_generated_tasks_runs_when_made_small(tmp_path, models, name):
    document, model = yaml.safe_load(ready_sweeps()[name].read_text()), models("qwen3")
    levels = {"linear_depth": "1-2", "part_whole": "2-3", "knights_knaves": "2-3"}
    datasets = [
        {"name": d["name"], "train_levels": levels[d["name"]], "eval_levels": 3} for d in document["grid"]["dataset"]
    ]
    overrides = [
        f"grid.model=[{model}]" if "model" in document["grid"] else f"base.model={model}",
        f"grid.dataset={json.dumps(datasets)}",
        "grid.seed=[0]",
        "grid.curriculum=[standard, down_to_diff]",
        f"base.dataset={{train_size: 2, eval_size: 1, filter: {{tokenizer: {model}, max_total_tokens: 9999}}}}",
        "base.train.max_steps=3",
        "base.eval={every: null, max_tokens: 4}",
        "base.algorithm.group_size=2",
        "base.rollout.cache_gb=0.1",
        f"rules.{1 if name == 'curriculum_limits' else 0}.set.rollout.max_tokens=4",
        "base.rollout.max_tokens=4",
    ]
    study = run(tmp_path, name, overrides)
    assert {row["eval_set"] for row in curricle.export(study.out).to_pylist()} == {d["name"] for d in datasets}


@pytest.mark.papers
def test_the_gui_sweep_runs_when_made_small_and_gives_table_2(tmp_path, models):
    rows = [record(instruction=f"Press {n}", group="Dev", ui_type="icon") for n in range(2)]
    path = write_parquet(tmp_path / "steps.parquet", rows)
    names = yaml.safe_load(ready_sweeps()["capo_gui"].read_text())["base"]["eval"]["benchmarks"]
    overrides = [
        f"base.model={models('qwen2_5_vl')}",
        f"base.dataset={{name: gui, path: {path}}}",
        "base.train.batch_size=2",
        f"base.eval.benchmarks={json.dumps([{'name': name, 'path': path, 'size': 1} for name in names])}",
        *SMALL,
    ]
    table = curricle.export(run(tmp_path, "capo_gui", overrides, on_ray=True).out, "gui").to_pylist()
    assert [(row["label"], row["step"]) for row in table] == [("Zero-shot", 0), ("GRPO", 3), ("GRPO + CAPO", 3)]
    assert all(row[f"{name}_{metric}"] == 0 for row in table for name in names[:4] for metric in ("type", "gr", "sr"))


@pytest.mark.papers
@pytest.mark.reference
def test_capos_sweeps_run_when_made_small(tmp_path, models, reference):
    row = {"Question": "Which?", "Correct Answer": "a"} | {f"Incorrect Answer {i}": "bcd"[i - 1] for i in (1, 2, 3)}
    (tmp_path / "gpqa.jsonl").write_text(json.dumps(row))
    files = {"minerva": "minerva_math/test.jsonl", "arc_challenge": "arc_challenge/validation.arrow"}
    files["gpqa_diamond"] = tmp_path / "gpqa.jsonl"
    # They have their data and settings in common, so in one folder each runs only its own trials.
    for name in ("capo_math", "capo_switch_points", "capo_vs_curricula"):
        document = yaml.safe_load(ready_sweeps()[name].read_text())
        names = document["base"]["eval"]["benchmarks"]
        benchmarks = [{"name": n, "path": str(reference / files.get(n, f"{n}/test.jsonl")), "size": 1} for n in names]
        overrides = [
            f"base.model={models('qwen2')}" if "model" in document["base"] else f"grid.model=[{models('qwen2')}]",
            f"base.dataset={{path: {reference}/math_train/train_level3to5.parquet, train_size: 2}}",
            "base.train={batch_size: 2, epochs: 1}",
            f"base.eval.benchmarks={json.dumps(benchmarks)}",
            *SMALL,
        ]
        study = run(tmp_path, name, overrides)
        assert {row["eval_set"] for row in curricle.export(study.out).to_pylist()} == set(names)


@pytest.mark.papers
@pytest.mark.reference
def test_published_files_train_as_they_are(tmp_path, models, reference):
    mathgap = {"path": "mathgap/linear_depth.csv", "train_levels": "1-2", "eval_levels": "1-4", "grader": "mathgap"}
    mathgap["columns"] = {"problem": "problem", "answer": "answer", "trace": "reasoning_trace", "difficulty": "depth"}
    verl = [
        "logic_rl/3ppl_test.parquet",
        "math_train/train_level3to5.parquet",
        "adarft/deepscaler_uniform_train.parquet",
    ]
    files = [mathgap, *({"path": path} for path in verl)]
    datasets = [file | {"path": str(reference / file["path"])} for file in files]
    grid = [
        {"dataset": datasets[:1], "algorithm": ["sft"]},
        {"dataset": datasets[:3]},
        {"dataset": datasets[3:], "curriculum": ["adarft"]},
    ]
    base = {
        "dataset": {"name": "file", "train_size": 2, "eval_size": 1},
        "train.max_steps": 2,
        "algorithm.group_size": 2,
    }
    study = Study(tmp_path, models("qwen3"), base, grid)
    study.run_inline()
    rows = curricle.export(study.out, where=["algorithm=sft"]).to_pylist()
    assert [(row["difficulty"], row["split"]) for row in rows[-4:]] == [
        (1, "in_dist"),
        (2, "in_dist"),
        (3, "ood"),
        (4, "ood"),
    ]
    assert list(study.states().values()) == ["done"] * 5 and "evaluating pass_rates" not in "".join(study.logs())


@pytest.mark.slow
def test_the_documented_plugin_is_short_and_runs(tmp_path, tiny):
    source = (ROOT / "examples" / "sums.py").read_text()
    assert len(source.splitlines()) < 40
    study = run(tmp_path, ROOT / "examples" / "sums.yaml", [f"base.model={tiny}"])
    store, trial = study.folder.store, study.trials()["above_median"]
    steps = [store.step(trial.history.state(step))["metrics"] for step in range(1, 5)]
    assert [step["difficulty"] for step in steps] == [2, 2.5, 3.5, 3.5] and any(step["grad_norm"] for step in steps)
