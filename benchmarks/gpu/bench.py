"""What the parts share: models, settings, jobs and processes. Run as a program, it does one part."""

import json
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import logging

from curricle_datasets.core.plugins import load_plugins
from curricle_trainers import fast_paths
from curricle_trainers.engines.base import start_engine
from curricle_trainers.runtime import Heartbeat, Runtime
from curricle_trainers.settings import TrialConfig
from curricle_trainers.storage.store import Store
from curricle_trainers.training.loop import run_job
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.spec import SpecBuilder

from tests.support.tiny import build_model

PLUGIN = str(Path(__file__).with_name("task.py"))
QWEN3 = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "vocab_size": 151936}
QWEN3 |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "initializer_range": 0.02}
"""The shape of Qwen3-0.6B."""
TEMPLATE_TOKENS = 24
"""What the chat template adds to a prompt, at most."""
STEPS = 3
LARGE_GPU = 70 * 2**30
MOST_GAP = 0.05
"""The most by which an engine's log-probs may differ from the trainer's, on average, in bfloat16."""

logging.disable_progress_bar()


@dataclass(frozen=True)
class Bench:
    """Where a part runs. On the device `cpu` it is a rehearsal, and all its sizes are tiny."""

    device: str
    scratch: Path

    @property
    def real(self):
        return self.device == "cuda"

    @property
    def roomy(self):
        """Whether the GPU holds several of the cases at once, or one without gradient checkpointing."""
        return self.real and torch.cuda.get_device_properties(0).total_memory >= LARGE_GPU

    @property
    def tokens(self):
        """The length of a problem, and that of a response or target."""
        return 256 if self.real else 16

    def model(self):
        """Returns a folder of random weights in the shape of Qwen3-0.6B, with a word for every row of its head."""
        folder = self.scratch / "model"
        if not (folder / "tokenizer.json").exists():
            sizes = QWEN3 if self.real else {"vocab_size": 320}
            file = build_model(folder, "qwen3", **sizes) / "tokenizer.json"
            tokenizer = json.loads(file.read_text())
            words = tokenizer["model"]["vocab"]
            words |= {f"w{number}": number for number in range(len(words), sizes["vocab_size"])}
            file.write_text(json.dumps(tokenizer))
        return str(folder)

    def settings(self, *changes):
        """Returns the settings of GRPO on `model`, with each of `changes` laid over them."""
        base = {
            "model": {"name": self.model()},
            "dataset": {"name": "letters", "options": {"prompt": self.tokens, "target": self.tokens}},
            "algorithm": {"name": "grpo", "group_size": 8 if self.real else 2},
            "train": {"batch_size": 16 if self.real else 2, "max_steps": STEPS},
            "rollout": {"max_tokens": self.tokens},
            "checkpoint": {"final": "weights"},
        }
        return merged(base, *changes)


def merged(*layers):
    found = {}
    for layer in layers:
        for section, values in layer.items():
            found[section] = found.get(section, {}) | values
    return found


def spec_of(settings):
    load_plugins([PLUGIN])
    return SpecBuilder().make(TrialConfig(**settings))


def runtime_of(spec, device):
    return Runtime.of(spec.config, spec.config.model.name, device, engine="torch")


def train(bench, settings, device=None, engine=start_engine, resume=False):
    """Runs a trial in this process. Returns its steps' metrics, and the verdict on each fast path that it checked."""
    spec, verdicts, passes = spec_of(settings), {}, fast_paths.passes
    runtime, steps = runtime_of(spec, device or bench.device), range(1, spec.schedule.steps + 1)

    def noted(name, runtime, *how):
        passed = passes(name, runtime, *how)
        if name not in runtime.turned_off:
            verdicts[name] = passed and verdicts.get(name, True)
        return passed

    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    with patch.object(fast_paths, "passes", noted):
        for end in (1, steps[-1]) if resume else steps[-1:]:
            run_job(Job(spec, end, {}, folder, runtime), engine(runtime), Heartbeat())
    metrics = [Store(folder).step(spec.history.state(step))["metrics"] for step in steps]
    shutil.rmtree(folder)
    return metrics, verdicts


def path_fault(verdicts):
    """Returns what the first fast path that failed its check has to say, or None."""
    return next((fast_paths.notices[name] for name, passed in verdicts.items() if not passed), None)


def _attempt(function, case, bench):
    torch.set_num_threads(2 if bench.real else 1)
    try:
        return {"case": case} | function(bench, case)
    except Exception as error:
        traceback.print_exc()
        return {"case": case, "fault": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}


def apart(bench, function, cases, together=1):
    """Yields the row of `function(bench, case)` for each case. Each has a fresh process, and fails alone."""

    # Forking saves a rehearsal its imports, but CUDA does not survive it.
    context = get_context("spawn" if bench.real else "forkserver")
    context.set_forkserver_preload([function.__module__])

    def one(case):
        with ProcessPoolExecutor(1, context) as process:
            try:
                return process.submit(_attempt, function, case, bench).result()
            except Exception as error:  # the process has died
                return {"case": case, "fault": str(error)}

    with ThreadPoolExecutor(together) as threads:
        yield from threads.map(one, cases)


def main(part, device, scratch):
    with Path(scratch, f"{part}.jsonl").open("w") as rows:
        for row in import_module(f"benchmarks.gpu.{part}").check(Bench(device, Path(scratch))):
            print(json.dumps(row), file=rows, flush=True)


if __name__ == "__main__":
    import_module("benchmarks.gpu.bench").main(*sys.argv[1:])  # under the name by which other processes import it
