"""A trial's first training problem as the model would see it. This loads the model's tokenizer."""

from curricle.planning.hub import describe
from curricle.planning.planner import Sweep
from curricle.planning.trial import Trial
from curricle_datasets.catalog import open_dataset
from curricle_datasets.graders.base import GRADERS


def show_prompt(sweep: Sweep, trial: Trial) -> str:
    """Returns the text that `--show-prompt` prints for a trial."""
    spec = sweep.specs[trial.id]
    model = describe(sweep.source.model_path(spec.config.model.name), spec.config.model.revision)
    from curricle_trainers.data.prompts import PromptRenderer

    dataset = open_dataset(spec.dataset)
    problem, grader = dataset.train()[0], GRADERS[dataset.grader]
    renderer = PromptRenderer(model.path, model.revision, spec.prompt, grader)
    problem = renderer.in_model_coordinates(problem)
    shown = f"--- prompt of {trial.name} ---\n{renderer.text(problem)}"
    if problem.image and (seen := renderer.image(problem)):
        tokens = renderer.prompts([problem], trial.name)[0].count(seen)
        sizes = (" x ".join(map(str, picture.size)) for picture in (problem.image, seen.picture))
        shown += "\n--- image ---\n{} pixels, shown as {} in {} tokens".format(*sizes, tokens)
    return f"{shown}\n--- SFT target ---\n{grader.target(problem)}" if problem.trace else shown
