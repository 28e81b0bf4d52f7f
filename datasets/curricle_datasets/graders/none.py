"""The grader `none`, for SFT data with no answers. It gives no verdicts, so the data is evaluated by held-out loss."""

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS, Grader
from curricle_datasets.problem import Grade


def grade(completion: str, answer: str, truncated: bool) -> Grade:
    """Raises InputError, since any reward or accuracy would be made up."""
    raise InputError("the grader none gives no reward or verdict. Name a grader that does, or a reward of your own")


GRADERS.add(
    "none",
    Grader(
        grade=grade,
        reward_range=(0.0, 1.0),
        template="{problem}",
        target=lambda problem: problem.trace or problem.answer,
        grades=False,
    ),
)
