"""The least time in which this machine could take a step: its arithmetic and memory traffic at the best rates seen.

python -m benchmarks.limits    measures those rates
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from curricle_trainers.models import onednn, packed_path, policy
from curricle_trainers.models.architecture import attention_sizes, language_model
from curricle_trainers.models.attention import Packed

Work = list[tuple[int, int]]
"""The parts of a step that cannot overlap, each as its FLOP and the bytes that it must move."""


@contextmanager
def counting(network: policy.Policy) -> Iterator[Work]:
    """Yields a list that gains the products, attention and decoded tokens of a step, and its one update."""
    model, sizes = network.model, attention_sizes(network.model.config)
    head = model.get_output_embeddings().weight
    matrices = {name: p for name, p in language_model(model).layers.named_parameters() if p.ndim == 2}
    merged = sum(p.numel() for name, p in matrices.items() if "lora_" not in name)
    trained = sum(p.numel() * (6 if p.requires_grad else 4) for p in matrices.values())
    pair = 4 * sizes.layers * sizes.heads * sizes.head_dim
    # Adam reads a weight, its gradient and two moments, and writes three of them.
    work = [(0, 7 * sum(p.nbytes for p in network.trainable().values()))]
    score, step = policy.score_tokens, packed_path._PackedDecoder.step

    def pack(spans: Any, device: str) -> Packed:
        tokens = sum(len(span.tokens) for span in spans)
        pairs = sum(len(span.tokens) * (span.position + len(span.tokens) // 2) for span in spans)
        learns = torch.is_grad_enabled()
        work.append((tokens * (trained if learns else 2 * merged) + pairs * pair * (3 if learns else 1), 0))
        return Packed(spans, device)

    def score_tokens(model: Any, hidden: torch.Tensor, *rest: Any) -> Any:
        work.append((len(hidden) * head.numel() * (6 if head.requires_grad else 4), 0))
        return score(model, hidden, *rest)

    def decode(self: Any, tokens: torch.Tensor) -> torch.Tensor:
        weights = merged + head.numel()
        work.append((2 * weights * len(tokens) + pair * int(self._cache.positions.sum()), weights * head.itemsize))
        return step(self, tokens)

    with (
        patch.object(packed_path, "Packed", pack),
        patch.object(policy, "score_tokens", score_tokens),
        patch.object(packed_path._PackedDecoder, "step", decode),
    ):
        yield work


def least_seconds(work: Work, rates: dict[str, float]) -> float:
    """Returns the time of a step in which each part is bound only by the slower of its arithmetic and its traffic."""
    return sum(max(flop / rates["gflop_s"], moved / rates["gb_s"]) for flop, moved in work) / 1e9


def _best_rate(amount: int, *ways: Callable[[], object]) -> float:
    seconds = []
    for way in ways * 8:
        began = time.perf_counter()
        way()
        seconds.append(time.perf_counter() - began)
    return amount / min(seconds) / 1e9


def measure_rates() -> dict[str, float]:
    """Returns how fast the cores multiply large matrices, with the better library, and how fast they read memory."""
    square, large = torch.randn(2048, 2048), torch.ones(2**28)
    return {
        "gflop_s": _best_rate(2 * 2048**3, lambda: square @ square, lambda: onednn.product(square, square)),
        "gb_s": _best_rate(large.nbytes, large.sum),
    }


if __name__ == "__main__":
    print("TABLE", json.dumps(measure_rates()))
