"""Times `export` and `compare` on a made-up sweep of 1,000 trials x 18 levels x 10 evaluations.

Run from the repository's root: python -m benchmarks.reporting [FOLDER]. A FOLDER is kept, and used again.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.synthetic import build, chance

GRID = {
    "model": [f"acme/model-{size}B" for size in (1, 3, 7, 14, 32)],
    "algorithm": ["grpo", "ppo", "rloo", "reinforce_pp"],
    "curriculum": ["standard", "single_diff_inc", "single_diff_dec", "up_to_diff", "down_to_diff"],
    "capo.switch": [0, 0.2],
    "seed": [0, 1, 2, 3, 4],
}
BASE = {
    "dataset": {"name": "linear_depth", "train_levels": "1-5", "eval_levels": "1-18", "eval_size": 128},
    "train": {"max_steps": 18},
    "eval": {"every": 2},
}


def main(folder: Path) -> None:
    if not folder.exists():
        build(folder, GRID, BASE, chance(lambda trial: 0.6 * bool(trial.switch_step)))
    for arguments in (
        ["export", "--table", "summary"],
        ["export", "--table", "levels"],
        ["compare", "--baseline", "curriculum=standard"],
    ):
        began = time.perf_counter()
        command = [sys.executable, "-m", "curricle", arguments[0], str(folder), *arguments[1:]]
        subprocess.run(command, check=True, capture_output=True)
        print(f"{' '.join(arguments[:3]):45} {time.perf_counter() - began:5.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch) / "sweep")
