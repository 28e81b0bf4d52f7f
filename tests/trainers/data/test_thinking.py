"""One think block in the model's turn, whatever the chat template, the prefill and the data hold."""

import re
from dataclasses import replace

import pytest

from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Problem

from tests.support.templates import CHANNELS, OPENS, SWITCHED, renderer_with
from tests.support.tiny import CHAT

PROBLEM = Problem("What is 1 + 1?", "2", trace="So 2.")
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
TEMPLATES = {"plain": (CHAT, {}), "opens": (OPENS, {}), "off": (SWITCHED, OFF), "base": (None, {})}
TRACES = [
    "So 2.",
    "<think>So 2.</think>",
    "<think>\nSo 2.\n</think>\n\nIt is \\boxed{2}.",
    "So 2.</think>",
    "<think>So 2.",
    "<think>So</think> <think>2.</think>",
    "<think>So 2.</think><answer>2</answer>",
]


def turn_of(renderer, problem):
    return renderer.text(problem).rpartition(problem.problem)[2] + renderer.reply(problem)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("prefill", [None, "", "<think>\n", "<think>\n\n</think>\n\n"])
@pytest.mark.parametrize("grader", ["mathgap", "math"])
def test_the_turn_has_one_block_and_the_target_earns_full_marks(tiny, template, prefill, grader):
    chat, settings = TEMPLATES[template]
    renderer = renderer_with(tiny, chat, grader, prefill=prefill, **settings)
    for trace in TRACES:
        problem = replace(PROBLEM, trace=trace)
        turn = turn_of(renderer, problem)
        thinks = grader == "mathgap" or template in ("opens", "off") or prefill or "think>" in trace
        assert re.findall("</?think>", turn) == (["<think>", "</think>"] if thinks else []), turn
        assert turn.count("So") == 1
        if grader == "mathgap":
            grade = GRADERS[grader].grade(renderer.decode(renderer.targets([problem])[0], problem), "2", False)
            assert (grade.reward, grade.format_ok) == (6, True), turn


def test_with_thinking_off_the_prompt_ends_on_the_templates_empty_block(tiny):
    off = renderer_with(tiny, SWITCHED, **OFF)
    assert off.text(PROBLEM).endswith("assistant\n<think>\n\n</think>\n\n")
    assert off.reply(PROBLEM) == "So 2.\n\n<answer>2</answer>"
    assert renderer_with(tiny, SWITCHED).text(PROBLEM).endswith("assistant\n<think>")


def test_a_model_with_thinking_off_is_not_marked_down_for_the_tag_that_its_prompt_holds(tiny):
    puzzle = Problem("Who?", "Zoe is a knight")
    said = renderer_with(tiny, SWITCHED, "knights_knaves", **OFF).as_graded("<answer>Zoe is a knight</answer>", puzzle)
    assert GRADERS["knights_knaves"].grade(said, puzzle.answer, False).reward == 3


@pytest.mark.parametrize("template", ["opens", "off"])
def test_a_grader_that_wants_the_whole_block_gets_it_back(tiny, template):
    chat, settings = TEMPLATES[template]
    renderer, problem = renderer_with(tiny, chat, "gui", **settings), GRADERS["gui"].example
    assert "<think>" not in renderer.reply(problem)
    assert GRADERS["gui"].grade(renderer.as_graded(renderer.reply(problem), problem), problem.answer, False).format_ok


def test_a_block_that_the_template_opens_is_closed_between_the_trace_and_the_answer(tiny):
    assert renderer_with(tiny, OPENS, "math").reply(PROBLEM) == "So 2.\n</think>\n\nThe answer is $\\boxed{2}$."


@pytest.mark.parametrize(
    ("chat", "completion", "taught"),
    [
        (CHAT, " Two,\n\nsurely. ", " Two,\n\nsurely. "),
        (CHAT, "Write <think> and then </think>.", "Write <think> and then </think>."),
        (CHAT, "Hm.\n</think>\n\nTwo.", "<think>Hm.\n</think>\n\nTwo."),
        (OPENS, "<think>\nHm.\n</think>\n\nTwo.", "Hm.\n</think>\n\nTwo."),
        (OPENS, "Two.", "\n</think>\n\nTwo."),
        (CHANNELS, "Two.", "<channel>final\nTwo."),
    ],
)
def test_a_completion_is_taught_word_for_word_but_for_what_its_turn_needs(tiny, chat, completion, taught):
    assert renderer_with(tiny, chat, "none").reply(Problem("1 + 1?", "", completion=completion)) == taught


def test_a_prefill_goes_after_the_channel_that_a_reply_needs(tiny):
    assert turn_of(renderer_with(tiny, CHANNELS), PROBLEM).endswith(
        "assistant\n<channel>final\n<think>So 2.</think><answer>2</answer>"
    )


def test_tags_in_the_users_words_are_no_block(tiny):
    base = renderer_with(tiny, None, template="{problem} Reason in <think></think>")
    assert base.text(PROBLEM).endswith("</think>\n\n<think>")
