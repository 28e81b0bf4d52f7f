"""What is refused before training and what is tried again, against a mock of the hub."""

import errno
import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import datasets
import huggingface_hub
import pytest
from huggingface_hub import constants

import curricle
from curricle.cluster.failures import classify
from curricle.execution.preflight import Preflight
from curricle.folder.records import Folder
from curricle.planning.hub import ModelError, describe
from curricle.planning.planner import make_sweep
from curricle.planning.stages import Target, build_stage_tree
from curricle.sweep.sweep_file import SweepFile
from curricle_datasets.core.errors import InputError
from curricle_datasets.problem import Grade
from curricle_datasets.published.hub import HubFile, HubSplit
from curricle_trainers.storage.evaluations import grade_columns, write_evaluation

from tests.support.study import Study

GPQA = "Idavidrein/gpqa"
COMMIT = "c0ffee00" * 5


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` in every repository, after giving each of `server.faults` in turn."""

    def do_HEAD(self):
        server = self.server
        server.asked.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if fault == "drop":
            return b""
        content = server.files.get(self.path.rpartition("/")[2], b"")
        status, code = (fault, None) if fault else (200, None) if content else (404, "EntryNotFound")
        status, code = next((how for name, how in server.refused.items() if name in self.path), (status, code))
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest(), "Content-Length": len(content)}
        for name, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.faults, server.files, server.refused = [], [], {}, {GPQA: (401, "GatedRepo")}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def preflight(study, store=None):
    """The names of the trials that fail, by cause, and the warnings."""
    sweep, said = make_sweep(SweepFile.read(study.file)), []
    stages = build_stage_tree([Target.whole(spec) for spec in sweep.specs.values()], store)
    faults = Preflight(sweep, Folder.create(study.out), said.append).faults(stages)
    return {error: {t.name for t in sweep.trials if t.id in ids} for error, ids in faults.items()}, said


def test_gated_data_is_refused_by_run_and_doctor_and_plan_asks_nothing(hub, tmp_path, tiny):
    overrides = [f"grid.model=[{tiny}]"]
    assert curricle.plan("capo_math", overrides).trials and not hub.asked
    (failed,) = (check for check in curricle.doctor("capo_math", overrides) if check.remedy)
    assert failed.check == "data" and f"huggingface.co/datasets/{GPQA}" in failed.detail
    with pytest.raises(InputError, match=f"no access to {GPQA}. It is gated"):
        curricle.run("capo_math", overrides, out=tmp_path / "out")
    assert not Folder(tmp_path / "out").latest().read("started")


@pytest.mark.parametrize(("refusal", "cause"), [((403, "GatedRepo"), "gated"), ((404, "RepoNotFound"), "no data set")])
def test_data_that_only_some_trials_need_fails_only_those(hub, tmp_path, tiny, refusal, cause):
    hub.refused = {GPQA: refusal}
    grid = [{"seed": [0], "eval.benchmarks": [["amc23"]]}, {"seed": [1], "eval.benchmarks": [["gpqa_diamond"]]}]
    ((error, (name,)),) = preflight(Study(tmp_path, tiny, {}, grid))[0].items()
    assert cause in error and "seed=1" in name


def test_cached_data_needs_no_access_and_a_silent_or_offline_hub_only_warns(hub, tmp_path, tiny, monkeypatch):
    study = Study(tmp_path, tiny, {"eval.benchmarks": ["gpqa_diamond"]})
    hub.refused, hub.faults = {}, [503, 429, "drop"]
    for _ in range(3):
        faults, (warning,) = preflight(study)
        assert not faults and "did not answer" in warning
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    faults, (warning,) = preflight(study)
    assert not faults and "offline mode" in warning
    (tmp_path / "gpqa").mkdir()
    (tmp_path / "gpqa" / "train.jsonl").write_text('{"question": "Q"}')
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    builder = datasets.load_dataset_builder(str(tmp_path / "gpqa"))
    builder.download_and_prepare()
    cached = tmp_path / "datasets" / "Idavidrein___gpqa" / "gpqa_diamond"
    cached.parent.mkdir()
    Path(builder.cache_dir).parents[1].rename(cached)
    assert preflight(study) == ({}, []) and len(hub.asked) == 3


def test_nothing_is_checked_for_work_that_is_done(hub, tmp_path, tiny):
    study = Study(tmp_path, tiny, {"algorithm": "zero_shot", "eval.benchmarks": ["gpqa_diamond"]})
    (spec,) = make_sweep(SweepFile.read(study.file)).specs.values()
    store = Folder.create(study.out).store
    row = {"index": 0, "sample": 0, "difficulty": 0, "problem": "Q", "response_length": 1, "truncated": False}
    rows = [row | grade_columns(Grade(True, True, 1))]
    notes = {"samples": 1, "generated": 1, "dropped": {}}
    write_evaluation(store, spec.history.origin, spec.evaluations[-1].key, rows, notes)
    assert preflight(study, store) == ({}, []) and not hub.asked


def test_a_bad_lora_target_fails_its_own_trials_and_doctor_names_it(tmp_path, tiny):
    targets = {"good": ["q_proj"], "typo": ["q_proj", "v_prj"]}
    grid = [{"label": [name], "lora": [{"rank": 2, "targets": own}]} for name, own in targets.items()]
    grid.append({"label": ["warm"], "warm_start.lora": [{"rank": 2, "targets": ["k_prj"]}]})
    study = Study(tmp_path, tiny, {}, grid)
    faults = {name: error for error, (name,) in preflight(study)[0].items()}
    assert len(faults) == 2 and all(("k_prj" if "warm" in n.split()[0] else "v_prj") in e for n, e in faults.items())
    assert sorted(bool(check.remedy) for check in curricle.doctor(study.file) if check.check == "LoRA") == [0, 1, 1]


def test_without_explicit_targets_the_checks_import_no_torch(tmp_path, tiny):
    study = Study(tmp_path, tiny, {"lora.rank": 2, "eval.benchmarks": ["amc23"]})
    script = f"import curricle, sys; curricle.doctor({str(study.file)!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=study.environment | {"HF_HUB_OFFLINE": "1"}, check=True)


@pytest.mark.parametrize("fault", ["drop", 429, 500, 503])
def test_downloads_outlast_a_passing_fault(hub, tiny, fault):
    hub.files = {
        "config.json": (Path(tiny) / "config.json").read_bytes(),
        "test.jsonl": json.dumps({"a": "1"}).encode(),
    }
    hub.faults = [fault] * 9  # more than the hub's client tries by itself
    assert describe("lab/tiny", None).revision == COMMIT
    hub.faults = [fault] * 9
    assert len(HubFile("lab/data", "test.jsonl").rows("path")) == 1


@pytest.mark.parametrize("data", [HubSplit("lab/data", None, "test"), HubFile("lab/data", "test.jsonl")])
@pytest.mark.parametrize(("fault", "kind"), [("drop", "crash"), (429, "crash"), (502, "crash"), ("gated", "error")])
def test_a_job_is_tried_again_unless_the_hub_refuses_it(hub, tmp_path, data, fault, kind):
    hub.faults, hub.refused = ([], {"lab": (401, "GatedRepo")}) if fault == "gated" else ([fault] * 999, {})
    with pytest.raises(InputError) as failure:
        data.rows("path")
    assert classify(failure.value, tmp_path, "rank0").kind == kind


def test_a_hub_that_stays_down_is_not_taken_for_a_missing_model(hub, tmp_path):
    from transformers import AutoConfig

    hub.faults = [503] * 999
    with pytest.raises(ModelError, match="`curricle resume` tries again"):
        describe("lab/tiny", None)
    with pytest.raises(OSError) as failure:
        AutoConfig.from_pretrained("lab/tiny")
    assert classify(failure.value, tmp_path, "rank0").kind == "crash"


def test_offline_mode_is_no_passing_fault(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError) as failure:
        HubSplit("lab/data", None, "test").rows("path")
    assert classify(failure.value, tmp_path, "rank0").kind == "error"


def test_s3s_passing_faults_are_told_from_its_refusals(tmp_path):
    translate = pytest.importorskip("s3fs.errors").translate_boto_error
    from botocore import exceptions

    def answer(status, code):
        response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
        return translate(exceptions.ClientError(response, "PutObject"))

    lost = [kind(endpoint_url="s3") for kind in (exceptions.ConnectionClosedError, exceptions.ReadTimeoutError)]
    passing = [*lost, answer(503, "SlowDown"), answer(500, "InternalError"), answer(502, "502"), answer(429, "429")]
    lasting = [answer(403, "AccessDenied"), answer(404, "NoSuchBucket"), OSError(errno.EROFS, "read-only")]
    assert {classify(error, tmp_path, "rank0").kind for error in passing} == {"crash"}
    assert {classify(error, tmp_path, "rank0").kind for error in lasting} == {"error"}
