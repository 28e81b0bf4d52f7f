"""The policy and the critic: a transformers model with any LoRA adapter and a head, sharded by FSDP.

Both take prompts and responses as tokens, and return one value for each response token. In shapes, N is the number of
response tokens in the micro-batch, laid end to end.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from peft import inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.picture import Picture
from curricle_trainers import distributed
from curricle_trainers.models import kernels, sharding
from curricle_trainers.models.architecture import CausalLM, blocks_of, encoder_parameters
from curricle_trainers.models.attention import as_tensor
from curricle_trainers.models.logprobs import PolicyOutput, score_tokens
from curricle_trainers.models.lora import adapters_by_weight, lora_config, weight_change
from curricle_trainers.models.packing import pack_tree
from curricle_trainers.models.tokens import ImageToken, Tokens
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings


def _blank() -> Any:
    import PIL.Image  # a job on text needs no Pillow

    return PIL.Image.new("RGB", (64, 64))


BLANK = Picture("0", (64, 64), _blank)
"""The image that a rank encodes when it has none of its own and another rank has."""


class Network(nn.Module):
    """What the policy and the critic share: choosing the weights that train, sharding, and the forward pass.

    With `lora.rank`, only an adapter trains, in float32 and initialised from `seed`. A vision encoder is frozen unless
    `trains_vision` is set. The attribute `model` is part of every checkpoint's keys.
    """

    def __init__(
        self, model: CausalLM, runtime: Runtime, lora: LoraSettings, seed: int, trains_vision: bool = False
    ) -> None:
        super().__init__()
        self.model, self.runtime = model.requires_grad_(True), runtime
        for name in encoder_parameters(model):
            model.get_parameter(name).requires_grad_(trains_vision)
        if lora.rank:
            torch.manual_seed(derive_seed("lora", seed))
            inject_adapter_in_model(lora_config(lora, model, trains_vision), model)
            for parameter in self.trainable().values():
                parameter.data = parameter.data.float()

    def shard(self) -> Self:
        """Moves the network to its device and returns it. With several ranks, FSDP leaves each a shard."""
        runtime = self.runtime
        kernels.enable(self.eval().model, runtime)
        if runtime.gradient_checkpointing and self.trainable() and self.model.supports_gradient_checkpointing:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
            self.model.disable_input_require_grads()
            for block in blocks_of(self.model):
                # transformers checkpoints a block only if it is training, which in OPT's also turns dropout on.
                block.training = True
                block.register_forward_pre_hook(lambda block, *_: setattr(block, "training", False))
                block.register_forward_hook(lambda block, *_: setattr(block, "training", True), always_call=True)
        if distributed.world_size() == 1:
            return self.to(runtime.device)
        sharding.shard(self, self.model, runtime)
        return self

    def trainable(self) -> dict[str, nn.Parameter]:
        """Returns the parameters that training changes, by name."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.runtime.device, torch.bfloat16, enabled=self.runtime.precision == "bfloat16")

    def _hidden(self, prompts: Sequence[Tokens], responses: Sequence[Sequence[int]]) -> Tensor:
        """Returns the hidden state from which each response token is predicted, [N, hidden_size]."""
        # A prompt's last token opens each tail, so the tails' states are just those needed.
        tails = [(prompt[-1], *response[:-1]) for prompt, response in zip(prompts, responses, strict=True)]
        contexts = [prompt[:-1] for prompt in prompts]
        path, device = self.model.forward_path, self.runtime.device
        return path.hidden_states(self.model, contexts, tails, device, self._encode_images)

    def _encode_images(self, images: list[ImageToken]) -> list[Tensor]:
        """Returns each image's embeddings, [its tokens, hidden_size].

        FSDP needs all ranks to pass through the vision encoder equally often, forwards and backwards. So they pass once
        if any has an image, and one that has none encodes a blank and uses no row of it.
        """
        vision, dtype = self.model.vision, getattr(torch, self.runtime.precision)
        if not distributed.any_rank(bool(images)):
            return []
        found = vision.encode(self.model, images or [vision.image_token(BLANK, max_pixels=1)], dtype)
        return [found[image] for image in images] or [blank[:0] for blank in found.values()]


class Policy(Network):
    """The language model that is trained (verl's actor), or a frozen copy of it as the reference."""

    def forward(
        self,
        prompts: Sequence[Tokens],
        responses: Sequence[Sequence[int]],
        temperature: float = 1.0,
        top_p: float = 1.0,
        entropy: bool = False,
    ) -> PolicyOutput:
        """Returns the log-probs of the responses' tokens, and with `entropy` the entropy at each."""
        with self._autocast():
            hidden = self._hidden(prompts, responses)
            tokens = as_tensor(responses, hidden.device)
            if not self.model.forward_path.shares_tails:
                return score_tokens(self.model, hidden, tokens, temperature, top_p, entropy)
            firsts, places = _distinct_tokens(prompts, responses)
            scores = score_tokens(
                self.model, hidden.index_select(0, firsts), tokens[firsts], temperature, top_p, entropy
            )
            return PolicyOutput(*(field.index_select(0, places) for field in scores))

    def scale_adapter(self, scale: float) -> None:
        """Multiplies the adapter's effect by `scale`. At 0 this is the model without it, which is the reference.

        peft's own switch would unfreeze weights under FSDP.
        """
        for module in self.modules():
            if isinstance(module, LoraLayer):
                module.set_scale("default", scale)

    @torch.no_grad()
    def weights(self, frozen: bool = True, dtype: torch.dtype = torch.float32) -> Iterator[tuple[str, Tensor]]:
        """Yields whole tensors under transformers' names, with the adapter merged. Every rank must exhaust this.

        Without `frozen`, it yields only those that training changes.
        """
        adapters = adapters_by_weight(self.model)
        named = ((name.replace(".base_layer", ""), parameter) for name, parameter in self.model.named_parameters())
        sent = {n: p for n, p in named if n in adapters or (".lora_" not in n and (frozen or p.requires_grad))}
        # A weight with an adapter is rounded only after the merge.
        wholes = sharding.gathered((p, p.dtype if name in adapters else dtype) for name, p in sent.items())
        for name, whole in zip(sent, wholes, strict=True):
            yield name, weight_change(adapters[name]).add_(whole).to(dtype).contiguous() if name in adapters else whole


def _distinct_tokens(prompts: Sequence[Tokens], responses: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Returns the index of one response token for each distinct prefix, and for every token which of those it is."""
    _, places = pack_tree([(*prompt, *response) for prompt, response in zip(prompts, responses, strict=True)])
    nodes = as_tensor((own[len(prompt) :] for own, prompt in zip(places, prompts, strict=True)), "cpu").numpy()
    _, firsts, inverse = np.unique(nodes, return_index=True, return_inverse=True)
    return torch.from_numpy(firsts), torch.from_numpy(inverse)


class Critic(Network):
    """PPO's value model: the language model with a scalar head in place of its own."""

    def __init__(
        self, model: CausalLM, runtime: Runtime, lora: LoraSettings, seed: int, trains_vision: bool = False
    ) -> None:
        super().__init__(model, runtime, lora, seed, trains_vision)
        self.head = nn.Linear(model.get_output_embeddings().in_features, 1)
        model.set_output_embeddings(None)
        # Zeros start every value at 0, so the first advantages are the rewards' and not the head's noise.
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, prompts: Sequence[Tokens], responses: Sequence[Sequence[int]]) -> Tensor:
        """Returns the value of the state before each response token, [N]."""
        with self._autocast():
            return self.head(self._hidden(prompts, responses))[:, 0].float().clone()
