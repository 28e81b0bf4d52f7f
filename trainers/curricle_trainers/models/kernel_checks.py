"""Compares each CUDA kernel with the plain path, in its output and its gradients.

The inputs and weights are made up, from a generator of the check's own, so a check leaves no trace in training.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from curricle_trainers import distributed
from curricle_trainers.models import compiler
from curricle_trainers.models.architecture import AttentionSizes
from curricle_trainers.models.attention import AttentionFn, Layer, Packed
from curricle_trainers.models.compiled_blocks import compile_blocks
from curricle_trainers.models.packing import pack

TOLERANCES = {torch.bfloat16: 0.05, torch.float32: 0.002}
"""The most by which a token's values may differ, as a fraction of their size."""
SHORT_WINDOW = 5
"""A window in which one key too many or too few is far beyond rounding."""
LONGEST_WINDOW = 4096
"""The longest window that the row is made to outrun."""
BLOCKS = 2
"""How many blocks are compared. Gemma 2 has two kinds, and with LoRA the first needs no gradient of its input."""


def check_attention(
    attention_of: Callable[[Packed], AttentionFn], sizes: AttentionSizes, layer: Layer, dtype: torch.dtype, device: str
) -> None:
    """Raises unless an attention agrees with `Packed` in float32: under the layer's window, a short one and none."""
    generator = torch.Generator(device).manual_seed(0)
    for window in dict.fromkeys([None, SHORT_WINDOW, layer.window]):
        packed = _row(min(window or 0, LONGEST_WINDOW), device)
        q, k, v, upstream = (
            torch.randn(1, sum(packed.sizes), heads, sizes.head_dim, generator=generator, device=device)
            for heads in (sizes.heads, sizes.kv_heads, sizes.kv_heads, sizes.heads)
        )
        # Heads range from even ones, which show a wrong mask, to those whose scores come near the cap.
        spread = torch.linspace(1, max(2, (layer.softcap or 0) / 4), sizes.heads, device=device)
        q *= spread[:, None] / (layer.scale * sizes.head_dim**0.5 if layer.scale else 1)
        inputs = [x.to(dtype).transpose(1, 2) for x in (q, k, v)]
        case, upstream = Layer(0, layer.scale, window, layer.softcap), upstream.to(dtype)
        expected = _attention_results(packed, case, [x.float() for x in inputs], upstream.float())
        found = _attention_results(attention_of(packed), case, inputs, upstream)
        for name in expected:
            _compare(f"{name} with window {window}", found[name], expected[name], dtype)


def check_blocks(
    layers: Any, dtype: torch.dtype, device: str, transform: Callable[[Any], None] = compile_blocks
) -> None:
    """Raises unless a language model's first blocks give the same results after `transform` has changed them in place.

    It works on a copy, and reads none of their weights.
    """
    generator = torch.Generator(device).manual_seed(0)
    twin, packed = _twin(layers, dtype, generator), _row(0, device)
    inputs, upstream = torch.randn(
        2, 1, sum(packed.sizes), layers.config.hidden_size, generator=generator, device=device
    )
    expected = _block_results(twin, packed, inputs.to(dtype), upstream)
    transform(twin)
    found = _block_results(twin, packed, inputs.to(dtype), upstream)
    compiler.require_compiled("compile")
    for name in expected:
        _compare(name, found[name], expected[name], dtype)


def _row(extra: int, device: str) -> Packed:
    """Returns a row with spans at each depth, of one token to several tiles, and `extra` more in its shared prefix."""
    prefix = (0,) * (141 + extra)
    contexts = [prefix, prefix + (1,) * 3, prefix + (1,) * 3, prefix + (2,) * 37, prefix + (2,) * 37]
    return Packed(pack(contexts, [(0,) * length for length in (9, 1, 263, 2, 23)])[0], device)


@torch.enable_grad()
def _attention_results(
    attend: AttentionFn, layer: Layer, inputs: Sequence[Tensor], upstream: Tensor
) -> dict[str, Tensor]:
    """Returns the output and the gradients of q, k and v, each [Q, heads, D]."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    output = attend(layer, *inputs)
    gradients = zip("qkv", torch.autograd.grad(output, inputs, upstream), strict=True)
    return {"the output": output.detach()[0]} | {f"the gradient of {n}": x[0].transpose(0, 1) for n, x in gradients}


def _twin(layers: Any, dtype: torch.dtype, generator: torch.Generator) -> Any:
    """Returns a copy of a language model with its first blocks, no embeddings, and random weights on the device."""
    device, blocks = generator.device, layers.layers[:BLOCKS]
    memo: dict[int, Any] = {id(layers.get_input_embeddings()): None}
    for part in (blocks, layers.norm):
        for own in part.parameters():
            values = torch.randn(own.shape, generator=generator, device=device)
            values = values * own.shape[-1] ** -0.5 if own.ndim > 1 else 0.5 + values / 10
            # FSDP casts weights before a block sees them, and a lone rank leaves that to autocast.
            values = values.to(dtype if distributed.world_size() > 1 else own.dtype)
            memo[id(own)] = nn.Parameter(values, own.requires_grad)
    for own in layers.buffers():
        memo[id(own)] = torch.rand(own.shape, generator=generator, device=device)
    memo[id(layers.layers)] = copy.deepcopy(blocks, memo)
    twin = copy.deepcopy(layers, memo)
    # With a large alpha, attention would be so sharp as to magnify rounding past the tolerance.
    for adapted in (module for module in twin.modules() if hasattr(module, "lora_B")):
        adapted.lora_B["default"].weight.data /= adapted.scaling["default"]
    return twin


@torch.enable_grad()
def _block_results(layers: Any, packed: Packed, inputs: Tensor, upstream: Tensor) -> dict[str, Tensor]:
    """Returns the output with and without a gradient, the input's gradient, and that of each weight that trains."""
    inputs = inputs.detach().requires_grad_()
    options = {"inputs_embeds": inputs, "position_ids": packed.positions, "use_cache": False, "layout": packed}
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=inputs.dtype == torch.bfloat16):
        output = layers(**options)[0]
        with torch.no_grad():
            scored = layers(**options)[0]
    weights = {name: weight for name, weight in layers.named_parameters() if weight.requires_grad}
    first, *others = torch.autograd.grad(output, [inputs, *weights.values()], upstream.to(output.dtype))
    results = {"the output": output.detach()[0], "the output in scoring": scored[0], "the input's gradient": first[0]}
    return results | {f"the gradient of {name}": x[None] for name, x in zip(weights, others, strict=True)}


def _compare(name: str, found: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    """Raises if any row differs by more than rounding, relative to its own size plus that of a mean row."""
    found, expected = found.flatten(1).float(), expected.flatten(1).float()
    sizes = expected.norm(dim=1)
    error = ((found - expected).norm(dim=1) / (sizes + sizes.mean())).max().item()
    if not error <= TOLERANCES[dtype]:
        raise ArithmeticError(f"{name} differs from the plain path's by {error:.1%}")
