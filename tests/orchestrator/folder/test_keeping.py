"""We delete only what we wrote and can show is not needed. test_sequences.py plays such cases at random."""

import json
import shutil

import pytest

import curricle
from curricle.folder import pins
from curricle.folder.records import Folder
from curricle.planning.hub import ModelError
from curricle_datasets.core.hashing import digest
from curricle_trainers.settings import ModelConfig
from curricle_trainers.storage.evaluations import find_completions
from curricle_trainers.storage.files import sha256
from curricle_trainers.storage.layout import MARKER, WEIGHTS

from tests.conftest import ROOT
from tests.support.inline import inline
from tests.support.study import Study

STORED = ROOT / "tests" / "stored" / "format1"
BASE = {"algorithm": "sft", "checkpoint.every": 1, "checkpoint.keep": 2}
LENGTHS = {"train.max_steps": [2, 4]}
"""The shorter trial ends at a state that the longer one passes."""
NARROW = ["grid.train.max_steps=[4]"]
DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:20]),
    "a list": lambda path: path.write_text("[1]"),
    "another object": lambda path: path.write_text('{"time": "noon", "trials": 3, "attempt": null}'),
}


@pytest.fixture(autouse=True)
def jobs():
    with inline(isolate=False) as done:
        yield done


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny):
    study = Study(tmp_path_factory.mktemp("trained"), tiny, BASE, LENGTHS)
    with inline(isolate=False):
        assert curricle.run(study.file, out=study.out).exit_status == 0
    return study


@pytest.fixture
def study(trained, tmp_path, tiny):
    copy = Study(tmp_path / "copy", tiny, BASE, LENGTHS)
    shutil.copytree(trained.out, copy.out)
    return copy


@pytest.fixture
def released(tmp_path):
    """A folder of the first release, which has no spares, flags or copies of markers."""
    return shutil.copytree(STORED, tmp_path / "released") / "out"


def weights(root):
    return {path.relative_to(root): sha256(path) for path in root.glob("checkpoints/*/*/weights/*.distcp")}


def test_a_superseded_trial_keeps_its_weights_with_no_record_of_it_left(study):
    before, (wide,) = weights(study.out), (study.out / "sweeps").iterdir()
    curricle.run(study.file, NARROW, out=study.out)
    shutil.rmtree(study.out / "runs" / "1")
    curricle.clean(study.out)
    assert len(set(curricle.export(study.out, superseded=True)["trial"].to_pylist())) == 2
    wide.unlink()
    curricle.resume(study.out)
    curricle.clean(study.out)
    assert weights(study.out) == before and len(before) == 2


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_study_goes_on_with_every_record_that_has_a_copy_damaged(study, jobs, tmp_path, damage):
    curricle.run(study.file, NARROW, out=study.out)
    before = weights(study.out), curricle.export(study.out), study.folder.id
    for pattern in ("curricle.json", "runs/*/*.json", "runs/*/*/*.json", "pins/*", f"checkpoints/*/{MARKER}"):
        for path in study.out.glob(pattern):
            DAMAGE[damage](path)
    assert curricle.resume(study.out).exit_status == 0 and not jobs.orders
    curricle.clean(study.out)
    assert (weights(study.out), curricle.export(study.out), study.folder.id) == before
    assert curricle.save_model(study.out, tmp_path / "saved") == 4
    with pytest.raises(curricle.InputError, match="were made with float32"):
        curricle.resume(study.out, ["base.train.precision=bf16"])


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_sweep_stops_cleaning_and_resuming_until_a_run_restores_it(study, jobs, capsys, damage):
    before, wide = weights(study.out), set((study.out / "sweeps").iterdir())
    curricle.run(study.file, NARROW, out=study.out)
    DAMAGE[damage](*set((study.out / "sweeps").iterdir()) - wide)
    for verb in (curricle.clean, curricle.resume):
        with pytest.raises(curricle.InputError, match=r"missing or damaged.*`curricle run`"):
            verb(study.out)
    assert len(curricle.status(study.out)) == 2 and "may be an earlier one" in capsys.readouterr().err
    curricle.run(study.file, NARROW, out=study.out)
    assert curricle.clean(study.out) and weights(study.out) == before and not jobs.orders


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_folder_of_the_first_release_keeps_its_weights_without_its_runs_and_markers(released, damage):
    before, table = weights(released), curricle.export(released)
    for path in released.glob("runs/*/run.json"):
        DAMAGE[damage](path)
    assert curricle.export(released) == table
    for path in released.glob(f"checkpoints/*/{MARKER}"):
        DAMAGE[damage](path)
    curricle.clean(released)
    assert weights(released) == before


