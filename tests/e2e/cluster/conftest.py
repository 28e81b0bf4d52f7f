import logging

import pytest

from tests.e2e.cluster.hosts import make_network
from tests.e2e.cluster.servers import Bucket, Hub, start_mlflow
from tests.e2e.cluster.site import Site

# `make test-cluster` gives the tests a process namespace, so everything started here ends with them.


@pytest.fixture(scope="session")
def site(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("site")
    make_network(root)
    return Site(root, Hub(tiny))


@pytest.fixture
def cluster(site):
    if set(site.hosts) != {"head", "a", "b"} or len(site.nodes()) != 3:
        site.start()
    yield site
    if "head" in site.hosts:  # for the reader of a failure
        for node in site.listed("nodes"):
            if node["state"] != "ALIVE":
                logging.getLogger(__name__).warning("Ray lost %s: %s", node["node_ip"], node["state_message"])


@pytest.fixture(scope="session")
def mlflow(site, tmp_path_factory):
    from mlflow import MlflowClient

    from tests.e2e.cluster.servers import MLFLOW

    start_mlflow(tmp_path_factory.mktemp("mlflow"))
    return MlflowClient(MLFLOW)


@pytest.fixture(scope="session")
def bucket(site, tmp_path_factory):
    return Bucket(tmp_path_factory.mktemp("s3"))
