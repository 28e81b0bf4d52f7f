"""Grades in the test's own process, which saves each job the second that a sandbox takes to start."""

from concurrent.futures import Future
from unittest.mock import patch

from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.sandbox import GraderSandbox


def graded_in_process(names=None):
    """Returns a context within which these graders, or all, run here with no timeout."""
    submit_to_sandbox = GraderSandbox.submit

    def submit(sandbox, grader, *answer):
        if names is not None and grader not in names:
            return submit_to_sandbox(sandbox, grader, *answer)
        future = Future()
        future.set_result(GRADERS[grader].grade(*answer))
        return future

    return patch.object(GraderSandbox, "submit", submit)
