"""The base of curricula that give each level a weight, which may change at every step."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_trainers.curricula.base import Choice, Sampler, SamplerInputs
from curricle_trainers.curricula.draws import choices, nth


class WeightedSampler(Sampler):
    """Draws each prompt's level independently, by weight. A level goes through all its problems before any repeats."""

    def __init__(self, inputs: SamplerInputs) -> None:
        super().__init__(inputs)
        self.levels = list(inputs.rows)
        self._taken = dict.fromkeys(self.levels, 0)

    @abstractmethod
    def weights(self, step: int) -> Mapping[int, float]:
        """Returns the weight of each level at a step. They need not add up to 1."""

    def progress(self, step: int) -> float:
        """Returns the fraction of the run that is over. It stays at 1 through an extension."""
        return min(1.0, step / self.inputs.schedule.ends[0])

    def batch(self, step: int, round: int = 0) -> list[int]:
        inputs, weights = self.inputs, self.weights(step)
        _, positions = inputs.schedule.positions(step)
        batch = []
        for drawn in choices(
            [weights.get(level, 0) for level in self.levels], len(positions), inputs.seed, step, round
        ):
            level = self.levels[drawn]
            batch.append(nth(inputs.rows[level], self._taken[level], inputs.seed, "weighted", level))
            self._taken[level] += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"taken": list(self._taken.values())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The first release's checkpoints lack it.
        self._taken.update(zip(self.levels, state.get("taken", ()), strict=False))


def probabilities(choice: Choice, levels: Collection[int], who: str) -> dict[int, float]:
    """Returns the probability of each level that a curriculum chose, in order. A repeated level weighs more.

    Raises InputError, naming `who`, for a choice that cannot be drawn from.
    """
    try:
        counted = choice if isinstance(choice, Mapping) else Counter(choice)
        weights = {level: float(weight) for level, weight in counted.items()}
    except (TypeError, ValueError):
        raise InputError(f"{who} must return levels or {{level: weight}}, not {choice!r:.80}") from None
    if not all(0 <= weight < math.inf for weight in weights.values()):
        raise InputError(f"{who} gave the weights {weights}; each must be a finite number, 0 or more")
    chosen = [level for level, weight in weights.items() if weight]
    if not chosen or not set(chosen) <= set(levels):
        raise InputError(f"{who} chose {tuple(chosen)}; the training levels are {tuple(levels)}")
    total = math.fsum(weights.values())
    return {level: weights[level] / total for level in levels if level in chosen}
