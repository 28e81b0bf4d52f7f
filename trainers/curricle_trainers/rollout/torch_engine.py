"""The embedded engine: batched decoding in plain PyTorch, on any device."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.models.attention import Packed
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.models.loading import hidden_states, load_model, logits
from curricle_trainers.models.packing import make_micro_batches, pack
from curricle_trainers.models.sampling import entropy, sample_tokens
from curricle_trainers.models.tokens import ImageToken
from curricle_trainers.rollout.kv_cache import KVCache
from curricle_trainers.runtime import MAX_ROWS, Runtime, TrainingError


class TorchEngine:
    """An Engine that runs in the trainer's process, with the trainer's own model code.

    It decodes one batch to its end before it begins the next. Prompts are packed, so a group's is computed once.
    """

    replicas = 1

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._model = load_model(runtime, runtime.precision).requires_grad_(False).to(runtime.device)
        self._version: str | None = None
        token_bytes = ModelDims.of(self._model.config.to_dict()).cache_values * self._model.dtype.itemsize
        self._cache_tokens = runtime.cache_bytes // token_bytes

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

        Requests are sorted by their prompts' length, and cut into batches that fit the KV cache.
        """
        batch: list[Request] = []
        last_image: dict[ImageToken, Tensor] = {}
        longest = 0
        for request in sorted(requests, key=lambda r: (len(r.prompt), r.prompt, r.id)):
            longest = max(longest, request.max_tokens)
            cache_tokens = (len(batch) + 1) * (len(request.prompt) + longest)
            if batch and (len(batch) == MAX_ROWS or cache_tokens > self._cache_tokens):
                yield from self._decode(batch, sampling, last_image)
                batch, longest = [], request.max_tokens
            batch.append(request)
        if batch:
            yield from self._decode(batch, sampling, last_image)

    def _encode_images(self, images: list[ImageToken], last_image: dict[ImageToken, Tensor]) -> list[Tensor]:
        """Returns each image's embeddings. `last_image` keeps the last, for a group that goes on in the next batch."""
        if not images:
            return []
        new = [image for image in images if image not in last_image]
        found = last_image | self._model.vision.encode(self._model, new, self._model.dtype)
        last_image.clear()
        last_image[images[-1]] = found[images[-1]]
        return [found[image] for image in images]

    def _decode(
        self, requests: list[Request], sampling: Sampling, last_image: dict[ImageToken, Tensor]
    ) -> Iterator[list[Completion]]:
        """Prefills one batch and decodes it, yielding after every forward pass."""
        device, steps = self._runtime.device, max(request.max_tokens for request in requests)
        # A prompt's last token is left for the first decoding step, which needs its logits.
        contexts = [request.prompt[:-1] for request in requests]
        cache = KVCache(contexts, steps, device)
        for rows in make_micro_batches(contexts, [0] * len(contexts), self._runtime.micro_batch_tokens):
            spans, paths = pack([contexts[row] for row in rows])
            if spans:
                packed = Packed(spans, device)
                layout, images = cache.prefill(packed, rows, paths), self._encode_images(packed.images, last_image)
                hidden_states(self._model, packed.tokens, packed.positions, layout, images)
            yield []
        uniform = torch.stack([torch.rand(steps, generator=torch.Generator().manual_seed(r.seed)) for r in requests])
        active = list(range(len(requests)))  # the request in each row of the cache
        responses: list[list[int]] = [[] for _ in requests]
        response_logprobs: list[list[float]] = [[] for _ in requests]
        entropies: list[list[float]] = [[] for _ in requests]
        tokens = torch.tensor([request.prompt[-1] for request in requests], device=device)
        for step in range(steps):
            scores = logits(self._model, hidden_states(self._model, tokens[:, None], cache.positions, cache)[:, 0])
            tokens, logprobs = sample_tokens(
                scores, uniform[active, step].to(device), sampling.temperature, sampling.top_p
            )
            if logprobs.isnan().any():
                raise TrainingError("the model's logits are NaN: training has diverged, so lower train.lr")
            if sampling.temperature and sampling.top_p < 1:  # the log-probs then tell only of the nucleus
                for i, value in zip(active, entropy(scores, sampling.temperature).tolist(), strict=True):
                    entropies[i].append(value)
            done: dict[int, Completion] = {}
            for i, token, logprob in zip(active, tokens.tolist(), logprobs.tolist(), strict=True):
                responses[i].append(token)
                response_logprobs[i].append(logprob)
                stopped = token in sampling.stops
                if stopped or step + 1 == requests[i].max_tokens:
                    done[i] = Completion(
                        requests[i].id,
                        tuple(responses[i]),
                        response_logprobs[i],
                        not stopped,
                        self._version,
                        entropies[i],
                    )
            yield list(done.values())
            if len(done) == len(active):
                return
            order = cache.advance([i in done for i in active])
            active, tokens = [active[row] for row in order], tokens[order]
