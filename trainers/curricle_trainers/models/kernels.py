"""Chooses the kernels with which a network trains on its device."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from curricle_trainers import fast_paths
from curricle_trainers.models import compiled_blocks, flex, fused_logprobs, onednn, varlen
from curricle_trainers.models.architecture import CausalLM, attention_sizes, language_model
from curricle_trainers.models.attention import Layer
from curricle_trainers.models.cpu import blocks
from curricle_trainers.models.cpu.cascade import Cascade
from curricle_trainers.models.kernel_checks import check_attention, check_blocks
from curricle_trainers.models.packed_path import PackedPath
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import FastPath

_faults: dict[Hashable, str | None] = {}
"""What each check that this process has made found wrong, if anything."""


def enable(model: CausalLM, runtime: Runtime) -> None:
    """Switches a model to the fastest kernels that hold on its device, in place. Every rank must call this."""
    if runtime.device == "cpu":
        enable_cpu_kernels(model, runtime)
    else:
        enable_gpu_kernels(model, runtime)


def enable_cpu_kernels(model: CausalLM, runtime: Runtime, alone: bool = False) -> None:
    """Gives a float32 model on the packed path cascade attention, and fused blocks if they pass their check.

    With `alone`, no other rank is needed.
    """
    onednn.accelerate(model)
    if not isinstance(model.forward_path, PackedPath) or runtime.precision != "float32":
        return
    model.forward_path = PackedPath(Cascade, shares_tails=True)
    layers = language_model(model)
    if not blocks.supports(layers):
        return
    check = partial(check_blocks, layers, torch.float32, "cpu", blocks.fuse)
    if _passes("fused_blocks", runtime, _blocks_subject(layers, runtime), check, alone):
        blocks.fuse(layers)


def enable_gpu_kernels(model: CausalLM, runtime: Runtime) -> None:
    """Gives a model on the packed path fused attention, log-probs and blocks, each if it passes its check."""
    if not isinstance(model.forward_path, PackedPath):
        return
    _fuse_attention(model, runtime)
    layers, dtype = language_model(model), getattr(torch, runtime.precision)
    if head := model.get_output_embeddings():  # a critic has none
        logits = head.out_features, fused_logprobs.cap_of(model), dtype
        if _passes("fused_logprobs", runtime, logits, partial(fused_logprobs.check, *logits, runtime.device)):
            model.scorer = fused_logprobs.scorer
    if layers.config.model_type in compiled_blocks.FAMILIES:
        narrow_residual(model)
        subject = _blocks_subject(layers, runtime)
        if _passes("compile", runtime, subject, partial(check_blocks, layers, dtype, runtime.device)):
            compiled_blocks.compile_blocks(layers)


def _blocks_subject(layers: Any, runtime: Runtime) -> Hashable:
    """Returns what a check of blocks holds for: a policy, its reference and its critic, unless an adapter differs."""
    shapes = tuple((name, weight.shape) for name, weight in layers.layers[0].named_parameters())
    return runtime.model, runtime.revision, shapes, runtime.precision


def narrow_residual(model: CausalLM) -> None:
    """Makes the states between blocks bfloat16 under autocast, as FSDP does, though the weights may be float32."""
    model.get_input_embeddings().register_forward_hook(_to_autocast_type)


def _to_autocast_type(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    device = output.device.type
    return output.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else output


def _fuse_attention(model: CausalLM, runtime: Runtime) -> None:
    """Chooses flex_attention for a model that caps its scores, and else the variable-length kernel where it runs."""
    text, sizes, dtype = (
        model.config.get_text_config(),
        attention_sizes(model.config),
        getattr(torch, runtime.precision),
    )
    scales = (module.scaling for module in language_model(model).modules() if _is_attention(module))
    layer = Layer(
        0, next(scales, None), getattr(text, "sliding_window", None), getattr(text, "attn_logit_softcapping", None)
    )
    subject = sizes, layer, dtype
    if layer.softcap is None and varlen.supports(sizes.head_dim, dtype):
        check = partial(check_attention, varlen.Varlen, *subject, runtime.device)
        if _passes("varlen_attention", runtime, subject, check):
            model.forward_path = PackedPath(varlen.Varlen)
    elif layer.softcap is not None:
        check = partial(check_attention, lambda packed: flex.Flex(packed).fused, *subject, runtime.device)
        if _passes("flex_attention", runtime, subject, check):
            model.forward_path = PackedPath(flex.Flex)


def _is_attention(module: nn.Module) -> bool:
    return hasattr(module, "layer_idx") and isinstance(getattr(module, "scaling", None), float)


def _passes(
    name: FastPath, runtime: Runtime, subject: Hashable, check: Callable[[], None], alone: bool = False
) -> bool:
    """Returns `fast_paths.passes`, with each subject checked once in a process. The ranks still confer each time."""
    key = name, runtime.device, subject

    def once() -> None:
        if key not in _faults:
            try:
                check()
            except Exception as error:
                _faults[key] = str(error)  # the error itself would keep the check's tensors alive
                raise
            _faults[key] = None
        elif _faults[key] is not None:
            raise RuntimeError(_faults[key])

    return fast_paths.passes(name, runtime, once, alone)
