"""Whatever is done to a study, in whatever order, finished trials keep their weights and numbers, and strays remain."""

import shutil
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import curricle
from curricle.folder.entries import trial_entries
from curricle_trainers.storage.files import sha256
from curricle_trainers.storage.store import WEIGHTS

from tests.support.inline import inline
from tests.support.study import Study

pytestmark = pytest.mark.slow

REWARD = """
import curricle

@curricle.reward("mine")
def mine(completion, answer, truncated):
    return curricle.Grade(correct=len(completion) % {} == 0, format_ok=True, reward=0.0)
"""
BASE = {"algorithm": "sft", "dataset.grader": "mine", "checkpoint.every": 1}
TRAINED, LENGTHS, EXTENDED = [1, 2, 3], [1, 2, 3, 6], 4
"""A trial is known by its steps. Each ends at a state that the longer ones pass, so pruning could take its weights."""
RECORDS = [
    "curricle.json",
    "sweeps/????????????????.json",
    "runs/[0-9]*/run.json",
    "runs/[0-9]*/end.json",
    "runs/[0-9]*/started/[0-9].json",
    "spare/runs/[0-9]*/run.json",
    "pins/????????????????.json",
    "checkpoints/*/checkpoint.json",
    "evals/*-0.*.parquet",
    "inputs/*/toy_plugin.py",
]
CONTENTS = [None, "", '{"time": 1', "[]", "null", '{"trials": 3}']
STRAYS = [".DS_Store", "notes.json", "best-1/model.safetensors", "probe-results/a.json", "12345678/weights/mine.pt"]
PICKS = st.integers(0, 99)


def grid(lengths):
    return [f"grid.train.max_steps={sorted(lengths)}"]


