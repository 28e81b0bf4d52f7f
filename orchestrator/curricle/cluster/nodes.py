"""Finds out what a Ray cluster's nodes have, and whether each is fit for the sweep."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from curricle.cluster.environment import prepare
from curricle.cluster.health import SAME_VERSIONS, NodeReport, check_node
from curricle.cluster.protocol import NodeRequirements
from curricle.scheduling.resources import CheckResult, Cluster, Node

ANSWER_TIMEOUT_SECONDS = 120.0
GPU_KIND_PREFIX = "accelerator_type:"


def _check_here(requirements: NodeRequirements, gpus: int, secrets: dict[str, str]) -> NodeReport:
    prepare(1, secrets)
    return check_node(requirements, gpus)


def inspect_nodes(requirements: NodeRequirements, secrets: dict[str, str], attached: bool) -> Cluster:
    """Returns the cluster as it is now, with each node's checks run on that node."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    gpus = [int(node["Resources"].get("GPU", 0)) for node in alive]
    if not attached:
        return Cluster.of([_node(alive[0], check_node(requirements, gpus[0]))], attached)
    check = ray.remote(num_cpus=0, max_retries=0)(_check_here)
    asked = [
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
            requirements, count, secrets
        )
        for node, count in zip(alive, gpus, strict=True)
    ]
    ray.wait(asked, num_returns=len(asked), timeout=ANSWER_TIMEOUT_SECONDS)
    reports = [_report(node, answer) for node, answer in zip(alive, asked, strict=True)]
    left = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return Cluster.of([_node(n, r) for n, r in zip(alive, reports, strict=True) if n["NodeID"] in left], attached)


def _report(node: dict[str, Any], answer: Any) -> NodeReport:
    try:
        return ray.get(answer, timeout=0.1)
    except ray.exceptions.GetTimeoutError:
        failure = CheckResult(
            "Ray", f"no answer in {ANSWER_TIMEOUT_SECONDS:g} s", "Open Ray's ports between the nodes, or restart it."
        )
    except ray.exceptions.RayError as error:
        cause = str(getattr(error, "cause", error)).strip().splitlines()[-1]
        failure = CheckResult("versions", f"it cannot run this Curricle's checks ({cause})", SAME_VERSIONS)
    return NodeReport(node["NodeManagerHostname"], 0, frozenset(), (failure,))


def _node(node: dict[str, Any], report: NodeReport) -> Node:
    has = node["Resources"]
    return Node(
        name=f"{report.host} ({node['NodeManagerAddress']})",
        cpus=int(has.get("CPU", 0)),
        memory=int(has.get("memory", 0) + has.get("object_store_memory", 0)),
        gpus=int(has.get("GPU", 0)),
        gpu_memory=report.gpu_memory,
        gpu_kind=next((name for name in has if name.startswith(GPU_KIND_PREFIX)), None),
        engines=report.engines,
        findings=report.findings,
    )
