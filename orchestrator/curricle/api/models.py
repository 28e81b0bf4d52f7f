"""Saving a trial as a Hugging Face model."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from curricle.folder.pins import locate_model, read_pin
from curricle.folder.records import Folder
from curricle.planning.trial import Trial, select
from curricle.results.model_card import Card
from curricle.terminal.messages import echo
from curricle_datasets.core.errors import InputError
from curricle_trainers.models.dimensions import has_vision_encoder
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import LoraSettings, ModelConfig, PromptConfig, TrialConfig
from curricle_trainers.storage.files import names_in
from curricle_trainers.storage.layout import WEIGHTS
from curricle_trainers.trial.spec import SpecBuilder

if TYPE_CHECKING:
    from curricle_trainers.data.card_prompt import Wording

PARTIAL = ".curricle-partial"
"""The folder inside the destination that holds a model until all of it is written."""


def save_model(folder: str | Path, out: str | Path, *, where: Sequence[str] = (), adapter: bool = False) -> int:
    """Writes one trial's newest weights as a Hugging Face folder with a model card, and returns their step.

    Args:
        folder: The sweep folder.
        out: A new or empty local folder.
        where: Clauses that select exactly one trial, such as `trial=<id>`.
        adapter: Whether to write only the LoRA adapter, and not the merged model.
    """
    opened, out = Folder(folder), Path(out)
    trial, *others = select(opened.trials(), where)
    if others:
        raise InputError(f"{len(others) + 1} trials match; pick one, as with --where trial={trial.id}")
    if re.match(r"[a-z][a-z0-9]+:/", str(out)):
        raise InputError(f"{out}: a model is saved to a local folder, which you can then upload")
    if out.is_file() or set(names_in(out)) - {PARTIAL}:
        raise InputError(f"{out} already exists; give a new or empty folder")
    # A pack's markers have no weights, so an earlier checkpoint may be the newest that can be saved.
    steps = list(trial.history.stored_steps(opened.store.checkpointed()))
    kept = [step for step in steps if opened.store.part_path(trial.history.state(step), WEIGHTS)]
    step = max(kept or steps, default=0)
    model = ModelConfig(**trial.config["model"])
    pin = read_pin(opened, model)
    if pin is None or (trial.steps and not step):
        raise InputError(f"trial {trial.name} has no checkpoint yet")
    stages = (
        [(trial.warm_history.final, LoraSettings(**trial.config["warm_start"]["lora"]))] if trial.warm_history else []
    )
    stages += [(trial.history.state(step), LoraSettings(**trial.config["lora"]))] if step else []
    for state, _ in stages:
        if not opened.store.verify(state, WEIGHTS):
            path = opened.store.checkpoint_path(state)
            raise InputError(f"{path} has no sound weights; delete it, and `curricle resume` trains it again")
    info, _ = locate_model(model, opened.source().model_path(model.name), pin)
    from curricle_trainers.data import prompts
    from curricle_trainers.training import export, weights

    runtime, own = Runtime(info.path, info.revision, precision=pin.precision), trial.config["eval"]
    limit = own["max_tokens"] or trial.config["rollout"]["max_tokens"]
    decoding = export.Decoding(PromptConfig(**trial.config["prompt"]), limit, own["temperature"], own["top_p"])
    tokenizer = prompts.load_tokenizer(info.path, info.revision)
    stops = {stop: tokenizer.decode([stop]) for stop in prompts.stop_tokens(info.path, info.revision, decoding.prompt)}
    wording = _wording(opened, trial, step, runtime)
    card = Card(trial, step, pin, opened.store, adapter, has_vision_encoder(info.config), wording, stops).text()
    with _all_or_nothing(out) as partial:
        weights.save_model(opened.store, runtime, stages, partial, adapter, decoding)
        (partial / "README.md").write_text(card, encoding="utf-8", errors="backslashreplace")
    if step < trial.steps:
        echo(f"warning: {trial.name} has {trial.steps} steps, and its newest weights here are those of step {step}")
    return step


def _wording(folder: Folder, trial: Trial, step: int, runtime: Runtime) -> "Wording | None":
    """Returns the prompt as the checkpoint records it, or else as today's task words it if that has not changed."""
    from curricle_trainers.data.card_prompt import Wording, wording_of
    from curricle_trainers.data.problems import load_problems

    marker = folder.store.checkpoint(trial.history.state(step))
    if marker and "wording" in marker["scalars"]:
        return Wording(**marker["scalars"]["wording"])
    source, settings = folder.source(), trial.config
    if any(eval_set.kind == "levels" for eval_set in trial.eval_sets):  # then no benchmark needs opening
        settings = settings | {"eval": settings["eval"] | {"benchmarks": []}}
    # A plugin's names do not validate, since reading a folder runs none of its code. Data may be out of reach.
    with suppress(ValidationError, InputError, OSError):
        specs = SpecBuilder(lambda path: str(source.locate(path)), trial.training_versions, trial.evaluation_versions)
        for today in specs.make(TrialConfig(**settings)).evaluations[:1]:
            if any(eval_set.asking == today.asking for eval_set in trial.eval_sets):
                return wording_of(load_problems(today.source, today.split, today.prompt, runtime))
    return None


@contextmanager
def _all_or_nothing(out: Path) -> Iterator[Path]:
    """Yields a folder whose files move to `out` on success. After a failure, `out` is as it was."""
    from safetensors import SafetensorError

    partial, created = out / PARTIAL, [path for path in (out, *out.parents) if not path.exists()]
    try:
        shutil.rmtree(partial, ignore_errors=True)  # left by a save that was killed
        partial.mkdir(parents=True)
        yield partial
        for path in list(partial.iterdir()):
            path.rename(out / path.name)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{out}: the model could not be saved: {error}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        for path in created:
            with suppress(OSError):  # it is not empty once the model is in it
                path.rmdir()
