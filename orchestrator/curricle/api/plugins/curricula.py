"""A plugin's curriculum: a function of the phase or the step, or a class that learns from rewards."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import cloudpickle

from curricle.sweep import cells
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.options import Options
from curricle_trainers.curricula.base import CURRICULA, CurriculumSpec, Feedback, SamplerInputs
from curricle_trainers.curricula.levels import LevelSampler
from curricle_trainers.curricula.weighted import WeightedSampler, probabilities
from curricle_trainers.runtime import TrainingError

Curriculum = TypeVar("Curriculum", bound=Callable[..., Any])


def curriculum(name: str) -> Callable[[Curriculum], Curriculum]:
    """Returns a decorator that registers a function or a class as the curriculum `name`.

    A function takes `(levels, phase)`, where the phase runs from 1 to `len(levels)`, and may also name `step` (from
    0) and `steps`. It returns the levels to draw from evenly, or `{level: weight}`.

    A class is made with `(levels)`. Its method `weights(step, steps)` returns the same, and any method
    `observe(feedback)` gets each step's `Feedback` and may return metrics to log. Its attributes are saved with every
    checkpoint.

    The further parameters of either are set by `curriculum.options`.
    """

    def register(plugin: Curriculum) -> Curriculum:
        spec = _of_class(name, plugin) if inspect.isclass(plugin) else _of_function(name, plugin)
        cells.register(CURRICULA, name, spec, plugin)
        return plugin

    return register


def _of_function(name: str, rule: Callable[..., Any]) -> CurriculumSpec:
    # With a default, such a parameter is an option of the plugin's own.
    further = Options.of(rule, 2).parameters
    timing = [p.name for p in further if p.name in ("step", "steps") and p.default is p.empty]
    options = Options.of(rule, 2, timing)
    if not timing:  # the plan then knows every phase's levels, so trials that begin alike share those steps
        return CurriculumSpec(LevelSampler, rule, options=options)
    sampler = partial(_FunctionSampler, name, rule, timing)
    return CurriculumSpec(sampler, order=f"plugin {name}", options=options, follows_length=True, follows_phase=True)


def _of_class(name: str, kind: type) -> CurriculumSpec:
    if not hasattr(kind, "weights"):
        raise InputError(f"the class of curriculum {name} needs a method weights(step, steps)")
    if not inspect.signature(kind).parameters:
        raise InputError(f"the class of curriculum {name} needs a method __init__(self, levels)")
    return CurriculumSpec(
        partial(_ClassSampler, name, kind),
        order=f"plugin {name}",
        options=Options.of(kind, 1),
        needs_rewards=hasattr(kind, "observe"),
        follows_length=True,
    )


class _FunctionSampler(WeightedSampler):
    """Asks a plugin's function for the weights of each step."""

    def __init__(
        self, name: str, rule: Callable[..., Any], timing: list[str], inputs: SamplerInputs, /, **options: Any
    ) -> None:
        super().__init__(inputs)
        self._name, self._rule, self._timing = name, partial(rule, **options), timing

    def weights(self, step: int) -> Mapping[int, float]:
        schedule = self.inputs.schedule
        known = {"step": step, "steps": schedule.ends[0]}
        choice = self._rule(tuple(self.levels), schedule.phase(step), **{key: known[key] for key in self._timing})
        return probabilities(choice, self.levels, f"curriculum {self._name} at step {step}")


class _ClassSampler(WeightedSampler):
    """Holds an instance of a plugin's class, whose attributes are its state."""

    def __init__(self, name: str, kind: type, inputs: SamplerInputs, /, **options: Any) -> None:
        super().__init__(inputs)
        self._name, self._plugin = name, kind(tuple(self.levels), **options)
        self._latest: tuple[int, Mapping[int, float]] | None = None

    def weights(self, step: int) -> Mapping[int, float]:
        if self._latest is None or self._latest[0] != step:  # once a step, however many rounds are drawn
            choice = self._plugin.weights(step, self.inputs.schedule.ends[0])
            self._latest = step, probabilities(choice, self.levels, f"curriculum {self._name} at step {step}")
        return self._latest[1]

    def observe(self, feedback: Feedback) -> dict[str, float]:
        metrics = self._plugin.observe(feedback) if hasattr(self._plugin, "observe") else None
        try:
            return {f"curriculum/{key}": float(value) for key, value in (metrics or {}).items()}
        except (AttributeError, TypeError, ValueError):
            raise TrainingError(f"curriculum {self._name}: observe may return only {{name: number}}") from None

    def state_dict(self) -> dict[str, Any]:
        try:
            return super().state_dict() | {"plugin": cloudpickle.dumps(self._plugin)}
        except Exception as error:  # pickling runs the objects' own code
            raise TrainingError(f"curriculum {self._name}: its attributes cannot be saved ({error})") from error

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._plugin = cloudpickle.loads(state["plugin"])
