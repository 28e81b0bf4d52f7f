"""The two ways to run a model, packed and plain, and what the trainer and the torch engine need of either."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from torch import Tensor

from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.tokens import ImageToken, Tokens
from curricle_trainers.runtime import Runtime

ImageEncoder = Callable[[list[ImageToken]], list[Tensor]]
"""Returns each image's embeddings, [its tokens, hidden_size]."""


class Decoder(Protocol):
    """Runs one batch of prompts after another through a model, a token at a time, with a row of a cache for each.

    Prompts are always in order of length.
    """

    def fits(self, prompts: Sequence[Tokens], new_tokens: int) -> bool:
        """Returns whether the prompts can be one batch, with up to `new_tokens` tokens after each."""

    def prefill(self, prompts: Sequence[Tokens], most_rows: int, new_tokens: int) -> Iterator[None]:
        """Begins a batch with a row for each prompt, by caching its first tokens. It yields after each forward pass."""

    def unread(self, prompt: Tokens) -> Tokens:
        """Returns the tokens of one of the batch's prompts that `prefill` left for `step`. There is at least one."""

    def step(self, tokens: Tensor) -> Tensor:
        """Adds a token to each row, [rows], and returns its hidden state, [rows, hidden_size]."""

    def logits(self, hidden: Tensor) -> Tensor:
        """Returns the float32 logits [rows, vocabulary] of hidden states that `step` has returned."""

    def advance(self, branches: Sequence[int]) -> list[int]:
        """Ends a step, with as many copies of each row as `branches` says. Returns the former index of each new row."""


class ForwardPath(Protocol):
    """How tokens become hidden states and logits. Loading chooses one for each model."""

    notice: str | None
    """What to tell the user of a model that takes this path."""
    shares_tails: bool
    """Whether sequences that begin alike are computed once for as long as they agree, even past their contexts."""

    def micro_batches(self, contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
        """Returns the indices of the sequences, cut into forward passes of at most `budget` tokens where possible.

        A sequence is a context and a tail, and `lengths` are those of the tails.
        """

    def hidden_states(
        self, model: CausalLM, contexts: Sequence[Tokens], tails: Sequence[Tokens], device: str, encode: ImageEncoder
    ) -> Tensor:
        """Returns the hidden states of the tails' tokens, end to end, [N, hidden_size], from one forward pass."""

    def logits(self, model: CausalLM, hidden: Tensor) -> Tensor:
        """Returns the float32 logits [N, vocabulary] of hidden states [N, hidden_size], which may be overwritten."""

    def decoder(self, model: CausalLM, runtime: Runtime) -> Decoder:
        """Returns a decoder with nothing cached."""
