"""Checks that a node can take part in a sweep. Importing this loads no Ray."""

import hashlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import distributions, version
from pathlib import Path

import curricle_datasets
import curricle_trainers
from curricle.cluster.environment import PRETEND_GPUS
from curricle.cluster.protocol import NodeRequirements
from curricle.planning.hub import describe, find_weights
from curricle.redaction import redact
from curricle.scheduling.resources import CheckResult
from curricle.tracking.process import QUIET
from curricle.tracking.uris import DRIVERS, check_driver, database_kind, with_driver, without_login
from curricle_datasets.core.errors import InputError
from curricle_datasets.published.hub import HubFile, HubSplit
from curricle_trainers.engines.base import ENGINES, installed_engines
from curricle_trainers.storage import layout
from curricle_trainers.storage.files import free_bytes, locate, read_json, remove_tree, write_json

CHECK_TIMEOUT_SECONDS = 10.0
SAME_VERSIONS = "Install the same Curricle on every node, with constraints.txt."
GPU_CHECK = "GPUs"
GPU_REMEDY = "Install a driver and a CUDA build of torch that suit each other, or run on CPUs with --gpus 0."
START_CUDA = """
import os
os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # Ray hides the GPUs from a task that asked for none
from curricle_trainers.models.devices import require_cuda
try:
    require_cuda()
except RuntimeError as error:
    raise SystemExit(str(error))
"""
CONNECT = """
import os, sqlalchemy
try:
    sqlalchemy.create_engine(os.environ["MLFLOW_TRACKING_URI"]).connect().close()
except sqlalchemy.exc.DBAPIError as error:
    raise SystemExit(str(error.orig).partition("\\n")[0])
"""


class Unfit(Exception):
    """What is wrong with this node."""


@dataclass(frozen=True)
class NodeReport:
    """What a node says of itself: its name, its smallest GPU's bytes, its engines and its checks."""

    host: str
    gpu_memory: int
    engines: frozenset[str]
    findings: tuple[CheckResult, ...]


@cache
def version_string() -> str:
    """Returns the versions that decide results. Two commits of one version differ, so the code is hashed too."""
    code = hashlib.sha256()
    for package in (Path(__file__).parents[1], *map(Path, (*curricle_trainers.__path__, *curricle_datasets.__path__))):
        for path in sorted(package.rglob("*.py")):
            code.update(path.read_bytes())
    libraries = ", ".join(f"{name} {version(name).partition('+')[0]}" for name in ("torch", "transformers", "peft"))
    return f"curricle {version('curricle')} ({code.hexdigest()[:8]}), {libraries}"


def hub_token() -> dict[str, str]:
    """Returns the user's Hugging Face token, if any, as a variable for another machine."""
    from huggingface_hub import get_token

    return {"HF_TOKEN": token} if (token := get_token()) else {}


@contextmanager
def storage_probe(folder: Path) -> Iterator[str]:
    """Yields the path of a new, temporary entry in the folder, which a node sees only if it shares the folder."""
    place = layout.new_probe_path(folder)
    write_json(place / layout.PROBE_RECORD, {"host": socket.gethostname()})
    try:
        yield str(place)
    finally:
        remove_tree(place)


def check_node(requirements: NodeRequirements, gpus: int) -> NodeReport:
    """Returns the report of this machine, on which Ray offers `gpus` GPUs."""
    gpus_found = _list_gpus()
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("versions", partial(_versions, requirements.build), SAME_VERSIONS)
    ]
    if requirements.thorough:
        checks.append((GPU_CHECK, partial(_gpus, gpus_found, gpus), GPU_REMEDY))
    elif gpus and not os.environ.get(PRETEND_GPUS):
        checks.append((GPU_CHECK, _cuda, GPU_REMEDY))
    if requirements.witness:
        remedy = "Use a folder that every node mounts at the same path, or an s3:// URI with credentials on every node."
        checks.append(("storage", partial(_storage, requirements.witness), remedy))
    if requirements.tracking_uri:
        checks.append(
            ("MLflow", partial(_mlflow, requirements.tracking_uri), _mlflow_remedy(requirements.tracking_uri))
        )
    for path, revision in requirements.models:
        local = "Put the model's folder on storage that every node mounts at the same path."
        hub = "Give the node the hub or a token, or fill its HF_HOME with `curricle fetch`."
        check = partial(_model, path, revision, requirements.thorough)
        checks.append(("model", check, local if Path(path).is_absolute() else hub))
    for fields in requirements.data:
        data = HubFile(**fields) if "file" in fields else HubSplit(**fields)
        remedy = "Give the node the hub and a token with access, fill its HF_HOME with `curricle fetch`, or set `path`."
        checks.append(("data", data.check, remedy))
    findings = tuple(run_check(*check) for check in checks)
    return NodeReport(
        socket.gethostname(), min((size for _, size in gpus_found), default=0), installed_engines(), findings
    )


