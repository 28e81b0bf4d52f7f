"""`plan --gpus`: reading the GPUs, hours and disk."""

import json

import pytest
from benchmarks.trace.models import MODELS

import curricle
from curricle.cli.forecast import print_forecast
from curricle.execution.options import RunOptions
from curricle.scheduling.gpus import Gpus, parse_gpus
from curricle.scheduling.sizing import GB
from curricle_datasets.core.errors import InputError
from curricle_trainers.models.sizes import count_together, dims_of


@pytest.mark.parametrize(
    ("text", "nodes", "gigabytes", "make"),
    [
        ("8x80GB", [8], 80, "H100"),
        ("2x8x80GB", [8, 8], 80, "H100"),
        ("2 \N{MULTIPLICATION SIGN} 4 x 79.6 GiB", [4, 4], 79.6, "H100"),
        ("1x16x40", [16], 40, "A100-40GB"),
        ("12x80GB", [8, 4], 80, "H100"),
        ("2x8", [2], 8, "RTX 4090"),
        ("8xH200", [8], 140, "H200"),
        ("2x8xa100-80gb", [8, 8], 80, "A100-80GB"),
    ],
)
def test_gpus_are_read_as_nodes(text, nodes, gigabytes, make):
    gpus = parse_gpus(text)
    assert [node.gpus for node in gpus.cluster().nodes] == nodes and gpus.model.name == make
    assert RunOptions(gpus=text).gpu_limits() == gpus and gpus.memory == int(gigabytes * GB)


def test_a_run_takes_a_bare_count_and_a_plan_asks_for_memory():
    assert [RunOptions(gpus=text).gpu_limits() for text in ("8", "0")] == [Gpus(8, 0, 0), Gpus(0, 0, 0)]
    with pytest.raises(InputError, match="each GPU's memory"):
        curricle.plan("quickstart", gpus="8")


@pytest.mark.parametrize("text", ["0x8x80GB", "2x0x80GB", "999x999x80GB", "-1", "8x-80", "8xT4", "2x2x2x80", "80GB"])
def test_other_gpus_are_refused(text):
    with pytest.raises(InputError, match=f"--gpus {text}: "):
        parse_gpus(text)


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    """The folder of each of the papers' models, with only its config.json."""
    root = tmp_path_factory.mktemp("papers")
    count_together(MODELS.values())
    for name, config in MODELS.items():
        (root / name).mkdir(parents=True)
        (root / name / "config.json").write_text(json.dumps(config))
    return lambda *names: "grid.model=" + json.dumps([str(root / name) for name in names])


def test_a_second_node_shortens_a_sweep_and_leaves_its_gpu_hours(papers, capsys):
    models = papers("Qwen/Qwen2.5-Math-7B", "Qwen/Qwen2.5-Math-1.5B")
    overrides = [models, "base.resources.workers=8"]
    one, two = (curricle.plan("capo_math", overrides, gpus=gpus).forecast for gpus in ("8x80GB", "2x8x80GB"))
    assert 0.45 < two["hours"] / one["hours"] < 0.8 and two["gpu_hours"] == pytest.approx(one["gpu_hours"], rel=0.2)
    assert two["hours_range"][0] < two["hours"] < two["hours_range"][1]
    for rows in (two["jobs"], two["kinds"]):
        assert all(row["micro_batch_tokens"] and row["cache_gb"] for row in rows)
    assert sum(job["hours"] * job["gpus"] for job in two["jobs"]) == pytest.approx(two["gpu_hours"])
    assert sum(kind["gpu_hours"] for kind in two["kinds"]) == pytest.approx(16 * two["hours"] * two["gpu_use"])
    assert all(job["end"] - job["start"] == pytest.approx(job["hours"] / two["hours"]) for job in two["jobs"])
    print_forecast(two)
    shown = capsys.readouterr().out
    assert shown.count("\nppo math ") == 2 and "All times are modelled" in shown and "50% of max_tokens" in shown


def test_curriculum_limits_ends_under_three_terabytes(papers):
    models = papers(*(name for name in MODELS if "Math" not in name))
    forecast = curricle.plan("curriculum_limits", [models], gpus="8x80GB").forecast
    assert 2.3e12 < forecast["disk_gb"] * GB < 3e12 and forecast["disk_gb"] < forecast["peak_disk_gb"]


@pytest.mark.parametrize(("final", "kept"), [("all", 12), ("weights", 4)])
def test_a_job_holds_what_it_keeps_and_what_it_writes_and_leaves_what_is_final(papers, final, kept):
    name = "Qwen/Qwen3-0.6B"
    overrides = [papers(name), "base.lora.rank=0", f"base.checkpoint={{final: {final}, keep: 2}}"]
    forecast = curricle.plan("quickstart", overrides, where=["curriculum=standard"], gpus="1x80GB").forecast
    parameters = dims_of(MODELS[name]).parameters
    assert [forecast[key] * GB for key in ("disk_gb", "peak_disk_gb")] == [kept * parameters, 3 * 12 * parameters]