def test_a_lost_header_with_no_spare_comes_with_one_to_write(released):
    (released / "curricle.json").unlink()
    with pytest.raises(curricle.InputError, match="missing or damaged") as refusal:
        curricle.run(released.parent / "sweep.yaml", out=released)
    said = str(refusal.value)
    (released / "curricle.json").write_text(said[said.index("{") : said.index("}") + 1])
    assert curricle.export(released) == curricle.export(STORED / "out")


def test_trials_that_shared_nothing_are_not_trained_again_when_their_events_are_gone(tmp_path, tiny, jobs):
    study = Study(tmp_path, tiny, BASE | {"train.max_steps": 1})
    curricle.run(study.file, out=study.out, share=False)
    shutil.rmtree(study.out / "runs")
    curricle.run(study.file, out=study.out)
    assert jobs.steps == 1


def test_a_users_files_stay_wherever_they_are_and_our_leftovers_go(study, tmp_path):
    trial = study.folder.trials()[-1]
    store, table = study.folder.store, curricle.export(study.out)
    final, passed = (store.checkpoint_path(trial.history.state(step)) for step in (4, 3))
    curricle.save_model(study.out, study.out / "checkpoints" / "best", where=[f"trial={trial.id}"])
    folders = [path for path in (study.out, *study.out.rglob("*")) if path.is_dir()]
    names = (".DS_Store", "notes.json", "1 copy.json", "best-2.json", "²", f"{trial.history.final}.json.bak")
    mine = [folder / name for folder in folders for name in names]
    mine += [study.out / name / "witness.json" for name in ("probe-results", "runs/7", "evals/old.json", "images/x")]
    mine += [passed / "notes.txt", final / "20260101" / "weights" / "model.pt", study.out / "probe-0123abcd" / "a.txt"]
    elsewhere = tmp_path / "elsewhere" / "0123abcd" / "weights" / "__0_0.distcp"
    ours = [passed / "0123abcd" / "weights" / "__0_0.distcp", study.out / "probe-0123abcd" / "witness.json"]
    for path in (*mine, elsewhere, *ours):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"mine": true}')
    links = {folder / "link": "nowhere" for folder in folders} | {study.out / "checkpoints" / "last": final}
    links[store.checkpoint_path(trial.history.state(1))] = tmp_path / "elsewhere"
    for link, target in links.items():
        link.symlink_to(target)
    saved = set((study.out / "checkpoints" / "best").iterdir())

    assert curricle.resume(study.out).exit_status == 0 and curricle.clean(study.out)
    curricle.regrade(study.out)
    curricle.pack(study.out, tmp_path / "packed")
    curricle.run(study.file, out=tmp_path / "theirs", reuse=[study.out])
    assert list(curricle.logs(study.out, where=[f"trial={trial.id}"])) and len(curricle.export(study.out, "training"))
    assert all(curricle.export(folder) == table for folder in (study.out, tmp_path / "packed", tmp_path / "theirs"))
    assert [path for path in (*mine, elsewhere, *saved, *links) if not (path.exists() or path.is_symlink())] == []
    assert [path for path in ours if path.exists()] == [] and not store.part_path(trial.history.final, "training")


def test_reusing_a_pack_leaves_a_stopped_trial_its_checkpoints(trained, tmp_path, jobs):
    curricle.pack(trained.out, tmp_path / "packed")
    out, jobs.stop_after = tmp_path / "out", 3
    assert curricle.run(trained.file, NARROW, out=out).stopped
    before = weights(out)
    assert curricle.run(trained.file, NARROW, out=out, reuse=[tmp_path / "packed"]).trials[0].state == "done"
    assert weights(out) == before and len(before) == 2 and jobs.steps == 3
    curricle.clean(out)
    folder = Folder(out)
    assert folder.store.verify(folder.trials()[0].history.state(3), WEIGHTS)
    assert curricle.save_model(out, tmp_path / "saved") == 3


def test_an_interrupted_adoption_does_not_harm_the_folder_that_it_links_to(study, tmp_path):
    before, out = weights(study.out), tmp_path / "theirs"
    curricle.run(study.file, out=out, reuse=[study.out])
    for marker in out.rglob(MARKER):
        marker.unlink()
    curricle.run(study.file, out=out, reuse=[study.out])
    assert weights(study.out) == weights(out) == before


