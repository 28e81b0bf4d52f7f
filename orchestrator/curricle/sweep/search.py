"""The sections `search`, which draws settings at random, and `halving`, which stops the worse trials early."""

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from curricle.sweep.keys import Flat, flatten, read, read_section
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.core.section import AnyCase, Count, Section, Share, Text, Whole
from curricle_datasets.settings import SetSize
from curricle_trainers.trial.evaluations import EvalSpec, validation
from curricle_trainers.trial.sources import Sources
from curricle_trainers.trial.spec import TrialSpec

RANGES = ("uniform", "log_uniform", "int_uniform")


def _keys(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(flatten(dict.fromkeys(names, ""), "halving.within"))


AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Search(Section):
    """The `search` section: how many points to draw, and from which ranges."""

    trials: Count
    """The number of draws."""
    seed: Whole = 0
    """The seed of the draws."""
    space: Annotated[dict[str, Any], Field(min_length=1)]
    """For each dotted setting, a list of choices, or `uniform`, `log_uniform` or `int_uniform` with [low, high]."""


class Halving(Section):
    """The `halving` section: at each step in `rungs`, the fraction `keep` of the trials goes on."""

    rungs: Annotated[tuple[Count, ...], AS_LIST, Field(min_length=1), AfterValidator(lambda v: tuple(sorted(set(v))))]
    """The steps at which trials are compared."""
    keep: Annotated[Share, Field(gt=0, lt=1)] = 0.5
    """The fraction of the trials that goes on at each rung."""
    metric: Annotated[Literal["accuracy", "reward"], AnyCase] = "accuracy"
    """What ranks the trials, on validation problems that are never a result."""
    within: Annotated[tuple[str, ...], AS_LIST, AfterValidator(_keys)] = ("model.name",)
    """The settings in which trials must agree to be compared."""
    size: SetSize = 64
    """Validation problems at each training level."""
    path: Text | None = None
    """A file of validation problems, which data that is not generated needs."""
    max_tokens: Count = 2000
    """The longest validation response. Unset, the largest `rollout.max_tokens` of the sweep."""

    def evaluation(self, spec: TrialSpec, sources: Sources) -> EvalSpec:
        """Returns a trial's validation. It ignores `eval`, so changing how results are measured reopens no decision."""
        return validation(spec.config, spec.prompt, sources, self.size, self.path, self.max_tokens)


def read_search(section: object, most: int) -> list[Flat]:
    """Returns the points that a search draws.

    Draw i of a key depends only on the seed, the key and i, so a wider search keeps its trials.
    """
    search = read_section(Search, section, "search")
    if search.trials > most:
        raise InputError(f"search.trials: with this grid, more than {most:,} is over the limit on trials")
    return [
        read(
            {
                key: _draw(key, spec, derive_seed("search", search.seed, key, i) / 2**63)
                for key, spec in search.space.items()
            },
            "search.space",
        )
        for i in range(search.trials)
    ]


def _draw(key: str, spec: object, uniform: float) -> object:
    if isinstance(spec, list) and spec:
        return spec[int(uniform * len(spec))]
    match list(spec.items()) if isinstance(spec, dict) else None:
        case [(kind, [int() | float() as low, int() | float() as high])] if kind in RANGES and low < high < math.inf:
            if kind == "int_uniform":
                return math.floor(low + uniform * (high - low + 1))
            if kind == "uniform":
                return float(f"{low + uniform * (high - low):.3g}")
            if low > 0:
                return float(f"{low * (high / low) ** uniform:.3g}")
    raise InputError(
        f"search.space: {key} needs a list of choices, or one of {', '.join(RANGES)} with [low, high], "
        "such as {log_uniform: [1e-6, 1e-4]}"
    )
