"""Measures planning on a large sharded data set, and a rank's memory as rows that it does not use are added.

    python -m benchmarks.large_data FOLDER [--gb 5]

FOLDER takes the data and the cache, about 1.6 times `--gb`. They are deleted afterwards.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SHARDS = 20
TEXT = 6250
"""The characters in a row's trace, which is read, and in its `generations`, which are not."""
BATCHES = 20


def write_shards(folder: Path, rows: int) -> None:
    """Writes uncompressed Parquet, so that the size on disk is that of the text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    draw = random.Random(0)
    words = " ".join(draw.choices(["so", "we", "add", "the", "two", "and", "carry", "one.", "Then"], k=10**6))

    def text() -> str:
        start = draw.randrange(len(words) - TEXT)
        return words[start : start + TEXT]

    folder.mkdir()
    for shard in range(SHARDS):
        numbers = range(shard, rows, SHARDS)
        columns = {
            "problem": [f"What is {n} plus {n % 7}?" for n in numbers],
            "answer": [n + n % 7 for n in numbers],
            "level": [n // SHARDS % 5 for n in numbers],
            "trace": [text() for _ in numbers],
            "generations": [text() for _ in numbers],
        }
        pq.write_table(pa.table(columns), folder / f"part-{shard:02}.parquet", compression="none", use_dictionary=False)


def measured(name: str, command: list[str], cwd: Path) -> None:
    """Runs a command, and prints its wall time, CPU time and peak memory, with the last line that it printed."""
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *command], cwd=cwd, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        lines = output.read().splitlines()
    if status:
        sys.exit("\n".join(lines))
    seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {usage.ru_maxrss / 1024:,.0f} | {lines[-1]} |", flush=True)


def rank(overrides: list[str]) -> None:
    """Does with the data what a rank does: loads it, makes the sampler, and tokenizes some batches."""
    from curricle.planning.planner import make_sweep
    from curricle.sweep.sweep_file import SweepFile
    from curricle_trainers.curricula.base import SamplerInputs
    from curricle_trainers.curricula.levels import LevelSampler
    from curricle_trainers.data.problems import load_problems
    from curricle_trainers.data.prompts import load_tokenizer
    from curricle_trainers.runtime import Runtime

    runtime = Runtime(str(Path("model").resolve()))
    load_tokenizer(runtime.model, runtime.revision)
    before = psutil.Process().memory_info().rss
    (spec,) = make_sweep(SweepFile.read("sweep.yaml", overrides)).specs.values()
    data = load_problems(spec.dataset, "train", spec.prompt, runtime)
    sampler = LevelSampler(SamplerInputs(data.problems, spec.schedule, spec.config.curriculum, 0))
    for step in range(BATCHES):
        assert all(data.prompts[index] and data.targets[index] for index in sampler.batch(step))
    added = (psutil.Process().memory_info().rss - before) / 2**20
    print(f"{len(data.problems):,} training rows, and the data added {added:,.0f} MiB")


def model(folder: Path) -> None:
    """Saves a tiny model whose context holds a trace."""
    from tests.support.tiny import build_model

    config = Path(build_model(folder, "llama")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 32_768}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gb", type=float, default=5)
    arguments = parser.parse_args()
    rows = round(arguments.gb * 1e9 / (2 * TEXT))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        top = Path(name).resolve()
        os.environ.update(XDG_CACHE_HOME=str(top / "cache"), PYTHONPATH=os.pathsep.join(sys.path))
        # A child's peak memory starts from its parent's, so this process stays small.
        start = "from pathlib import Path; from benchmarks.large_data import *; "
        prepare = f"{start}write_shards(Path('data'), {rows}); model(Path('model'))"
        subprocess.run([sys.executable, "-c", prepare], cwd=top, check=True)
        dataset = {"name": "file", "path": "data", "eval_size": 100}
        base = {"model": "./model", "algorithm": "sft", "dataset": dataset, "train": {"batch_size": 8}}
        (top / "sweep.yaml").write_text(json.dumps({"base": base}))
        print(f"{rows:,} rows, {sum(own.stat().st_size for own in top.glob('data/*')) / 1e9:.2f} GB, {SHARDS} shards")
        print("| What | Seconds | CPU seconds | Peak MiB | |\n|---|--:|--:|--:|---|")

        plan = ["-m", "curricle", "plan", "sweep.yaml"]
        capped, tenth = ["base.dataset.train_size=1000"], ["base.dataset.path=data/part-0[01].parquet"]
        measured("plan, first time", plan, top)
        measured("plan, cached", plan, top)
        measured("plan, cached, with a new train_size", [*plan, *capped], top)
        measured("plan of a tenth, first time", [*plan, *capped, *tenth], top)
        for what, overrides in {"a tenth, capped": capped + tenth, "all, capped": capped, "all": []}.items():
            measured(f"rank, {what}", ["-c", f"{start}rank({overrides})"], top)


if __name__ == "__main__":
    main()