def test_cleaning_keeps_the_newest_checkpoint_that_is_sound(trained, tmp_path, jobs):
    out, jobs.stop_after = tmp_path / "out", 3
    curricle.run(trained.file, NARROW, out=out)
    store, history = Folder(out).store, Folder(out).trials()[0].history
    DAMAGE["cut"](next(store.part_path(history.state(3), WEIGHTS).glob("*.distcp")))
    curricle.clean(out)
    assert curricle.resume(out).exit_status == 0 and jobs.steps == 3 + 2


def flip(path):
    content = bytearray(path.read_bytes())
    content[30] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [DAMAGE["cut"], DAMAGE["deleted"], flip], ids=["cut", "deleted", "flipped"])
def test_damaged_completions_are_neither_reused_nor_adopted(study, trained, tmp_path, damage):
    for path in study.out.glob("evals/*-0.*.parquet"):
        damage(path)
    curricle.run(study.file, out=tmp_path / "theirs", reuse=[study.out])
    assert curricle.export(tmp_path / "theirs", "samples") == curricle.export(trained.out, "samples")
    assert curricle.run(study.file, ["base.eval.max_tokens=7"], out=study.out).exit_status == 0


def test_completions_that_are_cut_short_are_made_again_unless_that_would_take_training(study, tmp_path, jobs):
    before = curricle.export(study.out, "samples")
    for path in study.out.glob("evals/*.parquet"):
        DAMAGE["cut"](path)
    curricle.pack(study.out, tmp_path / "packed")
    assert [curricle.resume(out).exit_status for out in (study.out, tmp_path / "packed")] == [0, 0]
    assert curricle.export(study.out, "samples") == before and not jobs.steps


def test_a_damaged_probe_is_made_again_in_the_middle_of_a_trial(tmp_path, tiny, jobs):
    study = Study(tmp_path, tiny, {"curriculum": {"name": "adarft", "probe_samples": 2}, "train.max_steps": 2})
    jobs.stop_after = 1
    curricle.run(study.file, out=study.out)
    folder = study.folder
    (spec,) = folder.plan(folder.source(), share=True).specs.values()
    place = spec.history.origin, spec.probe.key
    before = find_completions(folder.store, *place)
    DAMAGE["cut"](folder.store.evaluation_path(*place, "parquet"))
    assert curricle.resume(study.out).exit_status == 0 and jobs.steps == 2
    assert before and find_completions(folder.store, *place) == before


@pytest.mark.parametrize("damage", ["deleted", "empty", "cut"])
def test_a_damaged_copy_of_an_input_is_made_again_from_an_unchanged_original_only(study, released, damage):
    for out, name in (study.out, "toy_plugin.py"), (released, "validation.jsonl"):
        (copy,), original = out.glob(f"inputs/*/{name}"), out.parent / name
        folder = Folder(out)
        DAMAGE[damage](copy)
        folder.plan(folder.source(), share=True)
        assert copy.read_bytes() == original.read_bytes()
        DAMAGE[damage](copy)
        original.write_text(original.read_text() + "\n")
        with pytest.raises(curricle.InputError, match=f"missing or damaged, and {name} no longer has its content"):
            curricle.resume(out)


NOTES = [
    "notes.txt",
    "README.md",
    "trainer_state.json",
    "eval_results.json",
    "training_args.bin",
    "._model.safetensors",
]


@pytest.mark.parametrize("had", [None, [], NOTES[2:3], NOTES[2:]], ids=["today", "bare", "one note", "several notes"])
def test_a_pin_survives_notes_and_no_change_to_the_model(tmp_path, had):
    """`had` are the other files that the model's folder held when the first release pinned it."""
    folder = shutil.copytree(STORED / "model", tmp_path / "model")
    own = list(folder.iterdir())
    for name in had or ():
        (folder / name).write_text(name)
    first = f"sha256:{digest({path.name: sha256(path) for path in folder.iterdir()})}"
    pin = pins.Pin("model", pins.fingerprint(folder) if had is None else first, "torch", "float32")
    if not had:
        assert pin.revision == json.loads(next(STORED.glob("out/pins/*")).read_text())["revision"]
    for name in NOTES:
        (folder / name).write_text(name)
    (folder / "results.json").mkdir()
    assert pins.locate_model(ModelConfig(name="model"), str(folder), pin)[1] == pin.revision
    for path in own:
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        with pytest.raises(curricle.InputError, match="its files have changed") as refusal:
            pins.locate_model(ModelConfig(name="model"), str(folder), pin)
        assert not isinstance(refusal.value, ModelError)
        path.write_bytes(content)
