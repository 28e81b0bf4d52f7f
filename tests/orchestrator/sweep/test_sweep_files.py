"""Sweep files as people write them, rightly and wrongly."""

import subprocess
import sys

import pytest

import curricle
from curricle import InputError
from curricle.sweep.sweep_file import SweepFile

CLEAN = """\
base:
  model: org/model
  dataset: {name: linear_depth, train_levels: [1, 2, 3], train_size: 4096}
  train: {lr: 0.000003, batch_size: 256}
grid:
  algorithm: [sft, grpo, reinforce_pp]
  curriculum: [standard, up_to_diff]
  capo.switch: [0, 0.2]
rules:
  - {when: {algorithm: sft}, set: {lora.rank: 32}}
exclude:
  - {algorithm: reinforce_pp, curriculum: up_to_diff}
"""


@pytest.fixture
def plan(tmp_path):
    def make(text=CLEAN, *overrides, **options):
        path = tmp_path / "sweep.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return curricle.plan(path, overrides, **options)

    return make


def ids(plan):
    return [trial.id for trial in plan.trials]


def test_a_grid_becomes_trials_with_rules_applied_and_twins_merged(plan):
    found = plan()
    assert [(t.name, t.config["lora"]["rank"], t.steps) for t in found.trials] == [
        ("sft standard", 32, 64),
        ("sft up_to_diff", 32, 64),
        ("grpo standard capo.switch=0", 0, 64),
        ("grpo standard capo.switch=0.2", 0, 64),
        ("grpo up_to_diff capo.switch=0", 0, 64),
        ("grpo up_to_diff capo.switch=0.2", 0, 64),
        ("reinforce_pp standard capo.switch=0", 0, 64),
        ("reinforce_pp standard capo.switch=0.2", 0, 64),
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.000003", "3e-6"),
        ("0.000003", "'3E-06'"),
        ("4096", "4_096"),
        ("4096", "4096.0"),
        ("0.2]", "20%]"),
        ("[1, 2, 3]", "1-3"),
        ("[1, 2, 3]", "'3, 1 - 2'"),
        ("256", "0256"),
        ("lora.rank: 32", "lora: {rank: 32, alpha: 32}"),
        ("base:", "tracking.uri: https://example.org\nbase:"),
        ("grpo", "GRPO"),
        ("up_to_diff", "UpToDiff"),
        ("reinforce_pp", "Reinforce++"),
        ("linear_depth", "LinearDepth"),
        ("\n", "\r\n"),
        ("\n", "  \n\n"),
        ("base:", "\ufeffbase:"),
        ("base:", "# title\n---\nbase:"),
        ("model: org/model", "model: {name: org/model}"),
        ("train: {lr: 0.000003, batch_size: 256}", "train.lr: 3e-6\n  eval:"),
        ("capo.switch: [0, 0.2]", "capo: {switch: [0, 0.2]}"),
        ("{algorithm: sft}", "{algorithm: [sft, zero_shot]}"),
        ("base:\n  model: org/model", "x-common: &common {model: org/model}\nbase:\n  <<: *common"),
        ("base:\n  model: org/model", "vars: {size: model}\nbase:\n  model: org/${vars.size}"),
    ],
)
def test_other_spellings_give_the_same_trials(plan, old, new):
    assert old in CLEAN and ids(plan(CLEAN.replace(old, new))) == ids(plan())