class Moves(RuleBasedStateMachine):
    def __init__(self, root, model, start, pack, played):
        super().__init__()
        self.study = Study(root, model, BASE, {"train.max_steps": TRAINED}, REWARD.format(2))
        self.out, self.donor, self.played = shutil.copytree(start, self.study.out), pack, played
        self.lengths, self.numbers, self.weights, self.strays = set(TRAINED), {}, {}, set()
        self.finished, self.packs, self.lost_a_sweep = set(), count(), False

    @contextmanager
    def move(self, name, stop_after=None):
        """A command may refuse only for want of a damaged record that has no copy, and must then name it."""
        try:
            with inline(stop_after, isolate=False):
                yield
            self.played[name] += 1
        except curricle.InputError as error:
            assert self.lost_a_sweep or (name == "regrade" and ".parquet" in str(error)), error
            assert "missing or damaged" in str(error) or "no sweep yet" in str(error)

    def run(self, lengths, **options):
        self.lengths = lengths
        result = curricle.run(self.study.file, grid(lengths), out=self.out, **options)
        assert result.stopped or {trial.state for trial in result.trials} == {"done"}, result.trials

    @rule(pick=PICKS)
    def narrow(self, pick):
        with self.move("narrow"):
            self.run({max(self.lengths) if pick % 2 else sorted(self.lengths)[pick % len(self.lengths)]})

    @rule(length=st.sampled_from(LENGTHS))
    def widen(self, length):
        with self.move("widen"):
            self.run(self.lengths | {length})

    @rule(after=st.integers(1, 2))
    def stop(self, after):
        with self.move("stop", after):
            self.run(self.lengths | {LENGTHS[-1]})

    @rule()
    def resume(self):
        with self.move("resume"):
            assert curricle.resume(self.out).exit_status == 0

    @rule()
    def clean(self):
        with self.move("clean"):
            assert curricle.clean(self.out) >= 0

    @rule()
    def pack(self):
        with self.move("pack"):
            pack = self.study.root / f"pack{next(self.packs)}"
            curricle.pack(self.out, pack)
            assert curricle.export(pack) == curricle.export(self.out)

    @rule()
    def reuse(self):
        with self.move("reuse"):
            states = {path.parts[-4] for path in self.out.glob("checkpoints/*/*/weights/*.distcp")}
            self.run(self.lengths | {LENGTHS[-1]}, reuse=[self.donor])
            # The pack has no weights, so those that had got furthest are still the best to be had.
            steps = [int(state.partition("-")[2]) for state in states]
            history = max(self.study.folder.trials(), key=lambda trial: trial.steps).history
            assert any(self.weights_at(history.state(step)) for step in range(max(steps), history.steps + 1))

    @rule()
    def extend(self):
        with self.move("extend"):
            shortest = min(self.study.folder.trials(), key=lambda trial: trial.steps)
            if shortest.steps < EXTENDED:
                assert curricle.extend(self.out, EXTENDED, where=[f"trial={shortest.id}"]).exit_status == 0

    @rule(divisor=st.integers(1, 3))
    def regrade(self, divisor):
        (self.study.root / "extra.py").write_text(REWARD.format(divisor))
        with self.move("regrade"):
            curricle.regrade(self.out)

    @rule(pattern=st.sampled_from(RECORDS), pick=PICKS, content=st.sampled_from(CONTENTS))
    def damage(self, pattern, pick, content):
        if paths := sorted(path for path in self.out.glob(pattern) if path not in self.strays):
            path = paths[pick % len(paths)]
            path.unlink() if content is None else path.write_text(content)
            self.lost_a_sweep |= pattern.startswith("sweeps")
            self.played["damage"] += 1

    @rule(pick=PICKS)
    def delete_a_run(self, pick):
        if runs := sorted(path for path in self.out.glob("runs/*") if path.name.isdigit() and len(path.name) < 3):
            run = runs[pick % len(runs)]
            shutil.rmtree(run)
            self.strays = {path for path in self.strays if run not in path.parents}
            self.played["delete a run"] += 1

    @rule(name=st.sampled_from(STRAYS), pattern=st.sampled_from([".", "*", "*/*", "checkpoints/*/*"]))
    def leave_strays(self, name, pattern):
        for folder in (
            [self.out] if pattern == "." else filter(lambda path: path.is_dir(), list(self.out.glob(pattern)))
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("mine")
            self.strays.add(folder / name)
        self.played["stray"] += 1

    @invariant()
    def strays_remain(self):
        assert {path.read_text() for path in self.strays} <= {"mine"}

    @invariant()
    def finished_trials_keep_their_weights_and_numbers(self):
        folder = self.study.folder
        for state, content in self.weights.items():
            assert self.weights_at(state) == content and folder.store.verify(state, WEIGHTS)
        if self.lost_a_sweep and not folder.runs():
            return
        known = {entry.trial.id: entry for entry in trial_entries(folder, superseded=True)}
        assert self.lost_a_sweep or self.finished <= known.keys()
        rows = curricle.export(self.out, superseded=True).to_pylist()
        for id, entry in known.items():
            trial = entry.trial
            # A regraded trial has other numbers, under another key.
            name = id, trial.eval_sets[0].key
            numbers = [
                (r["step"], r["difficulty"], r["accuracy"], r["response_length"]) for r in rows if r["trial"] == id
            ]
            if entry.status.state == "done" or name in self.numbers:
                assert entry.status.state == "done" and numbers == self.numbers.setdefault(name, numbers) != []
                self.finished.add(id)
                if content := self.weights_at(trial.history.final):
                    self.weights.setdefault(trial.history.final, content)

    def weights_at(self, state):
        folder = self.study.folder.store.part_path(state, WEIGHTS)
        return folder and [sha256(path) for path in sorted(folder.glob("*.distcp"))]


def test_no_sequence_of_moves_loses_weights_numbers_or_a_users_files(tmp_path, tiny):
    start = Study(tmp_path / "start", tiny, BASE, {"train.max_steps": TRAINED}, REWARD.format(2))
    with inline(isolate=False):
        curricle.run(start.file, out=start.out)
        curricle.run(start.file, grid(LENGTHS), out=tmp_path / "whole", reuse=[start.out])
    curricle.pack(tmp_path / "whole", tmp_path / "pack")
    played, games = Counter(), count()
    run_state_machine_as_test(
        lambda: Moves(tmp_path / f"game{next(games)}", tiny, start.out, tmp_path / "pack", played),
        # Every replay trains, so a failure is shown as it was found, unshrunk.
        settings=settings(
            max_examples=10, stateful_step_count=16, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        ),
    )
    assert len(played) == 12, played
