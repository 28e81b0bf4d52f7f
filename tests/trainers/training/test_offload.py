"""Offload changes where tensors wait, and no result. On a CPU, the device's tensors are those outside `host_zeros`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Policy
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings, OptimizerConfig
from curricle_trainers.training import offload, optimizer
from curricle_trainers.training.learner import Learner
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.trial.normalize import normalize

from tests.support.lab import config_of, fixed_batch, nudged


class Steps(TorchDispatchMode):
    """Keeps the first moments that each call of the optimiser's kernel is given."""

    def __init__(self):
        super().__init__()
        self.moments = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._fused_adamw_.default:
            self.moments.append(args[2])
        return operation(*args, **(kwargs or {}))


def memory_of(tensors):
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


@pytest.mark.parametrize("limit", [0.01, 1000.0])
@pytest.mark.parametrize("offloaded", [(), ("optimizer",)])
def test_an_update_is_torchs_clipping_and_adamw(tiny, monkeypatch, offloaded, limit):
    monkeypatch.setattr(optimizer, "STAGED_VALUES", 1024)
    monkeypatch.setattr(offload, "SLAB_BYTES", 2**14)
    runtime, settings = Runtime(tiny, offload=offloaded), OptimizerConfig(max_grad_norm=limit, weight_decay=0.1)
    learner = Learner(Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).shard(), settings, 0.02)
    ours = list(learner.network.parameters())
    theirs = [parameter.detach().clone().requires_grad_() for parameter in ours]
    plain = torch.optim.AdamW(theirs, 0.01, (settings.beta1, settings.beta2), weight_decay=0.1)
    for scale in (1.0, 0.1, 3.0):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = scale * torch.randn_like(own)
            other.grad = own.grad.clone()
        with Steps() as steps:
            norm = learner.update(0.0, 0.5)
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, limit).item(), rel=1e-5)
        plain.step()
    torch.testing.assert_close(ours, theirs)
    state = [tensor for name, tensor in learner.optimizer_state().items() if name.endswith(".exp_avg")]
    torch.testing.assert_close(state, [plain.state[other]["exp_avg"] for other in theirs])
    if offloaded:
        assert max(sum(map(torch.numel, moments)) for moments in steps.moments) <= 1024
        assert not memory_of(state) & memory_of(moment for moments in steps.moments for moment in moments)


def test_offload_changes_no_bit_and_the_reference_takes_the_device_only_while_it_scores(tiny, monkeypatch):
    monkeypatch.setattr(optimizer, "STAGED_VALUES", 1024)
    config = normalize(config_of({"model": tiny, "algorithm": {"group_size": 4, "kl_coef": 0.1}}))

    def train(*offloaded):
        runtime, held = Runtime(tiny, offload=offloaded), set()
        actor = Learner(nudged(Policy, config, runtime), config.train, 0.01)
        reference = Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).requires_grad_(False).shard()
        for parameter in reference.parameters():  # off the mapped file, as a move to a GPU would take it
            parameter.data = parameter.data.clone()
        actor.network.register_forward_pre_hook(
            lambda *_: held.add(sum(p.untyped_storage().nbytes() for p in reference.parameters()))
        )
        gradient = PolicyGradient(config, actor, None, reference, lambda: None)
        metrics = [gradient.update(*fixed_batch(), [False] * 12, 1.0, 1.0) for _ in range(2)]
        return metrics, actor.network.trainable() | actor.optimizer_state(), held

    (metrics, tensors, held), (plain_metrics, plain, plain_held) = train("optimizer", "reference"), train()
    assert metrics == plain_metrics
    torch.testing.assert_close(tensors, plain, rtol=0, atol=0)
    assert held == {0} != plain_held


def test_a_weight_that_was_read_through_numpy_stays_where_it_is():
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    shared, expected = layer.bias.numpy(), layer(torch.ones(4))
    hosted = offload.HostedWeights(layer)
    assert layer.weight.untyped_storage().nbytes() == 0 and layer.bias.data_ptr() == shared.ctypes.data
    with hosted.on_device():
        assert torch.equal(layer(torch.ones(4)), expected)
