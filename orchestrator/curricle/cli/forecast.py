"""Prints the forecast of `plan --gpus`."""

from typing import Any

from curricle.terminal.streams import tell
from curricle.terminal.table import Column, print_table

MARKS = {"measured": "*", "lengths": "~", "modelled": ""}
LEGEND = {
    "measured": "* Measured by the folder on like GPUs.",
    "lengths": "~ Modelled, with the response lengths that the folder has measured.",
}


def print_forecast(forecast: dict[str, Any]) -> None:
    """Prints a line for each kind of job, and then the totals and what they assume."""
    if not (kinds := forecast["kinds"]):
        tell("\nNothing is left to run, so it takes no GPU-hours.")
        return
    rows = [_cells(kind) for kind in kinds]
    names = list(rows[0])
    if all(kind["workers"] == max(1, kind["gpus"]) for kind in kinds):
        names.remove("ranks")
    print()
    print_table(
        [Column(name, [row[name] for row in rows], numeric=name != "kind", key=name == "kind") for name in names],
        [kind["model"] for kind in kinds],
    )
    bases = {kind["basis"] for kind in kinds}
    notes = [
        "GB, micro (a micro-batch's tokens) and cache (GB) are of one rank; hours are those of the longest job.",
        *(text for basis, text in LEGEND.items() if basis in bases),
        "Other times are modelled." if bases & LEGEND.keys() else "All times are modelled.",
    ]
    if not all(kind["fits"] for kind in kinds):
        notes.append("! It may not fit, and the totals take it that it does.")
    tell("\n" + " ".join(notes))
    tell(
        f"\nAbout {_range(forecast, 'hours', 'hours')} and {_range(forecast, 'gpu_hours', 'GPU-hours')}, "
        f"with {forecast['gpu_use']:.0%} of the GPUs' time taken.\n"
        f"Checkpoints: {forecast['disk_gb']:,.1f} GB at the end, {forecast['peak_disk_gb']:,.1f} GB at most."
    )
    tell("\nAssumed:\n" + "\n".join(f"- {text}" for text in forecast["assumptions"]))


def _cells(kind: dict[str, Any]) -> dict[str, str]:
    trains = kind["step_seconds"] is not None
    return {
        "kind": kind["kind"],
        "jobs": str(kind["jobs"]),
        "GPUs": f"1/{1 / kind['gpus']:g}" if 0 < kind["gpus"] < 1 else f"{kind['gpus']:g}",
        "ranks": str(kind["workers"]),
        "GB": f"{'' if kind['fits'] else '!'}{kind['memory_gb']:.0f}",
        "micro": str(kind["micro_batch_tokens"]) if trains else "",
        "cache": _rough(kind["cache_gb"]),
        "s/step": MARKS[kind["basis"]] + _rough(kind["step_seconds"]) if trains else "",
        "hours": _rough(kind["hours"]),
        "GPU-h": _rough(kind["gpu_hours"]),
    }


def _range(forecast: dict[str, Any], key: str, unit: str) -> str:
    low, high = map(_rough, forecast[f"{key}_range"])
    return f"{_rough(forecast[key])} {unit}" + (f" ({low} to {high})" if low != high else "")


def _rough(value: float) -> str:
    """Returns a figure to two significant digits, which is more than a forecast knows."""
    rounded = float(f"{value:.2g}")
    if rounded < 0.1:
        return f"{rounded:.2f}" if rounded >= 0.005 else "<0.01"
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:.1f}"
