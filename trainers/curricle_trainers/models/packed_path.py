"""The packed path: our own attention over rows with no padding, for models whose logits it reproduces."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from curricle_datasets.picture import Picture
from curricle_trainers.models import attention
from curricle_trainers.models.architecture import CausalLM, attention_sizes
from curricle_trainers.models.attention import AttentionFn, Layer, Packed, as_tensor
from curricle_trainers.models.cpu import decoding
from curricle_trainers.models.forward_path import Decoder, ImageEncoder
from curricle_trainers.models.kv_cache import KVCache, group_sizes
from curricle_trainers.models.packing import Span, make_micro_batches, pack, pack_tree
from curricle_trainers.models.tokens import ImageToken, Tokens, image_in
from curricle_trainers.runtime import Runtime


class PackedPath:
    """The ForwardPath that computes each shared prefix once. The model must have been through `use_our_attention`."""

    notice: str | None = None

    def __init__(
        self, attention_of: Callable[[Packed], AttentionFn] = lambda packed: packed, shares_tails: bool = False
    ) -> None:
        """`attention_of` returns the AttentionFn with which a packed row is trained on, or prefilled."""
        self._attention_of, self.shares_tails = attention_of, shares_tails

    def micro_batches(self, contexts: Sequence[Tokens], lengths: Sequence[int], budget: int) -> list[list[int]]:
        return make_micro_batches(contexts, lengths, budget)

    def hidden_states(
        self, model: CausalLM, contexts: Sequence[Tokens], tails: Sequence[Tokens], device: str, encode: ImageEncoder
    ) -> Tensor:
        def states(spans: list[Span]) -> Tensor:
            packed = Packed(spans, device)
            images = encode(packed.images) if model.vision else []
            return _forward(model, packed.tokens, packed.positions, self._attention_of(packed), images)[0]

        if not self.shares_tails:
            return states(pack(contexts, tails)[0])[-sum(map(len, tails)) :]
        spans, places = pack_tree([context + tail for context, tail in zip(contexts, tails, strict=True)])
        of_tails = (own[len(context) :] for own, context in zip(places, contexts, strict=True))
        return states(spans).index_select(0, as_tensor(of_tails, device))

    def logits(self, model: CausalLM, hidden: Tensor) -> Tensor:
        scores = model.get_output_embeddings()(hidden).float()
        cap = getattr(model.config, "final_logit_softcapping", None)
        return cap * torch.tanh(scores / cap) if cap else scores

    def decoder(self, model: CausalLM, runtime: Runtime) -> Decoder:
        return _PackedDecoder(model, runtime, self._attention_of)


class _PackedDecoder:
    """The Decoder over a KVCache. Prompts are packed, so a group's is computed once."""

    _cache: KVCache

    def __init__(self, model: CausalLM, runtime: Runtime, attention_of: Callable[[Packed], AttentionFn]) -> None:
        self._model, self._runtime, self._attention_of = model, runtime, attention_of
        self._capacity = runtime.cache_bytes // (attention_sizes(model.config).cache_values * model.dtype.itemsize)
        self._last_image: dict[ImageToken, Tensor] = {}
        self._copy = decoding.packed_copy(model)

    def fits(self, prompts: Sequence[Tokens], new_tokens: int) -> bool:
        return len(group_sizes(prompts)) * len(prompts[-1]) + len(prompts) * new_tokens <= self._capacity

    def prefill(self, prompts: Sequence[Tokens], most_rows: int, new_tokens: int) -> Iterator[None]:
        contexts, device = [prompt[:-1] for prompt in prompts], self._runtime.device
        self._cache = KVCache(contexts, most_rows, new_tokens, device)
        for groups in make_micro_batches(contexts, [0] * len(contexts), self._runtime.micro_batch_tokens):
            spans, paths = pack([contexts[group] for group in groups])
            if spans:
                packed = Packed(spans, device)
                layout = self._cache.prefill(packed, self._attention_of(packed), groups, paths)
                _forward(self._model, packed.tokens, packed.positions, layout, self._encode_images(packed.images))
            yield

    def unread(self, prompt: Tokens) -> Tokens:
        return prompt[-1:]

    def step(self, tokens: Tensor) -> Tensor:
        if self._copy:
            return self._copy.step(tokens, self._cache.positions, self._cache)
        return _forward(self._model, tokens[:, None], self._cache.positions, self._cache)[:, 0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self._copy.head(hidden) if self._copy else PackedPath().logits(self._model, hidden)

    def advance(self, branches: Sequence[int]) -> list[int]:
        return self._cache.advance(branches)

    def _encode_images(self, images: list[ImageToken]) -> list[Tensor]:
        """Returns each image's embeddings. The last are kept, for a group that goes on in the next batch."""
        if not images:
            return []
        new = [image for image in images if image not in self._last_image]
        found = self._last_image | self._model.vision.encode(self._model, new, self._model.dtype)
        self._last_image = {images[-1]: found[images[-1]]}
        return [found[image] for image in images]


def use_our_attention(model: CausalLM) -> None:
    """Makes a model's attention call the AttentionFn that its forward pass is given."""
    parts = {"text_config": attention.NAME, "vision_config": "sdpa"}
    model.set_attn_implementation(parts if model.vision else attention.NAME)


def _forward(
    model: CausalLM, tokens: Tensor, positions: Tensor, layout: AttentionFn, images: Sequence[Tensor] = ()
) -> Tensor:
    """Returns the last hidden states [B, Q, hidden_size], for tokens and positions [B, Q].

    `layout` computes attention. `images` are the embeddings that replace the image tokens, in order.
    """
    options = {"position_ids": positions, "use_cache": False, "layout": layout}
    if not images:
        return model.base_model(input_ids=tokens, **options)[0]
    words = model.get_input_embeddings()(tokens.clamp(min=0))
    embeddings = words.masked_scatter(tokens[..., None] < 0, torch.cat(list(images)).to(words.dtype))
    return model.base_model(inputs_embeds=embeddings, **options)[0]


@torch.no_grad()
def reproduces(model: CausalLM) -> bool:
    """Returns whether a model's packed logits equal transformers' own, and a KVCache can hold its keys and values.

    One that mixes tokens outside attention, or scales its logits, would train wrongly in silence.
    """
    vision, tails = model.vision, [(5, 6), (8, 9)]
    contexts: list[Tokens] = [(3, 4), (3, 7)]
    if vision:
        pictures = [Picture.drawn(_fractal, size) for size in ((112, 56), (56, 84))]
        contexts = [vision.expand((3, vision.placeholder, 4), vision.image_token(p, 112 * 56)) for p in pictures]
    expected = torch.cat(
        [_unpacked_logits(model, context + tail)[-2:] for context, tail in zip(contexts, tails, strict=True)]
    )
    use_our_attention(model)
    packed, cacheable = Packed(pack(contexts, tails)[0], "cpu"), []

    def watched(layer: Layer, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        cacheable.append(layer.index if k.shape == v.shape else None)
        return packed(layer, q, k, v)

    images = list(vision.encode(model, packed.images, torch.float32).values()) if vision else []
    found = PackedPath().logits(model, _forward(model, packed.tokens, packed.positions, watched, images)[0, -4:])
    once_a_layer = cacheable == list(range(attention_sizes(model.config).layers))
    return once_a_layer and bool((found - expected).norm() <= 1e-3 * expected.norm())


def _unpacked_logits(model: CausalLM, sequence: Tokens) -> Tensor:
    """Returns one sequence's logits [Q, vocabulary], with transformers placing any image and counting positions."""
    tokens, inputs = torch.tensor([sequence]), {}
    if image := image_in(sequence):
        inputs = {**model.vision.process(image), "mm_token_type_ids": (tokens < 0).int()}
        tokens = torch.tensor([model.vision.plain(sequence)])
    return model(tokens, use_cache=False, **inputs).logits[0]


def _fractal(size: tuple[int, int]) -> Any:
    import PIL.Image  # a job on text needs no Pillow

    return PIL.Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20)
