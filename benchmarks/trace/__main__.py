"""Prints what one rank's updates ask of a GPU, and the estimate of its memory.

python -m benchmarks.trace 7b --ranks 8 --batch 1x150x600 algorithm=grpo algorithm.group_size=13
"""

import argparse
import json
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from benchmarks.trace.models import MODELS
from benchmarks.trace.step import Batch, trace
from curricle_trainers.models.memory import estimate
from curricle_trainers.models.sizes import dims_of
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import TrialConfig

GIB = 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=_model, help=f"a config.json, or part of one of: {', '.join(MODELS)}")
    parser.add_argument("settings", nargs="*", help="a trial's settings, such as lora.rank=32")
    parser.add_argument("--ranks", type=_count, default=1)
    parser.add_argument("--layers", type=_count, help="trace only this many layers")
    parser.add_argument("--batch", type=_batch, default="1x192x1000", help="PROMPTSxPROMPT_TOKENSxRESPONSE_TOKENS")
    args = parser.parse_intermixed_args()
    settings: dict[str, Any] = {"model": {"name": "traced"}, "algorithm": {"name": "grpo"}}
    for setting in args.settings:
        key, _, value = setting.partition("=")
        section, _, name = key.partition(".")
        settings.setdefault(section, {})[name or "name"] = yaml.safe_load(value)
    try:
        config = TrialConfig.model_validate(settings)
    except ValidationError as error:
        parser.error("; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()))
    model = args.model | ({"num_hidden_layers": args.layers} if args.layers else {})
    runtime = Runtime.of(config, "traced", "cuda", engine_sleeps=True)
    found = trace(model, config, runtime, args.ranks, args.batch)
    estimated = estimate(dims_of(model), config, runtime, args.ranks, args.batch.prompt_tokens).training
    print(f"peak {found.peak / GIB:.2f} GiB, {found.network_syncs} host syncs in the network")
    print(f"estimate {estimated / GIB:.2f} GiB, for a full micro-batch: {estimated / found.peak:.2f} times the peak")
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


def _count(text: str) -> int:
    if not (text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a count of 1 or more")
    return int(text)


def _batch(text: str) -> Batch:
    sizes = text.split("x")
    if len(sizes) != 3:
        raise argparse.ArgumentTypeError(f"{text} is not three counts, such as 1x192x1000")
    return Batch(*map(_count, sizes))


if __name__ == "__main__":
    main()
