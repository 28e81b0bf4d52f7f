"""Successive halving: the rounds of work that a sweep needs, and the decisions between them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from pydantic import BaseModel

from curricle.planning.planner import Sweep
from curricle.planning.stages import Target
from curricle.planning.trial import Trial
from curricle.sweep.keys import lookup
from curricle.sweep.search import Halving
from curricle_datasets.core.hashing import digest
from curricle_trainers.storage.files import Record, read_json, write_json
from curricle_trainers.storage.layout import decision_path
from curricle_trainers.storage.store import Store


class DecisionSchema(BaseModel):
    """What a stored decision must hold to count as whole."""

    scores: dict[str, float]
    stopped: list[str]


class SuccessiveHalving:
    """A sweep's work as rounds of targets: one up to each rung, and a last one to the end.

    At each rung, the trials with the worse validation scores are halted (Jamieson and Talwalkar,
    https://arxiv.org/abs/1502.07943). Iterate, and do each round's work before asking for the next. A sweep without
    `halving` has one round.
    """

    def __init__(self, sweep: Sweep, selected: Sequence[Trial], store: Store, halving: bool = True) -> None:
        self._sweep = sweep
        self._store = store
        self._settings = sweep.halving if halving else None
        self._selected = {trial.id for trial in selected}
        self.failed: set[str] = set()
        """The ids of failed trials, which the caller adds. They leave the contest."""
        self.halted: dict[str, Record] = {}
        """The trials that go no further, each with the reason."""
        self.decisions: dict[str, Record] = {}
        """The decisions that are not stored yet, by name."""

    def __iter__(self) -> Iterator[list[Target]]:
        sweep = self._sweep
        for rung in self._settings.rungs if self._settings else ():
            entrants = [t for t in self._alive() if t.id in sweep.validations and t.steps > rung]
            missing = [t.id for t in entrants if t.id in self._selected and self._score(t, rung) is None]
            yield [Target.partway(sweep.specs[id], rung, sweep.validations[id]) for id in missing]
            self._decide([trial for trial in entrants if trial.id not in self.failed], rung)
        yield [Target.whole(sweep.specs[trial.id]) for trial in self._alive() if trial.id in self._selected]

    def store_decisions(self) -> None:
        """Writes the decisions made since the last call, so that later runs keep to them. A mere plan does not."""
        for name, decision in self.decisions.items():
            write_json(decision_path(self._store.root, name), decision)
        self.decisions.clear()

    def _alive(self) -> list[Trial]:
        return [trial for trial in self._sweep.trials if trial.id not in self.failed and trial.id not in self.halted]

    def _score(self, trial: Trial, rung: int) -> float | None:
        assert self._settings
        summary = self._store.evaluation(trial.history.state(rung), self._sweep.validations[trial.id].key)
        return fmean(level[self._settings.metric] for level in summary["levels"]) if summary else None

    def _decide(self, entrants: list[Trial], rung: int) -> None:
        assert self._settings
        contests = defaultdict(list)
        for trial in entrants:
            # Scores on different problems cannot be compared.
            problems = self._sweep.validations[trial.id].source.model_dump(exclude={"train_levels", "train_size"})
            contests[digest([lookup(trial.config, key) for key in self._settings.within], problems)].append(trial)
        for trials in contests.values():
            scores = {trial.id: score for trial in trials if (score := self._score(trial, rung)) is not None}
            if len(scores) < len(trials):
                reason = f"waiting at step {rung} for the other trials of its successive halving"
                self.halted |= {trial.id: {"error": reason, "decision": None} for trial in trials}
                continue
            name, decision = self._decision(trials, scores, rung, self._settings)
            for id in decision["stopped"]:
                figure = f"validation {self._settings.metric} {decision['scores'][id]:.3g}"
                self.halted[id] = {"error": f"stopped by successive halving at step {rung}: {figure}", "decision": name}

    def _decision(
        self, trials: list[Trial], scores: dict[str, float], rung: int, settings: Halving
    ) -> tuple[str, Record]:
        """Returns the name and record of a contest's decision: the stored one, or else a new one.

        A setting's seeds stand or fall together, by their mean. Ties go to the lower id.
        """
        keys = sorted((trial.id, self._sweep.validations[trial.id].key) for trial in trials)
        name = digest(rung, settings.keep, settings.metric, keys)
        stored = read_json(decision_path(self._store.root, name), DecisionSchema)
        if stored and set(stored["stopped"]) <= stored["scores"].keys() == scores.keys():
            return name, stored
        seeds = defaultdict(list)
        for trial in trials:
            seeds[digest(trial.config | {"seed": 0})].append(trial.id)
        ranked = sorted(seeds.values(), key=lambda ids: (-fmean(scores[id] for id in ids), min(ids)))
        kept = math.ceil(round(settings.keep * len(ranked), 9))
        decision: Record = {"step": rung, "metric": settings.metric, "scores": scores}
        decision["stopped"] = sorted(id for ids in ranked[kept:] for id in ids)
        self.decisions[name] = decision
        return name, decision
