"""Calls torch.compile in the way that training needs: once for all numbers of tokens, and with no late failure."""

import logging
from collections.abc import Callable
from typing import Any, cast

import torch
import torch._functorch.config
from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule

from curricle_trainers import fast_paths
from curricle_trainers.settings import FastPath

log = logging.getLogger(__name__)

Backend = Callable[[GraphModule, list[Any]], Callable[..., Any]]

VARIANTS = 128
"""The most forms in which one function is compiled: with a gradient or none, with an adapter on or off, and again for
each model and adapter that a process goes on to train."""
INDUCTOR_SETTINGS = {
    # By default each rank would keep a pool of up to 32 processes.
    "compile_threads": 1,
    # This fusion in a norm's gradient has three thresholds on the number of tokens, and each would compile it again.
    "triton.mix_order_reduction": False,
}


def inductor(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
    """Compiles a graph and its backward pass, which would otherwise wait until nothing could take its place."""
    from torch._inductor.compile_fx import compile_fx  # takes seconds, which a job on CPUs is spared

    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True, backward_pass_autocast="off"):
        return cast(Callable[..., Any], compile_fx(graph, inputs, config_patches=INDUCTOR_SETTINGS))


def or_as_it_is(name: FastPath) -> Backend:
    """Returns a backend that compiles a fast path's graphs, and leaves as it is one that fails to compile.

    Graphs that were compiled before stay in use, since checkpointing must repeat each as it ran.
    """

    def backend(graph: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        try:
            return inductor(graph, inputs)
        except RestartAnalysis:  # the compiler's way to ask for another trace
            raise
        except Exception as error:
            report(name, error)
            return graph.forward

    return backend


def require_compiled(name: FastPath) -> None:
    """Raises if any graph of a fast path has failed to compile."""
    if name in fast_paths.notices:
        raise RuntimeError("it does not compile, and the job's log says why")


def for_any_length(function: Callable[..., Any], backend: Backend, fullgraph: bool) -> Callable[..., Any]:
    """Returns a function compiled with symbolic sizes. Without `fullgraph`, what cannot be traced runs as it is."""
    compiled = torch.compile(function, backend=backend, dynamic=True, fullgraph=fullgraph)
    # A symbolic float, such as a norm's epsilon, would be a tensor on the CPU in every call.
    settings = torch._dynamo.config.patch(
        specialize_float=True, recompile_limit=VARIANTS, suppress_errors=not fullgraph
    )
    return settings(compiled)


def report(name: FastPath, error: Exception) -> None:
    """Tells the user that a fast path which had passed its check has failed to compile."""
    log.warning("%s failed to compile", name, exc_info=error)
    fast_paths.notices[name] = (
        f"{name} failed to compile ({type(error).__name__}), so the slower, plain path takes its place. "
        f"To skip it, add {name} to resources.turn_off"
    )
