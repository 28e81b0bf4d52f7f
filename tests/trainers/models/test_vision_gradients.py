"""Images in the trainer and the torch engine, against transformers' own processor and forward pass."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import transformers
from transformers import AutoModelForImageTextToText

from curricle.planning.hub import describe
from curricle_datasets.core.errors import InputError
from curricle_trainers.engines.base import Request, Sampling, start_engine
from curricle_trainers.models import dimensions
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.packing import split_across_ranks
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.tokens import image_in
from curricle_trainers.models.vision.base import Vision
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.models.vision.qwen import Qwen
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings

from tests.conftest import ROOT
from tests.support.generation import STOPS, generate
from tests.support.lab import PICTURES, config_of, distance, gradients, nudged, picture_batch
from tests.support.on_ranks import VISION_CASES
from tests.support.tiny import PLACEHOLDER, VISION_FAMILIES, build_model

BOTH = VISION_FAMILIES[:2]


def plain_inputs(model, sequence):
    """The original picture, through the whole of transformers' image processor."""
    tokens = torch.tensor([[PLACEHOLDER if token < 0 else token for token in sequence]])
    if not (image := image_in(sequence)):
        return {"input_ids": tokens}
    name, family = model.name_or_path, model.config.model_type
    (original,) = [picture for picture in PICTURES if load_vision(name, None).image_token(picture, None) == image]
    pixels = getattr(transformers, dimensions.VISION_FAMILIES[family].processor).from_pretrained(name)(
        [original.open()], return_tensors="pt"
    )
    kinds = {"mm_token_type_ids": (tokens == PLACEHOLDER).int()} if family == "qwen2_5_vl" else {}
    return {"input_ids": tokens, **pixels, **kinds}


def plain_logprobs(model, sample):
    logits = model(**plain_inputs(model, sample.prompt + sample.response)).logits[0, len(sample.prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(sample.response)), sample.response]


def requests_of(model):
    return [Request(i, s.prompt, seed=i, max_tokens=6 + i) for i, s in enumerate(picture_batch(model)[0][::2])]


@pytest.fixture
def encoded(monkeypatch):
    """Every image whose pixels have gone to a tower."""
    images, process = [], Vision.process
    monkeypatch.setattr(Vision, "process", lambda self, image: images.append(image) or process(self, image))
    return images


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_log_probs_equal_transformers_own(models, family):
    runtime, (samples, _) = Runtime(models(family)), picture_batch(models(family))
    policy = Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).shard()
    model = AutoModelForImageTextToText.from_pretrained(runtime.model, attn_implementation="eager")
    found = policy([s.prompt for s in samples], [s.response for s in samples]).logprobs
    assert (found - torch.cat([plain_logprobs(model, sample) for sample in samples])).abs().max() < 1e-5
    other_image = replace(samples[0], prompt=samples[4].prompt)
    assert (plain_logprobs(model, samples[0]) - plain_logprobs(model, other_image)).abs().max() > 1e-3


@pytest.mark.parametrize("family", BOTH)
@pytest.mark.parametrize(
    "settings",
    [
        {"train.micro_batch_tokens": 40},
        {"lora.rank": 4, "train.gradient_checkpointing": True},
        {"train.freeze_vision": True, "train.gradient_checkpointing": True},
        {"train.freeze_vision": True, "lora.rank": 4},
    ],
)
def test_the_gradient_is_that_of_the_plain_computation(models, family, settings):
    config = config_of({"model": models(family), "algorithm.group_size": 4}, settings)
    samples, scores = picture_batch(models(family))
    policy = nudged(Policy, config, Runtime(config.model.name))
    policy.model.set_attn_implementation("eager")
    rewards = torch.tensor(scores).view(-1, 4)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)).flatten()
    for sample, advantage in zip(samples, advantages.clamp(min=0), strict=True):  # CAPO's first phase
        (-advantage * plain_logprobs(policy.model, sample).sum() / sum(len(s.response) for s in samples)).backward()
    expected = torch.cat([parameter.grad.flatten() for parameter in policy.trainable().values()])
    assert distance(gradients(config, samples, scores, negative_weight=0.0), expected) < 1e-5
    tower = [p.grad.any() for name, p in policy.trainable().items() if "vis" in name or "connector" in name]
    assert not tower if config.train.freeze_vision else tower and all(tower)


@pytest.mark.slow
def test_the_gradient_does_not_depend_on_the_number_of_ranks(models, tmp_path):
    model = models("qwen2_5_vl")
    samples, _ = picture_batch(model)
    dealt = split_across_ranks([s.prompt[:-1] for s in samples], [len(s.response) for s in samples], 70, 2)
    seeing = [[any(image_in(samples[i].prompt) for i in batch) for batch in batches] for batches in dealt]
    assert seeing[0] != seeing[1], "some micro-batch must have an image on one rank only"
    command = [sys.executable, "-m", "tests.support.on_ranks", model, str(tmp_path), "2"]
    ranks = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in range(2)]
    assert [process.wait(300) for process in ranks] == [0, 0]
    for case, settings in VISION_CASES.items():
        expected = gradients(config_of({"model": model}, settings), *picture_batch(model))
        assert distance(torch.load(tmp_path / case), expected) < 1e-5, case


