"""What `doctor` finds in a node's hub cache, with no hub to ask."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from curricle.planning.hub import ModelError, find_weights

COMMIT = "c0ffee00" * 5


@pytest.fixture
def snapshot(tmp_path, monkeypatch, tiny):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = tmp_path / "models--lab--tiny" / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    shutil.copy(Path(tiny) / "config.json", folder)
    return folder


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("count", [1, 3])
def test_weights_count_as_cached_only_once_every_shard_is_there(snapshot, weights, count):
    shards = [weights.replace(".", f"-{i}-of-{count}.") for i in range(count)] if count > 1 else [weights]
    if count > 1:
        (snapshot / f"{weights}.index.json").write_text(json.dumps({"weight_map": dict(enumerate(shards))}))
    for shard in shards:
        with pytest.raises(ModelError, match="its weights are not all cached"):
            find_weights("lab/tiny", COMMIT)
        (snapshot / shard).touch()
    assert find_weights("lab/tiny", COMMIT) == "in the cache"
