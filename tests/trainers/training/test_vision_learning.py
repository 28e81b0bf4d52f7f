"""Whole runs of the loop with tiny random vision-language models."""

from statistics import fmean

import PIL.Image
import pytest
import torch
from transformers import AutoModelForImageTextToText

from curricle_trainers.data.problems import load_problems
from curricle_trainers.models.tokens import image_in
from curricle_trainers.rollout import manager
from curricle_trainers.rollout.torch_engine import TorchEngine
from curricle_trainers.runtime import Heartbeat, Interrupted, Runtime
from curricle_trainers.storage.evaluations import read_completions
from curricle_trainers.storage.store import Store
from curricle_trainers.training.weights import merged_model, save_model

from tests.support.lab import StopAt, picture_spec, saved_weights, series, toy_spec, train

pytestmark = pytest.mark.slow

LEARNING = {
    "dataset": {"train_size": 64, "eval_size": 16},
    "train": {"lr": 0.003, "batch_size": 8, "max_steps": 40},
    "algorithm.group_size": 16,
    "rollout.max_tokens": 2,
    "capo.switch": 0.2,
}


def completions(folder, spec, state=None):
    return read_completions(Store(folder), state or spec.history.final, spec.evaluations[0].key)


def test_a_task_that_only_the_image_can_solve_is_learnt_unless_the_images_are_shuffled(tmp_path, models):
    found = []
    for shuffled in (False, True):
        spec = picture_spec(models("qwen2_5_vl"), LEARNING | {"dataset.options.shuffled": shuffled})
        train(tmp_path, spec, evaluate=True)
        rewards = series(tmp_path, spec, "reward")
        found.append(fmean(row["correct"] for row in completions(tmp_path, spec)))
        assert fmean(rewards[:3]) < 0.2 < fmean(rewards[-10:])
    print(f"accuracy with the images, and with them shuffled: {found}")
    assert found[0] > 0.9 and found[1] < 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {"capo.switch": 0.5, "algorithm.kl_coef": 0.1, "warm_start.train": {"max_steps": 2, "batch_size": 2}},
        {"algorithm": "ppo", "lora.rank": 2, "train.freeze_vision": True},
    ],
)
def test_a_run_stopped_anywhere_ends_bit_identical(tmp_path, models, settings):
    spec, whole = picture_spec(models("qwen2_5_vl"), settings | {"train.max_steps": 4}), Heartbeat()
    train(tmp_path / "whole", spec, heartbeat=whole, evaluate=True)
    for share in (0.4, 0.3):
        with pytest.raises(Interrupted):
            train(tmp_path / "broken", spec, heartbeat=StopAt(share * whole.beats), evaluate=True)
    rest = Heartbeat()
    train(tmp_path / "broken", spec, heartbeat=rest, evaluate=True)
    place = spec.history.final, spec.config.model.name, spec.config.lora, spec.trains_vision
    assert torch.equal(*(saved_weights(tmp_path / name, *place) for name in ("whole", "broken")))
    assert completions(tmp_path / "whole", spec) == completions(tmp_path / "broken", spec)
    assert rest.beats < whole.beats and all(series(tmp_path / "whole", spec, "grad_norm"))


@pytest.mark.parametrize(
    ("family", "make", "settings", "tower_moves"),
    [
        ("qwen2_5_vl", picture_spec, {"lora": {"rank": 2, "targets": ["proj", "v_proj"]}}, True),
        ("qwen2_5_vl", picture_spec, {"train.freeze_vision": True}, False),
        ("idefics3", picture_spec, {}, True),
        ("idefics3", picture_spec, {"train.freeze_vision": True, "lora.rank": 2}, False),
        ("smolvlm", toy_spec, {}, False),
    ],
)
def test_a_saved_model_has_what_was_trained_and_can_be_trained_on(
    tmp_path, models, family, make, settings, tower_moves
):
    spec, runtime = make(models(family), settings | {"train.max_steps": 2}), Runtime(models(family))
    train(tmp_path, spec, evaluate=True)
    stages = [(spec.history.final, spec.config.lora)]
    save_model(Store(tmp_path), runtime, stages, tmp_path / "saved", adapter=False)
    before, after = (AutoModelForImageTextToText.from_pretrained(m) for m in (runtime.model, tmp_path / "saved"))
    moved = [name for name, weight in after.named_parameters() if not weight.equal(before.get_parameter(name))]
    assert moved and any("vis" in name or "connector" in name for name in moved) == tower_moves

    again = make(str(tmp_path / "saved"), {"algorithm": "zero_shot"})
    train(tmp_path, again, evaluate=True)
    assert completions(tmp_path, again) == completions(tmp_path, spec)
    if spec.config.lora.rank:
        from peft import PeftModel

        save_model(Store(tmp_path), runtime, stages, tmp_path / "adapter", adapter=True)
        adapted = PeftModel.from_pretrained(before, tmp_path / "adapter").merge_and_unload()
        expected = merged_model(Store(tmp_path), runtime, "float32", *stages)
        torch.testing.assert_close(adapted.state_dict(), expected.state_dict())


def test_evaluation_tells_images_apart_sends_few_at_a_time_and_saves_the_first(tmp_path, models, monkeypatch):
    waves, generate = [], TorchEngine.generate
    monkeypatch.setattr(manager, "MAX_IMAGES", 5)
    monkeypatch.setattr(TorchEngine, "generate", lambda self, r, s: waves.append(r) or generate(self, r, s))
    settings = {"algorithm": "zero_shot", "dataset.eval_size": 6, "eval": {"temperature": 1.0, "samples": 2}}
    spec = picture_spec(models("idefics3"), settings)
    (evaluation,) = spec.evaluations
    problems = load_problems(evaluation.source, "eval", evaluation.prompt, Runtime(models("idefics3"))).problems
    shown = {tmp_path / "images" / f"{p.image.key}.jpg": p.image.size for p in problems[:4] + problems[6:10]}
    (tmp_path / "images").mkdir()
    next(iter(shown)).write_bytes(b"\xff\xd8 cut short")
    train(tmp_path, spec, evaluate=True)
    rows = completions(tmp_path, spec)
    assert len({row["problem"] for row in rows}) == 1 and len({row["request"] for row in rows}) == 24
    assert [row["image"] for row in rows[::2]] == [problem.image.key for problem in problems]
    assert len({request.seed for wave in waves for request in wave}) == 24
    assert [len({image_in(request.prompt) for request in wave}) for wave in waves] == [5, 5, 2]
    assert {path: PIL.Image.open(path).size for path in (tmp_path / "images").iterdir()} == shown
