"""Every setting of a trial. docs/settings.md describes each one."""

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
    """`90s`, `10m`, `1.5h`, `1h30m` or `2d`, in seconds."""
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
    name: Text
    revision: Annotated[Text | None, BeforeValidator(_quoted)] = None


class PromptConfig(Section):
    template: Text | None = None
    system: str | None = None
    prefill: str | None = None
    chat: Annotated[bool | None, AUTO_IS_UNSET] = None
    one_shot: Annotated[bool | None, AUTO_IS_UNSET] = None
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    max_pixels: Count | None = None
    coordinates: Annotated[Coordinates | None, AnyCase, AUTO_IS_UNSET] = None

    @model_validator(mode="after")
    def _has_problem(self) -> Self:
        if self.template and "{problem}" not in self.template:
            raise ValueError("prompt.template must contain {problem}")
        return self


class CapoConfig(Section):
    switch: Share = 0.0
    switch_step: Whole | None = None
    ramp: Share = 0.0
    mask: Annotated[Literal["trajectory", "token"], AnyCase] = "trajectory"

    @model_validator(mode="after")
    def _one_switch(self) -> Self:
        if self.switch and self.switch_step is not None:
            raise ValueError("set capo.switch or capo.switch_step, not both")
        return self


class LoraSettings(Section):
    rank: Annotated[Whole, Field(le=4096)] = 0
    alpha: Positive | None = None
    targets: Annotated[tuple[Text, ...], BeforeValidator(_listed), AfterValidator(lambda v: tuple(sorted(v)))] = ()


class OptimizerConfig(Section):
    lr: Positive = 1e-6
    batch_size: Count = 256
    max_steps: Count | None = None
    epochs: Count | None = None
    schedule: Annotated[Literal["constant", "linear", "cosine"], AnyCase] = "constant"
    warmup_steps: Whole = 0
    warmup_ratio: Annotated[Share, Field(lt=1)] = 0.0
    min_lr_ratio: Share = 0.0
    weight_decay: NonNegative = 0.01
    beta1: Annotated[Share, Field(lt=1)] = 0.9
    beta2: Annotated[Share, Field(lt=1)] = 0.999
    max_grad_norm: Positive | None = 1.0

    @model_validator(mode="after")
    def _one_warmup(self) -> Self:
        if self.warmup_steps and self.warmup_ratio:
            raise ValueError("set train.warmup_steps or train.warmup_ratio, not both")
        return self


class TrainConfig(OptimizerConfig):
    """Adds what a warm start inherits. All but the first change a step's result by rounding at most."""

    freeze_vision: bool = False
    micro_batch_tokens: Annotated[Count | None, AUTO_IS_UNSET] = None
    gradient_checkpointing: Annotated[bool | None, AUTO_IS_UNSET] = None
    precision: Annotated[Literal["auto", "float32", "bfloat16"], BeforeValidator(_precision)] = "auto"


class WarmStartConfig(Section):
    """An SFT stage before RL. Setting any key turns it on, unless the name is `none`."""

    name: Annotated[Literal["sft", "none"] | None, AnyCase] = None
    train: OptimizerConfig = OptimizerConfig()
    lora: LoraSettings = LoraSettings()
    curriculum: CurriculumConfig = CurriculumConfig()
    train_levels: Levels | None = None
    train_size: SetSize | None = None
    seed: Whole | None = None


class ExtensionConfig(Section):
    """More steps after a run's end, with its curriculum and switch point left where they were."""

    steps: Count
    """The new total."""
    lr: Positive


class RolloutConfig(Section):
    max_tokens: Count = 2000
    temperature: NonNegative = 1.0
    top_p: TopP = 1.0
    engine: Annotated[str, AnyCase, AfterValidator(_engine)] = "auto"
    cache_gb: Annotated[Positive | None, AUTO_IS_UNSET] = None


class EvalConfig(Section):
    every: Annotated[Count | Literal["epoch"] | None, AnyCase] = None
    benchmarks: Annotated[tuple[BenchmarkSettings, ...], BeforeValidator(_listed)] = ()
    max_tokens: Count | None = None
    temperature: NonNegative = 0.0
    top_p: TopP = 1.0
    samples: Count = 1
    max_pixels: Annotated[Count | Literal["model"] | None, AnyCase] = None


class CheckpointConfig(Section):
    every: Annotated[Count | Duration, Field(union_mode="left_to_right")] = "10m"
    keep: Count = 2


class ResourcesConfig(Section):
    """`cpus` and `gpus` are those of the whole job."""

    workers: Annotated[Count | None, AUTO_IS_UNSET] = None
    rollout_workers: Whole = 0
    cpus: Annotated[Count | None, AUTO_IS_UNSET] = None
    gpus: Annotated[NonNegative | None, BeforeValidator(_fraction), AUTO_IS_UNSET] = None
    retries: Whole = 3
    stall_timeout: Duration = "30m"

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
    """One trial."""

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
    rollout: RolloutConfig = RolloutConfig()
    seed: Whole = 0
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    resources: ResourcesConfig = ResourcesConfig()
    label: Text | None = None
