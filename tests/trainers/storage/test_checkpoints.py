"""Checkpoints are written beside training, and are whole or absent."""

import errno
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp

from curricle.folder.retention import remove_orphans
from curricle_trainers.runtime import Heartbeat, Interrupted, TrainingError
from curricle_trainers.storage import checkpoints, files, host_memory, store, tensor_files
from curricle_trainers.storage.layout import TRAINING, WEIGHTS
from curricle_trainers.storage.store import Store
from curricle_trainers.training import loop
from curricle_trainers.training.trainer import Trainer

from tests.conftest import ROOT
from tests.support import saving_ranks
from tests.support.lab import saved_weights, toy_spec, train

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is .*single process")

SFT = {"algorithm": "sft", "train.max_steps": 4}


def varied():
    """Views, other types, and every size that one of the headers around a tensor could have."""
    table = torch.arange(600_000.0).view(600, 1000)
    views = {"large": table, "turned": table[:30, :20].T, "rows": table[3:5], "none": table[:0]}
    small = {f"bytes{size}": torch.arange(size).to(torch.uint8) for size in range(1, 200)}
    return views | small | {"step": torch.tensor(3.0), "half": table[7].bfloat16()}


def loaded(folder, state, like):
    found = {name: torch.zeros_like(tensor) for name, tensor in like.items()}
    checkpoints.load(Store(folder), state, WEIGHTS, found)
    return found


@pytest.fixture
def disk(monkeypatch):
    """A disk that takes no tensors until `ready` is set, and that then fails with `error`, if there is one."""
    found, new_file = SimpleNamespace(ready=threading.Event(), error=None), tensor_files.new_file

    def refuse(_):
        raise found.error

    @contextmanager
    def slow(path):
        assert found.ready.wait(60), "training waited for the disk"
        with new_file(path) as file:
            yield SimpleNamespace(write=refuse) if found.error else file

    monkeypatch.setattr(tensor_files, "new_file", slow)
    monkeypatch.setattr(checkpoints, "below_peak_bytes", lambda: 0)  # the peak is that of any test so far
    return found


def before_steps(monkeypatch, action):
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, number: (action(number), step(self, number))[1])


def saved_steps(folder, spec):
    return list(spec.history.stored_steps(Store(folder).checkpointed()))


