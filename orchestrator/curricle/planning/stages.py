"""Cuts the work that a folder lacks into a tree of stages, so that common work runs once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Literal, Self

from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.history import History
from curricle_trainers.trial.spec import TrialSpec


@dataclass(eq=False)
class Stage:
    """Steps `start` to `end` of a trial's spec, and evaluations on the way. With no steps, it only evaluates."""

    spec: TrialSpec
    start: int
    end: int
    trials: set[str] = field(default_factory=set)
    """The ids of the trials that wait for it."""
    evaluations: dict[tuple[int, str], tuple[EvalSpec, set[str]]] = field(default_factory=dict)
    """By step and key, each with the trials that want it."""
    after: set["Stage"] = field(default_factory=set)
    specs: dict[str, TrialSpec] = field(default_factory=dict)
    """By trial, the spec with which it would run the stage alone."""
    replayed: int = 0
    """The latest step ahead of it whose checkpoint has only weights, and which must therefore be trained again."""

    @property
    def kept(self) -> Literal["all", "weights"] | None:
        """What stays for good of the checkpoint at its end, or None if no trial or warm start ends there."""
        asked = {spec.config.checkpoint.final for spec in self.specs.values() if spec.schedule.steps == self.end}
        return "all" if "all" in asked else next(iter(asked), None)

    def serve(self, trial: str, spec: TrialSpec) -> None:
        """Adds a trial to those that wait for it."""
        self.trials.add(trial)
        self.specs[trial] = spec


@dataclass(frozen=True)
class Target:
    """A trial's states up to some step, and the evaluations that are due on the way, by step."""

    spec: TrialSpec
    history: History
    due: dict[int, tuple[EvalSpec, ...]]

    @classmethod
    def whole(cls, spec: TrialSpec) -> Self:
        """Returns the target of a trial's last step, with all its evaluations."""
        return cls(spec, spec.history, dict.fromkeys(spec.eval_steps, spec.evaluations))

    @classmethod
    def partway(cls, spec: TrialSpec, end: int, last: EvalSpec) -> Self:
        """Returns the target of step `end`, where the evaluation `last` is due as well."""
        due = {step: spec.evaluations for step in spec.eval_steps if step <= end}
        return cls(spec, spec.history.until(end), due | {end: (*due.get(end, ()), last)})


@dataclass
class _Track:
    """The steps that one trial still needs for one target: its own, or its warm start."""

    trial: str
    target: Target
    start: int
    stages: list[Stage] = field(default_factory=list)


def resume_points(store: Store, history: History, checkpointed: dict[str, list[int]]) -> list[int]:
    """Returns the steps, ascending, from which training can go on or has no need to."""
    return [
        step
        for step in history.stored_steps(checkpointed)
        if step == history.steps or store.part_path(history.state(step), TRAINING)
    ]


def build_stage_tree(targets: Sequence[Target], store: Store | None = None) -> list[Stage]:
    """Returns the stages that reach `targets`, in the order in which to start those that are ready.

    Work that `store` has is left out. With no `store`, nothing has run yet.
    """
    checkpointed = store.checkpointed() if store else {}

    def lacks(target: Target, step: int) -> bool:
        return not all(store and store.is_evaluated(target.history.state(step), e.key) for e in target.due[step])

    def track(trial: str, target: Target, needs_weights: bool) -> _Track:
        points = resume_points(store, target.history, checkpointed) if store else []
        if store and needs_weights:  # a packed folder has markers without them
            points = [step for step in points if store.part_path(target.history.state(step), WEIGHTS)]
        return _Track(trial, target, max(points, default=0))

    own = [track(target.spec.id, target, lacks(target, target.history.steps)) for target in targets]
    warm = {
        found.trial: track(found.trial, Target.whole(target.spec.warm), True)
        for target, found in zip(targets, own, strict=True)
        if target.spec.warm and (found.start < target.history.steps or lacks(target, 0) or lacks(target, found.start))
    }
    tracks = [*warm.values(), *own]
    closed = _without_optimizers(store, tracks, checkpointed) if store else set()
    stages = _cut(tracks, closed)
    for found in (found for found in tracks if found.stages):
        history, first = found.target.history, found.stages[0]
        again = (step for step in history.stored_steps(checkpointed) if history.state(step) in closed)
        first.replayed = max([first.replayed, *(step for step in again if step > found.start)])
    origins = {trial: set(found.stages[-1:]) for trial, found in warm.items()}
    for found in own:
        if found.stages:
            found.stages[0].after |= origins.get(found.trial, set())
    return _in_order([*_Evaluations(store, origins).place(own, closed), *stages])


