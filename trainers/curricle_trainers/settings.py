"""The settings of a trial. Those of `dataset`, `algorithm` and `curriculum` lie beside their registries."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from curricle_datasets.core.section import (
    AUTO_IS_UNSET,
    AnyCase,
    Count,
    Levels,
    NonNegative,
    Positive,
    Section,
    Share,
    Text,
    Whole,
)
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings, SetSize
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.curricula.settings import CurriculumConfig
from curricle_trainers.engines.base import ENGINES

GPU_SHARES = (0.125, 0.25, 0.5)

Coordinates = Literal["resized", "original", "thousandths"]
TopP = Annotated[Share, Field(gt=0)]


def seconds(duration: object) -> float:
    """Returns a duration such as `90s`, `10m`, `1.5h`, `1h30m` or `2d` in seconds."""
    text = str(duration).lower().replace(" ", "")
    part = r"(\d+\.?\d*)(sec|s|min|m|h|d)"
    total = sum(float(n) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[u[0]] for n, u in re.findall(part, text))
    if not total or not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("expected a duration such as 90s, 10m or 1h30m")
    return total


def _duration(text: str) -> str:
    seconds(text)
    return text


def _precision(value: Any) -> Any:
    name = str(value).lower()
    return {"bf16": "bfloat16", "fp32": "float32"}.get(name, name)


def _engine(name: str) -> str:
    return name if name == "auto" else ENGINES.canonical(name)


def _fraction(value: Any) -> Any:
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", str(value).replace(" ", ""))
    return int(match[1]) / int(match[2]) if match else value


def _quoted(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("YAML has read it as a number, so put it in quotes")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[str, AfterValidator(_duration)]


class ModelConfig(Section):
    """The model to start from."""

    name: Text
    """A hub id or a folder, such as one from `curricle save-model`."""
    revision: Annotated[Text | None, BeforeValidator(_quoted)] = None
    """A branch, tag or commit on the hub. Unset, the first run pins the newest."""


class PromptConfig(Section):
    """How a problem is put to the model. What is unset is the grader's or the model's own."""

    template: Text | None = None
    """The user's turn, in which `{problem}` stands for the problem and `{name}` for a file's column of that name."""
    system: str | None = None
    """The text of a system turn."""
    prefill: str | None = None
    """Text that opens the model's turn, as `<think>` does."""
    chat: Annotated[bool | None, AUTO_IS_UNSET] = None
    """Whether to apply the chat template. Unset, it is applied if the model has one."""
    one_shot: Annotated[bool | None, AUTO_IS_UNSET] = None
    """Whether to show the task's worked example. Unset, it is shown outside SFT."""
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the chat template, such as `enable_thinking`."""
    max_pixels: Count | None = None
    """An image is shrunk to at most this many pixels."""
    coordinates: Annotated[Coordinates | None, AnyCase, AUTO_IS_UNSET] = None
    """The frame in which the model gives points on an image."""

    @model_validator(mode="after")
    def _has_problem(self) -> Self:
        if self.template and not re.search(r"\{.+\}", self.template):
            raise ValueError("prompt.template must contain {problem}, or a column's name in braces")
        return self


class CapoConfig(Section):
    """CAPO, which trains first only on responses with no negative advantage, and later on all of them."""

    switch: Share = 0.0
    """The fraction of the steps in the first, positive-only phase. 0 turns CAPO off."""
    switch_step: Whole | None = None
    """The same as a number of steps."""
    ramp: Share = 0.0
    """The fraction of the steps, after the switch, over which negative samples come in gradually."""
    mask: Annotated[Literal["trajectory", "token"], AnyCase] = "trajectory"
    """Whether the sign of a whole response's advantage decides, or that of each token's."""

    @model_validator(mode="after")
    def _one_switch(self) -> Self:
        if self.switch and self.switch_step is not None:
            raise ValueError("set capo.switch or capo.switch_step, not both")
        return self


class LoraSettings(Section):
    """Low-rank adapters, trained in place of the model's weights."""

    rank: Annotated[Whole, Field(le=4096)] = 0
    """The adapters' rank. 0 trains every weight, with no adapter."""
    alpha: Positive | None = None
    """An adapter's output is scaled by alpha / rank. Unset, alpha is the rank."""
    targets: Annotated[tuple[Text, ...], BeforeValidator(_listed), AfterValidator(lambda v: tuple(sorted(v)))] = ()
    """The names of the layers to adapt. Unset, every linear layer but the head."""


