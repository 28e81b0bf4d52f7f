import subprocess
import sys
import threading
import time

import psutil
import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.sandbox import GraderError, GraderSandbox, _Lost
from curricle_datasets.problem import Grade

UNRULY = """
import os, pathlib, time
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade

def grade(completion, answer, truncated):
    print("chatter")
    os.write(1, b"more chatter")
    if completion == "hang":
        pathlib.Path(answer).write_text(str(os.getpid()))
        9 ** 9 ** 9 ** 9  # Holds the GIL.
    if completion == "crash":
        os._exit(3)
    if completion == "raise":
        raise KeyError("no such rubric")
    return Grade(completion == answer, True, os.getpid())

for name, prepare in ("unruly", None), ("sleepy", lambda: time.sleep(1.5)):
    GRADERS.add(name, Grader(grade, (-7, 1), "{problem}", str, isolated=True, prepare=prepare), "v")
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_grader_that_cannot_hang_answers_at_once():
    with GraderSandbox() as sandbox:
        assert sandbox.submit("mathgap", "3", "3", False).result(timeout=0).correct
        assert isinstance(sandbox.submit("mathgap", "3", "x", False).exception(timeout=0), InputError)


def test_one_child_serves_through_chatter_and_exceptions_and_ends_with_the_sandbox(plugin, capfd):
    plugin(UNRULY)
    with GraderSandbox() as sandbox:
        first, failed, last = (sandbox.submit("unruly", text, "a", False) for text in ("a", "raise", "b"))
    with pytest.raises(GraderError, match=r"(?s)no such rubric.*plugin\.py.*in grade"):
        failed.result()
    assert first.result().correct and not last.result().correct
    assert first.result().reward == last.result().reward
    assert gone(int(last.result().reward))
    assert "chatter" not in capfd.readouterr().out


def test_the_child_outlives_the_thread_that_first_used_it(plugin):
    plugin(UNRULY)
    with GraderSandbox() as sandbox:
        grades = []
        thread = threading.Thread(target=lambda: grades.append(sandbox.submit("unruly", "a", "a", False).result()))
        thread.start()
        thread.join()
        assert sandbox.submit("unruly", "a", "a", False).result() == grades[0]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_an_answer_that_takes_the_child_down_costs_that_answer_only(plugin, tmp_path, fault):
    plugin(UNRULY)
    with GraderSandbox(timeout=1) as sandbox:
        sandbox.submit("unruly", "a", "a", False)
        bad = sandbox.submit("unruly", fault, str(tmp_path / "pid"), False)
        good = sandbox.submit("unruly", "a", "a", False)
    assert bad.result() == Grade(False, False, -7, timed_out=True)
    assert good.result().correct


@pytest.mark.slow
def test_a_slow_start_does_not_count_against_an_answer(plugin):
    plugin(UNRULY)
    with GraderSandbox(timeout=1) as sandbox:
        assert sandbox.submit("sleepy", "a", "a", False).result().correct


LAZY = """
import functools, time
import curricle_datasets.graders.base as graders
from curricle_datasets.problem import Grade

@functools.cache
def load(note):
    with open(note, "a") as file:
        file.write("loaded ")
    time.sleep(0.8)

def grade(completion, answer, truncated):
    load(answer)
    time.sleep(60 * (completion == "hang"))
    return Grade(True, True, 1)

graders.GRADERS.add("lazy", graders.Grader(grade, (0, 1), "{problem}", str, isolated=True), "v")
"""


@pytest.mark.slow
def test_a_reward_may_load_something_on_its_first_call_and_again_after_a_hang(plugin, tmp_path):
    plugin(LAZY)
    note = tmp_path / "loads"
    with GraderSandbox(timeout=0.5) as sandbox:
        grades = [sandbox.submit("lazy", text, str(note), False) for text in ("a", "b", "hang", "c", "d")]
    assert [grade.result().timed_out for grade in grades] == [False, False, True, False, False]
    assert note.read_text() == "loaded " * 2


@pytest.mark.parametrize(("grader", "waits"), [("unruly", [120, 30, 10, 10]), ("math", [10] * 4)])
def test_only_a_plugin_gets_time_to_load_and_one_that_always_hangs_loses_it(plugin, monkeypatch, grader, waits):
    class Hanging:
        def __init__(self):
            self.prepared, self.used = {grader}, set()

        def ask(self, seconds, *request):
            asked.append(seconds)
            raise _Lost

        def alive(self):
            return False

        def kill(self):
            pass

    plugin(UNRULY)
    asked = []
    monkeypatch.setattr("curricle_datasets.graders.sandbox._Child", Hanging)
    with GraderSandbox() as sandbox:
        assert all(sandbox.submit(grader, "a", "a", False).result().timed_out for _ in waits)
    assert asked == waits


@pytest.mark.slow
def test_a_tower_of_powers_does_not_stop_math_grading():
    with GraderSandbox(timeout=2) as sandbox:
        tower, plain = (sandbox.submit("math", rf"\boxed{{{x}}}", "0.5", False) for x in ("9^{9^{9^{9}}}", "1/2"))
    assert tower.result().timed_out
    assert plain.result().correct


def test_closing_does_not_wait_for_a_hung_answer(plugin, tmp_path):
    plugin(UNRULY)
    note, sandbox = tmp_path / "pid", GraderSandbox(timeout=60)
    hung, waiting = (sandbox.submit("unruly", text, str(note), False) for text in ("hang", "a"))
    eventually(lambda: note.exists() and note.read_text())
    sandbox.close()
    assert hung.exception() and waiting.done()
    assert gone(int(note.read_text()))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a child that holds the GIL")
def test_a_hung_child_dies_with_a_parent_that_is_killed(plugin, tmp_path):
    note = tmp_path / "pid"
    script = f"""
from curricle_datasets.core import plugins
from curricle_datasets.graders.sandbox import GraderSandbox
plugins.load_plugins([{str(plugin(UNRULY))!r}])
GraderSandbox(timeout=60).submit("unruly", "hang", {str(note)!r}, False).result()
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            eventually(lambda: note.exists() and note.read_text())
            child = psutil.Process(int(note.read_text()))
        finally:
            parent.kill()
    try:
        eventually(lambda: gone(child.pid))
    finally:
        if not gone(child.pid):
            child.kill()


@pytest.mark.parametrize(("built_in", "answers", "children"), [(True, 2, 1), (True, 9, 2), (False, 9, 1)])
def test_only_a_built_in_grader_whose_answers_queue_gets_children(built_in, answers, children, plugin, monkeypatch):
    monkeypatch.setattr("curricle_datasets.graders.sandbox.BACKLOG", 2)
    if built_in:
        monkeypatch.setattr("curricle_datasets.graders.sandbox._is_plugins", lambda grader: False)
    plugin(UNRULY)
    with GraderSandbox(processes=2) as sandbox:
        futures = [sandbox.submit("unruly", str(i % 2), "1", False) for i in range(answers)]
    assert [future.result().correct for future in futures] == [i % 2 == 1 for i in range(answers)]
    pids = {int(future.result().reward) for future in futures}
    assert len(pids) == children and all(map(gone, pids))
