"""A saved model answers as its trial's evaluation did, and its card says how to ask."""

import json
import shutil

import pytest
import yaml
from markdown_it import MarkdownIt
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, pipeline

import curricle
from curricle.folder.records import Folder
from curricle_datasets.core.plugins import load_plugins
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import PromptConfig
from curricle_trainers.storage.evaluations import read_completions
from curricle_trainers.storage.store import Store
from curricle_trainers.training import weights
from curricle_trainers.training.export import Decoding

from tests.support.inline import inline
from tests.support.tiny import build_model

PUBLISHED = {"temperature": 0.6, "top_p": 0.9, "repetition_penalty": 5.0, "min_new_tokens": 9, "eos_token_id": 2}
SYSTEM = "Be brief.\n````\n# <script>alert(1)</script> \x1b[31m {braces} 'and' \"quotes\""
PLUGIN = """
import curricle

@curricle.reward("plain", template="Solve {problem} now.", prefill="So")
def plain(completion, answer, truncated):
    return curricle.Grade(correct=completion == answer, format_ok=True, reward=0.0)
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Trials that learn to say `k` and stop, on a model whose published decoding would do otherwise."""
    root = tmp_path_factory.mktemp("saving")
    (build_model(root / "base") / "generation_config.json").write_text(json.dumps(PUBLISHED))
    rows = [{"problem": f"Say {i}", "answer": "1", "trace": "k"} for i in range(10)]
    (root / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (root / "plugin.py").write_text(PLUGIN)
    base = {
        "model": str(root / "base"),
        "algorithm": "sft",
        "dataset": {"name": "file", "path": str(root / "data.jsonl"), "grader": "plain"},
        "train": {"lr": 0.02, "batch_size": 2, "max_steps": 20},
        "rollout.max_tokens": 12,
    }
    grid = [
        {"label": ["chat"], "prompt.system": [SYSTEM], "lora": [{"rank": 8, "targets": ["all-linear", "lm_head"]}]},
        {"label": ["plain"], "prompt.chat": [False]},
        {"label": ["untrained"], "algorithm": ["zero_shot"], "dataset.grader": ["math"]},
        {"label": ["unknown"], "algorithm": ["zero_shot"]},
    ]
    (root / "sweep.yaml").write_text(yaml.safe_dump({"plugins": ["plugin.py"], "base": base, "grid": grid}))
    with inline(isolate=False):
        curricle.run(root / "sweep.yaml", out=root / "out")
    load_plugins([])
    return root


def save(study, label, out, adapter=False):
    """Returns the saved card's text, and the trial's last evaluated rows."""
    step, folder = (
        curricle.save_model(study / "out", out, where=[f"label={label}"], adapter=adapter),
        Folder(study / "out"),
    )
    (trial,) = [trial for trial in folder.trials() if trial.config["label"] == label]
    rows = read_completions(folder.store, trial.history.state(step), trial.eval_sets[0].key)
    return (out / "README.md").read_text(), rows


def blocks(card, language):
    return [token.content for token in MarkdownIt().parse(card) if token.type == "fence" and token.info == language]


@pytest.mark.parametrize(
    ("label", "adapter", "stop"),
    [("chat", False, 4), ("chat", True, 4), ("plain", False, 2), ("untrained", False, None)],
)
def test_the_cards_code_repeats_the_evaluated_completions(study, tmp_path, label, adapter, stop):
    card, rows = save(study, label, tmp_path, adapter)
    for row in rows:
        names = {"path": str(tmp_path), "problem": row["problem"]}
        exec(blocks(card, "python")[0], names)
        tokens = names["completion"].tolist()
        assert len(tokens) == row["response_length"] and (stop is None or tokens[-1] == stop)
        assert names["tokenizer"].decode(tokens if row["truncated"] else tokens[:-1]) == row["completion"]


def test_a_pipeline_answers_as_the_evaluation_did(study, tmp_path):
    _, (row, *_) = save(study, "plain", tmp_path)
    (said,) = pipeline("text-generation", tmp_path)(f"Solve {row['problem']} now.\n\nSo", return_full_text=False)
    assert said["generated_text"] == row["completion"] and not row["truncated"]


def test_the_card_has_the_trial_and_keeps_its_text_as_text(study, tmp_path):
    card, rows = save(study, "chat", tmp_path)
    _, front, body = card.split("---\n", 2)
    html = MarkdownIt().enable("table").render(body)
    assert yaml.safe_load(front) == {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["curricle", "sft"],
    }
    assert "<script>" not in html and html.count("<h1>") == 1 and "\x1b" not in card and str(study) not in card
    assert blocks(body, "text")[1:] == ["Solve {problem} now.\n", "So\n"]
    assert yaml.safe_load(blocks(body, "yaml")[0])["prompt"]["system"] == SYSTEM
    assert "| Step | 20 of 20 |" in card and "`</turn>` (4), `</s>` (2)" in card
    assert f"| {len(rows)} | 1 | {sum(row['correct'] for row in rows) / len(rows):.1%} |" in card


def test_a_prompt_that_only_a_plugin_knows_is_not_guessed(study, tmp_path):
    card, _ = save(study, "unknown", tmp_path)
    assert "The whole prompt is not known" in card and "Solve" not in card


@pytest.mark.parametrize("out", ["", "new/model"])
def test_a_failed_save_leaves_nothing(study, tmp_path, monkeypatch, out):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(weights, "write_processors", full)
    with pytest.raises(curricle.InputError, match="No space left"):
        save(study, "plain", tmp_path / out)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("published", "chat", "stops"),
    [
        (None, None, [4, 2]),
        ({"top_p": 0.5}, False, [2]),
        (
            {"eos_token_id": [3, 0], "do_sample": True, "top_k": 5, "num_beams": 2, "suppress_tokens": [7]},
            None,
            [4, 0, 2, 3],
        ),
    ],
)
def test_any_published_generation_config_gives_way_to_the_evaluations(tiny, tmp_path, published, chat, stops):
    base, out = shutil.copytree(tiny, tmp_path / "base"), tmp_path / "saved"
    (base / "generation_config.json").unlink()
    if published:
        (base / "generation_config.json").write_text(json.dumps(published))
    weights.save_model(
        Store(tmp_path), Runtime(str(base)), [], out, False, Decoding(PromptConfig(chat=chat), 7, 0.6, 0.95)
    )
    saved = GenerationConfig.from_pretrained(out)
    assert (saved.do_sample, saved.temperature, saved.top_p, saved.top_k, saved.max_new_tokens) == (
        True,
        0.6,
        0.95,
        0,
        7,
    )
    assert saved.eos_token_id == stops and not saved.num_beams and not saved.suppress_tokens
    assert AutoModelForCausalLM.from_pretrained(out).config.eos_token_id == (stops if stops[1:] else stops[0])
    assert AutoTokenizer.from_pretrained(out).eos_token_id in stops
