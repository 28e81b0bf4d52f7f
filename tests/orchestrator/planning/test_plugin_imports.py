"""A plugin may import the files beside it, which are then in the id and in the folder."""

import pytest

import curricle

from tests.support.inline import inline

FILES = {
    "plugin.py": """
import random
import curricle
from rules import payoff

@curricle.reward("mine")
def mine(completion, answer, truncated):
    from lazily.units import ONE
    return curricle.Grade(True, True, payoff() * ONE * hasattr(random, "Random"))
""",
    "rules/__init__.py": "from .amounts import payoff",
    "rules/amounts.py": "def payoff(): return 0.25",
    "lazily/units.py": "ONE = 1",
    "random.py": "raise SystemExit",
    "unused.py": "",
}


@pytest.fixture
def sweep(tmp_path, tiny):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    data = "{train_levels: 1, eval_levels: 1, eval_size: 1, grader: mine}"
    base = f"{{model: {tiny}, dataset: {data}, train: {{max_steps: 2, batch_size: 1}}, rollout.max_tokens: 2}}"
    (tmp_path / "sweep.yaml").write_text(f"plugins: [plugin.py]\nbase: {base}")
    return tmp_path / "sweep.yaml"


@pytest.mark.parametrize(
    ("name", "line", "changes"),
    [
        ("rules/amounts.py", "X = 1", True),
        ("lazily/units.py", "X = 1", True),
        ("rules/amounts.py", "# a comment", False),
        ("unused.py", "X = 1", False),
        ("random.py", "X = 1", False),
    ],
)
def test_the_id_follows_the_code_that_is_imported(sweep, name, line, changes):
    before = curricle.plan(sweep).trials[0].id
    (sweep.parent / name).write_text(f"{FILES[name]}\n{line}")
    assert (curricle.plan(sweep).trials[0].id != before) == changes


def test_a_run_goes_on_with_the_folders_copies(sweep, tmp_path):
    out, planned = tmp_path / "out", curricle.plan(sweep).trials[0].id
    with inline(stop_after=1):
        assert curricle.run(sweep, out=out).stopped
        (tmp_path / "rules" / "amounts.py").write_text("def payoff(): return 0.75")
        (tmp_path / "lazily" / "units.py").unlink()
        (trial,) = curricle.resume(out).trials
    assert (trial.id, trial.state) == (planned, "done")
    assert curricle.export(out, "training")["reward"].to_pylist() == [0.25, 0.25]
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_fault_in_an_imported_file_is_named(sweep):
    (sweep.parent / "rules" / "amounts.py").write_text("def payoff(:")
    with pytest.raises(curricle.InputError, match=r"SyntaxError.*amounts\.py, line 1"):
        curricle.plan(sweep)
