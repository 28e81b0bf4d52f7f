"""vLLM as a rollout engine. It sets up torch.distributed itself, so it needs a process of its own."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from curricle_trainers.engines.base import Completion, Request, Sampling
from curricle_trainers.engines.vllm import VLLM
from curricle_trainers.models.architecture import CausalLM, encoder_parameters
from curricle_trainers.models.loading import empty_model
from curricle_trainers.models.tokens import Tokens, image_in
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.runtime import MAX_ROWS, Runtime, SleepError, TrainingError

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
    yield from revert_weight_conversion(model, {name: tensor for name, tensor in weights if name not in unused}).items()


@contextmanager
def _as_part_of_sleep() -> Iterator[None]:
    """Raises SleepError for any failure but a lack of memory, which a smaller job cures."""
    try:
        yield
    except Exception as error:  # vLLM's allocator and the driver may raise anything
        if "out of memory" in str(error):
            raise
        raise SleepError(f"{type(error).__name__}: {error}") from error


class VllmEngine:
    """A SleepingEngine around one vLLM instance, which takes and returns token ids."""

    replicas = 1

    def __init__(self, runtime: Runtime) -> None:
        # With the engine's core in this process, weights reach it without being serialised again.
        os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")
        # Requests have seeds, which FlashInfer's sampler does not take, so it would be fetched or compiled in vain.
        os.environ.update(VLLM_USE_FLASHINFER_SAMPLER="0")
        if runtime.device == "cpu":
            os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind")
        from vllm import LLM
        from vllm.platforms import current_platform

        frees_memory = runtime.engine_sleeps and runtime.device == "cuda"  # on CPUs, sleep only pauses it
        if frees_memory and not current_platform.is_cumem_allocator_available():
            raise SleepError("this vLLM lacks the allocator for it")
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
            enable_sleep_mode=frees_memory,
            **(IMAGE_OPTIONS if self._vision else {}),
        )
        self._version: str | None = None
        self._asleep: set[str] = set()
        """vLLM's tags for the parts that are asleep."""
        self._caches_are_stale = False
        self._must_free = runtime.cache_bytes // 2 if frees_memory else 0
        """The bytes by which the first sleep shows that it works."""

    def sleep(self) -> None:
        """Discards the weights and the cache. vLLM keeps the model's buffers in host memory meanwhile."""
        if "weights" in self._asleep:
            return
        with _as_part_of_sleep():
            free = torch.cuda.mem_get_info()[0] if self._must_free else 0
            self._llm.sleep(level=2)
            if self._must_free and torch.cuda.mem_get_info()[0] - free < self._must_free:
                raise RuntimeError("the GPU's memory was not freed")
        self._asleep, self._version, self._must_free = {"weights", "kv_cache"}, None, 0

    def _wake(self, part: str) -> None:
        if part in self._asleep:
            with _as_part_of_sleep():
                self._llm.wake_up([part])
            self._asleep.remove(part)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]], version: str | None) -> None:
        """Copies in new weights, and stamps later completions with `version`. The cache sleeps on, if it was asleep."""
        self._wake("weights")
        named = weights if self._vision else as_in_checkpoints(self._layers, weights)
        self._llm.apply_model(lambda model: model.load_weights(named))
        self._version, self._caches_are_stale = version, True

    def _ready_caches(self) -> None:
        """Wakes the cache, and drops what was cached under older weights."""
        if "weights" in self._asleep:
            raise RuntimeError("vLLM is asleep, and has no weights")
        self._wake("kv_cache")
        if self._caches_are_stale:
            if not self._llm.reset_prefix_cache():
                raise RuntimeError("vLLM kept its prefix cache, which holds the old weights' keys and values")
            if self._vision:
                self._llm.llm_engine.reset_encoder_cache()
            self._caches_are_stale = False

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields the completions that each of vLLM's steps finishes, often none."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        self._ready_caches()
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
                flat_logprobs=True,  # lists of numbers, and no object for each token
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
            )
            engine.add_request(str(request.id), dict(prompts[request.prompt]), parameters)
        while engine.has_unfinished_requests():
            finished = []
            for result in engine.step():
                output = result.outputs[0]
                tokens = output.token_ids
                # The sampled token comes first at each position.
                logprobs = [output.logprobs.logprobs[start] for start in output.logprobs.start_indices]
                if len(logprobs) != len(tokens):
                    raise RuntimeError(f"vLLM returned {len(logprobs)} log-probs for {len(tokens)} tokens")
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
