"""What the submitting machine sends and remembers, and what it makes of the head's replies."""

import socket

import pytest
from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE
from typer.testing import CliRunner

import curricle
from curricle.cli import app
from curricle.jobs.replies import Ended, Printed, Returned, Started
from curricle.jobs.request import RemoteRequest
from curricle.jobs.submissions import elsewhere

from tests.orchestrator.jobs.dashboard import carrying_out, serve
from tests.support.inline import inline
from tests.support.synthetic import build


@pytest.fixture
def head(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with serve() as server:
        yield server


def test_an_older_folder_at_the_same_path_does_not_hide_the_submitted_one(head, tmp_path):
    root = build(tmp_path / "out", {"seed": [0]}).root
    curricle.submit("quickstart", address=head.url, out=root)
    assert elsewhere(root) == head.url
    build(root, {"seed": [0]})  # the new run, as a shared mount would show it
    assert elsewhere(root) is None


def test_a_job_is_remembered_if_the_connection_drops_and_not_if_it_is_refused(head, tmp_path, capsys):
    head.replies = [Printed("1 trial failed: no such model\n"), Ended(1)]
    with pytest.raises(curricle.InputError, match="no such model"):
        curricle.submit("quickstart", address=head.url, out=tmp_path / "out")
    assert elsewhere(tmp_path / "out") is None
    head.replies = None
    with pytest.raises(curricle.InputError, match="no Ray dashboard answers"):
        curricle.submit("quickstart", address=head.url, out=tmp_path / "out")
    assert elsewhere(tmp_path / "out") == head.url and "ray job logs curricle-" in capsys.readouterr().err


def test_resume_knows_what_the_cluster_grows_to(head, tmp_path):
    curricle.submit("quickstart", address=head.url, out=tmp_path / "out", cpus=64, gpus="8x80GB")
    for flags in ([], ["--cpus", "32"]):
        assert CliRunner().invoke(app, ["resume", str(tmp_path / "out"), *flags]).exit_code == 0
    limits = [(request["options"]["cpus"], request["options"]["gpus"]) for request in head.requests]
    assert limits == [(64, "8x80GB"), (64, "8x80GB"), (32, "8x80GB")]


def test_resubmit_goes_where_the_folder_was_submitted_and_otherwise_needs_an_address(head, tmp_path):
    with pytest.raises(curricle.InputError, match="was not submitted from this machine"):
        curricle.resubmit(tmp_path / "out")
    curricle.submit("quickstart", address=head.url, out=tmp_path / "out", cpus=64)
    assert curricle.resubmit(tmp_path / "out", ["grid.seed=[1]"]).startswith("curricle-")
    request = head.requests[-1]
    assert (request["verb"], request["overrides"], request["options"]["cpus"]) == ("resume", ["grid.seed=[1]"], 64)


def test_what_a_job_prints_is_not_taken_for_its_start_or_its_error(head, tmp_path):
    head.replies = [Printed("error: 3 steps to run, in my sweep\n"), Ended(2, "node a: error: no GPU")]
    with pytest.raises(curricle.InputError, match=r"^node a: error: no GPU$"):
        curricle.submit("quickstart", address=head.url, out=tmp_path / "out")


def test_a_submitted_run_says_when_it_has_started_and_its_result_prints_the_summary(head, tiny, tmp_path, capsys):
    out = tmp_path / "out"
    small = "{model: %s, dataset: {train_size: 4, eval_size: 1, train_levels: 1, eval_levels: 1}, algorithm: zero_shot}"
    (tmp_path / "sweep.yaml").write_text("base: " + small % tiny)
    with carrying_out(head), inline() as jobs:
        curricle.submit(tmp_path / "sweep.yaml", ["base.eval.max_tokens=2"], address=head.url, out=out)
        assert [reply for reply in head.replies if not isinstance(reply, Printed)] == [Started(), Ended(0)]
        curricle.resubmit(out)
        assert Started() not in head.replies and head.replies[-1] == Ended(0)
        result = curricle.resume(out)
    assert len(head.requests) == 2 and jobs.steps == 0 and [trial.state for trial in result.trials] == ["done"]
    result.print_summary()
    assert "Accuracy in %" in capsys.readouterr().out


def test_a_verb_on_a_cluster_returns_and_writes_what_it_does_here(head, tmp_path):
    root = build(tmp_path / "out", {"seed": [0, 1]}).root
    with carrying_out(head):
        assert curricle.on_cluster(curricle.status)(root) == curricle.status(root) and not head.requests
        assert curricle.on_cluster(curricle.status, head.url)(root) == curricle.status(root)
        assert curricle.on_cluster(curricle.stop, head.url)(root) is False
        table = curricle.on_cluster(curricle.export, head.url)([root], "summary", out=tmp_path / "there.csv")
        figure = curricle.on_cluster(curricle.figure, head.url)(root, "accuracy", tmp_path / "f.svg")
        with pytest.raises(curricle.InputError, match="matches no trial"):
            curricle.on_cluster(curricle.status, head.url)(root, where=["seed=9"])
    assert table.equals(curricle.export(root, "summary", out=tmp_path / "here.csv"), check_metadata=True)
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()
    assert figure == tmp_path / "f.svg" and "<svg" in figure.read_text()
    with pytest.raises(curricle.InputError, match="takes one of the functions status"):
        curricle.on_cluster(curricle.clean)


def test_a_followed_log_comes_line_by_line_and_its_job_ends_with_the_reader(head, tmp_path):
    head.replies = [Returned("first")]
    lines = curricle.on_cluster(curricle.logs, head.url)(tmp_path / "out", follow=True)
    assert next(lines) == "first" and not head.stopped
    lines.close()
    assert head.stopped


def test_files_that_ray_would_not_take_are_refused_before_any_upload(head, tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(DASHBOARD_CLIENT_MAX_SIZE)
    with pytest.raises(curricle.InputError, match="Copy them to one of the cluster's nodes"):
        RemoteRequest(head.url, {}, {"data.csv": tmp_path / "data.csv"})
    assert not head.requests


@pytest.mark.slow
def test_doctor_names_an_mlflow_server_that_is_down_and_not_its_password(tiny):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        checks = curricle.doctor("quickstart", [f"base.model={tiny}", f"tracking.uri={uri}"])
    (check,) = (check for check in checks if check.check == "MLflow")
    assert "Start the server" in check.remedy and "cannot be used" in check.detail and "hunter2" not in check.detail
