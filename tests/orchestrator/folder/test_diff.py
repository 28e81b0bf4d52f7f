import json

from curricle.folder.diff import superseded
from curricle.folder.records import Folder
from curricle.planning.planner import make_sweep
from curricle.sweep.sweep_file import SweepFile


def test_adding_an_eval_file_is_named_as_the_cause_of_a_new_id(tmp_path):
    for name, numbers in (("train", range(60)), ("eval", range(60, 70))):
        rows = (json.dumps({"problem": f"What is {n} + 1?", "answer": str(n + 1)}) for n in numbers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    dataset = {"name": "file", "path": "train.jsonl"}
    base = {"model": "a/b", "algorithm": "grpo", "dataset": dataset, "train": {"max_steps": 2}}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"base": base}))
    before = SweepFile.read(tmp_path / "sweep.yaml")
    folder = Folder.create(tmp_path / "out")
    folder.begin(1, make_sweep(before), None)

    after = make_sweep(before.overriding(["base.dataset.eval_path=eval.jsonl"]))

    assert [trial["changed"] for trial in superseded(after.trials, folder)] == [["dataset.eval_path"]]