@pytest.mark.parametrize("family", BOTH)
@pytest.mark.parametrize("rank", [0, 4])
def test_bfloat16_gives_nearly_the_float32_gradient(models, family, rank):
    settings = {"model": models(family), "algorithm": "sft", "lora.rank": rank}
    low, high = (config_of(settings, {"train.precision": precision}) for precision in ("bf16", "fp32"))
    assert 1e-4 < distance(*(gradients(config, *picture_batch(models(family))) for config in (low, high))) < 0.1


@pytest.mark.parametrize("family", BOTH)
def test_greedy_output_equals_transformers_own(models, family):
    model = AutoModelForImageTextToText.from_pretrained(models(family), attn_implementation="eager")
    requests = requests_of(models(family))
    found = generate(start_engine(Runtime(models(family), micro_batch_tokens=60)), requests, Sampling(0, 1, STOPS))
    for request, completion in list(zip(requests, found, strict=True))[1::2]:
        options = {"max_new_tokens": request.max_tokens, "eos_token_id": list(STOPS), "do_sample": False}
        expected = model.generate(**plain_inputs(model, request.prompt), **options)
        assert list(completion.tokens) == expected[0, len(request.prompt) :].tolist()


@pytest.mark.parametrize("family", BOTH)
@pytest.mark.parametrize(("rank", "precision", "limit"), [(0, "fp32", 1e-4), (4, "fp32", 1e-4), (0, "bf16", 0.1)])
def test_after_an_update_the_engines_log_probs_are_the_trainers(models, family, rank, precision, limit):
    config = config_of({"model": models(family), "lora.rank": rank, "train.precision": precision})
    runtime, requests = Runtime.of(config, models(family), "cpu"), requests_of(models(family))
    policy, engine = nudged(Policy, config, runtime), start_engine(runtime)
    generate(engine, requests, Sampling(1, 1, STOPS))
    engine.load_weights(policy.weights(frozen=False), "new")
    found = generate(engine, requests, Sampling(1, 1, STOPS))
    expected = policy([r.prompt for r in requests], [c.tokens for c in found]).logprobs
    assert (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max() < limit


@pytest.mark.parametrize("family", BOTH)
def test_a_sampled_placeholder_is_a_token_like_any_other(models, family):
    runtime = Runtime(models(family))
    policy, prompt = nudged(Policy, config_of({"model": runtime.model}), runtime), requests_of(runtime.model)[0].prompt
    requests = [Request(i, prompt, seed=i, max_tokens=30) for i in range(64)]
    engine = start_engine(runtime)
    engine.load_weights(policy.weights(), "new")
    found = [c for c in generate(engine, requests, Sampling(5, 1, frozenset())) if PLACEHOLDER in c.tokens[:-1]]
    expected = policy([prompt] * len(found), [c.tokens for c in found], 5).logprobs
    assert (torch.tensor([value for c in found for value in c.logprobs]) - expected).abs().max() < 1e-4


def test_an_image_is_encoded_once_for_its_group_though_the_group_overflows_a_batch(models, encoded):
    model = models("idefics3")
    samples, scores = (part[:12] for part in picture_batch(model))
    engine = start_engine(Runtime(model, micro_batch_tokens=20, cache_bytes=2**18))
    budget = max(sum(len(s.response) for s in samples[i : i + 4]) for i in (0, 4, 8))
    encoded.clear()
    generate(engine, [Request(i, s.prompt, i, 4) for i, s in enumerate(samples)], Sampling(1, 1, STOPS))
    assert len(encoded) == len(set(encoded)) == 3
    encoded.clear()
    config = config_of({"model": model, "algorithm.group_size": 4, "train.micro_batch_tokens": budget})
    gradients(config, samples, scores)
    assert len(encoded) == len(set(encoded)) == 3


def test_qwen_in_the_hubs_older_layout_is_the_same_model(models, tmp_path):
    new, old = models("qwen2_5_vl"), shutil.copytree(models("qwen2_5_vl"), tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    config = config.pop("text_config") | config
    rope = config.pop("rope_parameters")
    config |= {"rope_theta": rope["rope_theta"], "rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]}}
    (old / "config.json").write_text(json.dumps(config))
    (old / "preprocessor_config.json").write_text('{"min_pixels": 3136, "max_pixels": 12845056}')
    (old / "processor_config.json").unlink()
    found = [gradients(config_of({"model": m, "algorithm": "sft"}), *picture_batch(m)) for m in (new, str(old))]
    assert torch.equal(*found) and describe(new, None).shape == describe(str(old), None).shape
    assert load_vision(str(old), None).sizes((5000, 3000), None) == [(4620, 2772)]


def test_a_model_whose_image_positions_differ_from_ours_is_refused(tmp_path, monkeypatch):
    grid = Qwen.grid
    monkeypatch.setattr(Qwen, "grid", lambda self, size: grid(self, size)[::-1])
    with pytest.raises(InputError, match=r"qwen2_5_vl\) is not supported"):
        load_model(Runtime(str(build_model(tmp_path, "qwen2_5_vl"))), "float32")
