"""Where each public data set lives, and how it is read."""

from functools import partial

from curricle_datasets.gui import actions
from curricle_datasets.published import gui_records, readers
from curricle_datasets.published.benchmark import EvaluationSet
from curricle_datasets.published.hub import HubFile, HubSplit
from curricle_datasets.published.training import TrainingSet

MATH_TRAIN = TrainingSet(
    HubSplit("DigitalLearningGmbH/MATH-lighteval", None, "train"),
    readers.hendrycks_math,
    grader="math",
    counts={1: 564, 2: 1348, 3: 1592, 4: 1690, 5: 2304},
    train_levels=(3, 4, 5),
    has_traces=True,
)

ARC_TRAIN = TrainingSet(
    HubSplit("allenai/ai2_arc", "ARC-Challenge", "train"),
    readers.choices,
    grader="multiple_choice",
    counts={0: 1119},
    train_levels=(0,),
    has_traces=False,
)

GUI_R1 = "ritzzai/GUI-R1"

GUI_TRAIN = TrainingSet(
    HubFile(GUI_R1, "train.parquet"),
    gui_records.training_step,
    grader="gui",
    counts={0: 3570},
    train_levels=(0,),
    has_traces=False,
    has_images=True,
)


def _gui_test(name: str, allowed: tuple[str, ...], grader: str = "gui") -> EvaluationSet:
    read = partial(gui_records.step, actions=allowed)
    return EvaluationSet(HubFile(GUI_R1, f"{name}_test.parquet"), read, grader, has_images=True)


TEST_SETS = {
    "aime24": EvaluationSet(HubSplit("HuggingFaceH4/aime_2024", None, "train"), readers.plain),
    "amc23": EvaluationSet(HubSplit("math-ai/amc23", None, "test"), readers.plain),
    "math500": EvaluationSet(HubSplit("HuggingFaceH4/MATH-500", None, "test"), readers.plain),
    "gsm8k": EvaluationSet(HubSplit("openai/gsm8k", "main", "test"), readers.gsm8k),
    "minerva": EvaluationSet(HubSplit("math-ai/minervamath", None, "test"), readers.plain),
    "olympiadbench": EvaluationSet(
        HubSplit("Hothan/OlympiadBench", "OE_TO_maths_en_COMP", "train"), readers.olympiadbench
    ),
    "college_math": EvaluationSet(HubSplit("realtreetune/college_math", None, "test"), readers.plain),
    "arc_challenge": EvaluationSet(
        HubSplit("allenai/ai2_arc", "ARC-Challenge", "test"), readers.choices, "multiple_choice"
    ),
    "gpqa_diamond": EvaluationSet(
        HubSplit("Idavidrein/gpqa", "gpqa_diamond", "train", gated=True), readers.choices, "multiple_choice"
    ),
    "guiact_web": _gui_test("guiact_web", actions.GUIACT),
    "omniact_web": _gui_test("omniact_web", actions.OMNIACT),
    "androidcontrol_low": _gui_test("androidcontrol_low", actions.ANDROID),
    "androidcontrol_high": _gui_test("androidcontrol_high", actions.ANDROID),
    "screenspot_pro": _gui_test("screenspot_pro", actions.CLICK, "screenspot"),
}
"""The built-in benchmarks, by name."""
