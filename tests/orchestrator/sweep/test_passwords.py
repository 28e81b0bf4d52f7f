"""No password is stored or shown, whatever the shape of its URI; and a database's driver is found or asked for."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

import curricle
from curricle.cluster.health import check_node, version_string
from curricle.cluster.protocol import NodeRequirements
from curricle.jobs.client import Jobs
from curricle.jobs.submissions import Submission, recall, remember
from curricle.redaction import redact
from curricle.sweep.sweep_file import SweepFile
from curricle.tracking.uris import check_driver, without_login

from tests.support import synthetic

SECRET = "S3CRET"


@given(
    st.sampled_from(["http", "HTTPS", "postgresql", "PostgreSQL+psycopg2", "mysql+pymysql", "jdbc:mysql"]),
    st.sampled_from(["", "ann", "ann@lab.org", "ann%40lab.org"]),
    st.lists(st.sampled_from([*"@:/?#&=%;'\"[]\\$é", "1", "%40", "://"]), max_size=3),
    st.sampled_from(["host", "host:5432", "[::1]:80/runs", "host/runs?sslmode=require"]),
)
def test_no_piece_of_a_password_is_left(scheme, user, marks, place):
    password = SECRET.join(["", *marks, ""])
    uri = f"{scheme}://{user}:{password}@{place}"
    safe = redact(f"cannot reach {uri} today")
    assert SECRET not in safe and place.partition("?")[0] in safe and redact(safe) == safe
    assert SECRET.lower() not in without_login(f"no host {password.rpartition('@')[2]!s} in {uri}", uri).lower()


@pytest.mark.parametrize(
    ("uri", "safe"),
    [
        ("http://ann@lab.org:S3CRET@host", "http://host"),
        ("postgresql://ann@lab.org:S3CRET@db/runs", "postgresql://ann@lab.org@db/runs"),
        ("postgresql://db:5432/runs?user=ann@lab.org&PASSWORD=a@b", "postgresql://db:5432/runs?user=ann@lab.org"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3DS3CRET", "mssql+pyodbc:///"),
        ("mssql://db;user=ann;password=S3CRET", "mssql://db;user=ann"),
        ("https:/ann:S3CRET@host", "https:/host"),
        ("https://hub/user/ann@lab.org/mlflow", "https://hub/user/ann@lab.org/mlflow"),
        ("databricks://profile", "databricks://profile"),
    ],
)
def test_all_but_the_credentials_is_kept(uri, safe):
    assert redact(uri) == safe


@pytest.mark.parametrize(
    "override",
    [
        "tracking.uri:http://ann@lab.org:S3CRET@host",
        "uri=postgresql://ann:S3CRET S3CRET@host",
        "tracking.uri=postgresql:ann:S3CRET@host",
        "tracking.uri=HTTP://ann:S3CRET@host",
        "tracking.uri=http://ann:a${S3CRET}@host",
        "tracking.uri=http://ann:a${S3CRET@host",
    ],
)
def test_a_refused_override_does_not_quote_its_password(override):
    with pytest.raises(curricle.InputError) as refusal:
        SweepFile.read("quickstart", [override])
    assert SECRET not in str(refusal.value)


def test_neither_a_folder_nor_a_remembered_cluster_holds_a_password(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    uri = f"http://ann@lab.org:{SECRET}@127.0.0.1:1"
    folder = synthetic.build(tmp_path / "out", {"seed": [0]}, tracking={"uri": uri})
    remember(folder.root, Submission(uri, None, None, 1))
    assert folder.source().tracking_uri == recall(folder.root).address == "http://127.0.0.1:1"
    stored = [*folder.root.rglob("*"), *(tmp_path / "state").rglob("*")]
    assert not [path for path in stored if path.is_file() and SECRET.encode() in path.read_bytes()]
    with pytest.raises(curricle.InputError, match="--address ray://head: expected"):
        Jobs(f"ray://:{SECRET}@head")


def mlflow_check(uri):
    (found,) = (
        finding
        for finding in check_node(NodeRequirements(version_string(), tracking_uri=uri), 0).findings
        if finding.check == "MLflow"
    )
    return found


@pytest.mark.parametrize("scheme", ["postgresql+pg8000", "postgresql+nothing", "mysql", "mssql"])
def test_a_missing_driver_is_named_with_its_remedy(scheme):
    uri = f"{scheme}://ann:{SECRET}@127.0.0.1/runs"
    with pytest.raises(curricle.InputError, match=r"driver cannot be loaded .*\. Install"):
        check_driver(uri)
    assert mlflow_check(uri).remedy.startswith("Install")


def test_a_plain_postgresql_uri_reaches_for_its_server_with_the_cluster_extras_driver():
    pytest.importorskip("psycopg2")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        found = mlflow_check(f"postgresql://ann:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/runs")
    assert "Connection refused" in found.detail and SECRET not in found.detail and "Start the server" in found.remedy