def test_torch_reads_what_we_write_and_nothing_is_read_back_for_its_checksum(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(store, "checksum")
        checkpoints.save(Store(tmp_path), "a-1", {WEIGHTS: varied()}, {})
    assert Store(tmp_path).verify("a-1", WEIGHTS)
    by_torch = {name: torch.zeros_like(tensor) for name, tensor in varied().items()}
    dcp.load(by_torch, checkpoint_id=Store(tmp_path).part_path("a-1", WEIGHTS))
    torch.testing.assert_close(by_torch, varied(), rtol=0, atol=0)
    torch.testing.assert_close(loaded(tmp_path, "a-1", varied()), varied(), rtol=0, atol=0)
    halved = {"large": varied()["large"].bfloat16()}
    torch.testing.assert_close(loaded(tmp_path, "a-1", halved), halved, rtol=0, atol=0)
    (file,) = Store(tmp_path).part_path("a-1", WEIGHTS).glob("*.distcp")
    assert file.stat().st_size < 1.5 * varied()["large"].nbytes, "a view was written with all of its storage"


def test_a_checkpoint_holds_the_values_at_its_start_and_has_no_marker_until_it_is_whole(tmp_path, disk):
    tensors, scalars = {"w": torch.ones(5)}, {"history": [1]}
    with checkpoints.Writer(Store(tmp_path)) as writer:
        writer.start("a-1", {WEIGHTS: tensors}, scalars, "trains")
        tensors["w"] += 1
        scalars["history"].append(2)
        assert writer.is_busy() and Store(tmp_path).checkpoint("a-1") is None
        disk.ready.set()
    assert checkpoints.load(Store(tmp_path), "a-1", WEIGHTS, tensors) == {"history": [1]}
    assert tensors["w"].tolist() == [1] * 5


def test_a_kill_at_any_moment_of_a_write_leaves_it_whole_or_absent_and_it_can_be_made_again(tmp_path, monkeypatch):
    root, parts = tmp_path / "live", {WEIGHTS: {"w": torch.arange(500.0)}, TRAINING: {"m": torch.ones(500)}}
    state, new_file, left = f"{'a' * 16}-1", files.new_file, []

    @contextmanager
    def watched(path):
        with new_file(path) as file:
            yield file
        for size in (0, path.stat().st_size // 2, path.stat().st_size):
            left.append(shutil.copytree(root, tmp_path / str(len(left))))
            (left[-1] / path.relative_to(root)).write_bytes(path.read_bytes()[:size])

    with monkeypatch.context() as patched:
        for module in (files, tensor_files):
            patched.setattr(module, "new_file", watched)
        checkpoints.save(Store(root), state, parts, {})
    assert {Store(folder).checkpoint(state) is None for folder in left} == {True, False}
    for folder in map(Store, left):
        assert folder.checkpoint(state) is None or all(folder.verify(state, part) for part in parts)
        checkpoints.save(folder, state, parts, {})
        remove_orphans(folder)
        assert len(folder.attempts(state)) == 1 and all(folder.verify(state, part) for part in parts)
        torch.testing.assert_close(loaded(folder.root, state, parts[WEIGHTS]), parts[WEIGHTS])


def test_a_job_that_waits_copies_nothing_even_of_tensors_that_share_a_buffer(tmp_path, monkeypatch):
    monkeypatch.delattr(tensor_files, "_host_copy")
    tensors = dict(zip("abc", torch.arange(24.0).view(3, 2, 4), strict=True))
    checkpoints.save(Store(tmp_path), "a-1", {WEIGHTS: tensors}, {})
    torch.testing.assert_close(loaded(tmp_path, "a-1", tensors), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("available", "next_step"), [(150, 0), (1000, 850), (1000, 0)], ids=["known", "a step needs it", "found out"]
)
def test_with_no_room_for_a_copy_it_is_written_in_place(tmp_path, monkeypatch, available, next_step):
    def allocate(_):
        assert available - next_step > 150
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(checkpoints, "available_bytes", lambda: available)
    monkeypatch.setattr(checkpoints, "below_peak_bytes", lambda: next_step)
    monkeypatch.setattr(tensor_files, "_host_copy", allocate)
    with checkpoints.Writer(Store(tmp_path)) as writer:
        writer.start("a-1", {WEIGHTS: {"w": torch.ones(25)}}, {}, "trains")
        assert Store(tmp_path).verify("a-1", WEIGHTS)


@pytest.mark.parametrize(
    ("membership", "controller", "names"),
    [
        ("0::/job/step", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/step", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_batch_systems_limit_on_memory_counts(tmp_path, monkeypatch, membership, controller, names):
    for group, limit in ("job", 1000), ("job/step", "max"):
        (folder := tmp_path / controller / group).mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text("900\n")
        (folder / "memory.stat").write_text(f"anon 600\n{names[2]} 300\n")
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{membership}\n")
    monkeypatch.setattr(host_memory, "GROUPS", tmp_path)
    monkeypatch.setattr(host_memory, "MEMBERSHIP", tmp_path / "own")
    assert host_memory.available_bytes() == 400


def test_steps_go_on_during_a_write_and_a_count_of_steps_is_obeyed(tmp_path, tiny, monkeypatch, disk):
    spec, heartbeat, seen = toy_spec(tiny, SFT | {"checkpoint.every": 2}), Heartbeat(), []

    def look(step):
        if step == 3:
            seen.append((heartbeat.checkpoints, saved_steps(tmp_path, spec)))
            disk.ready.set()

    before_steps(monkeypatch, look)
    train(tmp_path, spec, heartbeat=heartbeat)
    assert seen == [(0, [])] and saved_steps(tmp_path, spec) == [2, 4] and heartbeat.checkpoints == 2
    train(tmp_path / "short", spec, end=2)
    assert torch.equal(*(saved_weights(root, spec.history.state(2), tiny) for root in (tmp_path, tmp_path / "short")))


def test_a_full_disk_fails_the_job_with_its_cause_and_leaves_no_evaluation_of_lost_weights(tmp_path, tiny, disk):
    spec, heartbeat = toy_spec(tiny, SFT), Heartbeat()
    disk.error = OSError(errno.ENOSPC, "No space left on device")
    disk.ready.set()
    with pytest.raises(OSError, match="No space"):
        train(tmp_path, spec, heartbeat=heartbeat, evaluate=True)
    assert not saved_steps(tmp_path, spec) and not Store(tmp_path).evaluated(spec.history.final)
    assert heartbeat.evaluating is None and heartbeat.checkpoints == 0


def test_the_last_checkpoint_is_written_during_the_last_evaluation_with_no_copy(tmp_path, tiny, monkeypatch, disk):
    spec, evaluate = toy_spec(tiny, SFT), loop.evaluate

    def watched(folder, state, *rest):
        if state == spec.history.final:
            disk.ready.set()
        evaluate(folder, state, *rest)

    monkeypatch.setattr(loop, "evaluate", watched)
    monkeypatch.delattr(tensor_files.PartWriter, "copy_to_host")
    train(tmp_path, spec, evaluate=True)
    assert Store(tmp_path).verify(spec.history.final, TRAINING) and Store(tmp_path).evaluated(spec.history.final)


@pytest.mark.parametrize(("error", "saved"), [(Interrupted, [2, 3]), (TrainingError, [2])])
def test_a_job_that_stops_or_fails_first_finishes_its_write(tmp_path, tiny, monkeypatch, disk, error, saved):
    spec = toy_spec(tiny, SFT | {"checkpoint.every": 2})

    def end(step):
        if step == 3:
            threading.Timer(0.2, disk.ready.set).start()
            raise error

    before_steps(monkeypatch, end)
    with pytest.raises(error):
        train(tmp_path, spec)
    assert saved_steps(tmp_path, spec) == saved


@pytest.mark.parametrize(("cost", "saved"), [(1, [2, 4, 6, 8]), (10, [2, 6, 8])])
def test_a_duration_is_stretched_to_twenty_times_what_a_save_takes(tmp_path, tiny, monkeypatch, cost, saved):
    """A step takes a minute."""
    spec, clock = toy_spec(tiny, SFT | {"train.max_steps": 8, "checkpoint.every": "2m"}), SimpleNamespace(now=0)
    start, finish = checkpoints.Writer.start, Store.finish_checkpoint

    def pass_time(seconds):
        clock.now += seconds

    for module in (loop, checkpoints):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, time=lambda: 1.0))
    monkeypatch.setattr(Store, "finish_checkpoint", lambda *given: (finish(*given), pass_time(cost)))
    monkeypatch.setattr(checkpoints.Writer, "start", lambda own, *given: (start(own, *given), own.wait()))
    before_steps(monkeypatch, lambda _: pass_time(60))
    train(tmp_path, spec)
    assert saved_steps(tmp_path, spec) == saved


@pytest.mark.slow
def test_ranks_write_each_piece_once_share_the_check_and_fail_together(tmp_path):
    command = [sys.executable, "-m", saving_ranks.__name__, str(tmp_path)]
    ranks = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in range(saving_ranks.RANKS)]
    try:
        assert [process.wait(300) for process in ranks] == [0] * len(ranks)
    finally:
        for process in ranks:
            process.kill()
    torch.testing.assert_close(loaded(tmp_path, "a-1", saving_ranks.whole()), saving_ranks.whole())
    index = dcp.FileSystemReader(Store(tmp_path).part_path("a-1", WEIGHTS)).read_metadata()
    assert len(index.state_dict_metadata["uneven"].chunks) == 2


def test_a_write_is_progress_so_a_slow_one_is_no_hang(tmp_path, tiny, monkeypatch):
    heartbeat, seen, add = Heartbeat(), [], tensor_files._Stream.add

    def noting(*arguments):
        seen.append((heartbeat.beats, heartbeat.unsaved))
        return add(*arguments)

    monkeypatch.setattr(tensor_files._Stream, "add", noting)
    train(tmp_path, toy_spec(tiny, SFT), heartbeat=heartbeat)
    beats, unsaved = zip(*seen, strict=True)
    assert len(set(beats)) == len(beats) > 10 and all(unsaved) and not heartbeat.unsaved
