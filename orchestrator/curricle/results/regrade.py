"""Scores a folder's stored completions again with today's graders and gold answers. It needs no model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from curricle.folder.records import Folder
from curricle.planning.planner import Sweep
from curricle.planning.trial import EvalSet, Trial
from curricle.results.gui import asked, gold_in
from curricle_datasets.core import plugins
from curricle_datasets.core.errors import InputError
from curricle_datasets.core.registry import versions_in_force
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.grading import Grading
from curricle_datasets.graders.sandbox import GraderSandbox
from curricle_datasets.problem import Problem
from curricle_datasets.settings import path_entries
from curricle_trainers.settings import TrialConfig
from curricle_trainers.storage.evaluations import grade_columns, read_completions, write_evaluation
from curricle_trainers.storage.files import Record, local_input
from curricle_trainers.trial.evaluations import EvalSpec
from curricle_trainers.trial.sources import read_graded, read_problems
from curricle_trainers.trial.spec import SpecBuilder


def only_trained_on(trials: Sequence[Trial], document: Record) -> set[str]:
    """Returns the paths of which no row is evaluated. Reading those anew could only change the trials' ids."""
    trained: set[str] = set()
    evaluated = set(path_entries((document.get("halving") or {}).get("path")))
    for config in (trial.config for trial in trials):
        for part in (config["dataset"], *config["dataset"]["sources"]):
            (trained if part["eval_path"] else evaluated).update(path_entries(part["path"]))
            evaluated.update(path_entries(part["eval_path"]))
        evaluated.update(entry for own in config["eval"]["benchmarks"] for entry in path_entries(own["path"]))
    return trained - evaluated


class Regrader:
    """Grades a folder's trials again, and counts the completions and those whose grade changed."""

    def __init__(self, folder: Folder, today: Sweep, sandbox: GraderSandbox) -> None:
        """`today` is the folder's sweep, planned again from its files as they are now."""
        self._store, self._sandbox = folder.store, sandbox
        self._halving = today.halving
        self._plugins = list(plugins.loaded)
        self._before = folder.source()
        # Only the graders are renewed: the tasks must give the problems that were answered.
        training = today.trials[0].training_versions
        self._versions = training | {k: v for k, v in versions_in_force(None).items() if k.startswith(GRADERS.kind)}
        self._specs = SpecBuilder(lambda path: str(today.source.locate(path)), training, self._versions)
        self._same_prompts: set[tuple[str, str]] = set()
        self._problems: dict[str, tuple[Grading, Sequence[Problem]]] = {}
        self.completions = self.changed = 0

    def regrade(self, trial: Trial) -> Trial:
        """Returns the same trial, after writing evaluations of its own states under today's keys."""
        fresh = self._evaluations(trial, self._specs)
        sets = [self._regrade(trial, old, fresh[old.name]) for old in trial.eval_sets]
        return replace(trial, eval_sets=tuple(sets), evaluation_versions=self._versions)

    def _evaluations(self, trial: Trial, specs: SpecBuilder) -> dict[str, EvalSpec]:
        spec = specs.make(TrialConfig(**trial.config))
        found = {evaluation.name: evaluation for evaluation in spec.evaluations}
        if self._halving and any(old.kind == "validation" for old in trial.eval_sets):
            found["validation"] = self._halving.evaluation(spec, specs.sources)
        return found

    def _own_prompts_changed(self, trial: Trial, old: EvalSet, new: EvalSpec) -> bool:
        """Returns whether the problems' own messages differ from those in the folder's copies of the files.

        Stored completions keep only a problem's text, and `asking` names only the templates.
        """
        if new.prompt.template or (old.key, new.key) in self._same_prompts:
            return False
        plugins.load_plugins([local_input(str(self._before.locate(path))) for path in self._before.plugins])
        try:
            specs = SpecBuilder(
                lambda path: str(self._before.locate(path)), trial.training_versions, trial.evaluation_versions
            )
            before = self._evaluations(trial, specs)[old.name]
            asked_before = _own_prompts(read_problems(before.source, before.split)[1])
        finally:
            plugins.load_plugins(self._plugins)
        asked_now = _own_prompts(self._load(new)[1])
        if any(asked_before.get(text, prompt) != prompt for text, prompt in asked_now.items()):
            return True
        self._same_prompts.add((old.key, new.key))
        return False

    def _regrade(self, trial: Trial, old: EvalSet, new: EvalSpec) -> EvalSet:
        refusal = (
            f"{trial.name}: the {{}} of {old.name} have changed, so it must be evaluated again: use `curricle run`"
        )
        if new.asking != old.asking:
            raise InputError(refusal.format("prompts"))
        if not new.graded and new.key != old.key:  # a loss needs the model
            raise InputError(refusal.format("problems"))
        for state in map(trial.history.state, trial.eval_steps):
            summary = self._store.evaluation(state, old.key)
            if not summary or self._store.evaluation(state, new.key):
                continue
            if self._own_prompts_changed(trial, old, new):
                raise InputError(refusal.format("prompts"))
            (grading, problems), rows = self._load(new), read_completions(self._store, state, old.key)
            stored, by_text = set(map(asked, rows)), {problem.asked: problem for problem in problems}
            if not (stored <= by_text.keys() if summary["dropped"] else stored == by_text.keys()):
                raise InputError(refusal.format("problems"))
            grades = []
            for row in rows:
                problem = _problem_of(row, problems, by_text[asked(row)], grading.grader)
                row |= {"answer": problem.answer, "difficulty": problem.difficulty}
                made = row["completion"], row["truncated"], row["response_length"]
                grades.append(grading.submit(self._sandbox, problem, *made))
            graded = [row | grade_columns(grade.result()) for row, grade in zip(rows, grades, strict=True)]
            if 2 * sum(row["timed_out"] for row in graded) > len(graded) > 1:
                raise InputError(
                    f"{trial.name}: grader {grading.names} timed out or crashed on most answers of {old.name}, so "
                    "its scores were not replaced. Make it faster, or `curricle run` with a higher "
                    "dataset.grader_timeout"
                )
            write_evaluation(self._store, state, new.key, graded, summary | {"generated": 0})
            self.completions += len(rows)
            self.changed += sum(a != b for a, b in zip(rows, graded, strict=True))
        return replace(old, key=new.key)

    def _load(self, evaluation: EvalSpec) -> tuple[Grading, Sequence[Problem]]:
        if evaluation.key not in self._problems:
            self._problems[evaluation.key] = read_graded(evaluation.source, evaluation.split)
        return self._problems[evaluation.key]


def _own_prompts(problems: Sequence[Problem]) -> dict[str, set[object]]:
    """Returns the messages of each problem, by its text."""
    found: dict[str, set[object]] = defaultdict(set)
    for problem in problems:
        found[problem.asked].add((problem.messages, problem.rendered, problem.prefill))
    return dict(found)


def _problem_of(row: Record, problems: Sequence[Problem], namesake: Problem, grader: str) -> Problem:
    """Returns a stored row's problem as it is today, in the frame in which it was answered.

    Copies of a problem may differ in their answers, so the one in the row's own place comes first.
    """
    problem = next((own for own in problems[row["index"] : row["index"] + 1] if own.asked == namesake.asked), namesake)
    reframe, gold = GRADERS[grader].reframe, gold_in(row["answer"])
    if reframe and gold and gold.frame:
        problem = reframe(problem, gold.frame)
    return problem
