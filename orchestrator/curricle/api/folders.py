"""Looking after a sweep folder."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from curricle.cluster.failures import is_disk_full
from curricle.folder import retention, sharing
from curricle.folder.lease import Lease
from curricle.folder.pins import locate_model, read_pin
from curricle.folder.records import Folder
from curricle.folder.status import TrialStatus, statuses
from curricle.progress import say
from curricle.stopping import Stop
from curricle.tracking import database
from curricle.tracking.process import DATABASE, QUIET, Tracking, TrackingError
from curricle.trial import select
from curricle_datasets.errors import InputError
from curricle_datasets.judge import Judge
from curricle_trainers.files import is_remote, locate, names_in
from curricle_trainers.job import Runtime
from curricle_trainers.settings import Lora, Model
from curricle_trainers.store import WEIGHTS


def status(folder: str | Path, *, where: Sequence[str] = ()) -> list[TrialStatus]:
    opened = Folder(folder)
    return statuses(opened, select(opened.trials(), where))


def sync(folder: str | Path, *, uri: str | None = None) -> None:
    """Brings MLflow up to date with the folder, from nothing if need be. `uri` stands for the sweep's own."""
    opened = Folder(folder)
    if is_remote(opened.root) and not (uri or opened.source().tracking_uri):
        raise InputError(
            f"{folder}: a folder on S3 has no MLflow database of its own. Give --uri, or use `curricle ui`"
        )
    with (
        Lease(opened.root, "sync"),
        Tracking(opened.root, uri or opened.source().tracking_uri, say) as tracking,
    ):
        if error := tracking.finish(timeout=None):
            raise TrackingError(f"MLflow was not updated: {error}")


def clean(folder: str | Path, *, where: Sequence[str] = ()) -> int:
    """Frees disk, and gives the bytes freed.

    Finished trials keep their weights and lose their optimisers. Unfinished ones keep their newest checkpoint.
    """
    opened = Folder(folder)
    store, trials = opened.store, opened.owners()
    if trials is None:
        raise InputError(f"{folder}: a record in sweeps/ is damaged, so it is not known which checkpoints are needed")
    chosen = select(trials, where)
    with ExitStack() as held:
        try:
            held.enter_context(Lease(opened.root, "clean"))
        except OSError as error:  # with no room for a lease, no run can take one either
            if not is_disk_full(error):
                raise
        before = retention.size(opened.root)
        retention.sweep_up(store)
        retention.prune(store, trials, fewest=chosen)
        finished = [trial for trial in chosen if store.checkpoint(trial.history.final)]
        retention.drop_training_state(store, finished, [t for t in trials if not store.checkpoint(t.history.final)])
        return before - retention.size(opened.root)


def regrade(folder: str | Path) -> tuple[int, int]:
    """Scores stored completions with the graders as they are now. Gives how many, and how many scores changed."""
    from curricle.regrading import Regrader

    opened = Folder(folder)
    source, number = opened.source(), opened.next_run()
    gone = {
        written: copy
        for written, copy in source.copies.items()
        if not (source.directory / written).expanduser().exists()
    }
    today = opened.plan(replace(source, copies=gone), share=True)
    with Lease(opened.root, "regrade"), Judge() as judge:
        regrader = Regrader(opened, today, judge)
        trials = [regrader.regrade(trial) for trial in opened.trials()]
        opened.begin(number, replace(today, trials=trials), selected=[]).end("finished")
        with Tracking(opened.root, source.tracking_uri, say) as tracking:
            if cause := tracking.finish(timeout=120):
                say(f"MLflow is behind ({cause}); `curricle sync` catches it up")
    return regrader.completions, regrader.changed


def pack(folder: str | Path, out: str | Path) -> None:
    """Copies a study without its weights."""
    sharing.pack(Folder(folder), locate(out))


def save_model(folder: str | Path, out: str | Path, *, where: Sequence[str] = (), adapter: bool = False) -> int:
    """Writes one trial's newest weights as a Hugging Face folder, and gives their step."""
    opened, out = Folder(folder), Path(out)
    trial, *others = select(opened.trials(), where)
    if others:
        raise InputError(f"{len(others) + 1} trials match; pick one, as with --where trial={trial.id}")
    if out.is_file() or names_in(out):
        raise InputError(f"{out} already exists; give a new or empty folder")
    step = max(trial.history.among(opened.store.checkpointed()), default=0)
    model = Model(**trial.config["model"])
    pin = read_pin(opened, model)
    if pin is None or (trial.steps and not step):
        raise InputError(f"trial {trial.name} has no checkpoint yet")
    stages = [(trial.warm_history.final, Lora(**trial.config["warm_start"]["lora"]))] if trial.warm_history else []
    stages += [(trial.history.state(step), Lora(**trial.config["lora"]))] if step else []
    for state, _ in stages:
        if not opened.store.is_sound(state, WEIGHTS):
            path = opened.store.checkpoint_path(state)
            raise InputError(f"{path} has no sound weights; delete it, and `curricle resume` trains it again")
    info, _ = locate_model(model, opened.source().model_path(model.name), pin)
    from curricle_trainers import weights

    weights.save_model(opened.store, Runtime(info.path, info.revision, precision=pin.precision), stages, out, adapter)
    return step


def ui(folder: str | Path, *, port: int = 5000) -> int:
    """Serves the folder's MLflow UI on loopback until interrupted, and gives the server's exit status."""
    opened = Folder(folder)
    if (uri := opened.source().tracking_uri) and uri.startswith("http"):
        say(f"This sweep's runs are at {uri}")
        return 0
    if not uri and (is_remote(opened.root) or not os.access(opened.root, os.W_OK)):  # MLflow writes even to show
        with TemporaryDirectory() as copy:
            pack(folder, copy)
            return ui(copy, port=port)
    if not uri:
        if not (opened.root / DATABASE).is_file():
            sync(folder)
        database.relocate(opened.root)
    say(f"MLflow is starting at http://127.0.0.1:{port}{'' if uri else database.page(opened.root)}\nCtrl-C stops it.")
    server = [sys.executable, "-P", "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    store = {"MLFLOW_BACKEND_STORE_URI": uri or database.uri(opened.root / DATABASE)}
    return _serve(
        [*server, "--no-serve-artifacts"], os.environ | QUIET | store | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    )


def _serve(command: list[str], environment: dict[str, str]) -> int:
    with Stop(None) as stop:
        server = subprocess.Popen(command, env=environment, start_new_session=True)
        while not stop.reason:
            with suppress(subprocess.TimeoutExpired):
                return server.wait(0.2)
        os.killpg(server.pid, signal.SIGTERM)  # with its workers
        server.wait()
        return 0
