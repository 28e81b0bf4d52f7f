"""Prompts from a sweep file: what `--show-prompt` prints, what a plan warns of, and folders of earlier rules."""

import json
import shutil
from unittest.mock import patch

import pytest

import curricle
from curricle import InputError
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.settings import DatasetSettings
from curricle_trainers.data.problems import load_problems
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import PromptConfig
from curricle_trainers.trial.templates import RENDERING, fill, placeholders

from tests.support.study import Study
from tests.support.templates import ALTERNATES, SWITCHED

FILE = {"dataset.name": "file", "dataset.path": "rows.jsonl", "dataset.train_size": None, "dataset.eval_size": None}
TRIPLES = [{"question": "Triple it.", "input": n, "answer": 3 * n, "trace": "Times 3."} for n in range(2, 12)]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def study_of(folder, model, rows, base=(), **more):
    write(folder / "rows.jsonl", rows)
    return Study(folder, model, FILE | dict(base), **more)


def with_template(model, folder, chat):
    shutil.copytree(model, folder / "model")
    (folder / "model" / "chat_template.jinja").write_text(chat)
    return folder / "model"


def verl_rows(*turns):
    def prompt(n):
        return [{"role": role, "content": text.format(n)} for role, text in turns]

    return [{"prompt": prompt(n), "reward_model": {"ground_truth": str(2 * n)}} for n in range(5)]


def test_only_a_name_in_plain_braces_is_a_placeholder():
    template = r"{problem} {a}{b c} \boxed{a} \frac{a}{d} {{a}} {'k': 1} {} {2}\n{e}"
    assert placeholders(template) == ("a", "b c", "e")
    filled = fill(template, "{a}", {"a": "{problem}", "b c": r"\1", "d": "no"})
    assert filled == r"{a} {problem}\1 \boxed{a} \frac{a}{d} {{a}} {'k': 1} {} {2}\n{e}"


def test_a_column_in_the_template_is_filled_and_tells_problems_apart(tmp_path, tiny):
    base = {"prompt.template": "{problem}\n{input}", "algorithm": "sft", "train.max_steps": 1}
    study = study_of(tmp_path, tiny, TRIPLES, base)
    shown, plan = curricle.show_prompt(study.file), curricle.plan(study.file)
    number = int(shown.partition("Triple it.\n")[2].partition("</turn>")[0])
    assert f"<answer>{3 * number}</answer>" in shown and not plan.warnings
    study.run_inline()
    rows = curricle.export(study.out, "samples").to_pylist()
    assert len(rows) == 2 and all(row["problem"] == f"Triple it.\n{int(row['answer']) // 3}" for row in rows)
    write(study.root / "rows.jsonl", [row | {"input": -row["input"]} for row in TRIPLES])
    assert curricle.plan(study.file).trials[0].id != plan.trials[0].id


def test_the_answer_and_a_misspelt_column_stay_as_text_with_a_warning(tmp_path, tiny):
    study = study_of(tmp_path, tiny, TRIPLES, {"prompt.template": "{question} {input} {inptu} Say: {answer}"})
    assert "{inptu} Say: {answer}</turn>" in curricle.show_prompt(study.file)
    leak, typo = (text for text in curricle.plan(study.file).warnings if text.startswith("prompt.template"))
    assert "give away the answer" in leak and "{inptu}" in typo and "input" in typo
    with pytest.raises(InputError, match=r"must contain \{problem\}"):
        curricle.plan(study.file, ["base.prompt.template='{questoin}'"])


def test_other_files_need_the_templates_columns_or_go_without_it(tmp_path, tiny):
    write(tmp_path / "with.jsonl", [{"question": "Halve it.", "input": 8, "answer": 4}])
    write(tmp_path / "without.jsonl", [{"question": "Halve 8.", "answer": 4}])
    benchmarks = [{"name": name, "path": f"{name}.jsonl"} for name in ("with", "without")]
    study = study_of(tmp_path, tiny, TRIPLES, {"prompt.template": "{problem} {input}", "eval.benchmarks": benchmarks})
    (spec,) = make_sweep(SweepFile.read(study.file)).specs.values()
    sets = [load_problems(own.source, own.split, own.prompt, Runtime(tiny)) for own in spec.evaluations[1:]]
    filled, plain = (data.renderer.text(data.problems[0]) for data in sets)
    assert "user\nHalve it. 8</turn>" in filled and "Halve 8.</turn>" in plain and "{input}" not in plain
    with pytest.raises(InputError, match=r"names input, and dataset\.eval_path has no such column"):
        curricle.plan(study.file, ["base.dataset.eval_path=without.jsonl"])


def test_a_file_whose_prompts_end_in_an_opened_turn_is_continued(tmp_path, tiny):
    study = study_of(tmp_path, tiny, verl_rows(("user", "Double {}."), ("assistant", "<think>")))
    assert curricle.show_prompt(study.file).endswith(".</turn>\n<turn>assistant\n<think>")


