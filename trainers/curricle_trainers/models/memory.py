"""Estimates the memory of a job's tensors from the model's sizes and the settings. It needs no torch.

Weights and the optimiser's state stay all the time, unless they are offloaded. On top of them come, in turn, generation
and a training pass. The small factors count the tensors that a layer holds for each token, and tests compare the total
with a measured or traced peak.
"""

from dataclasses import dataclass

from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.models.dimensions import ModelDims, VisionDims
from curricle_trainers.models.packing import KEY_COPIES
from curricle_trainers.runtime import HEAD_TOKENS, MAX_ROWS, PACKED_BYTES, Runtime
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.normalize import is_rl, trains

FLOAT32 = 4
"""Bytes in a float32."""
MIN_TEXT_TOKENS = 64
"""The fewest tokens of text assumed beside an image. The shorter the text, the more images a micro-batch holds."""
SMALL_TENSORS = 1.02
"""The factor that covers what a pass on a GPU holds besides its large tensors, such as positions and indices."""
PINNED_SLACK = 1.1
"""The factor by which the blocks of host memory that hold offloaded tensors exceed them."""


@dataclass(frozen=True)
class Memory:
    """The estimated memory of one rank and its engine, in bytes, by what takes it."""

    weights: int
    """The weights of the policy, and of any critic and reference, that stay on the device."""
    optimizer: int
    """Adam's two moments, if they stay on the device."""
    gradients: int
    """The gradients of the one network that is being updated."""
    activations: int
    """What a forward and backward pass over one micro-batch holds."""
    engine: int
    """The engine while it generates: its own weights, its KV cache, its logits and its activations."""
    idle_engine: int
    """What the engine keeps of that while the trainer runs."""
    handover: int
    """What the rank holds for a moment while the engine is awake: weights on their way to it, or to the host."""
    host: int
    """The most host memory that the rank's tensors take, if the device is a GPU."""

    @property
    def training(self) -> int:
        """The most bytes in use while the trainer runs."""
        return self.weights + self.optimizer + self.gradients + self.activations + self.idle_engine

    @property
    def generating(self) -> int:
        """The most bytes in use while an engine beside the rank is at work."""
        return self.weights + self.optimizer + self.engine + self.handover

    @property
    def peak(self) -> int:
        """The most bytes that are in use on the device at one time."""
        return max(self.training, self.generating)


def trainable(dims: ModelDims, config: TrialConfig) -> int:
    """Returns the number of parameters that training changes in one network."""
    trains_vision = bool(dims.tower) and not config.train.freeze_vision
    if config.lora.rank:
        return dims.adapter(config.lora.rank, config.lora.targets, trains_vision)
    return dims.parameters - (0 if trains_vision else dims.encoder_parameters)


def checkpoint_bytes(dims: ModelDims, config: TrialConfig, weights_only: bool = False) -> int:
    """Returns the size of a checkpoint: each trained parameter and Adam's two moments, or only the policy's weights."""
    return FLOAT32 * trainable(dims, config) * (1 if weights_only else 3 * _networks(config))


def estimate(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int, prompt_tokens: int) -> Memory:
    """Returns one rank's memory in the worst case, for prompts of up to `prompt_tokens` tokens of text.

    A model with a vision encoder is taken to get the largest image besides, in every prompt.
    """
    shards, on_gpu = runtime.shard_ranks or ranks, runtime.device == "cuda"
    prompt = _prompt(dims, config, prompt_tokens)
    gradients = activations = 0
    if trains(config):
        gradients = FLOAT32 * trainable(dims, config) // shards
        activations = _training_bytes(dims, config, runtime, ranks, prompt)
    movable = {
        "optimizer": 2 * gradients * _networks(config),
        "reference": _reference_bytes(dims, config, runtime, shards),
    }
    away = {name: movable.pop(name) for name in set(runtime.offload) if on_gpu}
    engine = idle_engine = handover = 0
    if not config.resources.rollout_workers:
        engine_weights = _engine_weight_bytes(dims, config, runtime, ranks)
        engine = engine_weights + _generation_bytes(dims, config, runtime, prompt)
        if not runtime.engine_sleeps:
            traits = ENGINES[runtime.engine]
            # On a GPU, what another process frees stays with that process's allocator.
            idle_engine = engine if traits.keeps_cache or (traits.own_process and on_gpu) else engine_weights
        if on_gpu:  # a reference is loaded on the device, before Adam has any moments
            handover = max(_sync_bytes(dims, runtime), away.get("reference", 0) - movable.get("optimizer", 0))
    return Memory(
        weights=_weight_bytes(dims, config, runtime) // shards + movable.get("reference", 0),
        optimizer=movable.get("optimizer", 0),
        gradients=gradients,
        activations=activations,
        engine=engine,
        idle_engine=idle_engine,
        handover=handover,
        host=int(PINNED_SLACK * sum(away.values())) + _loading_bytes(dims, config, runtime, ranks) if on_gpu else 0,
    )


