"""A JSON Schema of sweep files, with which editors complete keys, explain them and mark unknown ones.

Values are described and not restricted, since a file may spell one in many ways: `20%`, `1-5`, `${vars.lr}`.
"""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from curricle.sweep.document import TOP_LEVEL
from curricle.sweep.search import Halving, Search
from curricle_datasets.core.section import Section
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.settings import BenchmarkSettings, DatasetSettings
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.algorithms.base import POLICY_LOSSES
from curricle_trainers.algorithms.settings import AlgorithmConfig
from curricle_trainers.curricula.base import CURRICULA
from curricle_trainers.curricula.settings import CurriculumConfig
from curricle_trainers.engines.base import ENGINES
from curricle_trainers.settings import RolloutConfig, TrialConfig

Schema = dict[str, Any]

TITLE = "A Curricle sweep"
REGISTRIES: dict[tuple[type[Section], str], Any] = {
    (AlgorithmConfig, "name"): ALGORITHMS,
    (AlgorithmConfig, "loss"): POLICY_LOSSES,
    (BenchmarkSettings, "name"): BENCHMARKS,
    (CurriculumConfig, "name"): CURRICULA,
    (DatasetSettings, "name"): TASKS,
    (DatasetSettings, "grader"): GRADERS,
    (RolloutConfig, "engine"): ENGINES,
}
"""The settings that name an entry of a registry."""


def sweep_schema() -> Schema:
    """Returns the schema."""
    settings, axes = {"$ref": "#/definitions/settings"}, {"$ref": "#/definitions/axes"}
    rule = _closed({"when": axes, "set": settings}) | {"required": ["when", "set"]}
    parts: dict[str, Schema] = {
        "base": settings,
        "grid": _one_or_more(axes),
        "rules": _one_or_more(rule),
        "exclude": _one_or_more(axes),
        "search": _section(Search),
        "halving": _section(Halving),
    }
    top = {key: {"description": meaning, "allOf": [parts.get(key, {})]} for key, meaning in TOP_LEVEL.items()}
    base, grid = _section(TrialConfig), _section(TrialConfig, listed=True)
    base["properties"] |= {key: {"description": TOP_LEVEL["tracking"]} for key in ("tracking", "tracking.uri")}
    grid["properties"]["label"]["additionalProperties"] = settings
    return _closed(top) | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": TITLE,
        "type": "object",
        "patternProperties": {f"^(x-|({'|'.join(TOP_LEVEL)})\\.)": {}},
        "definitions": {"settings": base, "axes": grid},
    }


def section_in(field: FieldInfo) -> type[Section] | None:
    """Returns the section that a field holds, alone or in a list."""
    return next((own for own in _within(field.annotation) if isinstance(own, type) and issubclass(own, Section)), None)


def meaning(field: FieldInfo) -> str:
    """Returns a field's description, or else that of its section."""
    return " ".join((field.description or section_in(field).__doc__ or "").split())


def choices(section: type[Section], name: str) -> list[Any]:
    """Returns the built-in values of a setting that takes a keyword."""
    if registry := REGISTRIES.get((section, name)):
        return sorted(name for name, version in registry.versions.items() if isinstance(version, int))
    literals = (own for own in _within(section.model_fields[name].annotation) if get_origin(own) is Literal)
    return [value for own in literals for value in get_args(own)]


def default_of(field: FieldInfo) -> Any:
    """Returns a field's default as JSON, or None if it has none."""
    return None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _within(argument)


def _closed(properties: Schema) -> Schema:
    return {"properties": properties, "additionalProperties": False}


def _one_or_more(schema: Schema) -> Schema:
    """Keywords about objects say nothing of lists, and `items` nothing of objects."""
    return {"allOf": [schema], "items": schema} if "$ref" in schema else schema | {"items": schema}


def _section(section: type[Section], listed: bool = False) -> Schema:
    """Returns the schema of a section, with its keys both nested and dotted. With `listed`, any may hold a list."""
    properties: Schema = {}
    open_keys: Schema = {}
    for name, field in section.model_fields.items():
        inner = section_in(field)
        own = _section(inner, listed) if inner else {"default": default_of(field)}
        examples = choices(inner, "name") if inner and "name" in inner.model_fields else choices(section, name)
        own |= {"examples": examples or [True, False]} if examples or field.annotation is bool else {}
        if inner is field.annotation:
            properties |= {f"{name}.{key}": value for key, value in own["properties"].items()}
            open_keys |= {f"^{name}\\.{pattern[1:]}": {} for pattern in own["patternProperties"]}
        elif field.default_factory is dict:
            open_keys[f"^{name}\\."] = {}
        if inner and (listed or inner is not field.annotation):
            own["items"] = _section(inner)
        elif listed and "examples" in own:
            own["items"] = {"examples": own["examples"]}
        properties[name] = {"description": meaning(field)} | own
    return _closed(properties) | {"patternProperties": open_keys}