class OptimizerConfig(Section):
    """The length of training, its batches, and AdamW."""

    lr: Positive = 1e-6
    """The peak learning rate. SFT wants more than the default, such as 1e-4 with LoRA."""
    batch_size: Count = 256
    """Prompts in a step."""
    max_steps: Count | None = None
    """The number of steps. Unset, it follows from the epochs."""
    epochs: Count | None = None
    """Shuffled passes over all the rows. Unset, the curriculum's phases decide the length."""
    schedule: Annotated[Literal["constant", "linear", "cosine"], AnyCase] = "constant"
    """How the learning rate decays after its warm-up."""
    warmup_steps: Whole = 0
    """Steps over which the learning rate rises linearly."""
    warmup_ratio: Annotated[Share, Field(lt=1)] = 0.0
    """The same as a fraction of the steps."""
    min_lr_ratio: Share = 0.0
    """The fraction of `lr` at which a decay ends."""
    weight_decay: NonNegative = 0.01
    """AdamW's weight decay."""
    beta1: Annotated[Share, Field(lt=1)] = 0.9
    """The decay of AdamW's mean of the gradients."""
    beta2: Annotated[Share, Field(lt=1)] = 0.999
    """The decay of AdamW's mean of their squares."""
    max_grad_norm: Positive | None = 1.0
    """The norm to which the gradient is clipped. Null turns clipping off."""

    @model_validator(mode="after")
    def _one_warmup(self) -> Self:
        if self.warmup_steps and self.warmup_ratio:
            raise ValueError("set train.warmup_steps or train.warmup_ratio, not both")
        return self


class TrainConfig(OptimizerConfig):
    """The `train` section. A warm start has its own length, batch and optimiser, in `warm_start.train`."""

    freeze_vision: bool = False
    """Whether to leave the vision tower and its projection as they are."""
    micro_batch_tokens: Annotated[Count | None, AUTO_IS_UNSET] = None
    """Packed tokens in one forward pass. Unset, as many as a GPU has room for. It changes results only by rounding."""
    gradient_checkpointing: Annotated[bool | None, AUTO_IS_UNSET] = None
    """Whether to compute activations again in the backward pass. Unset, it is on where a GPU lacks the memory."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], BeforeValidator(_precision)] = "auto"
    """The type of the arithmetic. Trained weights and optimisers are float32 with either."""


class WarmStartConfig(Section):
    """An SFT stage before RL. Setting any key turns it on, unless the name is `none`."""

    name: Annotated[Literal["sft", "none"] | None, AnyCase] = None
    """`sft` turns the warm start on with no other key, and `none` turns it off whatever else is set."""
    train: OptimizerConfig = OptimizerConfig()
    """As the trial's `train`, from which it inherits none of these."""
    lora: LoraSettings = LoraSettings()
    """As the trial's `lora`. The adapter is merged before RL begins."""
    curriculum: CurriculumConfig = CurriculumConfig()
    """As the trial's `curriculum`."""
    train_levels: Levels | None = None
    """The levels that it trains on. Unset, the trial's."""
    train_size: SetSize | None = None
    """Its problems a level. Unset, the trial's."""
    seed: Whole | None = None
    """Its seed. Unset, the trial's; set it to give all seeds one warm start."""


class ExtensionConfig(Section):
    """More steps after a run's end, with its curriculum and switch point left where they were."""

    steps: Count
    """The new total of steps."""
    lr: Positive
    """The constant learning rate of the new steps."""


class RolloutConfig(Section):
    """How responses are sampled in RL."""

    max_tokens: Count = 2000
    """The longest response. One also ends with the model's context."""
    temperature: NonNegative = 1.0
    """The sampling temperature."""
    top_p: TopP = 1.0
    """Tokens are drawn from the likeliest that hold this fraction of the probability."""
    engine: Annotated[str, AnyCase, AfterValidator(_engine)] = "auto"
    """What samples responses, in evaluation too. `auto` is vLLM on GPUs if it is installed, and else `torch`."""
    cache_gb: Annotated[Positive | None, AUTO_IS_UNSET] = None
    """The size of each engine's KV cache. Unset, it takes the GPU memory that the job has to spare."""


