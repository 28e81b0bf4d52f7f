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
from benchmarks.limits import least_seconds
from benchmarks.workload import GRPO, START, SWITCHES, WORK
from curricle.cluster.tune_process import TUNE, private_ray
from curricle.folder.records import Folder

CORES = 2
SHARED = os.environ | {"OMP_NUM_THREADS": str(CORES), "THP_MEM_ALLOC_ENABLE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
VLLM_PYTHON = Path(".venv-vllm/bin/python").absolute()
TRL = {"grpo": [(4, "generate"), (4, "continuous"), (4, "vllm")], "sft": [(2,), (1,)]}
"""TRL's micro-batches and ways to sample. It runs with each, and the fastest is the baseline."""
LEAN_TRL = [(2, "generate")]
"""These run beside Curricle's leanest setting, since memory does not hold all contenders at once."""


def command(module, *arguments):
    return [VLLM_PYTHON if "vllm" in arguments else sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]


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


def steps(kind, settings, own, rates):
    """Each contender takes a step to warm up and then three timed ones, in turn."""
    entries = {"trl " + " ".join(map(str, setting)): ("trl_baseline", kind, *setting) for setting in settings}
    entries[f"curricle {own}"] = "own_steps", own
    with ExitStack() as stack:
        contenders = {name: stack.enter_context(contender(*arguments)) for name, arguments in entries.items()}
        rounds = [{name: step() for name, step in contenders.items()} for _ in range(4)][1:]
    for figures in (found[f"curricle {own}"] for found in rounds):
        figures["limit_seconds"] = least_seconds(figures.pop("work"), rates)
    found = {}
    for name in entries:
        taken = [figures[name] for figures in rounds]
        seconds = median(figures["seconds"] for figures in taken)
        found[name] = {"seconds": seconds, "peak_gib": taken[-1]["peak_gib"], "steps": taken}
    print(json.dumps(found), flush=True)
    return found


def fastest(found):
    return min((name for name in found if name.startswith("trl")), key=lambda name: found[name]["seconds"])


def step_ratios(kind, found):
    """Returns TRL's time and memory over Curricle's, and Curricle's time over the hardware's limit."""
    trl, own = found[fastest(found)], found[f"curricle {kind}"]
    return {
        f"{kind}_step": trl["seconds"] / own["seconds"],
        f"{kind}_memory": trl["peak_gib"] / own["peak_gib"],
        f"{kind}_over_limit": median(step["seconds"] / step["limit_seconds"] for step in own["steps"]),
    }


def demo_seconds():
    """Returns the time of the command that `make demo` runs."""
    began = time.time()
    subprocess.run([sys.executable, "-m", "curricle", "run", "quickstart", "--out", WORK / "demo"], check=True)
    return time.time() - began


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


def trl_sweep(setting, cpus):
    """Each trial has `cpus` cores. Like ours, this Ray has a private HOME so that it contacts nobody."""
    with tempfile.TemporaryDirectory() as home:
        private = private_ray(Path(home)) | {"HF_HOME": constants.HF_HOME, "PYTHONPATH": os.pathsep.join(sys.path)}
        began = time.time()
        environment = SHARED | TUNE | private | {"OMP_NUM_THREADS": str(cpus)}
        rows = table_of("trl_baseline", "sweep", *setting, cpus, environment=environment)
    seconds = time.time() - began
    shutil.rmtree(WORK / "trl")
    return {"seconds": seconds, "table": rows}


def clear():
    for name in ("sweep", "demo", "trl"):
        shutil.rmtree(WORK / name, ignore_errors=True)


def main():
    clear()
    if not START.is_dir():
        short = ["grid.curriculum=[standard]", "base.train.max_steps=6", "base.dataset={eval_levels: 1, eval_size: 1}"]
        curricle.run("quickstart", short, out=WORK / "sft", cpus=CORES)
        curricle.save_model(WORK / "sft", START)
    rates = table_of("limits")
    grpo = steps("grpo", TRL["grpo"], "grpo", rates) | steps("grpo", LEAN_TRL, "lean", rates)
    sft = steps("sft", TRL["sft"], "sft", rates)
    sweeps, demo = {"curricle": own_sweep()}, demo_seconds()
    for cpus in (CORES, 1):
        print(json.dumps(sweeps), flush=True)
        sweeps[f"trl, {CORES // cpus} at a time"] = trl_sweep(fastest(grpo).split()[1:], cpus)
    figures = step_ratios("grpo", grpo) | step_ratios("sft", sft)
    figures |= {"sweep": sweeps[fastest(sweeps)]["seconds"] / sweeps["curricle"]["seconds"], "demo_seconds": demo}
    details = {"grpo": grpo, "sft": sft, "sweeps": sweeps, "rates": rates}
    (WORK.parent / "bench.json").write_text(json.dumps(figures | {"details": details}, indent=2))
    clear()
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
