"""The embedded engine: batched decoding in plain PyTorch, on any device."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.forward_path import Decoder
from curricle_trainers.models.kernels import enable_cpu_kernels
from curricle_trainers.models.kv_cache import group_sizes
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.sampling import entropy, sample_tokens
from curricle_trainers.runtime import MAX_ROWS, Runtime, TrainingError


@dataclass
class _Response:
    """A request that is being decoded."""

    request: Request
    uniform: list[float]
    """A random number for each token of the response."""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)


@dataclass
class _Row:
    """Responses that are the same so far, and so are computed once."""

    unread: deque[int]
    """The tokens that the model has yet to read: the end of the prompt, and then each that it samples."""
    responses: list[_Response]

    def branches(self) -> list["_Row"]:
        """Returns the rows in which its responses go on: one for each token that they have just sampled."""
        if self.unread:
            return [self]
        by_token = defaultdict(list)
        for response in self.responses:
            by_token[response.tokens[-1]].append(response)
        return [_Row(deque([token]), responses) for token, responses in by_token.items()]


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
            enable_cpu_kernels(model, runtime, alone=True)
        return model

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Takes new weights, and stamps later completions with `version`.

        A tensor of the right type and device is not copied, so a lone trainer's weights cost nothing.
        """
        parameters = dict(self._model.named_parameters())
        for name, tensor in weights:
            parameters[name].data = tensor.to(parameters[name])
        self._version = version

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields the completions that each step finishes, often none, so that the caller can stop between steps.

        Requests are sorted by their prompts' length, and cut into batches that fit the cache.
        """
        yield from self._generate(self._model, requests, sampling)

    @torch.inference_mode()
    def _generate(self, model: CausalLM, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        decoder = model.forward_path.decoder(model, self._runtime)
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
        uniforms = (torch.rand(steps, generator=torch.Generator().manual_seed(r.seed)).tolist() for r in requests)
        responses = map(_Response, requests, uniforms)
        groups = [list(islice(responses, size)) for size in group_sizes([request.prompt for request in requests])]
        prompts = [group[0].request.prompt for group in groups]
        for _ in decoder.prefill(prompts, len(requests), steps):
            yield []
        rows = [_Row(deque(decoder.unread(prompt)), group) for prompt, group in zip(prompts, groups, strict=True)]
        while True:
            hidden = decoder.step(torch.tensor([row.unread.popleft() for row in rows], device=self._runtime.device))
            if ready := [i for i, row in enumerate(rows) if not row.unread]:
                sources = [place for place, i in enumerate(ready) for _ in rows[i].responses]
                scores = decoder.logits(hidden[ready])[sources]
                self._sample([response for i in ready for response in rows[i].responses], scores, sampling)
            finished: list[Completion] = []
            for row in rows:
                done = [self._completion(response, sampling) for response in row.responses]
                finished += filter(None, done)
                row.responses = [own for own, completion in zip(row.responses, done, strict=True) if not completion]
            yield finished
            branches = [row.branches() for row in rows]
            if not any(branches):
                return
            rows = [branches[i].pop() for i in decoder.advance([len(own) for own in branches])]

    def _sample(self, responses: list[_Response], scores: Tensor, sampling: Sampling) -> None:
        """Adds a token to each response, given its logits."""
        uniform = scores.new_tensor([response.uniform[len(response.tokens)] for response in responses])
        tokens, logprobs = sample_tokens(scores, uniform, sampling.temperature, sampling.top_p)
        if logprobs.isnan().any():
            raise TrainingError("the model's logits are NaN: training has diverged, so lower train.lr")
        for response, token, logprob in zip(responses, tokens.tolist(), logprobs.tolist(), strict=True):
            response.tokens.append(token)
            response.logprobs.append(logprob)
        if sampling.temperature and sampling.top_p < 1:  # the log-probs then tell only of the nucleus
            for response, value in zip(responses, entropy(scores, sampling.temperature).tolist(), strict=True):
                response.entropies.append(value)

    def _completion(self, response: _Response, sampling: Sampling) -> Completion | None:
        """Returns a response's completion, or None if it goes on."""
        stopped = bool(response.tokens) and response.tokens[-1] in sampling.stops
        if not stopped and len(response.tokens) < response.request.max_tokens:
            return None
        return Completion(
            response.request.id,
            tuple(response.tokens),
            response.logprobs,
            not stopped,
            self._version,
            response.entropies,
        )