BOMB = "vars:\n  a0: &a0 [x, x, x, x, x, x]\n" + "".join(
    f"  a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)
)
HUGE = "  seed: SEEDS\n  dataset.seed: SEEDS\n  eval.samples: SEEDS\n".replace("SEEDS", str(list(range(1, 999))))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size", "batchsize", r"base: unknown key 'train.batchsize'. Did you mean 'train.batch_size'"),
        ("capo.switch", "switch", r"grid: unknown key 'switch'. Did you mean 'capo.switch'"),
        ("lora.rank", "lora.rnak", r"rules.0.set: unknown key 'lora.rnak'. Did you mean 'lora.rank'"),
        ("rules:", "rule:", r"unknown key 'rule' at the top. Did you mean 'rules'"),
        ("grpo", "gpro", r"algorithm.name cannot be 'gpro'.*Did you mean 'grpo'"),
        ("0.2]", "20]", r"capo.switch cannot be 20: it should be less than or equal to 1"),
        ("0.000003", "-1", r"train.lr cannot be -1"),
        ("0.000003", ".nan", r"train.lr cannot be nan"),
        ("0.000003", "[1, 2]", r"train.lr cannot be \[1, 2\].*axis"),
        ("256", "yes", r"train.batch_size cannot be True"),
        ("[1, 2, 3]", "5-1", r"dataset.train_levels cannot be '5-1'"),
        ("[1, 2, 3]", "0-3", r"dataset.train_levels.*level 0"),
        ("  model: org/model\n", "", r"`model` is missing"),
        ("model: org/model", "model: a\n  model: b", r"line 3: found duplicate key model"),
        ("model: org/model", "model: a\n  train.lr: 1", r"base: train.lr is set twice"),
        ("model: org/model", "model: a\n  lora: 8", r"lora is a section"),
        ("model: org/model", "model: ${nope}", r"base.model: Interpolation key 'nope' not found"),
        ("model: org/model", "model: {name: a, revision: 1234e56}", r"model.revision.*put it in quotes"),
        (
            "model: org/model",
            "model: a\n  capo: {switch: 0, ramp: '${base.capo.switch}'}",
            r"would not follow that axis",
        ),
        ("  model", "\tmodel", r"line 2: .*not tabs"),
        ("model: org/model", "model: a\n  eval.benchmarks: [{name: gsm8k, sampels: 2}]", r"Did you mean 'samples'"),
        ("model: org/model", "model: a\n  eval.samples: 4", r"4 greedy samples would all be equal"),
        ("model: org/model", "model: a\n  algorithm.group_size: 1", r"algorithm.group_size: grpo .* at least 2"),
        ("model: org/model", "model: a\n  resources: {workers: 2, gpus: 0.5}", r"resources.gpus.*set it to 2"),
        ("[standard, up_to_diff]", "[]", r"the axis curriculum is empty"),
        ("[standard, up_to_diff]", "", r"the axis curriculum is empty"),
        ("[standard, up_to_diff]", "[up_to_diff, adarft]", r"adarft follows rewards"),
        ("grid:", "grid:\n  resources.cpus: [1, 2]", r"same weights and differ in resources.cpus"),
        ("{algorithm: sft}", "{algorithm: ppo}", r"rules.0 matches no point"),
        ("{algorithm: reinforce_pp,", "{algorithm: rloo,", r"exclude.0 matches no point"),
        ("{algorithm: reinforce_pp, curriculum: up_to_diff}", "{model: org/model}", r"leaves no trial"),
        ("lora.rank: 32", "capo.switch: 0", r"rules.0 would overwrite the axis capo.switch"),
        ("grid:\n", "grid:\n" + HUGE, r"11,928,143,904 points is over the limit of 100,000"),
        ("base:", BOMB + "base:", r"aliases expand it past the limit"),
        ("base:", "vars: " + "[" * 30 + "]" * 30 + "\nbase:", r"nest 20 deep"),
        ("base:", "#" * 2**20 + "\nbase:", r"over the limit of 1 MiB"),
        (CLEAN, "", r"expected YAML with `base`"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_refused_with_the_file_the_key_and_the_cause(plan, old, new, message):
    with pytest.raises(InputError, match=r"sweep\.yaml: .*" + message):
        plan(CLEAN.replace(old, new, 1))


def test_text_in_another_encoding_is_refused(plan):
    with pytest.raises(InputError, match="save it as UTF-8"):
        plan(("# café\n" + CLEAN).encode("cp1252"))


@pytest.mark.parametrize(
    ("overrides", "old", "new"),
    [
        (["base.train.lr=1e-5"], "0.000003", "1e-5"),
        (["base.train={lr: 1e-5}"], "0.000003", "1e-5"),
        (
            ["base.dataset=part_whole", "base.dataset.train_levels=2-3"],
            "linear_depth, train_levels: [1, 2",
            "part_whole, train_levels: [2",
        ),
        (["base.model.revision=v1"], "model: org/model", "model: {name: org/model, revision: v1}"),
        (["grid.capo.switch=[0.5]"], "[0, 0.2]", "[0.5]"),
        (["grid.algorithm.kl_coef=[0, 0.1]"], "0.2]\n", "0.2]\n  algorithm.kl_coef: [0, 0.1]\n"),
        (["base.train=null"], "{lr: 0.000003, batch_size: 256}", "{}"),
        (["base.prompt.system=You are #1"], "base:", "base:\n  prompt.system: 'You are #1'"),
        (["grid.algorithm.name=[sft, rloo, reinforce_pp]"], "grpo", "rloo"),
        (["grid.seed=3"], "base:", "base:\n  seed: 3"),
        (["rules.0.set.lora.rank=4"], "32", "4"),
    ],
)
def test_an_override_is_the_same_as_editing_the_file(plan, overrides, old, new):
    assert ids(plan(CLEAN, *overrides)) == ids(plan(CLEAN.replace(old, new))) != ids(plan())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lr=1", r"write base.train.lr=1"),
        ("base.train.lr", r"expected key=value"),
        ("base.trian.lr=1", r"Did you mean 'train.lr'"),
        ("base.algorithm=ppo", r"override that axis: grid.algorithm="),
        ("base.lora.rank=8", r"rules.0 would overwrite the override base.lora.rank"),
        ("vars.lrr=1", r"no such variable"),
        ("rules.4.set.seed=1", r"the list has 1 items"),
    ],
)
def test_an_override_that_would_not_take_effect_is_refused(plan, override, message):
    with pytest.raises(InputError, match=message):
        plan(CLEAN, override)


