"""A trial's first training problem as the model would see it. This loads the model's tokenizer."""

from curricle.hub import describe
from curricle.planning import Sweep
from curricle.trial import Trial
from curricle_datasets.catalog import open_dataset
from curricle_datasets.grader import GRADERS


def show_prompt(sweep: Sweep, trial: Trial) -> str:
    recipe = sweep.recipes[trial.id]
    model = describe(sweep.source.model_path(recipe.config.model.name), recipe.config.model.revision)
    from curricle_trainers.prompts import Prompter

    dataset = open_dataset(recipe.dataset)
    problem, grader = dataset.train()[0], GRADERS[dataset.grader]
    prompter = Prompter(model.path, model.revision, recipe.prompt, grader)
    problem = prompter.framed(problem)
    shown = f"--- prompt of {trial.name} ---\n{prompter.text(problem)}"
    if problem.image and (seen := prompter.image(problem)):
        tokens = prompter.prompts([problem], trial.name)[0].count(seen)
        sizes = (" x ".join(map(str, picture.size)) for picture in (problem.image, seen.picture))
        shown += "\n--- image ---\n{} pixels, shown as {} in {} tokens".format(*sizes, tokens)
    return f"{shown}\n--- SFT target ---\n{grader.target(problem)}" if problem.trace else shown
