"""Prints what one rank's updates ask of a GPU, and the estimate of its memory.

python -m benchmarks.trace 7b --ranks 8 --batch 1x150x600 algorithm=grpo algorithm.group_size=13
"""

import argparse
import json
from pathlib import Path
from typing import Any

import yaml

from benchmarks.trace.models import MODELS
from benchmarks.trace.step import Batch, trace
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import TrialConfig

GIB = 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=_model, help=f"a config.json, or part of one of: {', '.join(MODELS)}")
    parser.add_argument("settings", nargs="*", help="a trial's settings, such as lora.rank=32")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--layers", type=int, help="trace only this many layers")
    parser.add_argument("--batch", type=_batch, default="1x192x1000", help="PROMPTSxPROMPT_TOKENSxRESPONSE_TOKENS")
    args = parser.parse_intermixed_args()
    settings: dict[str, Any] = {"model": {"name": "traced"}, "algorithm": {"name": "grpo"}}
    for setting in args.settings:
        key, _, value = setting.partition("=")
        section, _, name = key.partition(".")
        settings.setdefault(section, {})[name or "name"] = yaml.safe_load(value)
    config = TrialConfig.model_validate(settings)
    model = args.model | ({"num_hidden_layers": args.layers} if args.layers else {})
    found = trace(model, config, Runtime.of(config, "traced", "cuda"), args.ranks, args.batch)
    print(f"peak {found.peak / GIB:.2f} GiB, {found.network_syncs} host syncs in the network")
    print("          kernels  syncs  matmul TFLOP  attention TFLOP  other GB moved  collective GB")
    for name, own in found.counts.items():
        print(
            f"{name:8} {own.kernels:8} {own.syncs:6} {own.matmul_flops / 1e12:13.1f} "
            f"{own.attention_flops / 1e12:16.1f} {own.moved_bytes / 1e9:15.1f} {own.collective_bytes / 1e9:14.1f}"
        )


def _model(text: str) -> Any:
    if Path(text).is_file():
        return json.loads(Path(text).read_text(encoding="utf-8"))
    names = [name for name in MODELS if f"-{text.lower()}" in f"-{name.lower()}".replace("/", "-") or text == name]
    if len(names) != 1:
        raise argparse.ArgumentTypeError(f"{text} is no file, and does not name one of: {', '.join(names or MODELS)}")
    return MODELS[names[0]]


def _batch(text: str) -> Batch:
    sizes = text.split("x")
    if len(sizes) != 3 or not all(size.isdigit() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text} is not three counts, such as 1x192x1000")
    return Batch(*map(int, sizes))


if __name__ == "__main__":
    main()