def test_a_rule_left_without_a_match_by_an_override_is_only_a_warning(plan, capsys):
    assert len(plan(CLEAN, "grid.algorithm=[grpo]").trials) == 4
    assert "warning" in (said := capsys.readouterr().err) and "rules.0" in said and "exclude.0" in said


def test_a_misspelt_value_among_a_rules_alternatives_is_warned_of(plan, capsys):
    text = CLEAN.replace("when: {algorithm: sft}", "when: {algorithm: [sft, grpo], model: [org/model, org/modle]}")
    plan(text)
    (warning,) = capsys.readouterr().err.splitlines()
    assert "rules.0: model.name=org/modle matches no point" in warning
    plan(text, "grid.algorithm=[grpo, reinforce_pp]")
    assert not capsys.readouterr().err


def test_a_list_of_grids_is_their_union_and_an_override_reaches_each(plan):
    text = "base: {model: m}\ngrid:\n- {algorithm: [sft, grpo]}\n- {algorithm: [grpo], capo.switch: [0, 0.5]}"
    assert [trial.name for trial in plan(text).trials] == ["sft", "grpo capo.switch=0", "grpo capo.switch=0.5"]
    assert len(plan(text, "grid.seed=[0,1]").trials) == 6 and len(plan(text, "grid.1.capo.switch=[0]").trials) == 2


def test_a_label_for_a_setting_without_effect_is_dropped(plan):
    text = CLEAN.replace("[0, 0.2]", "[0.2, 0]").replace(
        "rules:", "rules:\n  - {when: {capo.switch: 0.2}, set: {label: CAPO}}"
    )
    assert [t.config["label"] for t in plan(text, where=["curriculum=standard"]).trials][:3] == [None, "CAPO", None]


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("tracking: {uri: 'https://h'}\nbase: {model: m}", []),
        ("base: {model: m, tracking: {uri: 'https://h'}}", []),
        ("base: {model: m, tracking.uri: 'https://h'}", []),
        ("base: {model: m}", ["base.tracking.uri=https://h"]),
    ],
)
def test_tracking_may_stand_at_the_top_or_in_base(plan, tmp_path, text, overrides):
    assert len(plan(text, *overrides).trials) == 1
    assert SweepFile.read(tmp_path / "sweep.yaml", overrides).tracking_uri == "https://h"


