"""Curricle beside TRL under Ray Tune, on 2 cores. Writes build/bench.json; docs/performance.md has the method."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import yaml
from huggingface_hub import constants

import curricle
from benchmarks.workload import GRPO, START, SWITCHES, WORK
from curricle.cluster.tune_process import TUNE, private_ray
from curricle.folder.records import Folder

CORES = 2
SHARED = os.environ | {"OMP_NUM_THREADS": str(CORES), "THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
MICRO_BATCHES = {"grpo": (4, 2), "sft": (2, 1)}
"""TRL runs at each, and the fastest is the baseline."""


def command(module, *arguments):
    return [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]


def marked(lines, mark):
    return next(json.loads(line.removeprefix(mark)) for line in lines if line.startswith(mark))


def table_of(module, *arguments, environment=SHARED):
    done = subprocess.run(command(module, *arguments), env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return marked(done.stdout.splitlines(), "TABLE")


@contextmanager
def contender(*arguments):
    """Gives a function that makes it take one step."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(*arguments), env=SHARED, **pipes) as process:

        def step():
            print(file=process.stdin, flush=True)
            return marked(process.stdout, "STEP")

        try:
            yield step
        finally:
            process.kill()


def contenders_of(kind):
    entries = {f"trl, micro-batch {size}": ("trl_baseline", kind, size) for size in MICRO_BATCHES[kind]}
    return entries | {"curricle": ("own_steps", kind)}


def steps(entries):
    """Each contender takes a step to warm up and then three timed ones, in turn."""
    with ExitStack() as stack:
        contenders = {name: stack.enter_context(contender(*arguments)) for name, arguments in entries.items()}
        rounds = [{name: step() for name, step in contenders.items()} for _ in range(4)][1:]
    found = {}
    for name in entries:
        own = [figures[name] for figures in rounds]
        found[name] = {"seconds": median(f["seconds"] for f in own), "peak_gib": own[-1]["peak_gib"], "steps": own}
    return found


def fastest(found):
    return min((name for name in found if name.startswith("trl")), key=lambda name: found[name]["seconds"])


def own_sweep():
    (WORK / "sweep.yaml").write_text(yaml.safe_dump({"base": GRPO, "grid": {"capo.switch": SWITCHES}}))
    out, began = WORK / "sweep", time.time()
    run = [sys.executable, "-m", "curricle", "run", WORK / "sweep.yaml", "--out", out, "--cpus", str(CORES)]
    subprocess.run(run, check=True)
    seconds, folder = time.time() - began, Folder(out)
    records = [json.loads(path.read_text()) for path in (out / "steps").iterdir()]
    ended = max(event["time"] for event in folder.latest().read("ended").values())
    return {
        "seconds": seconds,
        "start_up_seconds": min(record["time"] - record["metrics"]["seconds"] for record in records) - began,
        "wind_down_seconds": began + seconds - ended,
        "steps_run": len(records),
        "step_seconds": sum(record["metrics"]["seconds"] for record in records),
    }


def trl_sweep(micro_batch):
    """One trial at a time on both cores. Like ours, this Ray has a private HOME so that it contacts nobody."""
    with tempfile.TemporaryDirectory() as home:
        private = private_ray(Path(home)) | {"HF_HOME": constants.HF_HOME, "PYTHONPATH": os.pathsep.join(sys.path)}
        began = time.time()
        rows = table_of("trl_baseline", "sweep", micro_batch, CORES, environment=SHARED | TUNE | private)
    seconds = time.time() - began
    return {
        "seconds": seconds,
        "start_up_seconds": seconds - sum(row["working_seconds"] for row in rows),
        "table": rows,
    }


def main():
    for name in ("sweep", "trl"):
        shutil.rmtree(WORK / name, ignore_errors=True)
    if not START.is_dir():
        short = ["grid.curriculum=[standard]", "base.train.max_steps=6", "base.dataset={eval_levels: 1, eval_size: 1}"]
        curricle.run("quickstart", short, out=WORK / "sft", cpus=CORES)
        curricle.save_model(WORK / "sft", START)
    curves = table_of("learning_curves")
    print(json.dumps(curves), flush=True)
    techniques = table_of("own_steps", "techniques")
    print(json.dumps(techniques), flush=True)
    grpo, sft = steps(contenders_of("grpo")), steps(contenders_of("sft"))
    grpo |= steps({"curricle, least memory": ("own_steps", "lean")})
    print(json.dumps({"grpo": grpo, "sft": sft}), flush=True)
    sweeps = {"curricle": own_sweep(), "trl": trl_sweep(int(fastest(grpo).split()[-1]))}
    ratios = {
        "grpo_step": grpo[fastest(grpo)]["seconds"] / grpo["curricle"]["seconds"],
        "sft_step": sft[fastest(sft)]["seconds"] / sft["curricle"]["seconds"],
        "sweep": sweeps["trl"]["seconds"] / sweeps["curricle"]["seconds"],
        "grpo_memory": grpo[fastest(grpo)]["peak_gib"] / grpo["curricle"]["peak_gib"],
    }
    print(json.dumps(sweeps | ratios), flush=True)
    details = {"grpo": grpo, "sft": sft, "sweeps": sweeps, "techniques": techniques, "scaling": table_of("scaling")}
    details["learning_curves"] = curves
    (WORK.parent / "bench.json").write_text(json.dumps(ratios | {"details": details}, indent=2))
    for name in ("sweep", "trl"):
        shutil.rmtree(WORK / name)
    print(json.dumps(ratios, indent=2))


if __name__ == "__main__":
    main()
