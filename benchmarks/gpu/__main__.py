"""Checks Curricle on this machine's GPUs, with random weights and no network: python -m benchmarks.gpu [PART ...]

The parts run in turn, each in a process of its own. One that lacks something is skipped, and one that fails does not
stop the others. The exit status is 1 if any has failed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [ROOT, *(ROOT / name for name in ("orchestrator", "trainers", "datasets", "dashboards"))]
TRAINER = ("torch", "transformers", "peft", "pydantic")
SWEEPS = (*TRAINER, "curricle", "ray", "mlflow")
PARTS = {
    "agreement": (1, TRAINER),
    "memory": (1, TRAINER),
    "speed": (1, TRAINER),
    "vllm": (1, (*SWEEPS, "vllm")),
    "nccl": (2, SWEEPS),
    "packing": (1, SWEEPS),
}
"""The GPUs and the installed packages that each part needs."""
PART_SECONDS = 1800
PROBE = """
import json, torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
print(json.dumps({"torch": torch.__version__, "cuda": torch.version.cuda, "gpus": gpus}))
"""


def hardware():
    probe = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    if probe.returncode:
        return {"gpus": [], "why": "torch cannot be imported: " + probe.stderr.strip().rpartition("\n")[2]}
    found = json.loads(probe.stdout.splitlines()[-1])
    if not found["gpus"]:
        cause = f"finds no GPU with a driver for CUDA {found['cuda']}" if found["cuda"] else "is built without CUDA"
        found["why"] = f"torch {found['torch']} {cause}"
    return found


def lack(part, machine):
    """Returns why a part cannot run here, or None. A rehearsal has no `machine`."""
    gpus, packages = PARTS[part]
    if missing := [name for name in packages if not find_spec(name)]:
        return f"needs {', '.join(missing)}"
    if machine and len(machine["gpus"]) < gpus:
        return f"needs {gpus} GPU{'s' * (gpus > 1)}, and {machine.get('why', 'there is one')}"
    return None


def run_part(part, device, scratch, log):
    """Returns a part's outcome and rows. Its output goes to `log`, and whatever it has started ends with it."""
    paths = [*map(str, SOURCES), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-P", "-m", "benchmarks.gpu.bench", part, device, scratch]
    began, reason = time.monotonic(), None
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=os.environ | variables, stdout=output, stderr=output, start_new_session=True
        )
        try:
            if status := process.wait(PART_SECONDS):
                last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                reason = f"it ended with status {status}: {last[:300]}"
        except subprocess.TimeoutExpired:
            reason = f"it did not end in {PART_SECONDS} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    written = Path(scratch, f"{part}.jsonl")
    rows = list(map(json.loads, written.read_text().splitlines())) if written.exists() else []
    reason = reason or next((f"{row['case']}: {row['fault']}" for row in rows if row.get("fault")), None)
    return {"outcome": "failed" if reason else "passed", "reason": reason, "seconds": time.monotonic() - began}, rows


def show(row):
    figures = (f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items() if k != "case" and v)
    print(f"  {row['case']}: {', '.join(figures)}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}. Default: all")
    parser.add_argument("--rehearse", action="store_true", help="run the same code on the CPU, with tiny models")
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="the folder for figures.json and the logs")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    machine, results = None if arguments.rehearse else hardware(), {}
    print(", ".join(machine["gpus"]) or "No GPU" if machine else "A rehearsal on the CPU, which says nothing of GPUs")
    # Checkpoints take tens of GB, which /tmp may not have.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.out.absolute()) as scratch:
        for part in (part for part in PARTS if part in (arguments.parts or PARTS)):
            log = arguments.out / f"{part}.log"
            print(f"{part}: ", end="", flush=True)
            if reason := lack(part, machine):
                result, rows = {"outcome": "skipped", "reason": reason}, []
                print(f"skipped: it {reason}")
            else:
                result, rows = run_part(part, "cuda" if machine else "cpu", scratch, log)
                took = f"in {result['seconds']:.0f} s"
                print(f"FAILED {took}: {result['reason']} (see {log})" if result["reason"] else f"passed {took}")
            for row in rows:
                show(row)
            results[part] = result | {"rows": rows}
            figures = {"rehearsal": arguments.rehearse, "machine": machine, "parts": results}
            (arguments.out / "figures.json").write_text(json.dumps(figures, indent=2))
    outcomes = [result["outcome"] for result in results.values()]
    counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped"))
    print(f"{counts}. The figures are in {arguments.out / 'figures.json'}")
    return int("failed" in outcomes)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running part ends too
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
