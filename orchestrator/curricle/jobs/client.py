"""A client of Ray's Jobs API. Ray's own has no timeouts, and needs more than a plain install."""

import os
import uuid
from pathlib import Path
from typing import Any

import requests

from curricle.cluster.tune_process import TOKEN
from curricle.redaction import redact
from curricle_datasets.core.errors import InputError

CONNECT_SECONDS = 10.0
READ_SECONDS = 120.0
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


def _token() -> str | None:
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    token = os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.is_file() else "")
    return None if os.environ.get("RAY_AUTH_MODE") == "disabled" else token.strip() or None


class Jobs:
    """The Jobs API at a dashboard's URL. Making it checks the address and the token."""

    def __init__(self, address: str) -> None:
        self._where = f"--address {redact(address) if '://' in address else address.rpartition('@')[2]}"
        if not address.startswith(("http://", "https://")):
            raise InputError(f"{self._where}: expected the URL of Ray's dashboard, such as http://head:8265")
        self.address, self._token = address.rstrip("/"), _token()
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"the Ray token must be one line of ASCII. {TOKEN}")
        self._ask("GET", "jobs/curricle", CONNECT_SECONDS, absent=True)  # the token is checked before any upload
        if b"ray_version" not in self._ask("GET", "version", CONNECT_SECONDS, absent=True).content:
            raise InputError(f"{self._where}: what answers there is not Ray's dashboard (port 8265 by default)")

    def start(self, entrypoint: str, archive: bytes) -> str:
        """Runs a shell command on the head, in the unpacked zip `archive`. Returns the job's id."""
        name = uuid.uuid4().hex[:16]
        self._ask("PUT", f"packages/gcs/_ray_pkg_{name}.zip", data=archive)
        job = {"entrypoint": entrypoint, "submission_id": f"curricle-{name}"}
        self._ask("POST", "jobs/", json=job | {"runtime_env": {"working_dir": f"gcs://_ray_pkg_{name}.zip"}})
        return job["submission_id"]

    def describe(self, job: str) -> dict[str, Any]:
        """Returns Ray's record of a job, with its `status` and `message`."""
        return self._ask("GET", f"jobs/{job}").json()

    def output(self, job: str) -> str:
        """Returns all that a job has printed so far."""
        return self._ask("GET", f"jobs/{job}/logs").json()["logs"]

    def stop(self, job: str) -> None:
        """Asks Ray to end a job."""
        self._ask("POST", f"jobs/{job}/stop")

    def _ask(
        self, method: str, path: str, timeout_seconds: float = READ_SECONDS, absent: bool = False, **content: Any
    ) -> requests.Response:
        """Returns the answer to one request, or raises InputError. With `absent`, "not found" is an answer too."""
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        url, where = f"{self.address}/api/{path}", self._where
        try:
            answer = requests.request(
                method, url, headers=headers, timeout=(CONNECT_SECONDS, timeout_seconds), **content
            )
        except requests.RequestException as error:
            raise InputError(
                f"{where}: no Ray dashboard answers there ({type(error).__name__}). "
                "Check the host and the port (8265 by default), and any tunnel or port-forward."
            ) from None
        if answer.status_code in (401, 403):
            raise InputError(f"{where}: {'the token is wrong' if self._token else 'it needs a token'}. {TOKEN}")
        if not answer.ok and not (absent and answer.status_code == 404):
            said = "".join(answer.text.strip().splitlines()[-1:])[:300]
            raise InputError(f"{where}: it answered {answer.status_code} {answer.reason}. {said}")
        return answer
