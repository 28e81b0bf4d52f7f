"""A user's reward function: what it asks to be given, how it is called, and what it may return."""

import asyncio
import copy
import dis
import inspect
import json
import math
import re
import threading
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from numbers import Real
from typing import Any

from curricle_datasets.core.errors import InputError
from curricle_datasets.core.hashing import digest
from curricle_datasets.core.options import Options
from curricle_datasets.graders.golds import listed
from curricle_datasets.problem import Grade

LOADED = "loaded"
"""The parameter by which a reward receives what its `setup` returned."""
CALL = (
    "A reward is called for each response, as (completion, answer, truncated), and then with the columns that it names"
)
OTHER_TOOLS = {"data_source", "extra_info", "completions", "prompts"}
"""Parameters of verl's and TRL's rewards that are none of our first three."""


class Reward:
    """A user's function as a grader's `grade`.

    A parameter after the first three that has a default is an option. One without is an option if the settings have
    a value for it, and is otherwise filled from the problem's row. All parameters of `setup` are options.
    """

    def __init__(
        self, name: str, function: Callable[..., object], highest: float, setup: Callable[..., object] | None = None
    ) -> None:
        self.name, self._function, self._highest, self._setup = name, function, highest, setup
        parameters = inspect.signature(function).parameters
        try:
            inspect.signature(function).bind_partial("", "", False)
        except TypeError:
            raise InputError(f"the reward {name} takes ({', '.join(parameters)}). {CALL}") from None
        self.foreign = [own for own in list(parameters)[:3] if own in OTHER_TOOLS]
        """Those of its first three parameters whose names show that it expects something else."""
        if list(parameters)[:2] == ["data_source", "solution_str"]:
            raise InputError(f"the reward {name} has verl's order of parameters. {CALL}")
        self._own = _further(function, 3)
        self._answer = next(iter(_further(function, 1).values()), None)
        self._of_setup = _further(setup, 0) if setup else {}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._gets_loaded = bool(setup and self._own.pop(LOADED, None))
        self._loaded: dict[str, object] = {}

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """Its further parameters and those of its `setup`, by name."""
        return self._own | self._of_setup

    @cached_property
    def needs_answer(self) -> bool:
        """Whether it needs a gold answer: its code mentions that parameter, and the parameter has no default."""
        answer, function = self._answer, self._function
        if answer and answer.default is not answer.empty:
            return False
        if not answer or not inspect.isfunction(function) or function.__code__.co_flags & inspect.CO_VARARGS:
            return True
        used = (step.argval for step in dis.get_instructions(function))
        return any(answer.name in (names if isinstance(names, tuple) else (names,)) for names in used)

    def takes(self, option: str) -> bool:
        """Returns whether it can be given an option of this name."""
        return self._takes_any or option in self.parameters

    def checked(self, given: Mapping[str, Any], key: str) -> dict[str, Any]:
        """Returns those of the `given` options that it takes, as their declared types and without the defaults."""
        own = {name: value for name, value in given.items() if self.takes(name)}
        declared = [p for p in self._of_setup.values() if p.default is p.empty]
        if own:  # annotations are evaluated only then, since some name what only a type checker imports
            declared = list(Options.of(self._setup, 0).parameters) if self._setup else []
            declared += [p for p in Options.of(self._function, 3).parameters if p.name in own]
        return Options(tuple(declared), self._takes_any).checked(own, key, f"the reward {self.name}")

    def needs(self, options: Mapping[str, Any]) -> list[str]:
        """Returns the names that it must be given from a problem's row."""
        return [name for name, p in self.parameters.items() if p.default is p.empty and name not in options]

    def setup_options(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those of a call's arguments that `setup` takes."""
        return {name: value for name, value in arguments.items() if name in self._of_setup}

    def load(self, arguments: Mapping[str, Any]) -> object:
        """Returns what `setup` returns, calling it once in a process for each choice of its options."""
        options = self.setup_options(arguments)
        key = digest(repr(options))
        if self._setup and key not in self._loaded:
            self._loaded[key] = _awaited(self._setup(**options))
        return self._loaded.get(key)

    def __call__(
        self, completion: str, answer: str, truncated: bool, arguments: Mapping[str, Any] | None = None
    ) -> Grade:
        arguments = arguments or {}
        loaded = self.load(arguments)
        named = {name: value for name, value in arguments.items() if name in self._own or name not in self._of_setup}
        if self._gets_loaded:
            named[LOADED] = loaded
        return self._as_grade(_awaited(self._function(completion, self._truth(answer), truncated, **named)))

    def _truth(self, answer: str) -> object:
        """Returns a list as a list. An object stays JSON, as released rewards expect, unless annotated as a dict."""
        if (several := listed(answer)) is not None:
            return several
        if self._answer and re.match(r"(<class ')?[\w.]*([dD]ict|Mapping)\b", str(self._answer.annotation)):
            try:
                return json.loads(answer or "{}")
            except ValueError:
                raise InputError(f"the reward {self.name} takes an object as its answer, not {answer[:60]!r}") from None
        return answer

    def _as_grade(self, result: object) -> Grade:
        if isinstance(result, Grade):
            return self._checked_grade(result)
        value = _plain(result)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(
                f"the reward {self.name} returned {result!r:.60}. Have it return a finite number or a curricle.Grade"
            )
        correct = value if isinstance(value, bool) else float(value) >= self._highest
        return Grade(correct, True, float(value))

    def _checked_grade(self, grade: Grade) -> Grade:
        """Returns a copy of a grade with Python's own types, keeping any fields of its subclass."""
        correct, format_ok, reward = _plain(grade.correct), _plain(grade.format_ok), _plain(grade.reward)
        if (isinstance(correct, Real | str) and correct not in (0, 1, "")) or _is_fraction(format_ok):
            raise InputError(
                f"the reward {self.name} returned a Grade with correct={correct!r:.40} and "
                f"format_ok={format_ok!r:.40}. Each must be True or False; partial credit goes in `reward`"
            )
        if not hasattr(reward, "__float__"):
            raise InputError(f"the reward {self.name} returned a Grade whose reward is {reward!r:.60}, not a number")
        checked = copy.copy(grade)
        number = reward if isinstance(reward, int | float) else float(reward)
        vars(checked).update(correct=bool(correct), format_ok=bool(format_ok), reward=number)
        return checked


def _further(function: Callable[..., object], skip: int) -> dict[str, inspect.Parameter]:
    """Returns the named parameters of a function that `skip` positional arguments leave unfilled."""
    # A wrapper that spells out its own parameters supplies the others of the function that it wraps.
    spelled = inspect.isfunction(function) and not function.__code__.co_flags & inspect.CO_VARKEYWORDS
    parameters = inspect.signature(function, follow_wrapped=not spelled).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return {p.name: p for p in (*positional[skip:], *(p for p in parameters if p.kind is p.KEYWORD_ONLY))}


def _plain(value: Any) -> Any:
    """Returns a scalar of NumPy or torch as Python's own, and anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _is_fraction(value: object) -> bool:
    return isinstance(value, float) and not value.is_integer()


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Returns the one loop on which all async rewards run, since a client belongs to the loop that made it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


_LOOP_LOCK = threading.Lock()


def _awaited(result: object) -> object:
    if not inspect.iscoroutine(result):
        return result
    with _LOOP_LOCK:
        loop = _event_loop()
    return asyncio.run_coroutine_threadsafe(result, loop).result()
