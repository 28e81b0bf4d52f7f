"""vLLM as a rollout engine. It sets up torch.distributed itself, so it needs a process of its own."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.engines.vllm import VLLM
from curricle_trainers.models.architecture import CausalLM, encoder_parameters
from curricle_trainers.models.loading import empty_model
from curricle_trainers.models.tokens import Tokens, image_in
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.runtime import MAX_ROWS, Runtime, TrainingError

IMAGE_OPTIONS = {
    "limit_mm_per_prompt": {"image": 1, "video": 0},
    "skip_mm_profiling": True,  # it would encode the largest image that the model allows
    # Pillow, as in the trainer: torchvision resizes a little differently. `backend` would reach video processors too.
    "mm_processor_kwargs": {"use_fast": False},
    "mm_processor_cache_gb": 0,  # a group's samples share one processed prompt instead
}
"""vLLM's further arguments for a vision-language model."""


def as_in_checkpoints(model: CausalLM, weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Yields a language model's weights as its files hold them, which is the form that vLLM reads for every family.

    transformers renames some as it loads them, and fuses a mixture's experts. Unused encoders are left out.
    """
    unused = encoder_parameters(model)
    for name, tensor in weights:
        if name not in unused:
            yield from revert_weight_conversion(model, {name: tensor}).items()


class VllmEngine:
    """An Engine around one vLLM instance, which takes and returns token ids."""

    replicas = 1

    def __init__(self, runtime: Runtime) -> None:
        # With the engine's core in this process, weights reach it without being serialised again.
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
        if runtime.device == "cpu":
            os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind")
        from vllm import LLM

        self._vision = load_vision(runtime.model, runtime.revision)
        self._layers = empty_model(runtime.model, runtime.revision)
        self._llm = LLM(
            runtime.model,
            revision=runtime.revision,
            dtype=runtime.precision,
            skip_tokenizer_init=not self._vision,
            generation_config="vllm",  # or the model's own sampling defaults would apply
            logprobs_mode="processed_logprobs",
            enable_prefix_caching=True,
            enforce_eager=runtime.device == "cpu",
            max_model_len=-1,  # as long as the model and the cache allow
            max_num_seqs=MAX_ROWS,
            max_num_batched_tokens=VLLM.batch_tokens,
            # A fixed cache, since profiling free memory races with the trainer and with other trials.
            kv_cache_memory_bytes=runtime.cache_bytes,
            gpu_memory_utilization=0.05,  # only a start-up check reads it
            **(IMAGE_OPTIONS if self._vision else {}),
        )
        self._version: str | None = None

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Copies in new weights, drops what was cached under the old, and stamps later completions with `version`."""
        named = weights if self._vision else as_in_checkpoints(self._layers, weights)
        self._llm.apply_model(lambda model: model.load_weights(named))
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept its prefix cache, which holds the old weights' keys and values")
        if self._vision:
            self._llm.llm_engine.reset_encoder_cache()
        self._version = version

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields the completions that each of vLLM's steps finishes, often none."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        engine = self._llm.llm_engine
        longest = max((len(request.prompt) + request.max_tokens for request in requests), default=0)
        if longest > engine.model_config.max_model_len:  # vLLM would cut the response short in silence
            raise TrainingError(
                f"rollout.cache_gb: vLLM's cache holds {engine.model_config.max_model_len} tokens, "
                f"and one sequence may need {longest}"
            )
        prompts = {prompt: self._prompt(prompt) for prompt in dict.fromkeys(request.prompt for request in requests)}
        for request in requests:
            parameters = SamplingParams(
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                seed=request.seed,
                max_tokens=request.max_tokens,
                stop_token_ids=sorted(sampling.stops),
                logprobs=0,
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
            )
            engine.add_request(str(request.id), dict(prompts[request.prompt]), parameters)
        while engine.has_unfinished_requests():
            finished = []
            for result in engine.step():
                output = result.outputs[0]
                tokens = tuple(output.token_ids)
                logprobs = [scores[token].logprob for token, scores in zip(tokens, output.logprobs, strict=True)]
                truncated = tokens[-1] not in sampling.stops
                finished.append(Completion(int(result.request_id), tokens, logprobs, truncated, self._version))
            yield finished

    def _prompt(self, prompt: Tokens) -> dict[str, Any]:
        """Returns a prompt as vLLM's input. Raises TrainingError if vLLM expands its image unlike the trainer."""
        if not (self._vision and (image := image_in(prompt))):
            return {"prompt_token_ids": list(prompt)}
        raw = {
            "prompt_token_ids": list(self._vision.collapse(prompt)),
            "multi_modal_data": {"image": [image.picture.open()]},
            "multi_modal_uuids": {"image": [image.picture.key]},
            "mm_processor_kwargs": self._vision.options(image.picture.size),
        }
        (processed,) = self._llm.llm_engine.renderer.render_cmpl([raw])
        if processed["prompt_token_ids"] != self._vision.plain(prompt):
            raise TrainingError("vLLM lays out this model's images differently from the trainer; use the torch engine")
        return processed