def run_check(name: str, check: Callable[[], str], remedy: str) -> CheckResult:
    """Returns what a check says, with the remedy if it raises."""
    try:
        return CheckResult(name, redact(check()))
    except Exception as error:  # whatever stops a check would stop a trial
        return CheckResult(name, redact(str(error) or type(error).__name__).splitlines()[0][:300], remedy)


def _run_apart(code: str, failure: str, variables: dict[str, str]) -> None:
    """Runs code in a process of its own, which keeps its library and settings out of this one."""
    command = [sys.executable, "-P", "-c", code]
    tried = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if tried.returncode:
        last_line = tried.stderr.strip().rpartition("\n")[2]
        raise Unfit(f"{failure}: {last_line}")


def _list_gpus() -> list[tuple[str, int]]:
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits"]
    try:
        rows = subprocess.run(query, capture_output=True, check=True, text=True).stdout.splitlines()
        return [(name, int(mebibytes) * 2**20) for name, _, mebibytes in (row.rpartition(",") for row in rows)]
    except (OSError, ValueError, subprocess.CalledProcessError):
        return []


def _versions(expected: str) -> str:
    if version_string() != expected:
        raise Unfit(f"it has {version_string()}, and the sweep is run by {expected}")
    packages = sorted(filter(None, (ENGINES[name].package for name in installed_engines())))
    engines = [f"{package} {found.version}" for package in packages for found in distributions(name=package)]
    return ", ".join(dict.fromkeys([version_string(), *engines]))


def _cuda() -> str:
    _run_apart(START_CUDA, "CUDA does not start", {})
    return "CUDA starts"


def _gpus(gpus_found: list[tuple[str, int]], offered: int) -> str:
    if len(gpus_found) < offered:
        raise Unfit(f"Ray offers {offered} GPUs, and nvidia-smi finds {len(gpus_found)}")
    if not gpus_found:
        return "none"
    _cuda()
    return ", ".join(
        f"{gpus_found.count(gpu)} x {gpu[0]} ({gpu[1] / 2**30:.0f} GB)" for gpu in dict.fromkeys(gpus_found)
    )


def _storage(probe: str) -> str:
    place = locate(probe)
    if read_json(place / layout.PROBE_RECORD) is None:
        raise Unfit(f"it cannot see the folder {place.parent}")
    write_json(layout.new_probe_reply_path(place), {})
    free = free_bytes(place)
    return "shared" if free is None else f"shared, {free / 2**30:,.0f} GB free"


def _mlflow_remedy(uri: str) -> str:
    try:
        check_driver(uri)
    except InputError:
        return DRIVERS[database_kind(uri) or ""]
    return "Start the server, or correct tracking.uri."


def _mlflow(uri: str) -> str:
    check_driver(uri)
    if uri.startswith("sqlite"):
        return "not checked"
    test = (
        CONNECT
        if database_kind(uri)
        else "from mlflow import MlflowClient; MlflowClient().search_experiments(max_results=1)"
    )
    timeouts = dict.fromkeys(("MLFLOW_HTTP_REQUEST_TIMEOUT", "PGCONNECT_TIMEOUT"), f"{CHECK_TIMEOUT_SECONDS:g}")
    once = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_TRACKING_URI": with_driver(uri)}
    try:
        _run_apart(test, "cannot be used", QUIET | timeouts | once)
    except Unfit as error:
        raise Unfit(f"{redact(uri)}: {without_login(str(error), uri)}") from None
    return "its database answers" if database_kind(uri) else f"{uri} answers"


def _model(path: str, revision: str | None, thorough: bool) -> str:
    if Path(path).is_absolute() and not Path(path).is_dir():
        raise Unfit(f"it cannot see the folder {path}")
    found = describe(path, revision)
    if thorough:
        _ = found.shape  # refuses a model that cannot be trained
    return f"{path}, {find_weights(path, found.revision)}" if found.revision else path
