"""Sends a request with its files to a cluster's head, and listens to the job that carries it out."""

import io
import json
import os
import time
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from curricle.cluster.health import SAME_VERSIONS, hub_token
from curricle.jobs.client import ENDED, Jobs
from curricle.jobs.replies import Ended, Reply, parse_reply
from curricle_datasets.core.errors import InputError
from curricle_trainers.storage.files import Record

REQUEST = "request.json"
UPLOAD_BYTES = 95 * 2**20
"""Ray's dashboard takes requests of 100 MiB."""
POLL_SECONDS = 0.5
MLFLOW_LOGIN = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")


def credentials() -> dict[str, str]:
    """Returns the variables with the user's hub token and MLflow login, for the head."""
    return hub_token() | {name: os.environ[name] for name in MLFLOW_LOGIN if name in os.environ}


class RemoteError(InputError):
    """The error that ended a request on the head, with the exit status that a command had there."""

    def __init__(self, ending: Ended) -> None:
        super().__init__(ending.error)
        self.exit_status = ending.status


class RemoteRequest:
    """One request to `python -m curricle.remote` on a cluster's head. Making it starts the Ray job."""

    def __init__(self, address: str, request: Record, files: Mapping[str, Path] | None = None) -> None:
        """The request goes in the upload, since Ray shows and logs a job's command and environment."""
        files = files or {}
        if (size := sum(path.stat().st_size for path in files.values())) > UPLOAD_BYTES:
            raise InputError(
                f"the sweep's files take {size / 2**20:,.0f} MiB, and a Ray job carries {UPLOAD_BYTES // 2**20}. "
                "Copy them to one of the cluster's nodes, and use `curricle run --address auto` there"
            )
        self._jobs = Jobs(address)
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
            packed.writestr(REQUEST, json.dumps(request))
            for name, path in files.items():
                packed.write(path, name)
        self.job = self._jobs.start("python3 -P -m curricle.remote", archive.getvalue())
        self.status: int | None = None
        """The job's exit status, once it is known."""

    def replies(self) -> Iterator[Reply | None]:
        """Yields each reply as it comes, and None between polls. The last is `Ended`."""
        heard = 0
        while True:
            job = self._jobs.describe(self.job)
            lines = [] if job["status"] == "PENDING" else self._jobs.output(self.job).split("\n")[:-1]
            for line in lines[heard:]:
                reply = self._parse(line)
                if isinstance(reply, Ended):
                    self.status = reply.status
                    yield reply
                    return
                if reply:
                    yield reply
            heard = max(heard, len(lines))
            if job["status"] in ENDED:
                self.status = 1
                cause = "".join(lines[-1:] or str(job["message"]).strip().splitlines()[-1:])
                if "No module named" in cause or "not found" in cause:
                    cause += "\nThe `python3` on the head's PATH must have this Curricle, with its `cluster` extra."
                elif str(job["message"]).strip():
                    cause += f"\nRay says: {job['message'].strip().splitlines()[0][:500]}"
                raise InputError(f"the Ray job {self.job} ended: {cause}")
            yield None
            time.sleep(POLL_SECONDS)

    def cancel(self) -> None:
        """Stops the Ray job."""
        self._jobs.stop(self.job)

    def _parse(self, line: str) -> Reply | None:
        try:
            return parse_reply(line)
        except (KeyError, TypeError):
            raise InputError(f"the Ray job {self.job} replies as another version does. {SAME_VERSIONS}") from None
