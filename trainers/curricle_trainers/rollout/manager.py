"""Turns problems into graded rollouts, with current weights, using every rank's engine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from curricle_datasets.core.hashing import derive_seed
from curricle_datasets.graders.grading import PendingGrade
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Grade
from curricle_trainers import distributed
from curricle_trainers.data.problems import ProblemSet
from curricle_trainers.engines.base import Completion, Engine, Request, Sampling
from curricle_trainers.models.policy import Policy
from curricle_trainers.models.tokens import image_in
from curricle_trainers.rollout.timeouts import Timeouts
from curricle_trainers.rollout.weight_sync import WeightSync
from curricle_trainers.runtime import Heartbeat, Interrupted, TrainingError
from curricle_trainers.storage.evaluations import grade_columns
from curricle_trainers.storage.files import Record

MAX_IMAGES = 64
"""The most images whose requests an engine gets at a time, since it may hold the pixels of them all."""


class SamplingConfig(Protocol):
    """The settings by which responses are sampled, which both training's and evaluation's have."""

    @property
    def max_tokens(self) -> int: ...
    @property
    def temperature(self) -> float: ...
    @property
    def top_p(self) -> float: ...


@dataclass(frozen=True)
class Rollout:
    """One sampled response to a problem, with its text and its grade."""

    problem: int
    """The problem's index in the problem set."""
    completion: Completion
    text: str
    grade: Grade

    def row(self) -> Record:
        """Returns the columns that are stored for this response."""
        made = {"response_length": len(self.completion.tokens), "truncated": self.completion.truncated}
        return {"completion": self.text} | made | grade_columns(self.grade)


class RolloutManager:
    """Samples and grades responses, after bringing the engines' weights up to date with the policy's.

    Every rank has one, and all make the same calls. Where there are fewer rollout workers than ranks, some ranks'
    engines have no replicas. `published` is as in `WeightSync`.
    """

    def __init__(
        self,
        policy: Policy,
        engine: Engine | None,
        sandbox: GraderSandbox,
        heartbeat: Heartbeat,
        published: str | None = None,
    ) -> None:
        self._engine, self._sandbox, self._heartbeat = engine, sandbox, heartbeat
        self._weights = WeightSync(policy, engine, heartbeat, published)
        self._timeouts: dict[str, Timeouts] = {}
        replicas = distributed.all_gather(engine.replicas if engine else 0)
        self._owners = [rank for rank, count in enumerate(replicas) for _ in range(count)]

    def sample(
        self, state: str, data: ProblemSet, requests: Sequence[tuple[int, object]], config: SamplingConfig
    ) -> list[Rollout]:
        """Returns a rollout for each request, in order, and the same list on every rank.

        A request is a problem's index in `data`, and any JSON value from which its seed is derived. `state` names the
        policy's weights, which are sent to the engines whenever it changes. Raises Interrupted if the job is asked to
        stop.
        """
        if requests:
            self._weights.update(state)
        indices = [index for index, _ in requests]
        # A problem's samples go to one engine, which computes its prompt once.
        owners = {index: self._owners[i % len(self._owners)] for i, index in enumerate(dict.fromkeys(indices))}
        own_requests = []
        for place, (index, seed) in enumerate(requests):
            prompt = data.prompts[index]
            if owners[index] == distributed.rank() and prompt:
                max_tokens = min(config.max_tokens, data.renderer.context - len(prompt))
                own_requests.append(Request(place, prompt, derive_seed(seed), max_tokens))
        sampling = Sampling(config.temperature, config.top_p, data.renderer.stops)
        mine = self._generate(own_requests, sampling, data, indices)
        if distributed.any_rank(mine is None):
            raise Interrupted
        rollouts = [rollout for part in distributed.all_gather(mine) for rollout in part or ()]
        rollouts.sort(key=lambda rollout: rollout.completion.id)
        if stale := {rollout.completion.version for rollout in rollouts} - {state}:
            raise TrainingError(f"stale rollouts: made with weights {stale.pop()}, while the policy is {state}")
        # A rank's own part of a small batch may be a single hard problem, so the verdict is on the whole.
        timeouts = self._timeouts.setdefault(data.source, Timeouts(data.reward_names))
        for rollout in rollouts:
            timeouts.count(rollout.problem, rollout.grade)
        timeouts.end_batch()
        return rollouts

    def sleep(self) -> None:
        """Has an engine that sleeps leave the GPU's memory to the trainer. The policy's forward pass does this too."""
        self._weights.sleep()

    def grade(self, data: ProblemSet, texts: Iterable[tuple[int, str, bool, int]]) -> Iterator[Grade]:
        """Yields the grade of each (problem's index, completion, truncated, length), computed on this rank."""
        timeouts = Timeouts(data.reward_names)
        pending = [(index, self._submit(data, index, text, cut, length)) for index, text, cut, length in texts]
        for index, grade in pending:
            self._heartbeat.beats += 1
            timeouts.add(index, grade.result())
            yield grade.result()
        timeouts.end_batch()

    def _submit(self, data: ProblemSet, index: int, text: str, truncated: bool, length: int) -> PendingGrade:
        return data.grading.submit(self._sandbox, data.problems[index], text, truncated, length)

    def _complete(self, requests: list[Request], sampling: Sampling) -> Iterator[list[Completion]]:
        """Yields completions as the engine finishes them, giving it the requests of MAX_IMAGES images at a time."""
        waves: dict[int, list[Request]] = defaultdict(list)
        places: dict[int, int] = {}
        for request in requests:
            image = image_in(request.prompt)
            place = places.setdefault(image, len(places)) if image else 0
            waves[place // MAX_IMAGES].append(request)
        for wave in waves.values():
            assert self._engine
            yield from self._engine.generate(wave, sampling)

    def _generate(
        self, requests: list[Request], sampling: Sampling, data: ProblemSet, indices: list[int]
    ) -> list[Rollout] | None:
        """Returns this rank's rollouts, or None if asked to stop. Grading begins as each completion ends."""
        graded: list[tuple[Completion, str, PendingGrade]] = []
        for finished in self._complete(requests, sampling):
            self._heartbeat.beats += 1
            if self._heartbeat.stop:
                return None
            for completion in finished:
                text = data.renderer.decode(completion.tokens, data.problems[indices[completion.id]])
                pending = self._submit(data, indices[completion.id], text, completion.truncated, len(completion.tokens))
                graded.append((completion, text, pending))
        rollouts, timeouts = [], Timeouts(data.reward_names)
        for completion, text, grade in graded:
            self._heartbeat.beats += 1
            if self._heartbeat.stop:
                return None
            rollouts.append(Rollout(indices[completion.id], completion, text, grade.result()))
            timeouts.add(rollouts[-1].problem, rollouts[-1].grade)
        return rollouts
