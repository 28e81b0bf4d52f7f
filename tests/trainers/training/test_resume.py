"""Stopping and resuming within one process. tests/e2e kills real ones."""

import pytest
import torch

from curricle_trainers.runtime import Heartbeat, Interrupted
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store

from tests.support.lab import METHOD_PLUGIN, StopAt, saved_weights, series, toy_spec, train

pytestmark = pytest.mark.slow

CASES = {
    "sft": {"algorithm": "sft", "lora.rank": 2, "curriculum": "up_to_diff", "train.schedule": "cosine"},
    "capo": {"capo.switch": 0.5, "algorithm.kl_coef": 0.1, "warm_start.train": {"max_steps": 2, "batch_size": 2}},
    "ppo": {"algorithm": {"name": "ppo", "mini_batches": 2, "kl_coef": 0.1, "kl_in": "reward", "kl_target": 0.01}},
    "adarft": {"curriculum": {"name": "adarft", "probe_samples": 4, "target_reward": 0.05}},
    "dapo": {"algorithm": {"name": "dapo", "short_batch": "train", "max_sampling_rounds": 2}, "curriculum": "bandit"},
    "pass_rate": {"curriculum": "pass_rate"},
    "plugin": {"curriculum": "forgetful"},
}


def final(folder, spec):
    return saved_weights(folder, spec.history.final, spec.config.model.name, spec.config.lora)


@pytest.mark.parametrize("case", CASES)
def test_a_run_stopped_anywhere_ends_bit_identical(tmp_path, tiny, case):
    spec, whole = toy_spec(tiny, CASES[case] | {"eval.every": 2}, [METHOD_PLUGIN]), Heartbeat()
    train(tmp_path / "whole", spec, heartbeat=whole, evaluate=True)
    stops = 0
    for share in (0.02, 0.3, 0.1, 0.17, 0.13):
        try:
            train(tmp_path / "broken", spec, heartbeat=StopAt(share * whole.beats), evaluate=True)
        except Interrupted:
            stops += 1
    rest = Heartbeat()
    train(tmp_path / "broken", spec, heartbeat=rest, evaluate=True)
    assert stops >= 3 and rest.beats < whole.beats
    assert torch.equal(final(tmp_path / "whole", spec), final(tmp_path / "broken", spec))
    for name in ("loss", "grad_norm"):
        assert series(tmp_path / "whole", spec, name) == series(tmp_path / "broken", spec, name)


@pytest.mark.parametrize("part", [WEIGHTS, TRAINING])
@pytest.mark.parametrize("damage", ["flipped", "cut", "missing"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tmp_path, tiny, caplog, part, damage):
    spec = toy_spec(tiny, {"algorithm": "sft", "checkpoint.every": 2})
    train(tmp_path / "whole", spec)
    train(tmp_path, spec, end=4)
    (file,) = Store(tmp_path).part_path(spec.history.state(4), part).glob("*.distcp")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink() if damage == "missing" else file.write_bytes(content[: 100 if damage == "cut" else None])
    with caplog.at_level("INFO"):
        train(tmp_path, spec)
    assert "From step 2 to step 6" in caplog.text
    assert torch.equal(final(tmp_path, spec), final(tmp_path / "whole", spec))
