"""One sweep through Ray, and all that can then be done with its folder."""

import csv
import io
import json
import re
import shutil
import socket
import subprocess
import sys
from urllib.request import Request, urlopen

import pyarrow.parquet as pq
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import curricle
from curricle_trainers.storage.files import names_in
from curricle_trainers.storage.store import Store

from tests.support.study import Study, wait_for

pytestmark = pytest.mark.slow

BASE = {"eval.every": 2, "checkpoint.every": 1, "warm_start": {"train": {"lr": 0.01, "batch_size": 4}, "lora.rank": 4}}
GRID = {"algorithm": ["zero_shot", "sft", "grpo"], "capo.switch": [0, 0.34, 0.67]}
RULES = [{"when": {"algorithm": "sft"}, "set": {"lora.rank": 4}}]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("a sweep 100%")
    shutil.copytree(tiny, root / "tiny")
    study = Study(root, "tiny", BASE, GRID, rules=RULES, name="../../outside")
    study.environment |= {"HF_TOKEN": "hf_hunter2"}
    study.process = study.run()
    return study


@pytest.fixture
def copy(finished, tmp_path):
    """The sweep, its model and its folder, moved elsewhere together."""
    study = Study(tmp_path / "moved", "tiny")
    shutil.copytree(finished.root, study.root, dirs_exist_ok=True)
    return study


def test_every_trial_is_done_with_progress_on_stderr_and_results_on_stdout(finished):
    trials = finished.json("status", finished.out)["trials"]
    assert [(t["state"], t["step"], t["error"]) for t in trials] == [("done", 0, None)] + [("done", 6, None)] * 4
    assert "trained to step 6" in finished.process.err and "in_dist" in finished.process.out
    assert not finished.processes()
    assert names_in(finished.root) == ["out", "sweep.yaml", "tiny", "toy_plugin.py"]