def test_where_selects_trials_in_any_spelling(plan):
    chosen = plan(where=["algorithm=GRPO,Reinforce++", "capo.switch=20%", "curriculum=standard"])
    assert [trial.name.split()[0] for trial in chosen.trials] == ["grpo", "reinforce_pp"]
    assert ids(plan(where=[f"trial={chosen.trials[1].id}"])) == ids(chosen)[1:]
    with pytest.raises(InputError, match=r"matches no trial. Values there: sft, grpo, reinforce_pp"):
        plan(where=["algorithm=ppo"])


def test_a_data_file_counts_by_its_content_and_is_found_beside_the_sweep(plan, tmp_path):
    def trial(name, rows, separator=","):
        lines = [separator.join(row) for row in [("problem", "answer"), *((f"{i} + 0?", str(i)) for i in rows)]]
        (tmp_path / name).write_text("\n".join(lines))
        return ids(plan(f"base: {{model: m, dataset: {{name: file, path: {name}}}}}"))

    assert trial("a.csv", range(20)) == trial("b.csv", range(20), ";") != trial("a.csv", range(1, 21))


def test_a_plugins_code_is_in_the_ids_of_the_trials_that_use_it_and_its_comments_are_not(plan, tmp_path):
    def trials(body):
        (tmp_path / "p.py").write_text(f"import curricle\n@curricle.estimator('mine')\ndef mine(batch):\n    {body}\n")
        return ids(plan("plugins: p.py\nbase: {model: m}\ngrid: {algorithm: [grpo, mine]}"))

    first, changed = trials("return batch.centred()"), trials("return -batch.centred()")
    assert trials("'Why.'\n    return batch.centred( )  # so") == first
    assert first[0] == changed[0] and first[1] != changed[1]
    with pytest.raises(InputError, match=r"plugin .*p\.py: SyntaxError"):
        trials("return )")


def test_planning_imports_nothing_heavy():
    code = "import sys, curricle.cli; curricle.plan('curriculum_limits'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "curricle.planning.planner" in loaded
    assert not {"torch", "ray", "vllm", "mlflow", "transformers", "pyarrow", "scipy", "matplotlib"} & set(loaded)


SEARCH = """
base: {model: m}
grid: {seed: [0, 1]}
search:
  trials: 100
  space: {train.lr: {log_uniform: [1e-7, 1e-3]}, lora.rank: [8, 16], algorithm.group_size: {int_uniform: [2, 4]}}
"""


def test_a_search_draws_over_its_ranges_and_keeps_its_trials_as_it_widens(plan):
    configs = [trial.config for trial in plan(SEARCH).trials]
    rates = sorted(config["train"]["lr"] for config in configs)
    assert 1e-7 <= rates[0] < 3e-7 and 3e-6 < rates[100] < 3e-5 and 3e-4 < rates[-1] <= 1e-3
    assert {(c["lora"]["rank"], c["algorithm"]["group_size"]) for c in configs} == {
        (r, g) for r in (8, 16) for g in (2, 3, 4)
    }
    few = set(ids(plan(SEARCH, "search.trials=3")))
    assert len(few) == 6 and few < set(ids(plan(SEARCH))) and not few & set(ids(plan(SEARCH, "search.seed=1")))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.trials=60000", "search.trials: with this grid, more than 50,000"),
        ("search.space={train.lr: {log_uniform: [0, 1]}}", "train.lr needs a list of choices"),
        ("search.space={seed: [1, 2]}", "search: the grid sets seed too"),
        ("halving={rung: 3}", "Did you mean 'rungs'"),
        ("halving={rungs: 9999}", "no trial has more than 9999 steps"),
        ("halving={rungs: 3, within: modle}", "Did you mean 'model'"),
    ],
)
def test_a_mistake_in_a_search_is_refused(plan, override, message):
    with pytest.raises(InputError, match=message):
        plan(SEARCH, override)
