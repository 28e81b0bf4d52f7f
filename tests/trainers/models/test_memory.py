import json
from pathlib import Path

import pytest

from curricle_trainers.models.loading import load_model
from curricle_trainers.models.memory import estimate
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Runtime

from tests.support.lab import config_of, picture_spec, toy_spec, train
from tests.support.peak import Peak
from tests.support.tiny import build_model

pytestmark = pytest.mark.slow

SIZES = {"small": ("llama", 64, 2, 512), "medium": ("qwen2", 192, 4, 2048), "large": ("qwen3", 384, 3, 8192)}
JOBS = {
    "full": {"algorithm.kl_coef": 0.1},
    "lora": {"lora.rank": 8},
    "ppo": {"algorithm": "ppo", "train.gradient_checkpointing": True},
}
PROMPT_TOKENS = 27


@pytest.fixture(scope="module", params=SIZES)
def model(request, tmp_path_factory):
    family, width, layers, vocabulary = SIZES[request.param]
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    folder = tmp_path_factory.mktemp("sized")
    return build_model(folder, family, **sizes, num_attention_heads=width // 32, vocab_size=vocabulary)


@pytest.mark.parametrize("job", JOBS)
def test_the_estimate_is_not_below_the_measured_peak_nor_40_percent_above(tmp_path, model, job):
    # Entropy gives every sample a gradient. The second step is the first with the optimiser's state.
    common = {"train": {"max_steps": 2, "micro_batch_tokens": 256}, "rollout": {"max_tokens": 24, "cache_gb": 0.001}}
    spec = toy_spec(str(model), common | JOBS[job] | {"algorithm.entropy_coef": 0.01})
    runtime = Runtime.of(spec.config, str(model), "cpu")
    # The checks of a model and its kernels take more than the tiniest model's training, and are made once.
    Policy(load_model(runtime, "float32"), runtime, spec.config.lora, 0).shard()
    with Peak() as peak:
        train(tmp_path, spec)
    shape = dims_of(json.loads((model / "config.json").read_text()))
    ratio = estimate(shape, spec.config, runtime, 1, PROMPT_TOKENS).peak / peak.bytes
    print(f"estimate / peak = {ratio:.2f}, at {peak.bytes / 2**20:.1f} MiB")
    assert 1 <= ratio <= 1.4


@pytest.mark.parametrize(
    ("family", "job"),
    [
        ("qwen2_5_vl", {}),
        ("qwen2_5_vl", {"train.freeze_vision": True}),
        ("qwen2_5_vl", {"lora.rank": 8, "train.gradient_checkpointing": True}),
        ("idefics3", {}),
    ],
)
def test_the_estimate_counts_the_tower_and_the_images(tmp_path, family, job):
    model = build_model(tmp_path / "model", family, tower={"hidden_size": 128, "intermediate_size": 384})
    side = 336 if family == "qwen2_5_vl" else 96
    images = {"dataset.options.side": side, "prompt.max_pixels": side**2, "algorithm.entropy_coef": 0.01}
    common = {"train.max_steps": 2, "rollout": {"max_tokens": 4, "cache_gb": 0.002}}
    spec = picture_spec(str(model), common | images | job)
    runtime = Runtime.of(spec.config, str(model), "cpu")
    parameters = load_model(runtime, "float32").num_parameters()
    with Peak() as peak:
        train(tmp_path, spec)
    shape = dims_of(json.loads((model / "config.json").read_text()))
    assert shape.parameters == parameters
    ratio = (
        estimate(shape, spec.config, runtime, 1, PROMPT_TOKENS if side > 96 else 2 * PROMPT_TOKENS).peak / peak.bytes
    )
    print(f"estimate / peak = {ratio:.2f}, at {peak.bytes / 2**20:.1f} MiB")
    assert 1 <= ratio <= 1.5


def activations_for(model, text_tokens, settings):
    train = {"batch_size": 64, "micro_batch_tokens": 8192}
    config = config_of({"model": model, "algorithm": "sft", "train": train} | settings)
    dims = dims_of(json.loads(Path(model, "config.json").read_text()))
    return estimate(dims, config, Runtime.of(config, model, "cpu"), 1, text_tokens).activations


def test_the_estimate_for_long_prompts_covers_the_many_images_of_short_ones(models):
    model = models("qwen2_5_vl")

    def for_learning_images(text_tokens):
        learning, frozen = (
            activations_for(model, text_tokens, {"prompt.max_pixels": 512**2, "train.freeze_vision": freeze})
            for freeze in (False, True)
        )
        return learning - frozen

    # Long text leaves room for fewer images, but a limit on the text does not say that any prompt reaches it.
    assert for_learning_images(1024) == for_learning_images(100) > 0
    assert for_learning_images(8) > for_learning_images(100)


def test_activations_grow_with_the_prompts_until_they_fill_a_micro_batch(tiny):
    short, longer, full, over = (activations_for(tiny, tokens, {}) for tokens in (8, 32, 256, 1024))
    assert short < longer < full == over
    assert activations_for(tiny, 8192, {}) > over, "a sequence above the budget is still one micro-batch"
