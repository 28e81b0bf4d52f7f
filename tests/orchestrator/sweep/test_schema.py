"""`init` writes sweeps that plan, and the schema agrees with the planner."""

import json

import jsonschema
import pytest

import curricle
from curricle import InputError
from curricle.sweep.document import parse_yaml, ready_sweeps
from curricle.sweep.keys import LEAVES

VALIDATOR = jsonschema.Draft7Validator(curricle.schema())


@pytest.mark.parametrize("source", [None, *ready_sweeps()])
def test_a_new_file_plans_and_meets_the_schema_that_it_links(source, tmp_path, capsys):
    file = curricle.init(tmp_path / "new folder" / "my study.yaml", source)
    linked = file.parent / file.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    jsonschema.validate(parse_yaml(file.read_text()), json.loads(linked.read_text()))
    plan = curricle.plan(file)
    assert plan.name == "my study"
    if source:
        assert [trial.id for trial in plan.trials] == [trial.id for trial in curricle.plan(source).trials]
    else:
        assert len(plan.trials) == 6 and not capsys.readouterr().err
    assert (file.parent / "control_model" / "config.json").exists() == (source == "control")


def test_init_overwrites_nothing_of_the_users(tmp_path):
    (tmp_path / "curricle.schema.json").write_text("mine")
    file = curricle.init(tmp_path / "study.yaml")
    file.write_text("edited")
    with pytest.raises(InputError, match="exists already"):
        curricle.init(file)
    with pytest.raises(InputError, match="Did you mean 'capo_math'"):
        curricle.init(tmp_path / "other.yaml", "capo-math")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["edited", "mine"]


def test_every_setting_is_described_in_a_sentence():
    described = curricle.schema()["definitions"]["settings"]["properties"]
    assert [key for key in LEAVES if len(described[key]["description"].split()) < 2] == []
    assert "dapo" in described["algorithm"]["examples"] and described["train.lr"]["default"] == 1e-6


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("base: {dataset: {options.width: 3, filter.eval: true}, dataset.options.x: 1}", True),
        ("{x-shared: {a: 1}, base.train.lr: 1e-5, grid: [{seed: [1]}, {train: {lr: [1]}}]}", True),
        ("base: {eval.benchmarks: [gsm8k, {name: aime24, samples: 4}]}", True),
        ("grid: {label: {A: {train.lr: 1}, B: }}", True),
        ("base: {train: {lrr: 1}}", False),
        ("base: {eval.benchmarks: [{name: aime24, sampels: 4}]}", False),
        ("grid: {dataset: [{nmae: countdown}]}", False),
        ("grid: {label: {A: {train.lrr: 1}}}", False),
        ("rules: [{when: {algorithm: [sft]}, set: {lora.rnak: 1}}]", False),
        ("parameters: {}", False),
    ],
)
def test_the_schema_marks_unknown_keys_and_no_others(text, valid):
    assert VALIDATOR.is_valid(parse_yaml(text)) == valid
