"""The embedded engine: batched decoding in plain PyTorch, on any device."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.forward_path import Decoder
from curricle_trainers.models.kernels import enable_cpu_kernels
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.sampling import entropy, sample_tokens
from curricle_trainers.runtime import MAX_ROWS, Runtime, TrainingError


@dataclass
class _Row:
    """A request that is being decoded."""

    request: Request
    unread: deque[int]
    """The tokens that the model has yet to read: the end of the prompt, and then each that it samples."""
    uniform: list[float]
    """A random number for each token of the response."""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)


class TorchEngine:
    """An Engine that runs in the trainer's process, with the trainer's own model code.

    It decodes one batch to its end before it begins the next.
    """

    replicas = 1

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._version: str | None = None

    @cached_property
    def _model(self) -> CausalLM:
        """The model, which is read only once it is needed: a job of SFT may never sample."""
        runtime = self._runtime
        model = load_model(runtime, runtime.precision).requires_grad_(False).to(runtime.device)
        if runtime.device == "cpu":
            enable_cpu_kernels(model, runtime, checks=False)
        return model

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Takes new weights, and stamps later completions with `version`.

        A tensor of the right type and device is not copied, so a lone trainer's weights cost nothing.
        """
        parameters = dict(self._model.named_parameters())
        for name, tensor in weights:
            parameters[name].data = tensor.to(parameters[name])
        self._version = version

    @torch.no_grad()
    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields the completions that each step finishes, often none, so that the caller can stop between steps.

        Requests are sorted by their prompts' length, and cut into batches that fit the cache.
        """
        decoder = self._model.forward_path.decoder(self._model, self._runtime)
        batch: list[Request] = []
        longest = 0
        for request in sorted(requests, key=lambda r: (len(r.prompt), r.prompt, r.id)):
            longest = max(longest, request.max_tokens)
            if batch and (len(batch) == MAX_ROWS or not decoder.fits([r.prompt for r in (*batch, request)], longest)):
                yield from self._decode(decoder, batch, sampling)
                batch, longest = [], request.max_tokens
            batch.append(request)
        if batch:
            yield from self._decode(decoder, batch, sampling)

    def _decode(self, decoder: Decoder, requests: list[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Prefills one batch and decodes it, yielding after every forward pass."""
        steps = max(request.max_tokens for request in requests)
        for _ in decoder.prefill([request.prompt for request in requests], steps):
            yield []
        uniforms = (torch.rand(steps, generator=torch.Generator().manual_seed(r.seed)).tolist() for r in requests)
        rows = [_Row(r, deque(decoder.unread(r.prompt)), u) for r, u in zip(requests, uniforms, strict=True)]
        while True:
            hidden = decoder.step(torch.tensor([row.unread.popleft() for row in rows], device=self._runtime.device))
            if ready := [i for i, row in enumerate(rows) if not row.unread]:
                self._sample([rows[i] for i in ready], decoder.logits(hidden[ready]), sampling)
            done = [self._completion(row, sampling) for row in rows]
            yield [completion for completion in done if completion]
            if all(done):
                return
            rows = [rows[i] for i in decoder.advance([completion is not None for completion in done])]

    def _sample(self, rows: list[_Row], scores: Tensor, sampling: Sampling) -> None:
        """Adds a token to each row's response, given the rows' logits."""
        uniform = scores.new_tensor([row.uniform[len(row.tokens)] for row in rows])
        tokens, logprobs = sample_tokens(scores, uniform, sampling.temperature, sampling.top_p)
        if logprobs.isnan().any():
            raise TrainingError("the model's logits are NaN: training has diverged, so lower train.lr")
        for row, token, logprob in zip(rows, tokens.tolist(), logprobs.tolist(), strict=True):
            row.unread.append(token)
            row.tokens.append(token)
            row.logprobs.append(logprob)
        if sampling.temperature and sampling.top_p < 1:  # the log-probs then tell only of the nucleus
            for row, value in zip(rows, entropy(scores, sampling.temperature).tolist(), strict=True):
                row.entropies.append(value)

    def _completion(self, row: _Row, sampling: Sampling) -> Completion | None:
        """Returns a row's completion, or None if its response goes on."""
        stopped = bool(row.tokens) and row.tokens[-1] in sampling.stops
        if not stopped and len(row.tokens) < row.request.max_tokens:
            return None
        return Completion(row.request.id, tuple(row.tokens), row.logprobs, not stopped, self._version, row.entropies)
