"""What `ui` decides before it starts a server. test_browser.py uses the server."""

import os
import socket

import pytest

import curricle
from curricle.api import tracking
from curricle.tracking.process import TrackingError
from curricle.tracking.server import Server

from tests.support.ports import free_port
from tests.support.synthetic import build


@pytest.fixture
def synced(monkeypatch):
    """The folder and the store of the sync with which `ui` begins. The user interrupts it."""
    calls = []

    def interrupt(folder, uri, progress):
        calls.append((folder.root, uri, len(folder.trials())))
        raise KeyboardInterrupt

    def call(root):
        with pytest.raises(KeyboardInterrupt):
            curricle.ui(root, port=free_port())
        return calls.pop()

    monkeypatch.setattr(tracking, "_sync", interrupt)
    return call


def test_a_busy_port_is_refused_before_any_work(tmp_path):
    root = build(tmp_path / "out", {"seed": [0]}).root
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(curricle.InputError, match=r"in use.*--port"):
        curricle.ui(root, port=busy.getsockname()[1])
    assert not list(root.glob("mlflow*"))


def test_a_database_in_the_sweep_file_is_synced_and_found_from_another_directory(tmp_path, synced, monkeypatch):
    root = build(tmp_path / "out", {"seed": [0]}, tracking={"uri": "sqlite:///mine.db"}).root
    (tmp_path / "mine.db").touch()
    monkeypatch.chdir(root)
    assert synced(root) == (root, f"sqlite:///{tmp_path / 'mine.db'}", 1)


def test_a_read_only_folder_is_shown_from_a_copy(tmp_path, synced, monkeypatch, capsys):
    root = build(tmp_path / "out", {"seed": [0, 1]}).root
    monkeypatch.setattr(os, "access", lambda path, mode: path != root)
    copy, uri, trials = synced(root)
    assert (uri, trials) == (None, 2) and not copy.exists() and "temporary copy" in capsys.readouterr().err


def test_a_server_that_ends_says_why(tmp_path, monkeypatch):
    (tmp_path / "mlflow.py").write_text("raise SystemExit('cannot open postgresql://ann:hunter2@127.0.0.1/runs')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    uri = "postgresql://ann:hunter2@127.0.0.1/runs"
    with Server(uri, free_port()) as server, pytest.raises(TrackingError, match="status 1:\ncannot open") as error:
        server.wait(600)
    assert "hunter2" not in str(error.value)
