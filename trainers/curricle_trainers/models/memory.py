"""Estimates the memory of a job's tensors from the model's sizes and the settings. It needs no torch."""

from dataclasses import dataclass

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.models.dimensions import ModelDims, VisionDims
from curricle_trainers.models.packing import KEY_COPIES
from curricle_trainers.runtime import HEAD_TOKENS, MAX_ROWS, Runtime
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.normalize import is_rl

LEAST_TEXT = 64
"""Tokens beside an image. The shorter the text, the more images a micro-batch holds."""


@dataclass(frozen=True)
class Memory:
    """Bytes on one rank's device."""

    weights: int
    """The policy's, with any reference and critic."""
    optimizer: int
    """Gradients and Adam's moments."""
    activations: int
    engine_weights: int
    cache: int
    """With the engine's logits and activations."""
    engine_stays: bool
    """vLLM holds its cache while the trainer runs. The torch engine frees it."""

    @property
    def peak(self) -> int:
        passing = self.activations + self.cache if self.engine_stays else max(self.activations, self.cache)
        return self.weights + self.optimizer + self.engine_weights + passing


def trainable(shape: ModelDims, config: TrialConfig) -> int:
    rank, tower, frozen = config.lora.rank, shape.tower, config.train.freeze_vision
    if rank:
        return shape.adapter(rank) + (tower.adapter(rank) if tower and not frozen else 0)
    return shape.parameters - (tower.parameters if tower and frozen else 0)


def checkpoint_bytes(shape: ModelDims, config: TrialConfig) -> int:
    return 12 * trainable(shape, config) * (2 if ALGORITHMS[config.algorithm.name].critic else 1)


def estimate(shape: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int, prompt_tokens: int) -> Memory:
    """The worst case, for prompts of up to `prompt_tokens`.

    A model with a vision tower is taken to get the largest image besides, in every prompt.
    """
    tower = shape.tower
    image = tower.tokens(config.prompt.max_pixels) if tower else 0
    text, prompt_tokens = prompt_tokens, prompt_tokens + image
    size, lora = 2 if runtime.precision == "bfloat16" else 4, config.lora.rank
    trains, rl = config.algorithm.name != "zero_shot", is_rl(config)
    networks = 2 if ALGORITHMS[config.algorithm.name].critic else 1
    stored = shape.parameters * (size if lora else 4) + (4 * trainable(shape, config) if lora else 0)
    reference = shape.parameters * size if config.algorithm.kl_coef and not lora else 0

    length = prompt_tokens + (config.rollout.max_tokens if rl else text)
    group, budget = config.algorithm.group_size if rl else 1, runtime.micro_batch_tokens
    unshared = config.train.batch_size * group * length
    tokens = min(max(budget, length), unshared)
    if tower:  # an image's samples stay together, even if their prompt takes them past the budget
        responses = group * (length - prompt_tokens)
        whole = config.train.batch_size * (prompt_tokens + responses)
        tokens = min(max(budget, length, prompt_tokens + min(responses, budget)), whole)
    activations = _activations(shape, config, runtime, tokens, min(KEY_COPIES, unshared / tokens))
    shortest = image + min(text, LEAST_TEXT)
    if tower:
        images = min(tokens // shortest, config.train.batch_size)
        activations += _vision_activation_bytes(
            tower, config, runtime, images * image, learns=not config.train.freeze_vision
        )
    if ranks > 1:  # the embeddings and two layers are gathered at a time, with their gradients
        activations += (shape.embeddings + 2 * shape.layer) * (size if lora else size + 8)
    elif size == 2 and not lora:  # autocast's copies
        activations += 2 * shape.parameters

    engine = ENGINES[runtime.engine]
    engine_weights = shape.parameters * size
    if (
        ranks == 1 and not engine.own_process and (lora or size == 4)
    ):  # it uses the trainer's own tensors, but for merged ones
        engine_weights = (shape.parameters - shape.embeddings) * size if lora else 0
    longest = prompt_tokens + max(config.eval.max_tokens or 0, config.rollout.max_tokens if rl else 0)
    rows = min(MAX_ROWS, max(1, runtime.cache_bytes // (shape.cache_values * size * longest)))
    cache = runtime.cache_bytes + (MAX_ROWS if engine.batch_tokens else rows) * shape.vocabulary * 16
    cache += engine.batch_tokens * size * (3 * shape.inner + 4 * shape.width)
    if tower:
        if evaluated := config.eval.max_pixels:
            image = max(image, tower.tokens(None if evaluated == "model" else evaluated))
        encoded = max(image, engine.batch_tokens or min(rows, budget // shortest) * image)
        cache += _vision_activation_bytes(tower, config, runtime, encoded, learns=False)
    apart = config.resources.rollout_workers > 0
    return Memory(
        weights=(networks * stored + reference) // ranks,
        optimizer=trains * networks * 12 * trainable(shape, config) // ranks,
        activations=trains * activations,
        engine_weights=0 if apart else engine_weights,
        cache=0 if apart else cache,
        engine_stays=engine.keeps_cache,
    )


def _vision_activation_bytes(
    tower: VisionDims, config: TrialConfig, runtime: Runtime, tokens: int, learns: bool
) -> int:
    """Of a pass through the tower that makes `tokens` tokens."""
    size, patches = 2 if runtime.precision == "bfloat16" else 4, tokens * tower.merged
    pixels = patches * tower.patch_values * size  # held twice while they are joined
    passing = 2 * pixels + patches * (4 * 6 * tower.width + size * tower.matrices * tower.inner)
    if not learns:
        return passing
    saved = (2 * tower.matrices - 2) * tower.inner + 5 * tower.width + 6 * config.lora.rank
    layer = patches * (4 * 8 * tower.width + size * saved)
    if runtime.gradient_checkpointing:
        return patches * 4 * tower.width * tower.layers + max(passing, pixels + layer)
    return 2 * pixels + layer * tower.layers


def _activations(shape: ModelDims, config: TrialConfig, runtime: Runtime, tokens: int, copies: float) -> int:
    """`copies` is how many keys and values attention holds for each token."""
    size, lora = 2 if runtime.precision == "bfloat16" else 4, config.lora.rank
    attention = shape.heads * shape.head_width
    norms = 6 * shape.width + shape.normalises_heads * 2 * (shape.heads + shape.kv_heads) * shape.head_width
    layer = tokens * (4 * norms + size * (4 * shape.inner + (3 + 2 * copies) * attention + 7 * lora))
    # Logits, their log-softmax and the gradients of both; entropy adds the probabilities and theirs.
    tables = 6 if config.algorithm.entropy_coef else 4
    head = min(tokens, HEAD_TOKENS[runtime.device]) * shape.vocabulary * 4 * tables
    if runtime.gradient_checkpointing:
        return int(tokens * 4 * shape.width * (shape.layers + 2) + max(1.25 * layer, head))
    return int(layer * shape.layers + head)
