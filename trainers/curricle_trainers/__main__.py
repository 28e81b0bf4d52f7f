"""Trains one trial without Ray, for a debugger or a bare GPU box. It uses the torch engine.

curricle plan sweep.yaml --json > plan.json
torchrun --nproc-per-node 2 -m curricle_trainers plan.json TRIAL_ID --out DIR
"""

import argparse
import json
import logging
import os
from pathlib import Path

import torch
import torch.distributed as dist

from curricle_datasets.core.plugins import load_plugins
from curricle_trainers import distributed
from curricle_trainers.engines.base import start_engine
from curricle_trainers.models.devices import require_cuda
from curricle_trainers.runtime import Heartbeat, Runtime, TrainingError
from curricle_trainers.settings import TrialConfig
from curricle_trainers.training.loop import run_job
from curricle_trainers.trial.job import Job
from curricle_trainers.trial.spec import SpecBuilder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plan", type=Path, help="the output of `curricle plan --json`")
    parser.add_argument("trial", help="a trial's id")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    plan = json.loads(arguments.plan.read_bytes())
    configs = {trial["id"]: trial["config"] for trial in plan["trials"]}
    if arguments.trial not in configs:
        parser.error(f"the plan has no trial {arguments.trial}")
    load_plugins(plan["plugins"])
    spec = SpecBuilder(plan["paths"].__getitem__).make(TrialConfig(**configs[arguments.trial]))

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    device = "cuda" if torch.cuda.is_available() or (Path("/dev/nvidiactl").exists() and not hidden) else "cpu"
    if device == "cuda":
        try:
            require_cuda()
        except TrainingError as error:
            parser.error(f"{error}. To train on CPUs, set CUDA_VISIBLE_DEVICES=-1")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        dist.init_process_group(distributed.backend(device))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("curricle_trainers").setLevel(logging.INFO if distributed.rank() == 0 else logging.WARNING)

    name = spec.config.model.name
    runtime = Runtime.of(spec.config, plan["paths"].get(name, name), device, engine="torch")
    evaluations = dict.fromkeys(spec.eval_steps, spec.evaluations)
    run_job(
        Job(spec, spec.schedule.steps, evaluations, arguments.out, runtime),
        start_engine(runtime),
        Heartbeat(),
    )
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
