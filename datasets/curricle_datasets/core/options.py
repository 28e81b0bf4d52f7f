"""The `options` of a task, reward, curriculum or algorithm: the further parameters of its function or class."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from curricle_datasets.core.errors import InputError, sentences, suggest


@dataclass(frozen=True)
class Options:
    """The options that something takes, with their types and defaults."""

    parameters: tuple[inspect.Parameter, ...] = ()
    takes_any: bool = False
    """It has `**options`, so no name is unknown."""

    @classmethod
    def of(cls, function: Callable[..., object], skip: int, provided: Collection[str] = ()) -> Self:
        """Returns the parameters after the first `skip`, less those that Curricle itself passes by name."""
        further = list(inspect.signature(function, eval_str=True).parameters.values())[skip:]
        named = (p for p in further if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in provided)
        return cls(tuple(named), any(p.kind is p.VAR_KEYWORD for p in further))

    def __bool__(self) -> bool:
        return bool(self.parameters) or self.takes_any

    def checked(self, given: Mapping[str, Any], key: str = "options", owner: str = "it") -> dict[str, Any]:
        """Returns the options that differ from their defaults, as the types declared.

        Raises InputError for one that is unknown, missing or of the wrong type, naming the setting `key` and `owner`.
        """
        named = {parameter.name: parameter for parameter in self.parameters}
        found = {}
        for name, value in given.items():
            if name in named:
                typed = _typed(named[name], value, key)
                if typed != named[name].default:
                    found[name] = typed
            elif self.takes_any:
                found[name] = value
            else:
                hint = sentences(suggest(name, named), f"It takes: {', '.join(named)}") if named else "It takes none."
                raise InputError(f"{key}.{name}: {owner} has no such option. {hint}")
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in given:
                raise InputError(f"{key}.{name}: {owner} needs a value for it")
        return found

    def identity(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns checked options as the JSON that an id hashes, so that writing out a default changes no id."""
        return to_jsonable_python(self.checked(given))


def _typed(parameter: inspect.Parameter, value: Any, key: str) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key}.{parameter.name}: {error.errors()[0]['msg']}, not {value!r}") from None
