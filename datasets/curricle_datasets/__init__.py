"""Tasks, graders and benchmarks. Importing this registers the built-in ones, and loads no large library."""

from dataclasses import replace
from functools import partial

from curricle_datasets.core.registry import import_modules
from curricle_datasets.dataset import BENCHMARKS, TASKS
from curricle_datasets.files.dataset import FileDataset
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.graders.countdown import EXPRESSION
from curricle_datasets.graders.earlier.boxed_1 import MATH_1, MULTIPLE_CHOICE_1
from curricle_datasets.graders.gui import GUI, GUI_1, SCREENSPOT
from curricle_datasets.graders.knights_knaves import ROLES, ROLES_1
from curricle_datasets.graders.math import MATH
from curricle_datasets.graders.mathgap import MATHGAP, MATHGAP_1
from curricle_datasets.graders.multiple_choice import MULTIPLE_CHOICE
from curricle_datasets.graders.reasoning_gym import FULL_CREDIT
from curricle_datasets.published.catalog import ARC_TRAIN, GUI_TRAIN, MATH_TRAIN, TEST_SETS
from curricle_datasets.tasks.countdown import COUNTDOWN
from curricle_datasets.tasks.find_control import FIND_CONTROL
from curricle_datasets.tasks.knights_knaves import KNIGHTS_KNAVES
from curricle_datasets.tasks.linear_depth import LINEAR_DEPTH
from curricle_datasets.tasks.lookup import LOOKUP
from curricle_datasets.tasks.part_whole import PART_WHOLE
from curricle_datasets.tasks.reasoning_gym import REASONING_GYM

GRADERS.add("mathgap", MATHGAP, version=2, earlier={1: MATHGAP_1})
GRADERS.add("knights_knaves", ROLES, version=2, earlier={1: ROLES_1})
GRADERS.add("math", MATH, version=2, earlier={1: MATH_1})
GRADERS.add("multiple_choice", MULTIPLE_CHOICE, version=2, earlier={1: MULTIPLE_CHOICE_1})
GRADERS.add("gui", GUI, version=2, earlier={1: GUI_1})
GRADERS.add("screenspot", SCREENSPOT)
GRADERS.add("countdown", EXPRESSION)
GRADERS.add("reasoning_gym", FULL_CREDIT)
# Only the grading process loads those that are named.
import_modules("curricle_datasets.graders", "equivalence", "values", "sandbox_worker")

TASKS.add("linear_depth", LINEAR_DEPTH)
TASKS.add("part_whole", PART_WHOLE)
TASKS.add("knights_knaves", KNIGHTS_KNAVES)
TASKS.add("find_control", FIND_CONTROL)
TASKS.add("countdown", COUNTDOWN)
TASKS.add("reasoning_gym", REASONING_GYM)
TASKS.add("lookup", LOOKUP)
TASKS.add("math", MATH_TRAIN, version=2, earlier={1: replace(MATH_TRAIN, keeps_unanswered=True)})
TASKS.add("multiple_choice", ARC_TRAIN)
TASKS.add("gui", GUI_TRAIN)
TASKS.add("file", FileDataset, version=2, earlier={1: partial(FileDataset, ties_in_file_order=True)})

for _name, _test_set in TEST_SETS.items():
    BENCHMARKS.add(_name, _test_set)