def _without_optimizers(store: Store, tracks: list[_Track], checkpointed: dict[str, list[int]]) -> set[str]:
    """Returns the states ahead of the tracks whose checkpoints have only weights."""
    ahead = {
        track.target.history.state(step)
        for track in tracks
        for step in track.target.history.stored_steps(checkpointed)
        if step > track.start
    }
    return {state for state in ahead if store.part_path(state, WEIGHTS) and not store.part_path(state, TRAINING)}


def _cut(tracks: list[_Track], closed: set[str]) -> list[Stage]:
    """Returns the stages that train. One ends wherever a trial ends or leaves the others.

    A checkpoint in `closed` is never replaced, and no stage can go on from it, so trials part a step before it.
    """
    ends: dict[str, set[int]] = defaultdict(set)
    for track in tracks:
        history = track.target.history
        for _, end in history.segments:
            while end and history.state(end) in closed:
                end -= 1
            if end:
                ends[history.until(end).segments[-1][0]].add(end)
    ordered = {segment: sorted(steps) for segment, steps in ends.items()}
    paths = [
        [
            (step, track.target.history.state(step))
            for step in track.target.history.stored_steps(ordered)
            if step > track.start
        ]
        for track in tracks
    ]
    trials_through = Counter(state for path in paths for _, state in path)
    stages: dict[str, Stage] = {}
    for track, path in zip(tracks, paths, strict=True):
        start = track.start
        for (step, state), (_, following) in zip(path, [*path[1:], (0, "")], strict=False):
            if trials_through[following] < trials_through[state]:
                if state not in stages:
                    stages[state] = Stage(track.target.spec, start, step, after=set(track.stages[-1:]))
                stages[state].serve(track.trial, track.target.spec)
                track.stages.append(stages[state])
                start = step
    return list(stages.values())


class _Evaluations:
    """Assigns each missing evaluation to one stage. Steps are never replayed for an evaluation's sake."""

    def __init__(self, store: Store | None, origins: dict[str, set[Stage]]) -> None:
        self._store, self._origins = store, origins
        self._wanted_by: dict[tuple[str, str], set[str]] = {}
        self._alone: dict[tuple[str, str], Stage] = {}

    def place(self, tracks: list[_Track], closed: set[str]) -> list[Stage]:
        """Adds evaluations to the tracks' stages, and returns the stages that only evaluate.

        A state in `closed` is evaluated from its stored weights, since a replay of its steps may round otherwise.
        """
        for track in tracks:
            due = track.target.due
            for stage in track.stages:
                for step in (step for step in due if stage.start < step <= stage.end):
                    self._add(track, step, due[step], None if track.target.history.state(step) in closed else stage)
        for track in tracks:
            spec = track.target.spec
            for step in {0} if track.stages else {0, track.start}:
                self._add(track, step, track.target.due[step])
            if spec.probe and track.stages:
                self._add(track, 0, [spec.probe])
                if probe := self._alone.get((spec.history.origin, spec.probe.key)):
                    track.stages[0].after.add(probe)
        for track in tracks:
            if track.stages and track.start in track.target.due:  # cut short between save and evaluation
                self._add(track, track.start, track.target.due[track.start], track.stages[0])
        return list(self._alone.values())

    def _add(self, track: _Track, step: int, evaluations: Iterable[EvalSpec], stage: Stage | None = None) -> None:
        state = track.target.history.state(step)
        for evaluation in evaluations:
            name = state, evaluation.key
            if name not in self._wanted_by:
                if self._store and self._store.is_evaluated(*name):
                    continue
                if stage is None:
                    self._alone[name] = Stage(
                        track.target.spec, step, step, after=set(self._origins.get(track.trial, ()))
                    )
                self._wanted_by[name] = set()
                (stage or self._alone[name]).evaluations[step, evaluation.key] = (
                    evaluation,
                    self._wanted_by[name],
                )
            self._wanted_by[name].add(track.trial)
            if name in self._alone:
                self._alone[name].serve(track.trial, track.target.spec)


def _in_order(stages: list[Stage]) -> list[Stage]:
    """Returns the stages sorted: evaluations, which are short and find faults early, and then the longest chains.

    Of equal chains, the one that more trials wait for goes first, since its end lets more jobs start.
    """
    children = defaultdict(list)
    for stage in stages:
        for parent in stage.after:
            children[parent].append(stage)
    chain: dict[Stage, int] = {}
    for stage in TopologicalSorter({stage: children[stage] for stage in stages}).static_order():
        chain[stage] = stage.end - stage.start + max((chain[child] for child in children[stage]), default=0)
    return sorted(stages, key=lambda stage: (stage.start < stage.end, -chain[stage], -len(stage.trials)))
