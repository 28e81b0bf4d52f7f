"""The sizes of a job's batches. Planning reads no tokenizer and no response, so what is not measured is assumed."""

from curricle.scheduling.step_time import Batch
from curricle_datasets.catalog import open_dataset
from curricle_datasets.settings import DatasetSettings
from curricle_datasets.tasks.base import GeneratedTask
from curricle_trainers.models.dimensions import ModelDims
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.normalize import is_rl
from curricle_trainers.trial.spec import TrialSpec

FILLS = (0.125, 0.5, 1.0)
"""The fractions of their limit that responses are taken to average: for the low end, the forecast and the high end."""
PROMPT = 400
"""The tokens of text assumed in a prompt."""
TARGET_LIMIT = 1024
"""What stands for the limit of an SFT target, which has none."""
PROBLEMS = 1000
"""The problems assumed in a file or a published benchmark."""


def training_batch(spec: TrialSpec, dims: ModelDims, fill: float, measured: float | None) -> Batch:
    """Returns a trial's mean step, with responses of the `measured` length or else `fill` of their limit."""
    config, schedule = spec.config, spec.schedule
    group, limit = (config.algorithm.group_size, config.rollout.max_tokens) if is_rl(config) else (1, TARGET_LIMIT)
    text = min(PROMPT, config.dataset.max_prompt_tokens or PROMPT)
    images = spec.trains_vision or config.train.freeze_vision
    image = dims.tower.tokens(config.prompt.max_pixels) if dims.tower and images else 0
    return _batch(schedule.epoch_size / schedule.steps_per_epoch, group, text + image, measured or fill * limit, limit)


def evaluation_batch(
    spec: TrialSpec, evaluation: EvalSpec, fill: float, measured: tuple[int, float | None] | None
) -> Batch:
    """Returns an evaluation's sequences. `measured` are its problems and mean response when it was last made."""
    problems, response = measured or (_problems(spec, evaluation), None)
    limit = evaluation.max_tokens if evaluation.graded else TARGET_LIMIT
    return _batch(problems, evaluation.samples, PROMPT, response or fill * limit, limit)


def _batch(prompts: float, group: int, prompt: int, response: float, limit: int) -> Batch:
    return Batch(prompts, group, prompt, response, max(response, min(limit, 4 * response)))


def _problems(spec: TrialSpec, evaluation: EvalSpec) -> int:
    source = evaluation.source
    if evaluation.split == "train":
        return spec.schedule.epoch_size * (1 if spec.config.train.epochs else len(spec.train_levels))
    if not isinstance(source, DatasetSettings):
        return source.size * len(source.levels or (0,)) if source.size else PROBLEMS
    if source.path or source.eval_path:
        return source.eval_size * len(source.eval_levels or (0,)) if source.eval_size else PROBLEMS
    return (source.eval_size or GeneratedTask.eval_size) * len(source.eval_levels or open_dataset(source).eval_levels)