class EvalConfig(Section):
    """When and how a trial is evaluated. None of this is in its id."""

    every: Annotated[Count | Literal["epoch"] | None, AnyCase] = None
    """Steps between evaluations, or `epoch`. The start and the end are always evaluated."""
    benchmarks: Annotated[tuple[BenchmarkSettings, ...], BeforeValidator(_listed)] = ()
    """Published test sets, other tasks and files, beside the data set's own evaluation."""
    max_tokens: Count | None = None
    """The longest response. Unset, `rollout.max_tokens`."""
    temperature: NonNegative = 0.0
    """The sampling temperature. 0 is greedy."""
    top_p: TopP = 1.0
    """Tokens are drawn from the likeliest that hold this fraction of the probability."""
    samples: Count = 1
    """Responses to each problem, k. Accuracy is then avg@k, beside pass@k."""
    max_pixels: Annotated[Count | Literal["model"] | None, AnyCase] = None
    """The pixel budget of evaluated images, or `model` for the model's own. Unset, `prompt.max_pixels`."""


class CheckpointConfig(Section):
    """How often an unfinished trial is saved."""

    every: Annotated[Count | Duration, Field(union_mode="left_to_right")] = "10m"
    """Steps between checkpoints, or a duration such as `10m`, which is stretched to 20 times what one takes."""
    keep: Count = 2
    """How many checkpoints an unfinished trial keeps."""
    final: Annotated[Literal["all", "weights"], AnyCase] = "all"
    """What a finished trial keeps. With `weights` it has no optimiser, so `extend` must train it again."""


Offloaded = Literal["optimizer", "reference"]
FastPath = Literal[
    "varlen_attention", "flex_attention", "compile", "fused_logprobs", "fused_blocks", "cuda_ipc", "nccl_sync", "sleep"
]


class ResourcesConfig(Section):
    """What each of a trial's jobs takes of the cluster. What is unset is sized from its estimated memory."""

    workers: Annotated[Count | None, AUTO_IS_UNSET] = None
    """FSDP ranks."""
    rollout_workers: Whole = 0
    """Engines with a GPU each. With 0, each rank has an engine beside it."""
    cpus: Annotated[Count | None, AUTO_IS_UNSET] = None
    """Cores for the whole job."""
    gpus: Annotated[NonNegative | None, BeforeValidator(_fraction), AUTO_IS_UNSET] = None
    """GPUs for the whole job: 0, 1/8, 1/4, 1/2, or one for each worker of both kinds."""
    offload: Annotated[tuple[Annotated[Offloaded, AnyCase], ...] | None, BeforeValidator(_listed), AUTO_IS_UNSET] = None
    """What waits in host memory between its uses: `optimizer`, `reference`. Unset, what it takes to fit the GPUs."""
    turn_off: Annotated[tuple[Annotated[FastPath, AnyCase], ...], BeforeValidator(_listed)] = ()
    """The fast paths that are not to be used. Each has a plain one whose results differ only by rounding."""
    retries: Whole = 3
    """How often a job is tried again after crashes with no new checkpoint between them."""
    stall_timeout: Duration = "30m"
    """A job that makes no token or micro-batch and saves no tensor for this long has hung, and is ended."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        ranks = self.workers or max(1, int(self.gpus or 0) - self.rollout_workers)
        processes = ranks + self.rollout_workers
        if self.gpus and processes > 1 and self.gpus != processes:
            raise ValueError(
                f"resources.gpus counts the whole job, and each of its {processes} workers "
                f"takes a whole GPU: set it to {processes}, 0 or auto"
            )
        if self.gpus and processes == 1 and self.gpus not in (*GPU_SHARES, 1):
            raise ValueError("resources.gpus of a job with one worker must be 0, 1/8, 1/4, 1/2, 1 or auto")
        if self.cpus and self.cpus < ranks:
            raise ValueError(f"resources.cpus counts the whole job, so {ranks} workers need at least {ranks}")
        return self


class TrialConfig(Section):
    """All the settings of one trial."""

    model: ModelConfig
    dataset: DatasetSettings = DatasetSettings()
    prompt: PromptConfig = PromptConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    algorithm: AlgorithmConfig = AlgorithmConfig()
    capo: CapoConfig = CapoConfig()
    lora: LoraSettings = LoraSettings()
    warm_start: WarmStartConfig = WarmStartConfig()
    train: TrainConfig = TrainConfig()
    extend: tuple[ExtensionConfig, ...] = ()
    """What `curricle extend` has added."""
    rollout: RolloutConfig = RolloutConfig()
    seed: Whole = 0
    """The seed of the order of problems, of rollouts and of LoRA's initial weights."""
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    resources: ResourcesConfig = ResourcesConfig()
    label: Text | None = None
    """The name of the trial's method in tables. Under `grid`, it may map each name to that method's settings."""
