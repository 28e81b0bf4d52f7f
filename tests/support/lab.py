"""Runs the trainer in this process, without Ray."""

import random
from pathlib import Path

import PIL.Image
import torch

from curricle.sweep.keys import flatten, nest
from curricle_datasets.core.plugins import load_plugins
from curricle_datasets.picture import Picture
from curricle_trainers import distributed
from curricle_trainers.algorithms import ALGORITHMS
from curricle_trainers.engines.base import start_engine
from curricle_trainers.models.loading import load_model
from curricle_trainers.models.policy import Critic, Policy
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.settings import LoraSettings, TrialConfig
from curricle_trainers.storage import checkpoints
from curricle_trainers.storage.store import WEIGHTS, Store
from curricle_trainers.training.learner import Learner, Sample
from curricle_trainers.training.loop import run_job
from curricle_trainers.training.policy_gradient import PolicyGradient
from curricle_trainers.training.sft import sft_update
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.normalize import is_rl, normalize
from curricle_trainers.trial.spec import SpecBuilder

TOY_PLUGIN = str(Path(__file__).with_name("toy_plugin.py"))
PICTURE_PLUGIN = str(Path(__file__).with_name("picture_plugin.py"))
METHOD_PLUGIN = str(Path(__file__).with_name("method_plugin.py"))
TOY = {
    "dataset": {"name": "toy", "train_size": 8, "eval_size": 2},
    "train": {"lr": 0.01, "batch_size": 4},
    "algorithm": {"group_size": 4},
    "rollout": {"max_tokens": 6},
}


def config_of(*layers):
    merged = {}
    for layer in layers:
        merged |= flatten(layer, "test")
    return TrialConfig(**nest(merged))


def toy_spec(model, settings, plugins=()):
    load_plugins([TOY_PLUGIN, *plugins])
    return SpecBuilder().make(config_of({"model": model}, TOY, settings))


def picture_spec(model, settings):
    return toy_spec(model, {"dataset.name": "colours"} | settings, [PICTURE_PLUGIN])


def train(folder, spec, end=None, heartbeat=None, evaluate=False):
    runtime = Runtime.of(spec.config, spec.config.model.name, "cpu")
    evaluations = dict.fromkeys(spec.eval_steps if evaluate else (), spec.evaluations)
    job = Job(spec, spec.schedule.steps if end is None else end, evaluations, folder, runtime)
    run_job(job, start_engine(runtime), heartbeat or Heartbeat())


def series(folder, spec, name):
    steps = range(1, spec.schedule.steps + 1)
    return [Store(folder).step(spec.history.state(step))["metrics"][name] for step in steps]


def saved_weights(folder, state, model, lora=None, trains_vision=False):
    runtime = Runtime(model)
    tensors = Policy(load_model(runtime, "float32"), runtime, lora or LoraSettings(), 0, trains_vision).trainable()
    checkpoints.load(Store(folder), state, WEIGHTS, tensors)
    return torch.cat([tensor.detach().flatten() for tensor in tensors.values()])


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def fixed_batch(groups=3, group_size=4):
    """Prompts that begin alike, responses of mixed lengths, and scores, those of the first group all equal."""
    rng = random.Random(0)

    def tokens(low, high):
        return tuple(rng.randrange(5, 260) for _ in range(rng.randint(low, high)))

    prompts = [(1, 9, 9, *tokens(1, 14)) for _ in range(groups)]
    responses = [(prompt, tokens(1, 20)) for prompt in prompts for _ in range(group_size)]
    samples = [Sample(p, r, {"rollout_logprobs": torch.full((len(r),), -5.5)}) for p, r in responses]
    return samples, [0.1] * group_size + [rng.choice([0.0, 1.0, 6.0]) for _ in samples[group_size:]]


def noise(size, seed):
    return PIL.Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


PICTURES = [Picture.drawn(noise, size, seed) for seed, size in enumerate([(90, 60), (90, 60), (50, 170)])]


def picture_batch(model):
    """Like `fixed_batch`. Two prompts differ only in their images, one repeats an image, and the last has none."""
    vision, (samples, _) = load_vision(model, None), fixed_batch(5)
    tokens = [(1, 9, vision.placeholder, 7, 8)] * 2 + [(1, vision.placeholder, 6), (1, 9, vision.placeholder, 7, 5, 5)]
    images = [vision.image_token(picture, None) for picture in (*PICTURES, PICTURES[1])]
    for i, sample in enumerate(samples[:16]):
        sample.prompt = vision.expand(tokens[i // 4], images[i // 4])
    return samples, [float(i * i % 7) for i in range(len(samples))]


class Recorder(Learner):
    """Keeps each update's gradient, before clipping."""

    def update(self, loss, lr_factor):
        parameters = self.network.trainable().values()
        parts = [
            distributed.full_tensor(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters
        ]
        self.gradients = [*getattr(self, "gradients", []), torch.cat(parts)]
        return super().update(loss, lr_factor)


def nudged(kind, config, runtime):
    """A network that has moved from its reference, so that KL terms and both LoRA matrices have gradients."""
    model = load_model(runtime, runtime.storage(config.lora))
    network = kind(model, runtime, config.lora, config.seed, not config.train.freeze_vision)
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in network.trainable().values():
            parameter += 0.02 * torch.randn(parameter.shape, generator=generator)
    return network.shard()


def gradients(config, samples, scores, negative_weight=1.0, update=0):
    """The gradient of one of a step's updates on a fixed batch: the actor's, then any critic's."""
    config = normalize(config) if is_rl(config) else config
    runtime = Runtime.of(config, config.model.name, "cpu")
    actor = Recorder(nudged(Policy, config, runtime), config.train, config.train.lr)
    if config.algorithm.name == "sft":
        sft_update(actor, samples, 1.0, lambda: None)
        return actor.gradients[0]
    critic = reference = None
    if ALGORITHMS[config.algorithm.name].critic:
        critic = Recorder(nudged(Critic, config, runtime), config.train, 1e-5)
    if not config.lora.rank:
        reference = Policy(load_model(runtime, "float32"), runtime, LoraSettings(), 0).requires_grad_(False).shard()
    PolicyGradient(config, actor, critic, reference, lambda: None).update(
        samples, scores, [score >= 1 for score in scores], negative_weight, 1.0
    )
    return torch.cat([learner.gradients[update] for learner in (actor, critic) if learner])


def plain_logprobs(model, sample, temperature=1.0):
    """A sample's log-probs and entropies from transformers' own forward pass."""
    logits = model(torch.tensor([(*sample.prompt, *sample.response)])).logits[0, len(sample.prompt) - 1 : -1]
    table = (logits / temperature).log_softmax(1)
    return table[range(len(sample.response)), list(sample.response)], -(table.exp() * table).sum(1)


class StopAt(Heartbeat):
    """Asks to stop at a given beat, which may be in a rollout, a micro-batch or an evaluation."""

    def __init__(self, beat):
        self.beat = beat
        super().__init__()

    stop = property(lambda self: self.beats >= self.beat, lambda self, _: None)