def lone_engine_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, prompt_tokens: int) -> int:
    """Returns the memory of an engine that has a device to itself."""
    working = _generation_bytes(dims, config, runtime, _prompt(dims, config, prompt_tokens))
    return dims.parameters * _value_bytes(runtime) + working + _sync_bytes(dims, runtime)


def longest_sequence(dims: ModelDims, config: TrialConfig, prompt_tokens: int) -> int:
    """Returns the tokens of the longest sample in training. No micro-batch can be held to fewer."""
    prompt = _prompt(dims, config, prompt_tokens)
    return prompt.longest + _response_tokens(config, prompt)


def cache_row_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, prompt_tokens: int) -> int:
    """Returns the bytes that the longest sequence takes in the KV cache, in rollouts or evaluation."""
    response = max(config.eval.max_tokens or config.rollout.max_tokens, config.rollout.max_tokens * is_rl(config))
    return dims.cache_values * _value_bytes(runtime) * (_prompt(dims, config, prompt_tokens).longest + response)


@dataclass(frozen=True)
class _Prompt:
    """The tokens of the longest text and of the largest image."""

    text: int
    image: int

    @property
    def longest(self) -> int:
        return self.image + self.text

    @property
    def shortest(self) -> int:
        return self.image + min(self.text, MIN_TEXT_TOKENS)


def _prompt(dims: ModelDims, config: TrialConfig, text_tokens: int) -> _Prompt:
    return _Prompt(text_tokens, dims.tower.tokens(config.prompt.max_pixels) if dims.tower else 0)


def _response_tokens(config: TrialConfig, prompt: _Prompt) -> int:
    return config.rollout.max_tokens if is_rl(config) else prompt.text


def _networks(config: TrialConfig) -> int:
    return 2 if ALGORITHMS[config.algorithm.name].critic else 1


def _value_bytes(runtime: Runtime) -> int:
    return 2 if runtime.precision == "bfloat16" else FLOAT32


def _weight_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime) -> int:
    """Returns the bytes of the policy and any critic over all ranks. Whatever trains is kept in float32."""
    frozen = dims.parameters * _value_bytes(runtime)
    if not trains(config):
        return frozen
    if config.lora.rank:
        return _networks(config) * (frozen + FLOAT32 * trainable(dims, config))
    return _networks(config) * FLOAT32 * dims.parameters


def _reference_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, shards: int) -> int:
    """Returns the bytes of a rank's shard of the reference. With LoRA that is the policy with its adapter off."""
    needed = is_rl(config) and config.algorithm.kl_coef and not config.lora.rank
    return dims.parameters * _value_bytes(runtime) // shards if needed else 0


def _sync_bytes(dims: ModelDims, runtime: Runtime) -> int:
    """Returns the bytes of the buffers through which weights reach an engine, each as large as the embeddings."""
    return 3 * dims.vocabulary * dims.hidden_size * _value_bytes(runtime)


def _loading_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int) -> int:
    """Returns the host memory in which a GPU's rank loads a network: all of it if alone, else a part at a time."""
    if ranks > 1:
        return FLOAT32 * max(dims.layer, dims.vocabulary * dims.hidden_size)
    return _weight_bytes(dims, config, runtime) // _networks(config)


def _weight_copy_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int) -> int:
    """Returns the bytes of the copies of weights that last only for a forward and backward pass on a CPU."""
    size = _value_bytes(runtime)
    if ranks > 1:  # FSDP gathers the embeddings and two layers at a time, with their gradients
        return (dims.embeddings + 2 * dims.layer) * (size if config.lora.rank else size + 2 * FLOAT32)
    if size < FLOAT32 and not config.lora.rank:  # autocast's copies
        return size * dims.parameters
    return 0


