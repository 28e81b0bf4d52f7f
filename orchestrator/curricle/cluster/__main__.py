"""The Tune process, which runs Ray and a Tuner. It executes the runner's job requests, and decides nothing."""

import os
import queue
import sys
import threading
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.experimental import internal_kv
from ray.tune.search import Searcher

from curricle.cluster.nodes import inspect_nodes
from curricle.cluster.protocol import ClusterSetup, JobRequest
from curricle.cluster.trainable import StageTrainable, stop_key
from curricle.cluster.tune_process import CONNECTED, STOP, kill_session
from curricle.scheduling.resources import JobResult


class StageSearcher(Searcher):
    """Offers Tune the stages that the runner has released."""

    def __init__(self, connection: Connection, inbox: queue.Queue[JobRequest]) -> None:
        super().__init__(metric="number", mode="max")
        self._connection, self._inbox = connection, inbox
        self._live: dict[str, int] = {}
        self._results: dict[str, JobResult | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for Tuner.restore, which is never used

    def suggest(self, trial_id: str) -> dict[str, JobRequest] | None:
        try:
            # With nothing running, Tune would sleep a second before asking again.
            request = self._inbox.get(block=not self._live)
        except queue.Empty:
            return None
        self._live[trial_id] = request.number
        return {"request": request}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._results[trial_id] = result["job_result"]
        self._connection.send((self._live[trial_id], result["heartbeat"]))

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        last = self._results.pop(trial_id, None)
        ending = (
            (result or {}).get("job_result") or last or JobResult("crash", "the job's coordinator or its node died")
        )
        if result and ending.notice:
            self._connection.send((self._live[trial_id], replace(result["heartbeat"], notice=ending.notice)))
        self._connection.send((self._live.pop(trial_id), ending))


def main() -> None:
    """Starts or joins Ray, reports its nodes, and runs jobs until the runner closes the connection."""
    connection, home = Connection(int(sys.argv[1])), Path(sys.argv[2])
    inbox: queue.Queue[JobRequest] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                message = connection.recv()
                if message == STOP:
                    internal_kv._internal_kv_put(stop_key(), b"")
                else:
                    inbox.put(message)
        finally:  # the runner is done, or dead
            kill_session(os.getpid(), home)
            os._exit(0)

    setup: ClusterSetup = connection.recv()
    threading.Thread(target=listen, daemon=True).start()
    try:
        if setup.address:
            ray.init(setup.address, log_to_driver=False)
        else:
            limits = {"num_cpus": setup.cpus, "num_gpus": setup.gpus}
            ray.init("local", **limits, include_dashboard=False, log_to_driver=False, _temp_dir=str(home))
    except Exception as error:
        connection.send(f"{type(error).__name__}: {error}")
        raise
    connection.send(CONNECTED)
    connection.send(inspect_nodes(setup.requirements, setup.secrets, attached=bool(setup.address)))
    tune.Tuner(
        tune.with_parameters(StageTrainable, cluster_setup=setup),
        tune_config=tune.TuneConfig(search_alg=StageSearcher(connection, inbox), num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(home),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()


if __name__ == "__main__":
    main()
