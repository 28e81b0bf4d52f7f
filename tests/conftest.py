import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from curricle_datasets.core.plugins import load_plugins

from tests.support.grading import graded_in_process

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent

# Tests compare results bit for bit with those of one-core jobs.
os.environ.update(OMP_NUM_THREADS="1", MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")

TOY_REWARDS = ("letters", "case")
"""Those of the plugins in tests/support, which can neither hang nor crash."""


def pytest_collection_modifyitems(items):
    """Puts the longest files first, so that workers, which each take a whole file, end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(
        key=lambda item: (item.path.name != "test_faults.py", "e2e" not in item.path.parts, item.path not in slow)
    )


@pytest.fixture(scope="session", autouse=True)
def toy_rewards_run_in_process():
    """Ray's workers, and the tests of every other reward, still start a sandbox."""
    with graded_in_process(TOY_REWARDS):
        yield


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("CURRICLE_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set CURRICLE_REFERENCE_DATA to a folder of the public reference data")
    return folder.resolve()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Builds a tiny random model of a family, once."""
    root = tmp_path_factory.mktemp("models")

    @cache
    def build(family="llama"):
        from tests.support.tiny import build_model

        return str(build_model(root / family, family))

    return build


@pytest.fixture(scope="session")
def tiny(models):
    return models()


@pytest.fixture(autouse=True)
def no_plugins_left_over():
    yield
    load_plugins([])