def _training_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int, prompt: _Prompt) -> int:
    """Returns the bytes that a pass over the fullest micro-batch holds."""
    batch_size, budget = config.train.batch_size, runtime.micro_batch_tokens
    group = config.algorithm.group_size if is_rl(config) else 1
    response = _response_tokens(config, prompt)
    sequence = prompt.longest + response
    unpacked = batch_size * group * sequence
    tokens = min(max(budget, sequence), unpacked)
    vision = 0
    if dims.tower:  # an image's samples stay together, even if their prompt takes them past the budget
        one_image = prompt.longest + min(group * response, budget)
        whole_batch = batch_size * (prompt.longest + group * response)
        tokens = min(max(budget, sequence, one_image), whole_batch)
        images = min(tokens // prompt.shortest, batch_size)
        learns = not config.train.freeze_vision
        vision = _vision_activation_bytes(dims.tower, config, runtime, images * prompt.image, learns)
    copies = min(KEY_COPIES, unpacked / tokens)
    if runtime.device == "cuda":
        return vision + _gpu_pass_bytes(dims, config, runtime, ranks, tokens, copies)
    text = _text_activation_bytes(dims, config, runtime, tokens, copies)
    return vision + text + _weight_copy_bytes(dims, config, runtime, ranks)


def _gpu_pass_bytes(
    dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int, tokens: int, copies: float
) -> int:
    """Returns the most bytes that the language model's pass over `tokens` packed tokens holds on a GPU.

    That is at one of three moments: at the head, in the backward pass of the last layers, or at the embeddings.
    """
    size, learns = _value_bytes(runtime), not config.lora.rank
    layer = tokens * _saved_bytes(dims, config, runtime, ranks, copies)
    states = tokens * dims.hidden_size
    if runtime.gradient_checkpointing:  # each layer's input is kept, and one layer at a time is computed again
        kept, recomputed = states * size * dims.layers, layer
    else:
        kept, recomputed = layer * dims.layers, 0
    table = dims.vocabulary * dims.hidden_size
    # Where compiling fails, a chunk's logits take up to four float32 tables, and their entropy two more.
    logits = min(tokens, HEAD_TOKENS["cuda"]) * dims.vocabulary * (6 if config.algorithm.entropy_coef else 4)
    at_head = FLOAT32 * (3 * states + logits)
    # The MLP's gradients, or attention's with those of its copied keys; and then a norm's.
    working = size * max(2 * dims.intermediate_size, (4 + 2 * copies) * dims.heads * dims.head_dim)
    in_layer = recomputed + int(tokens * working) + states * 4 * FLOAT32
    at_embeddings = 0
    if ranks > 1:
        # FSDP gathers the head throughout. It gathers a layer while another runs, and reduces a third's gradient.
        reduced = FLOAT32 + FLOAT32 / (runtime.shard_ranks or ranks)
        at_head += size * (table * (1 + 2 * learns) + 2 * dims.layer)
        in_layer += int(size * (table * (1 + learns) + 3 * dims.layer) + learns * reduced * dims.layer)
        at_embeddings = int(max(4 * size * table, learns * ((3 * size + reduced) * table + reduced * dims.layer)))
    elif learns:
        casts = size if size < FLOAT32 else 0  # autocast's copies last until the forward pass ends, or else are saved
        at_head += casts * dims.parameters + (size + FLOAT32) * table
        in_layer += casts * (dims.layer if runtime.gradient_checkpointing else dims.parameters) + FLOAT32 * table
        at_embeddings = 3 * FLOAT32 * table  # tied, the head's gradient is added to theirs
    most = max(kept + at_head, kept + in_layer, at_embeddings + states * 2 * FLOAT32)
    if 0 < runtime.shard_ranks < ranks:  # what is summed across the copies is held until the backward pass ends
        most += FLOAT32 * trainable(dims, config) // runtime.shard_ranks
    return int(SMALL_TENSORS * most)


def _saved_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int, copies: float) -> int:
    """Returns the bytes that one eager layer on a GPU saves of each token. A compiled one saves fewer."""
    size, queries, keys = _value_bytes(runtime), dims.heads * dims.head_dim, dims.kv_heads * dims.head_dim
    normalised = dims.norms * dims.hidden_size + dims.normalises_heads * (queries + keys)
    # A norm saves its input in float32, and if its weight trains also its result.
    norms = normalised * FLOAT32 * (1 if config.lora.rank else 2)
    # Without FSDP, each of the five matrices after a norm gets its own cast of their input.
    inputs = (5 * dims.hidden_size + queries * bool(config.lora.rank)) if ranks == 1 else 2 * dims.hidden_size
    fused = size < FLOAT32 and not {"varlen_attention", "flex_attention"} & set(runtime.turned_off)
    attention = 2 * (queries + keys) if fused else (3 + 2 * copies) * queries
    return int(norms + size * (inputs + attention + 4 * dims.intermediate_size + 7 * config.lora.rank))


def _engine_weight_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, ranks: int) -> int:
    """Returns the bytes of the engine's own weights. Beside a lone trainer it may use that one's tensors."""
    size = _value_bytes(runtime)
    if ranks == 1 and not ENGINES[runtime.engine].own_process:
        if config.lora.rank:  # only the matrices into which an adapter is merged are new
            return (dims.parameters - dims.embeddings) * size
        if size == FLOAT32:
            return 0
    return dims.parameters * size


