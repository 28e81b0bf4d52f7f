"""Curricle: sweeps over LLM post-training. The names here are the whole public Python API."""

from curricle.api.authoring import init, schema
from curricle.api.clusters import Check, doctor, fetch, logs, resubmit, stop, submit
from curricle.api.folders import clean, pack, regrade, status
from curricle.api.forwarding import on_cluster
from curricle.api.models import save_model
from curricle.api.notebook import teach_notebook as _teach_notebook
from curricle.api.plugins.algorithms import estimator, loss
from curricle.api.plugins.curricula import curriculum
from curricle.api.plugins.rewards import reward
from curricle.api.plugins.tasks import task
from curricle.api.results import compare, export, figure, report
from curricle.api.sweeps import Plan, PlannedTrial, Result, extend, plan, resume, run, show_prompt
from curricle.api.tasks import data, score
from curricle.api.tracking import sync, ui
from curricle.folder.status import TrialStatus
from curricle_datasets.core.errors import InputError
from curricle_datasets.picture import Picture
from curricle_datasets.problem import Grade, Problem
from curricle_trainers.algorithms.base import LossInputs, Trajectories
from curricle_trainers.curricula.base import Feedback

__all__ = [
    "Check",
    "Feedback",
    "Grade",
    "InputError",
    "LossInputs",
    "Picture",
    "Plan",
    "PlannedTrial",
    "Problem",
    "Result",
    "Trajectories",
    "TrialStatus",
    "clean",
    "compare",
    "curriculum",
    "data",
    "doctor",
    "estimator",
    "export",
    "extend",
    "fetch",
    "figure",
    "init",
    "logs",
    "loss",
    "on_cluster",
    "pack",
    "plan",
    "regrade",
    "report",
    "resubmit",
    "resume",
    "reward",
    "run",
    "save_model",
    "schema",
    "score",
    "show_prompt",
    "status",
    "stop",
    "submit",
    "sync",
    "task",
    "ui",
]

_teach_notebook()
