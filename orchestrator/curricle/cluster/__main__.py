"""The process that runs Ray and a Tuner. It executes the orders that come down a socket, and decides nothing."""

import os
import queue
import sys
import threading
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
    """Offers Tune the stages that the planner has released."""

    def __init__(self, line: Connection, inbox: queue.Queue[JobRequest]) -> None:
        super().__init__(metric="order", mode="max")
        self._line, self._inbox = line, inbox
        self._live: dict[str, int] = {}
        self._outcomes: dict[str, JobResult | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for Tuner.restore, which is never used

    def suggest(self, trial_id: str) -> dict[str, JobRequest] | None:
        try:
            # With nothing running, Tune would sleep a second before asking again.
            order = self._inbox.get(block=not self._live)
        except queue.Empty:
            return None
        self._live[trial_id] = order.number
        return {"order": order}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._outcomes[trial_id] = result["outcome"]
        self._line.send((self._live[trial_id], result["pulse"]))

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        last = self._outcomes.pop(trial_id, None)
        outcome = (result and result.get("outcome")) or last
        self._line.send(
            (self._live.pop(trial_id), outcome or JobResult("crash", "the job's coordinator or its node died"))
        )


def main() -> None:
    line, home = Connection(int(sys.argv[1])), Path(sys.argv[2])
    inbox: queue.Queue[JobRequest] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                message = line.recv()
                if message == STOP:
                    internal_kv._internal_kv_put(stop_key(), b"")
                else:
                    inbox.put(message)
        finally:  # the planner is done, or dead
            kill_session(os.getpid(), home)
            os._exit(0)

    setup: ClusterSetup = line.recv()
    threading.Thread(target=listen, daemon=True).start()
    try:
        if setup.address:
            ray.init(setup.address, log_to_driver=False)
        else:
            limits = {"num_cpus": setup.cpus, "num_gpus": setup.gpus}
            ray.init("local", **limits, include_dashboard=False, log_to_driver=False, _temp_dir=str(home))
    except Exception as error:
        line.send(f"{type(error).__name__}: {error}")
        raise
    line.send(CONNECTED)
    line.send(inspect_nodes(setup.needs, setup.secrets, attached=bool(setup.address)))
    tune.Tuner(
        tune.with_parameters(StageTrainable, site=setup),
        tune_config=tune.TuneConfig(search_alg=StageSearcher(line, inbox), num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(home),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()


if __name__ == "__main__":
    main()
