"""What a job sends to an engine in another process, and when that engine sleeps."""

from dataclasses import replace

import pytest
import torch

from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.rollout import torch_engine
from curricle_trainers.rollout.torch_engine import TorchEngine
from curricle_trainers.runtime import Heartbeat, Interrupted, Runtime, SleepError
from curricle_trainers.storage.store import Store
from curricle_trainers.training.loop import run_job
from curricle_trainers.trial.job import Job

from tests.support.lab import series, toy_spec


class Detached(TorchEngine):
    """Stands in for vLLM in a worker: it has its own copy of the weights, and sleep wipes that."""

    def __init__(self, runtime, ignored=None):
        super().__init__(runtime)
        self.published, self.awake, self.ignored, self.events = True, True, ignored, []

    def connect(self):
        return self.published

    def load_weights(self, weights, version):
        copies = [(name, tensor.clone()) for name, tensor in weights if name != self.ignored]
        super().load_weights(copies, version)
        self.published, self.awake = self.published and not copies, True
        self.events.append(len(copies))

    def sleep(self):
        for parameter in self._model.parameters():
            parameter.data = torch.zeros_like(parameter)
        self.published = self.awake = False
        self.events.append("sleep")


def run(folder, spec, engine, sleeps=False, end=None):
    runtime = replace(Runtime.of(spec.config, spec.config.model.name, "cpu"), engine_sleeps=sleeps)
    evaluations = dict.fromkeys(spec.eval_steps, spec.evaluations)
    engine.events.clear()
    run_job(Job(spec, end or spec.schedule.steps, evaluations, folder, runtime), engine, Heartbeat())
    return engine.events[:]


def weights_of(engine):
    return len(list(engine._model.parameters()))


@pytest.mark.parametrize("settings", [{"lora.rank": 4}, {"algorithm.name": "ppo"}, {"algorithm.name": "sft"}])
def test_the_engine_is_asleep_for_every_pass_of_the_trainer_and_results_do_not_change(settings, tiny, tmp_path):
    spec = toy_spec(tiny, settings | {"train.max_steps": 2, "eval.every": 1})
    engine, awake = Detached(Runtime(tiny)), []

    def note(module, *_):
        if isinstance(module, Policy | Critic):
            awake.append(engine.awake)

    with torch.nn.modules.module.register_module_forward_hook(note):
        events = run(tmp_path / "sleeps", spec, engine, sleeps=True)
    assert awake and not any(awake)
    # Twice for the check, and then once for each state: its evaluation and its rollouts share a waking.
    assert events == [weights_of(engine), "sleep"] * 4 + [weights_of(engine)]
    run(tmp_path / "awake", spec, Detached(Runtime(tiny)))
    assert series(tmp_path / "sleeps", spec, "grad_norm") == series(tmp_path / "awake", spec, "grad_norm")


def test_an_engine_that_loses_something_in_its_sleep_fails_its_check(tiny, tmp_path):
    engine = Detached(Runtime(tiny), ignored="model.norm.weight")
    with pytest.raises(SleepError, match="other log-probs"):
        run(tmp_path, toy_spec(tiny, {"train.max_steps": 1}), engine, sleeps=True)


def test_only_an_engine_that_still_has_the_published_weights_is_spared_them(tiny, tmp_path):
    spec = toy_spec(tiny, {"lora": {"rank": 4, "targets": ["q_proj"]}, "train.max_steps": 2})
    engine = Detached(Runtime(tiny))
    adapted = engine._model.config.num_hidden_layers
    assert run(tmp_path / "fresh", spec, engine) == [0, adapted, adapted]
    assert run(tmp_path / "used", spec, engine, end=1) == [weights_of(engine)]
    assert run(tmp_path / "used", spec, Detached(Runtime(tiny))) == [adapted, adapted]
    assert series(tmp_path / "fresh", spec, "grad_norm") == series(tmp_path / "used", spec, "grad_norm")


def test_a_stop_while_the_engine_reads_its_model_is_waited_for_and_saves_the_steps(tiny, tmp_path, monkeypatch):
    heartbeat, seen, load = Heartbeat(), [], torch_engine.load_model

    def stopped_meanwhile(*arguments):
        seen.append((heartbeat.activity, heartbeat.unsaved))
        heartbeat.stop = True
        return load(*arguments)

    monkeypatch.setattr(torch_engine, "load_model", stopped_meanwhile)
    spec, runtime = toy_spec(tiny, {"algorithm.name": "sft", "train.max_steps": 4}), Runtime(tiny)
    with pytest.raises(Interrupted):
        run_job(Job(spec, 4, {2: spec.evaluations}, tmp_path, runtime), TorchEngine(runtime), heartbeat)
    assert seen == [("loading", True)] and Store(tmp_path).checkpoint(spec.history.state(2))
