"""The layout of a sweep folder: the name of every directory and file in it. docs/folder.md says what each holds.

These names are part of the stored format, so none may change. A name that ends in `_PATTERN` is a regular expression.
Only files that have one of these names are ever deleted.
"""

import uuid
from pathlib import Path

# At the top of the folder.
HEADER = "curricle.json"
SWEEPS = "sweeps"
INPUTS = "inputs"
PINS = "pins"
RUNS = "runs"
DECISIONS = "decisions"
STEPS = "steps"
ROLLOUTS = "rollouts"
EVALS = "evals"
IMAGES = "images"
CHECKPOINTS = "checkpoints"
SPARE = "spare"
LEASE = "lease"
MLFLOW_DATABASE = "mlflow.db"
MLFLOW_ARTIFACTS = "mlartifacts"

PACKED = (SWEEPS, RUNS, INPUTS, PINS, DECISIONS, STEPS, ROLLOUTS, EVALS, IMAGES, SPARE)
"""The directories that `curricle pack` copies. It adds a new header, and the markers of final checkpoints."""

# In runs/<n>/.
RUN_RECORD = "run.json"
RUN_END = "end.json"
STOP_REQUEST = "stop.json"
TIME_LEFT = "time_left.json"
PROGRESS_LOG = "progress.log"
LOGS = "logs"
STARTED, ENDED = "started", "ended"
"""The directories of events that are named by a job's number."""
FAILED, HALTED = "failed", "halted"
"""The directories of events that are named by a trial's id."""

# In checkpoints/<state>/.
MARKER = "checkpoint.json"
"""The record that marks a checkpoint as finished. The attempt that it names holds a copy."""
FINAL = "final"
"""An empty file beside the marker of a trial's last checkpoint, which protects it when the trial's record is lost."""
WEIGHTS = "weights"
"""The part of a checkpoint with the policy's trained weights."""
TRAINING = "training"
"""The part of a checkpoint that only further training needs: optimisers and the critic."""
PART_INDEX = ".metadata"
"""The file of a part that is written last."""

# In a storage probe: a short-lived directory in which the driver and the nodes check that they share the folder.
PROBE_RECORD = "witness.json"

NUMBER_PATTERN = r"[1-9][0-9]*"
HASH_PATTERN = r"[0-9a-f]{16}"
STATE_PATTERN = rf"{HASH_PATTERN}-(?:0|{NUMBER_PATTERN})"
ATTEMPT_PATTERN = r"[0-9a-f]{8}"
PART_FILE_PATTERN = r"\.metadata(\.tmp)?|__[0-9]+_[0-9]+\.distcp"
IMAGE_PATTERN = r"[0-9a-f]+\.jpg"
PROBE_PATTERN = r"probe-[0-9a-f]{8}"
PROBE_FILE_PATTERN = r"(witness|[0-9a-f]{32})\.json"


def sweep_path(root: Path, name: str) -> Path:
    """Returns the record of the sweep whose hash is `name`."""
    return root / SWEEPS / f"{name}.json"


def pin_path(root: Path, name: str) -> Path:
    """Returns the pin of the model whose settings hash to `name`."""
    return root / PINS / f"{name}.json"


def run_path(root: Path, number: int) -> Path:
    """Returns the directory of a run."""
    return root / RUNS / str(number)


def job_logs_path(run: Path, job: int | str) -> Path:
    """Returns the directory of a job's logs, given its run's directory and its number."""
    return run / LOGS / str(job)


def process_log_path(logs: Path, process: str) -> Path:
    """Returns the log of one process, such as `rank0` or `engine1`, given the directory of its job's logs."""
    return logs / f"{process}.log"


def decision_path(root: Path, name: str) -> Path:
    """Returns the record of a decision of successive halving."""
    return root / DECISIONS / f"{name}.json"


def step_path(root: Path, state: str) -> Path:
    """Returns the metrics of the step that led to a state."""
    return root / STEPS / f"{state}.json"


def rollouts_path(root: Path, state: str) -> Path:
    """Returns the sample of the rollouts of the step that led to a state."""
    return root / ROLLOUTS / f"{state}.json.gz"


def evaluation_path(root: Path, state: str, key: str, suffix: str = "json") -> Path:
    """Returns an evaluation's summary, or with the suffix `parquet` its completions."""
    return root / EVALS / f"{state}.{key}.{suffix}"


def image_path(root: Path, key: str) -> Path:
    """Returns the report's copy of a problem's image."""
    return root / IMAGES / f"{key}.jpg"


def checkpoint_path(root: Path, state: str) -> Path:
    """Returns the directory of a state's checkpoint, which holds its marker and its attempts."""
    return root / CHECKPOINTS / state


def spare_path(root: Path, path: Path) -> Path:
    """Returns where the second copy of a file or directory of the folder is."""
    return root.joinpath(SPARE, *path.parts[len(root.parts) :])


def lease_path(root: Path, number: int) -> Path:
    """Returns the file of a lease."""
    return root / LEASE / f"{number}.json"


def shard_name(rank: int) -> str:
    """Returns the name of the file that a rank writes in a part of a checkpoint."""
    return f"__{rank}_0.distcp"


def new_attempt() -> str:
    """Returns a fresh name for an attempt to write a checkpoint."""
    return uuid.uuid4().hex[:8]


def new_probe_path(root: Path) -> Path:
    """Returns a fresh directory for a storage probe. The driver writes `PROBE_RECORD` in it."""
    return root / f"probe-{uuid.uuid4().hex[:8]}"


def new_probe_reply_path(probe: Path) -> Path:
    """Returns a fresh file that a node writes in a storage probe, to show that it can."""
    return probe / f"{uuid.uuid4().hex}.json"
