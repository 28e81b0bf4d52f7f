"""The publishing process. Its parent sends the URI, later `watch` or `finish`, and by dying tells it to die."""

import json
import os
import sys
import threading
import time
from contextlib import redirect_stdout, suppress
from importlib import import_module

from curricle.folder.entries import has_finished
from curricle.folder.lease import holder
from curricle.folder.records import Folder
from curricle.redaction import redact
from curricle.tracking import database
from curricle.tracking.process import DATABASE, PROGRESS
from curricle.tracking.uris import check_driver, with_driver, without_login
from curricle_datasets.core.errors import InputError

INTERVAL_SECONDS = 3.0


def main(uri: str | None) -> None:
    """Publishes the folder again and again until the parent says `finish`, and then adds the artifacts."""
    folder, finish = Folder(sys.argv[1]), threading.Event()
    watched = threading.Event()

    def progress(what: str, done: int, total: int) -> None:
        if watched.is_set():  # otherwise nobody reads the pipe, and it would fill
            print(PROGRESS, json.dumps([what, done, total]), file=sys.__stdout__, flush=True)

    def listen() -> None:
        for line in sys.stdin:
            (watched if json.loads(line) == "watch" else finish).set()
        os._exit(1)  # at once, since the next run's publisher must be the only one

    threading.Thread(target=listen, daemon=True).start()
    check_driver(uri)
    from curricle.tracking.artifacts import remove_all
    from curricle.tracking.publisher import Publisher

    path = folder.root / DATABASE
    if not uri:
        if not database.verify(path):
            database.set_aside(path)
            remove_all(folder.root)
            database.create(path)
        database.relocate(folder.root)
    opened = None if uri else path.stat().st_ino
    publisher = Publisher(folder, with_driver(uri) if uri else database.uri(path), progress)
    while True:
        last, began = finish.is_set(), time.monotonic()
        if not uri and path.stat().st_ino != opened:
            raise FileNotFoundError(f"{path} was replaced")
        publisher.publish()
        if last:
            break
        publisher.publish_samples(finish.is_set)
        pause = max(INTERVAL_SECONDS, 10 * (time.monotonic() - began))
        if not finish.is_set():
            with suppress(Exception):  # now, so that the run's end does not wait for it
                import_module("curricle_dashboards.report.page")
        finish.wait(pause)
    if not _hurried(folder):
        publisher.publish_report()  # first, since a thousand trials' files may outlast the parent's patience
        publisher.publish_samples()


def _hurried(folder: Folder) -> bool:
    """Returns whether a run is ending early, with only seconds left. A later `sync` has time."""
    lease = holder(folder.root)
    return not has_finished(folder) and not (lease and lease["purpose"] == "sync")


if __name__ == "__main__":
    given = json.loads(sys.stdin.readline())
    try:
        with redirect_stdout(sys.stderr):  # MLflow prints a link for each run, and our pipe is read only at the end
            main(given)
    except Exception as error:
        ours = isinstance(error, InputError)
        said = redact(str(error)) if ours else without_login(f"{type(error).__name__}: {error}", given)
        print(said.splitlines()[0][:300], flush=True)
        os._exit(1)
    os._exit(0)
