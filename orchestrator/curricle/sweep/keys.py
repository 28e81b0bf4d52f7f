"""Settings as dotted keys, each checked and put in its one spelling where it is written."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from curricle.sweep.dialects import translate
from curricle.sweep.habits import several, spelled
from curricle_datasets.core.errors import InputError, sentences, suggest
from curricle_datasets.core.section import Section
from curricle_datasets.settings import BenchmarkSettings
from curricle_trainers.settings import TrialConfig
from curricle_trainers.trial.identity import outside_id

Flat = dict[str, Any]
S = TypeVar("S", bound=Section)


def _walk(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo | None]]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield prefix + name, None
            yield from _walk(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


LEAVES = {key: field for key, field in _walk(TrialConfig) if field}
SECTIONS = [key for key, field in _walk(TrialConfig) if not field]
FREE_FORM = tuple(key for key, field in LEAVES.items() if field.default_factory is dict)
"""Mappings whose keys are the user's."""


def flatten(settings: Mapping[Any, Any], place: str, prefix: str = "") -> Flat:
    """Returns nested or dotted settings by dotted key. `place` says where they are written, for errors."""
    flat: Flat = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (key in SECTIONS or key in FREE_FORM):
            found = flatten(value, place, f"{key}.")
        elif key in LEAVES or key.rpartition(".")[0] in FREE_FORM:
            found = {key: value}
        elif key not in SECTIONS:
            raise InputError(f"{place}: unknown key {key!r}. {advise(key, value)}")
        elif value is None:  # elsewhere than in base, it must undo what base has set
            found = {leaf: default(leaf) for leaf in LEAVES if leaf.startswith(f"{key}.") and place != "base"}
        elif f"{key}.name" in LEAVES:
            found = {f"{key}.name": value}
        else:
            example = next(leaf for leaf in LEAVES if leaf.startswith(f"{key}."))
            raise InputError(f"{place}: {key} is a section, so it needs keys, such as {example}")
        if twice := flat.keys() & found.keys():
            raise InputError(f"{place}: {twice.pop()} is set twice")
        flat |= found
    return flat


def advise(key: str, value: object = None) -> str:
    """Returns what to write for an unknown key: the setting that was meant, or else those that could stand there."""
    section, _, name = key.lower().rpartition(".")
    if section == "dataset" and name in ("split", "config", "subset", "revision"):
        return "Write it in dataset.path, as in owner/name:config:split@revision"
    namesakes = [known for known in LEAVES if f".{known}".endswith(f".{name}")]
    if near := translated(key, value) or suggest(key, (own for own in (*LEAVES, *SECTIONS) if own != section)):
        return near
    if namesakes:
        own = [known for known in namesakes if not known.startswith("warm_start.")] or namesakes
        return f"Did you mean {' or '.join(map(repr, own))}?"
    while section and section not in SECTIONS:
        section = section.rpartition(".")[0]
    names = [known.rpartition(".")[2] for known in (*SECTIONS, *LEAVES) if known.rpartition(".")[0] == section]
    return f"{f'The keys of {section}' if section else 'The settings'} are {', '.join(names)}"


def translated(key: str, value: object) -> str:
    """Returns a sentence on the first setting of verl or TRL in a key and what is nested under it, or ""."""
    nested = value.items() if isinstance(value, Mapping) else ()
    return translate(key) or next(filter(None, (translated(f"{key}.{name}", own) for name, own in nested)), "")


def can_be_axis(key: str) -> bool:
    """Returns whether a setting changes the weights, so that a grid can compare its values."""
    return not outside_id(f"{key}." if key in SECTIONS else key) or key == "dataset.path"


def accepts(key: str, values: list[Any]) -> bool:
    """Returns whether a setting, or a section, would take each of some values."""
    try:
        return all(read({key: value}, "") is not None for value in values)
    except InputError:
        return False


def read(settings: object, place: str) -> Flat:
    """Returns settings by dotted key, with every value checked and in its one spelling."""
    if not isinstance(settings, Mapping):
        raise InputError(f"{place}: expected keys and values, not {settings!r}")
    return {key: canonical(key, value, place) for key, value in flatten(settings, place).items()}


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = LEAVES[key]
    annotation: Any = Annotated[field.annotation, field]
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True))


def canonical(key: str, value: object, place: str) -> Any:
    """Returns a setting's value as it is in a trial's JSON. Raises InputError if it is not allowed."""
    if key not in LEAVES:
        return value
    try:
        return _adapter(key).dump_python(_adapter(key).validate_python(value), mode="json")
    except ValidationError as error:
        reason = f"{place}: {key} cannot be {value!r}: {explain(error).removesuffix('.')}"
        raise InputError(sentences(reason if reason.endswith("?") else f"{reason}.", _remedy(key, value))) from None


def _remedy(key: str, value: object) -> str:
    """Returns what to write in place of a refused value, such as how to sweep one that looks like several."""
    if key == "dataset.grader" and isinstance(value, str) and not several(value):
        return "A reward of your own needs `@curricle.reward(NAME)` above it, and its file in `plugins`."
    if key == "algorithm.kl_estimator" and value in ("low_var_kl", "kl", "mse"):
        return "verl's kl, mse and low_var_kl are k1, k2 and k3."
    values = value if isinstance(value, list) else several(value)
    if not values or not accepts(key, values):
        return ""
    if not can_be_axis(key):
        return "It takes one value, since it does not change what is trained."
    return f"To try several values, make it an axis: under `grid`, {key.removesuffix('.name')}: {spelled(values)}"


def read_section(kind: type[S], settings: object, place: str) -> S:
    """Returns a checked part of the sweep file that is not a trial's settings."""
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        key = ".".join(map(str, [place, *error.errors()[0]["loc"][:1]]))
        raise InputError(f"{key}: {explain(error, kind)}") from None


def explain(error: ValidationError, section: type[Section] = BenchmarkSettings) -> str:
    """Returns pydantic's reasons as one phrase for the user."""
    reasons = []
    for problem in error.errors():
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if problem["type"] == "extra_forbidden":
            word = str(problem["loc"][-1])
            reason = sentences(f"unknown key {word!r}.", suggest(word, section.model_fields))
        reasons.append(reason)
    return ", or ".join(dict.fromkeys(reasons))


def nest(flat: Flat) -> dict[str, Any]:
    """Returns dotted settings as nested ones."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = dict(value) if isinstance(value, dict) else value
    return nested


def lookup(config: Mapping[str, Any], key: str) -> Any:
    """Returns a dotted key's value in nested settings, or its default if they are older than the key."""
    value: Any = config
    for name in key.split("."):
        if name not in value:
            return default(key)
        value = value[name]
    return value


@cache
def default(key: str) -> Any:
    """Returns a setting's default as JSON, or None if it has none."""
    if key not in LEAVES or LEAVES[key].is_required():
        return None
    return _adapter(key).dump_python(LEAVES[key].get_default(call_default_factory=True), mode="json")


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored trial's settings, with the defaults of those that are newer than its record."""
    return _filled(config, _defaults())


@cache
def _defaults() -> dict[str, Any]:
    return nest({key: default(key) for key in LEAVES})


def _filled(stored: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    filled = defaults | dict(stored)
    for name, section in defaults.items():
        if isinstance(section, dict):
            filled[name] = _filled(filled[name], section)
    return filled
