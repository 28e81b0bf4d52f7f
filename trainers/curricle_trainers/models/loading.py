"""Loads a transformers model, and chooses its forward path: packed if that gives the same logits, else plain."""

import logging
from copy import deepcopy
from functools import cache
from typing import Any

import torch
import transformers
from torch import nn
from transformers import AutoConfig

from curricle_datasets.core.errors import InputError
from curricle_trainers import distributed
from curricle_trainers.models import onednn
from curricle_trainers.models.architecture import CausalLM, auto_class, blocks_of, on_meta_device
from curricle_trainers.models.deferred import read_rows, read_whole, replace_parameters
from curricle_trainers.models.packed_path import PackedPath, reproduces, use_our_attention
from curricle_trainers.models.plain_path import PlainPath
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.models.weight_files import deferred_weights, naming_faults
from curricle_trainers.runtime import Runtime

log = logging.getLogger(__name__)

CHECKED_LAYERS = 4
"""How many of a model's layers are loaded to compare our attention with transformers' own."""
CHECKED_WINDOW = 3
"""The sliding window during that comparison, which is short enough to matter to its few tokens."""
CHECKED_WORDS = 1024
"""How many logits are compared where the head is not to be read whole."""


def load_model(runtime: Runtime, dtype: str, defer: bool = False) -> CausalLM:
    """Returns the model as published, on the CPU, with dropout off. Raises InputError if it is not a causal one.

    With `defer`, its parameters are read only as it is sharded, and then only this rank's rows of them.
    """
    name, revision = runtime.model, runtime.revision
    config = _config(name, revision)
    packs = _packs(name, revision)
    # Of transformers' own kinds of attention, only the eager one caps scores.
    eager = packs or getattr(config.get_text_config(), "attn_logit_softcapping", None)
    with naming_faults(name):
        model = _read(name, revision, config, defer, getattr(torch, dtype), "eager" if eager else None)
    if packs:
        use_our_attention(model)
    model.forward_path = PackedPath() if packs else PlainPath()
    onednn.accelerate(model)
    return model


def missing_weights(model: CausalLM, name: str) -> str | None:
    """Returns a notice if a loaded model's files lack some weights. Raises InputError if they lack most of them."""
    missing, unused = (sorted(model.load_report[kind]) for kind in ("missing_keys", "unexpected_keys"))
    if not missing:
        return None
    total = len(model.state_dict())
    found = f"model {name}: its files lack {len(missing)} of its {total} tensors, such as {missing[0]}"
    if unused:
        found += f", and have {len(unused)} that it does not use, such as {unused[0]}"
    if 2 * len(missing) > total:
        raise InputError(f"{found}. Save the model with save_pretrained, without any wrapper")
    return f"{found}. Those that they lack begin at random"


def empty_model(name: str, revision: str | None) -> CausalLM:
    """Returns the model's layers on the meta device, without reading its weights."""
    return on_meta_device(_config(name, revision))


def _config(name: str, revision: str | None) -> Any:
    config = AutoConfig.from_pretrained(name, revision=revision)
    try:
        auto_class(config)
    except InputError as error:
        raise InputError(f"model {name}: {error}") from None
    return config


def _read(
    name: str, revision: str | None, config: Any, defer: bool, dtype: torch.dtype, attention: str | None
) -> CausalLM:
    options = {"dtype": dtype, "attn_implementation": attention}
    model, obstacle = None, None
    # transformers draws any weight that the files lack, and every copy of the model must draw the same.
    with torch.random.fork_rng(devices=[]):
        if defer:
            try:
                torch.default_generator.manual_seed(0)
                model = _read_deferred(name, revision, config, options)
            except Exception as error:  # if the files are at fault, the plain way says how
                obstacle = str(error)
        if model is None:
            torch.default_generator.manual_seed(0)
            model = _pretrained(auto_class(config), name, revision=revision, config=config, **options)
    if obstacle is not None:
        log.warning("Every rank holds all of %s while it loads: %s", name, obstacle)
    model.vision = load_vision(name, revision)
    return model


def _pretrained(kind: Any, name: str | None, **options: Any) -> CausalLM:
    model, report = kind.from_pretrained(name, output_loading_info=True, **options)
    model.load_report = report
    return model


def _read_deferred(name: str, revision: str | None, config: Any, options: dict[str, Any]) -> CausalLM:
    for setting in ("quantization_config", "transformers_weights"):
        if getattr(config, setting, None) or getattr(config.get_text_config(), setting, None):
            raise NotImplementedError(f"its config has {setting}")
    empty = on_meta_device(deepcopy(config))
    weights = deferred_weights(name, revision)
    model = _pretrained(type(empty), None, config=empty.config, state_dict=weights, **options)
    for module in model.modules():
        for own, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, own, read_whole(buffer))
    return model


@cache
def _packs(name: str, revision: str | None) -> bool:
    """Returns whether a model can take the packed path. Raises InputError if it cannot and images need it to."""
    config, vision = _config(name, revision), load_vision(name, revision)
    text = config.get_text_config()
    only_attention = set(getattr(text, "layer_types", None) or []) <= {"full_attention", "sliding_attention"}
    packs = bool(vision or text is config) and only_attention and _first_layers_agree(name, revision)
    if vision and not packs:
        raise InputError(
            f"model: {name} ({config.model_type}) is not supported: "
            "on packed sequences with images, its logits would differ from transformers' own"
        )
    return packs


def _first_layers_agree(name: str, revision: str | None) -> bool:
    """Compares a model's first layers in float32, since in bfloat16 rounding alone can be as large as a fault."""
    config = _config(name, revision)
    text, verbosity = config.get_text_config(), transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # or it would list the weights of the other layers
    try:
        if load_vision(name, revision):
            tower = config.vision_config
            setattr(tower, "depth" if hasattr(tower, "depth") else "num_hidden_layers", 1)
        text.num_hidden_layers = min(text.num_hidden_layers, CHECKED_LAYERS)
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[:CHECKED_LAYERS]
        if getattr(text, "sliding_window", None):
            text.sliding_window = CHECKED_WINDOW
        defer = distributed.world_size() > 1
        model = _read(name, revision, config, defer, torch.float32, "eager")
        if defer:
            _read_as_it_runs(model)
        return reproduces(model)
    except (OSError, MemoryError, InputError):  # these say nothing of the model, and all ranks must decide alike
        raise
    except Exception as error:  # a model that cannot be cut short, or cannot call our attention
        log.info("%s cannot run packed: %r", name, error)
        return False
    finally:
        transformers.logging.set_verbosity(verbosity)


def _read_as_it_runs(model: CausalLM) -> None:
    """Makes a deferred model hold one block's weights at a time, the head's first rows, and no table of embeddings."""
    head, blocks = model.get_output_embeddings(), blocks_of(model)
    for name, parameter in list(head.named_parameters(recurse=False)):
        setattr(head, name, nn.Parameter(read_rows(parameter, slice(CHECKED_WORDS))))
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    later = {id(parameter) for module in (*blocks, *tables) for parameter in module.parameters()}
    replace_parameters(model, lambda _, parameter: parameter if id(parameter) in later else read_whole(parameter))
    unread = {block: dict(block.named_parameters()) for block in blocks}
    for block in blocks:
        block.register_forward_pre_hook(lambda block, _: replace_parameters(block, lambda _, p: read_whole(p)))
        block.register_forward_hook(lambda block, *_: replace_parameters(block, lambda name, _: unread[block][name]))