def test_a_question_that_ends_in_a_tag_gets_its_chat_template_and_a_backspace_a_warning(tmp_path, tiny):
    rows = verl_rows(("user", "Double {}. Start with <think>"))
    study = study_of(tmp_path, tiny, rows, {"prompt.system": "Use \boxed{}."})
    assert "Start with <think></turn>\n<turn>assistant\n" in curricle.show_prompt(study.file)
    assert any("prompt.system" in text and "control" in text for text in curricle.plan(study.file).warnings)


def test_a_system_turn_is_shown_within_the_users_for_a_template_that_has_none(tmp_path, tiny):
    study = Study(tmp_path, with_template(tiny, tmp_path, ALTERNATES), {"prompt.system": "Be brief."})
    assert "<s><turn>user\nBe brief.\n\n" in curricle.show_prompt(study.file)


def test_show_prompt_grades_the_sft_targets(tmp_path, tiny):
    rows = [{"question": f"Letter {n}?", "answer": "B", "trace": f"So \\boxed{{{'BC'[n % 2]}}}."} for n in range(6)]
    study = study_of(tmp_path, tiny, rows, {"dataset.grader": "multiple_choice", "dataset.holdout": 0})
    check = curricle.show_prompt(study.file).partition("--- check ---\n")[2]
    assert check.startswith("warning: 3 of 6 SFT targets") and "is wrong by the grader multiple_choice" in check
    write(tmp_path / "rows.jsonl", rows[::2])
    assert curricle.show_prompt(study.file).endswith("Full marks from the grader for 3 of 3 SFT targets checked.")


def test_an_overlong_evaluation_problem_names_the_setting_that_drops_it(tmp_path, tiny):
    write(tmp_path / "short.jsonl", [{"problem": "1 + 1?", "answer": 2}])
    write(tmp_path / "long.jsonl", [{"problem": "2 + 2?" + " pad" * pads, "answer": 4} for pads in (0, 600)])
    paths = {"name": "file", "path": str(tmp_path / "short.jsonl"), "eval_path": str(tmp_path / "long.jsonl")}

    def load(**more):
        settings = DatasetSettings(**paths, filter={"tokenizer": tiny, **more})
        return load_problems(settings, "eval", PromptConfig(), Runtime(tiny))

    with pytest.raises(InputError, match=r"set dataset\.filter\.eval to true"):
        load()
    assert load(eval=True).dropped == {0: 1}


def test_the_length_filter_counts_the_columns_that_are_shown(tmp_path, tiny):
    write(tmp_path / "rows.jsonl", [{"problem": "Sum?", "answer": 4, "context": "x" * size} for size in (9, 900)])
    settings = DatasetSettings(name="file", path=str(tmp_path / "rows.jsonl"), holdout=0, filter={"tokenizer": tiny})
    prompt = PromptConfig(template="{context} {problem}")
    assert load_problems(settings.showing(("context",)), "train", prompt, Runtime(tiny)).dropped == {0: 1}


def first_version():
    """Within it, new folders begin with version 1 of the rendering, as those of the first release did."""
    return patch.multiple(RENDERING, versions={"rendering": 1}, _entries={"rendering": False}, _earlier={})


def test_a_folder_keeps_the_targets_that_it_began_with_and_lends_only_unchanged_trials(tmp_path, tiny):
    rows = [{"question": f"{n}?", "answer": n, "trace": "So.", "tagged": "<think>So.</think>"} for n in range(5)]
    base = {"algorithm": "sft", "train.max_steps": 1, "dataset.holdout": 0}
    study = study_of(tmp_path, tiny, rows, base, grid={"dataset.columns.trace": ["trace", "tagged"]})
    with first_version():
        study.run_inline()
    study.run_inline("base.train.max_steps=2")
    plain = len("So.</think><answer>1</answer>") + 1
    doubled = plain + len("<think></think>")

    def lengths(folder):
        return [row["response_length"] for row in curricle.export(folder, "training").to_pylist()]

    assert lengths(study.out) == [plain, plain, doubled, doubled]
    said = study.inline("run", study.file, "--out", "new", "--reuse", study.out)
    assert "not reusing results for" in said.out + said.err and "Adopted 1 steps" in said.out + said.err
    assert lengths(tmp_path / "new") == [plain, plain]


def test_thinking_off_has_new_ids_only_in_a_new_folder_and_only_where_a_prefill_opened_a_block(tmp_path, tiny):
    base = {"dataset.name": "linear_depth", "prompt.chat_template_kwargs": {"enable_thinking": False}}
    study = Study(tmp_path, with_template(tiny, tmp_path, SWITCHED), base, {"dataset.grader": ["mathgap", "math"]})
    assert "assistant\n<think>\n\n</think>\n\n\n--- SFT target" in curricle.show_prompt(study.file)
    with first_version():
        before = curricle.plan(study.file)
    same = [old.id == new.id for old, new in zip(before.trials, curricle.plan(study.file).trials, strict=True)]
    assert same == [False, True] and any("keeps the prompts" in text for text in before.warnings)
