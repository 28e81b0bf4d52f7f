"""Measures the report of `curriculum_limits` with 3 seeds and made-up results: its size, and its times to build, open
and answer a pick.

Run from the repository's root: python -m benchmarks.explorer [FOLDER]. A FOLDER is kept, and used again.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import yaml

from curricle_trainers.storage.rollouts import write_rollouts

from tests.support import synthetic
from tests.support.browser import chromium, visit

SWEEP = Path(__file__).parents[1] / "sweeps/curriculum_limits.yaml"
METRICS = {"sft": 6, "grpo": 36, "ppo": 40}
"""About as many as a real step records, with those by level."""
ROLLOUTS_EVERY = 20
PICKS = [
    *({"measure": name} for name in ("response_length", "format_rate", "accuracy")),
    {"color": "algorithm"},
    {"where.dataset": "part_whole"},
    {"view": "steps"},
    {"on": "d7"},
    {"view": "summary"},
    {"where.dataset": ""},
    {"view": "training"},
    {"metric": "entropy"},
    {"view": "comparisons"},
    {"view": "trials"},
    {"view": "sides"},
    {"view": "levels"},
]
PICK = """async ([name, value]) => {
    const began = performance.now();
    const control = document.querySelector(name == "view" ? `[data-view=${value}]` : `select[name="${name}"]`);
    if (name == "view") control.click();
    else { control.value = value; control.dispatchEvent(new Event("change", {bubbles: true})); }
    while (document.body.ariaBusy == "true") await new Promise(done => setTimeout(done));
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return (performance.now() - began) / 1000;
}"""
"""Times a pick until the table and every chart on the screen are painted."""


def reasoning(*key: object) -> str:
    """Returns a completion of about 1,000 characters, which compresses about as well as a real one."""
    draws = synthetic.generator(*key).integers(0, 1000, (18, 3)).tolist()
    steps = (f"Person {a % 40} has {b} items and gets {c} more, so {b} + {c} = {b + c}." for a, b, c in draws)
    return f"<think>{' '.join(steps)}</think><answer>7</answer>"


def make_folder(root: Path) -> None:
    document = yaml.safe_load(SWEEP.read_text())
    grid, base = document.pop("grid") | {"seed": [0, 1, 2]}, document.pop("base")
    folder = synthetic.build(root, grid, base, reached=lambda trial: -1, **document)
    answer = synthetic.chance(lambda trial: 0.8 * ("up_to_diff" in trial.name) - 0.6 * ("sft" in trial.name))
    store, texts = folder.store, [reasoning(number) for number in range(500)]
    for trial in folder.trials():
        algorithm, draws = trial.config["algorithm"]["name"], synthetic.generator(trial.id)
        for step in range(1, trial.steps + 1):
            names = ["loss", "reward", "entropy", *(f"metric_{number}" for number in range(METRICS[algorithm] - 3))]
            metrics = dict(zip(names, draws.normal(step / trial.steps, 0.05, len(names)).tolist(), strict=True))
            synthetic.write_once(store.step_path(trial.history.state(step)), {"time": 1.7e9, "metrics": metrics})
            if algorithm != "sft" and step % ROLLOUTS_EVERY == 0:
                grade = {"response_length": 300, "truncated": False, "correct": True, "format_ok": True, "reward": 1.0}
                grade |= {"timed_out": False, "metrics": {}}
                responses = [grade | {"completion": texts[place]} for place in draws.integers(0, len(texts), 8)]
                group = {"group": 0, "difficulty": 1, "problem": texts[step], "answer": "7", "responses": responses}
                write_rollouts(store, trial.history.state(step), [group])
        for eval_set in trial.eval_sets:
            difficulty = synthetic.difficulties(trial, eval_set)
            correct = answer(trial, trial.steps, eval_set, difficulty)
            own = [texts[place] for place in draws.integers(0, len(texts), len(correct))]
            synthetic.write_evaluation(store, trial.history.final, eval_set, difficulty, correct, own)
        synthetic.fill(store, trial, trial.steps, answer, "<answer>7</answer>")


def renderer_seconds() -> float:
    """Returns the CPU time of the main threads of the pages that this process has open."""
    pages = [child for child in psutil.Process().children(recursive=True) if "--type=renderer" in str(child.cmdline())]
    return sum(own.user_time + own.system_time for page in pages for own in page.threads() if own.id == page.pid)


def main(folder: Path, page_file: Path) -> None:
    if not folder.exists():
        make_folder(folder)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "curricle", "report", folder, "-o", page_file], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"build  {time.perf_counter() - began:6.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU")
    print(f"size   {page_file.stat().st_size / 1e6:6.1f} MB")
    with chromium() as browser, visit(browser, "about:blank") as page:
        began, cpu = time.perf_counter(), renderer_seconds()
        page.goto(f"{page_file.as_uri()}#view=levels")
        page.wait_for_selector("body[aria-busy=false]")
        print(f"open   {time.perf_counter() - began:6.2f} s, {renderer_seconds() - cpu:.2f} s of CPU")
        picks = []
        for pick in PICKS:
            cpu = renderer_seconds()
            picks.append((page.evaluate(PICK, next(iter(pick.items()))), renderer_seconds() - cpu))
            print(f"  {pick!s:35} {picks[-1][0]:.2f} s, {picks[-1][1]:.2f} s of CPU")
        for name, figure in ("median", median), ("slowest", max):
            wall, cpu = map(figure, zip(*picks, strict=True))
            print(f"pick   {wall:6.2f} s, {cpu:.2f} s of CPU ({name})")
        assert not page.faults and not page.outside, (page.faults, page.outside)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch) / "sweep", Path(scratch) / "report.html")
