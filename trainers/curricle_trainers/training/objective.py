"""What a kind of training step is, such as SFT or a policy gradient, and what it works with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from curricle_trainers import distributed
from curricle_trainers.curricula.base import Sampler
from curricle_trainers.data.problems import ProblemSet
from curricle_trainers.models.architecture import CausalLM
from curricle_trainers.models.policy import Policy
from curricle_trainers.rollout.manager import Rollout, RolloutManager
from curricle_trainers.storage.files import Record
from curricle_trainers.training.learner import Learner, Sample
from curricle_trainers.trial.spec import TrialSpec


@dataclass(frozen=True)
class TrainingContext:
    """The parts of a trial that every objective has."""

    spec: TrialSpec
    data: ProblemSet
    """The training problems."""
    sampler: Sampler
    actor: Learner[Policy]
    """The policy, with its optimiser."""
    rollouts: RolloutManager
    load_initial_model: Callable[[str], CausalLM]
    """Takes a dtype, and returns a fresh copy of the trial's starting weights."""
    heartbeat: Callable[[], None]
    """To be called between micro-batches. It shows progress, and raises Interrupted while that is still safe."""

    def batch(self, step: int, round: int = 0) -> list[int]:
        """Returns the sampler's problems. The first rank's stand for all, in case a plugin's choice is not seeded."""
        return distributed.all_gather(self.sampler.batch(step, round))[0]


@dataclass(frozen=True)
class StepResult:
    """What a step trained on, and its metrics."""

    indices: Sequence[int]
    """The step's problems."""
    samples: Sequence[Sample]
    metrics: dict[str, float]
    rollouts: Sequence[Rollout] = ()
    """Every response that it sampled, in groups, with those that dynamic sampling dropped."""


class Objective(ABC):
    """Turns a step's problems into updates of the policy. Every rank runs it in step with the others."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context

    @abstractmethod
    def step(self, step: int) -> StepResult:
        """Trains for one step, counted from 0. Only the sampler may change before the actor's first update."""

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """Returns its own tensors by owner and name, for a checkpoint to save or to load into."""
        return {}

    def state_dict(self) -> Record:
        """Returns the rest of its state, as JSON."""
        return {}

    def load_state_dict(self, state: Record) -> None:
        """Takes back what `state_dict` returned, among the checkpoint's other scalars."""
        return
