import pytest

from curricle_datasets.catalog import open_dataset
from curricle_datasets.core import plugins
from curricle_datasets.settings import DatasetSettings


@pytest.fixture
def dataset():
    def opened(name, **settings):
        paths = {key: str(settings[key]) for key in ("path", "eval_path") if key in settings}
        return open_dataset(DatasetSettings(name=name, **settings | paths))

    return opened


@pytest.fixture
def plugin(tmp_path):
    def load(source):
        path = tmp_path / "plugin.py"
        path.write_text(source)
        plugins.load_plugins([str(path)])
        return path

    yield load
    plugins.load_plugins([])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