def test_the_hubs_token_is_in_no_file_of_the_folder(finished):
    assert not [path for path in finished.out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_common_work_ran_once_in_warm_workers_on_their_own_cores(finished):
    # SFT is also the warm start, and two switch points share their first two steps.
    assert finished.steps_trained() == curricle.plan(finished.file).steps_to_run == 6 + 6 + 2 + 4 + 4
    assert finished.evaluations_made() == 1 + 3 + 3 + 1 + 2 + 2
    started = [re.search(r"Process (\d+) on cpu of \S+, threads (\d+)", log).groups() for log in finished.logs()]
    assert len(set(started)) <= len(started) - 3 and {threads for _, threads in started} == {"1"}


def test_the_table_mlflow_and_the_stored_completions_agree(finished):
    finished.assert_mlflow_is_whole()
    rows = list(csv.DictReader(io.StringIO(finished.inline("export", finished.out).out)))
    assert len(rows) == 3 * (1 + 4 * 4)
    runs, trials = finished.mlflow(), {trial.id: trial for trial in finished.folder.trials()}
    for row in rows:
        trial, step, level = trials[row["trial"]], int(row["step"]), int(row["difficulty"])
        path = finished.folder.store.evaluation_path(trial.history.state(step), trial.eval_sets[0].key, "parquet")
        stored = pq.read_table(path, filters=[("difficulty", "=", level)]).to_pydict()
        assert row["split"] == ("ood" if level == 3 else "in_dist") and int(row["n"]) == len(stored["completion"]) == 2
        columns = {"accuracy": "correct", "format_rate": "format_ok", "truncated_rate": "truncated"}
        for measure, column in (columns | {"response_length": "response_length"}).items():
            logged = dict(runs[trial.id][0][1][f"eval/{measure}/d{level:02}"])[step]
            assert float(row[measure]) == logged == sum(stored[column]) / 2


def test_only_final_checkpoints_remain(finished):
    assert names_in(finished.out / "checkpoints") == sorted(
        t.history.final for t in finished.folder.trials() if t.steps
    )


def test_without_sharing_the_results_are_bit_identical(finished, copy):
    shutil.rmtree(copy.out)
    copy.run_inline("--no-share")
    assert copy.steps_trained() == curricle.plan(copy.file).steps_total == 6 + 3 * 12
    assert copy.results() == finished.results()


def test_a_cold_process_without_ray_gives_the_same_weights_as_a_warm_worker(finished, tmp_path):
    (tmp_path / "plan.json").write_text(finished.inline("plan", finished.file, "--json").out)
    trial = finished.trials()["grpo capo.switch=0.67"]
    command = [sys.executable, "-m", "curricle_trainers", tmp_path / "plan.json", trial.id, "--out", tmp_path]
    subprocess.run(command, check=True)
    stores = Store(tmp_path), finished.folder.store
    ours, theirs = (next(s.part_path(trial.history.final, "weights").glob("*.distcp")).read_bytes() for s in stores)
    assert ours == theirs


def test_a_moved_folder_runs_nothing_again_and_a_wider_grid_runs_only_what_is_new(finished, copy):
    (copy.root / "toy_plugin.py").unlink()
    copy.inline("resume", copy.out)
    assert not copy.logs(run=2)
    only_new = "--where", "algorithm=rloo", "--where", "capo.switch=0"
    copy.inline("resume", copy.out, "grid.algorithm=[zero_shot, sft, grpo, rloo]", *only_new, publish=True)
    assert copy.steps_trained(run=3) == 6 and list(copy.states().values()) == ["done"] * 6 + ["pending"] * 2
    assert all(len(runs) == 1 for runs in copy.mlflow().values()) and len(copy.mlflow()) == 6


def test_resume_refuses_to_replace_trials(copy):
    with pytest.raises(curricle.InputError, match=r"would replace 4 trials.*train.lr changed"):
        curricle.resume(copy.out, ["base.train.lr=0.5"])


def test_a_changed_precision_or_model_and_a_job_too_large_are_refused_before_any_work(copy):
    assert "were made with float32" in copy.run_inline("base.train.precision=bf16", status=2).err
    refusal = copy.run("grid.seed=[0,1]", "base.resources.cpus=4096", status=2).err
    assert re.search(r"needs 4096 CPUs and 0 GPUs, and the cluster has \d+ CPUs", refusal)
    with (copy.root / "tiny" / "config.json").open("a") as file:
        file.write("\n")
    assert "its files have changed" in copy.run_inline(status=2).err
    assert not copy.logs(run=2) and not copy.processes()


def test_nothing_is_cleaned_while_a_damaged_record_hides_whose_checkpoints_are_whose(copy):
    next((copy.out / "sweeps").iterdir()).write_text("{")
    with pytest.raises(curricle.InputError, match="damaged"):
        curricle.clean(copy.out)
    assert len(names_in(copy.out / "checkpoints")) == 4


def test_sync_rebuilds_a_deleted_mlflow(finished, copy):
    (copy.out / "mlflow.db").unlink()
    copy.cli("sync", copy.out)
    assert copy.mlflow() == finished.mlflow()


def completions(study, name, model, tokenizer):
    """Returns what the trial's last evaluation stored, and what a saved model says to the same problems."""
    trial = study.trials()[name]
    path = study.folder.store.evaluation_path(trial.history.final, trial.eval_sets[0].key, "parquet")
    rows, said = pq.read_table(path).to_pylist(), []
    for row in rows:
        chat = [{"role": "user", "content": row["problem"]}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        tokens = model.generate(prompt, max_new_tokens=6, do_sample=False, eos_token_id=[2, 4])[0, prompt.shape[1] :]
        said.append(tokenizer.decode(tokens if row["truncated"] else tokens[:-1]))
    return said, [row["completion"] for row in rows]


@pytest.mark.parametrize("name", ["sft", "grpo capo.switch=0.34"])
def test_after_cleaning_a_trial_is_still_done_and_saves_as_a_model_that_answers_alike(copy, name):
    before = sum(path.stat().st_size for path in (copy.out / "checkpoints").rglob("*.distcp"))
    assert curricle.clean(copy.out) > before / 2 and set(copy.states().values()) == {"done"}
    assert curricle.save_model(copy.out, copy.root / "saved", where=[f"name={name}"]) == 6
    model, tokenizer = (kind.from_pretrained(copy.root / "saved") for kind in (AutoModelForCausalLM, AutoTokenizer))
    said, stored = completions(copy, name, model, tokenizer)
    assert said == stored
    assert curricle.plan(copy.file, ["base.model=saved"]).trials[1].id != copy.trials()["sft"].id


def test_a_saved_adapter_is_the_merged_model(copy):
    for name, adapter in (("merged", False), ("adapter", True)):
        curricle.save_model(copy.out, copy.root / name, where=["algorithm=sft"], adapter=adapter)
    base, merged = (AutoModelForCausalLM.from_pretrained(copy.root / name) for name in ("tiny", "merged"))
    tokens = torch.tensor([[1, 50, 60, 70]])
    before = base(tokens).logits
    after = PeftModel.from_pretrained(base, copy.root / "adapter")(tokens).logits
    assert (after - merged(tokens).logits).abs().max() < 1e-5 < 0.1 < (after - before).abs().max()
    assert json.loads((copy.root / "adapter" / "adapter_config.json").read_text())["r"] == 4
    with pytest.raises(curricle.InputError, match="already exists"):
        curricle.save_model(copy.out, copy.root / "merged", where=["algorithm=sft"])


def test_the_ui_serves_the_runs_on_loopback_and_ends_with_its_command(copy):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def runs():
        query = json.dumps({"experiment_ids": ["1"], "filter": "tags.`curricle.trial` != ''"}).encode()
        request = Request(
            f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/search", query, {"Content-Type": "application/json"}
        )
        try:
            return json.load(urlopen(request))["runs"]
        except OSError:
            return None

    server = copy.spawn("ui", copy.out, "--port", port)
    try:
        assert len(wait_for(runs, server)) == 5
        listening = {c.laddr.ip for p in copy.processes() for c in p.net_connections() if c.status == "LISTEN"}
    finally:
        server.terminate()
    copy.finish(server)
    assert listening == {"127.0.0.1"}
    wait_for(lambda: not copy.processes())