def _generation_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, prompt: _Prompt) -> int:
    """Returns the bytes of the engine's KV cache, logits, activations and any packed copy of its weights."""
    size, batch_tokens = _value_bytes(runtime), ENGINES[runtime.engine].batch_tokens
    group = max(config.eval.samples, config.algorithm.group_size if is_rl(config) else 1)
    shared = dims.cache_values * size * prompt.longest * (group - 1) // group  # a group's prompt is cached once
    rows = min(MAX_ROWS, max(1, runtime.cache_bytes // (cache_row_bytes(dims, config, runtime, prompt.text) - shared)))
    # Sampling holds about four float32 tables the size of the logits.
    logits = (MAX_ROWS if batch_tokens else rows) * dims.vocabulary * 4 * FLOAT32
    prefill = batch_tokens or (runtime.micro_batch_tokens if runtime.device == "cuda" else 0)
    activations = prefill * size * (3 * dims.intermediate_size + 4 * dims.hidden_size)
    if dims.tower:
        image = prompt.image
        if eval_pixels := config.eval.max_pixels:
            image = max(image, dims.tower.tokens(None if eval_pixels == "model" else eval_pixels))
        images = min(rows, runtime.micro_batch_tokens // prompt.shortest)
        encoded = max(image, batch_tokens or images * image)
        activations += _vision_activation_bytes(dims.tower, config, runtime, encoded, learns=False)
    packs = _is_fused(dims, runtime) and not batch_tokens and FLOAT32 * dims.parameters <= PACKED_BYTES
    return runtime.cache_bytes + logits + activations + packs * FLOAT32 * dims.parameters


def _vision_activation_bytes(
    tower: VisionDims, config: TrialConfig, runtime: Runtime, tokens: int, learns: bool
) -> int:
    """Returns the activation memory, in bytes, of one vision-encoder pass that produces `tokens` tokens.

    Unless the encoder `learns`, nothing is saved for a backward pass, and one layer's activations are all there is.
    """
    size = _value_bytes(runtime)
    patches = tokens * tower.merged
    pixels = patches * tower.patch_values * size  # held twice while they are joined
    mlp = tower.matrices * tower.intermediate_size
    forward_only = 2 * pixels + patches * (FLOAT32 * 6 * tower.hidden_size + size * mlp)
    if not learns:
        return forward_only
    saved = (2 * tower.matrices - 2) * tower.intermediate_size + 5 * tower.hidden_size + 6 * config.lora.rank
    layer = patches * (FLOAT32 * 8 * tower.hidden_size + size * saved)
    if runtime.gradient_checkpointing:
        layer_inputs = patches * FLOAT32 * tower.hidden_size * tower.layers
        return layer_inputs + max(forward_only, pixels + layer)
    return 2 * pixels + layer * tower.layers


def _text_activation_bytes(dims: ModelDims, config: TrialConfig, runtime: Runtime, tokens: int, copies: float) -> int:
    """Returns the activation memory, in bytes, of the language model's pass over `tokens` packed tokens on a CPU.

    `copies` is how many keys and values attention holds for each token.
    """
    queries, keys = dims.heads * dims.head_dim, dims.kv_heads * dims.head_dim
    # Values that one layer saves for each token. Norms work in float32 whatever the precision.
    norms, others = 2 * dims.normalises_heads * (queries + keys), 7 * config.lora.rank
    if _is_fused(dims, runtime):
        norms += 2 * dims.hidden_size
        others += 2 * (queries + keys) + 2 * dims.intermediate_size
    else:
        norms += 6 * dims.hidden_size
        others += int((3 + 2 * copies) * queries) + 4 * dims.intermediate_size
    layer = tokens * (FLOAT32 * norms + _value_bytes(runtime) * others)
    backward = tokens * FLOAT32 * 6 * (dims.intermediate_size + dims.hidden_size)
    # The logits become their own gradient. Entropy, a cap or a cast takes a second table.
    head = min(tokens, HEAD_TOKENS["cpu"]) * dims.vocabulary * FLOAT32 * 2
    head += tokens * FLOAT32 * 6 * dims.hidden_size  # the embeddings, and the last norm's tensors
    # oneDNN's transposed copy of its weight, and any gradient before that is added to the earlier micro-batches'.
    head += FLOAT32 * dims.vocabulary * dims.hidden_size * (1 if config.lora.rank else 2)
    if runtime.gradient_checkpointing:  # each layer's input is kept, and one layer at a time is computed again
        return tokens * FLOAT32 * dims.hidden_size * (dims.layers + 2) + max(layer + backward, head)
    return layer * dims.layers + max(backward, head)


def _is_fused(dims: ModelDims, runtime: Runtime) -> bool:
    """Returns whether a model runs the fused blocks of a CPU."""
    plain = runtime.device != "cpu" or runtime.precision != "float32" or "fused_blocks" in runtime.turned_off
    return dims.fuses and not plain
