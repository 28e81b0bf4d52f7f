"""Lets a job take a fast path only once that has agreed with the plain one, on the job's own hardware."""

import logging
from collections.abc import Callable

from curricle_trainers import distributed
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import FastPath

log = logging.getLogger(__name__)

notices: dict[FastPath, str] = {}
"""What to tell the user of each fast path that has failed its check in the present job."""


def passes(name: FastPath, runtime: Runtime, check: Callable[[], None], alone: bool = False) -> bool:
    """Returns whether a fast path may be used. Unless `alone`, every rank must call this, and all get one answer.

    `check` raises if the path cannot run, or if its results are not the plain path's.
    """
    if name in runtime.turned_off:
        return False
    fault = None
    try:
        check()
    except Exception as error:  # a kernel or a compiler may raise anything
        log.exception("The check of %s failed", name)
        fault = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    if fault := next(filter(None, [fault] if alone else distributed.all_gather(fault)), None):
        notices[name] = (
            f"{name} failed its check ({fault}), so the slower, plain path is used. "
            f"To skip the check, add {name} to resources.turn_off"
        )
        log.warning(notices[name])
    return not fault
