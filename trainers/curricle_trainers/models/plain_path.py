"""The plain path: transformers' own forward pass and cache, for every model that the packed path cannot run.

No token ever follows padding, since recurrent and convolutional layers need not honour a mask. Training pads on the
right, which a causal model does not see. Decoding keeps all rows at one position, and so pads nothing.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache, cache_utils

from curricle_trainers.models.architecture import CausalLM, language_model
from curricle_trainers.models.forward_path import Decoder, ImageEncoder
from curricle_trainers.models.tokens import Tokens
from curricle_trainers.runtime import Runtime

PREFILL_FACTOR = 4
"""A prefill saves nothing for a backward pass, so it may take this many times `train.micro_batch_tokens`."""


class PlainPath:
    """The ForwardPath that gives each sequence a row of its own. It takes no images."""

    notice: str | None = (
        "takes the slower, plain path through transformers' own forward pass and cache. "
        "Training pads its sequences, and computes a prompt again for each response"
    )

    shares_tails = False

    def micro_batches(self, contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
        sizes = [len(context) + length for context, length in zip(contexts, lengths, strict=True)]
        batches: list[list[int]] = []
        for i in sorted(range(len(sizes)), key=sizes.__getitem__):
            if not batches or (len(batches[-1]) + 1) * sizes[i] > budget:
                batches.append([])
            batches[-1].append(i)
        return batches

    def hidden_states(
        self, model: CausalLM, contexts: Sequence[Tokens], tails: Sequence[Tokens], device: str, encode: ImageEncoder
    ) -> Tensor:
        sequences = [torch.tensor(context + tail) for context, tail in zip(contexts, tails, strict=True)]
        tokens = pad_sequence(sequences, batch_first=True).to(device)
        rows = language_model(model)(input_ids=tokens, use_cache=False)[0]
        return torch.cat([row[len(c) : len(s)] for row, c, s in zip(rows, contexts, sequences, strict=True)])

    def logits(self, model: CausalLM, hidden: Tensor) -> Tensor:
        # Families scale and cap their logits inside `forward`, so that is called with its layers' work already done.
        with _answering({model.base_model, language_model(model)} - {model}, _Hidden([hidden[None]])):
            tokens = hidden.new_zeros(1, len(hidden), dtype=torch.long)
            return model(input_ids=tokens, use_cache=False).logits[0].to(torch.float32, copy=True)

    def decoder(self, model: CausalLM, runtime: Runtime) -> Decoder:
        return _PlainDecoder(model, runtime)


class _Hidden(list[Tensor]):
    """A language model's output that has the last hidden states, and None for all else."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None


@contextmanager
def _answering(modules: set[Any], output: _Hidden) -> Iterator[None]:
    """Makes the modules return `output` whatever they are given."""
    for module in modules:
        module.forward = lambda *_, **__: output
    try:
        yield
    finally:
        for module in modules:
            del module.forward


class _PlainDecoder:
    """The Decoder over transformers' cache.

    It prefills as far as the shortest prompt goes. The others' last tokens are read while the shorter ones decode.
    A model with a cache of its own making may be unable to drop rows, so it is run from the start at each step.
    """

    def __init__(self, model: CausalLM, runtime: Runtime) -> None:
        self._model, self._layers, self._runtime = model, language_model(model), runtime
        takes = inspect.signature(self._layers.forward).parameters
        self._cache_name = "cache_params" if "cache_params" in takes else "past_key_values"
        self._takes_positions = "position_ids" in takes
        probe = self._layers(input_ids=torch.tensor([[0]], device=runtime.device), use_cache=True)
        cache = probe.get(self._cache_name)
        self._caches = type(cache) is DynamicCache and all(inspect.getmodule(x) is cache_utils for x in cache.layers)
        held = [
            (name, tensor.nbytes)
            for layer in (cache.layers if self._caches else ())
            for name, value in vars(layer).items()
            for tensor in tree_leaves(value)
            if isinstance(tensor, Tensor) and tensor.ndim
        ]
        # Recurrent and convolutional states have one size, and keys and values grow with each token.
        self._row_bytes = sum(size for name, size in held if name.endswith("_states"))
        self._token_bytes = sum(size for _, size in held) - self._row_bytes

    def fits(self, prompts: Sequence[Tokens], new_tokens: int) -> bool:
        shortest, longest = len(prompts[0]), len(prompts[-1])
        cache = len(prompts) * (self._row_bytes + self._token_bytes * (longest + new_tokens))
        at_once = len(set(prompts)) * shortest if self._caches else len(prompts) * (longest + new_tokens)
        return (
            cache <= self._runtime.cache_bytes
            and at_once <= PREFILL_FACTOR * self._runtime.micro_batch_tokens
            and longest - shortest <= new_tokens  # or a batch of its own would take the longest fewer steps
        )

    def prefill(self, prompts: Sequence[Tokens], most_rows: int, new_tokens: int) -> Iterator[None]:
        self._prefilled = len(prompts[0]) - 1
        distinct: dict[Tokens, int] = {}
        rows = [distinct.setdefault(prompt[: self._prefilled], len(distinct)) for prompt in prompts]
        self._tokens = torch.zeros(len(distinct), 0, dtype=torch.long, device=self._runtime.device)
        self._cache: Any = None
        if self._prefilled:
            self._read(self._tokens.new_tensor(list(distinct)))
        self._select(rows)
        yield

    def unread(self, prompt: Tokens) -> Tokens:
        return prompt[self._prefilled :]

    def step(self, tokens: Tensor) -> Tensor:
        return self._read(tokens[:, None])

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._model.forward_path.logits(self._model, hidden)
        return logits

    def advance(self, branches: Sequence[int]) -> list[int]:
        rows = [row for row, count in enumerate(branches) for _ in range(count)]
        if set(branches) != {1}:
            self._select(rows)
        return rows

    def _select(self, rows: list[int]) -> None:
        indices = self._tokens.new_tensor(rows)
        self._tokens = self._tokens[indices]
        if self._cache is not None:
            self._cache.reorder_cache(indices)

    def _read(self, tokens: Tensor) -> Tensor:
        """Adds tokens [rows, Q] to the rows, and returns the hidden state of each row's last, [rows, hidden_size]."""
        start = 0 if self._cache is None else self._tokens.shape[1]
        self._tokens = torch.cat([self._tokens, tokens], dim=1)
        inputs = {"input_ids": self._tokens[:, start:], self._cache_name: self._cache}
        if self._takes_positions:
            inputs["position_ids"] = torch.arange(start, self._tokens.shape[1]).to(tokens).expand(len(tokens), -1)
        output = self._layers(**inputs, use_cache=self._caches)
        self._cache = output[self._cache_name] if self._caches else None
        return output[0][:, -1]
