from dataclasses import replace

import pytest

from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.problem import Problem
from curricle_datasets.settings import DatasetSettings
from curricle_trainers.data.problems import load_problems
from curricle_trainers.data.prompts import PromptRenderer, load_tokenizer
from curricle_trainers.runtime import Runtime
from curricle_trainers.settings import PromptConfig

from tests.support.tiny import CHAT, build_model

PROBLEM = Problem("1 + {1}?", "2", trace="So 2.", difficulty=1)
BOS, EOS, END_OF_TURN = 1, 2, 4


def renderer(model, **settings):
    return PromptRenderer(str(model), None, PromptConfig(**settings), GRADERS["mathgap"])


def test_a_chat_model_gets_its_template_one_bos_and_its_own_end_of_turn(tiny):
    chat = renderer(tiny, template="Q: {problem}", system="Be brief.")
    (prompt,), (target,) = chat.prompts([PROBLEM], "test"), chat.targets([PROBLEM])
    expected = "<s><turn>system\nBe brief.</turn>\n<turn>user\nQ: 1 + {1}?</turn>\n<turn>assistant\n<think>"
    assert load_tokenizer(tiny).decode(prompt) == expected and prompt.count(BOS) == 1
    assert target[-1] == END_OF_TURN and BOS not in target and chat.stops == {EOS, END_OF_TURN}
    assert chat.decode(target) == "So 2.</think><answer>2</answer>"


def test_a_base_model_gets_plain_text_one_bos_and_eos(tmp_path):
    base = renderer(build_model(tmp_path, chat=None), template="Q: {problem}")
    assert load_tokenizer(str(tmp_path)).decode(base.prompts([PROBLEM], "test")[0]) == "<s>Q: 1 + {1}?\n\n<think>"
    assert base.targets([PROBLEM])[0][-1] == EOS and base.stops == {EOS}


@pytest.mark.parametrize("start", ["", "<s>"])
def test_a_prompt_that_already_has_chat_markup_is_not_wrapped_again(tiny, start):
    problem = replace(PROBLEM, messages=(("user", start + "<turn>user\nhi"),), rendered=True)
    assert load_tokenizer(tiny).decode(renderer(tiny).prompts([problem], "test")[0]) == "<s><turn>user\nhi"


def test_a_template_sees_a_fixed_date_and_its_arguments_and_think_is_opened_once(tmp_path):
    model = build_model(tmp_path, chat="{{ strftime_now('%d %b %Y') }} {{ mood }}" + CHAT + "<think>\n")
    text = renderer(model, chat_template_kwargs={"mood": "calm"}).text(PROBLEM)
    assert text.startswith("26 Jul 2024 calm") and text.endswith("assistant\n<think>")


def test_a_prompt_longer_than_the_context_is_refused_with_both_sizes(tiny):
    with pytest.raises(InputError, match=r"dataset.train_levels.*level 90 takes \d+ tokens.*context is 2048"):
        load_problems(DatasetSettings(train_levels=90, train_size=1), "train", PromptConfig(), Runtime(tiny))


def test_the_length_filter_reports_what_it_drops_and_spares_evaluation_unless_asked(tiny):
    def load(split, **limits):
        sizes = {"train_levels": [1, 9], "eval_levels": [1, 9], "train_size": 5, "eval_size": 3}
        return load_problems(
            DatasetSettings(**sizes, filter={"tokenizer": tiny, **limits}), split, PromptConfig(), Runtime(tiny)
        )

    assert load("train", max_prompt_tokens=350).dropped == load("train", max_total_tokens=600).dropped == {1: 0, 9: 5}
    assert {problem.difficulty for problem in load("train", max_prompt_tokens=350).problems} == {1}
    assert len(load("eval", max_prompt_tokens=350).problems) == 6
    assert load("eval", max_prompt_tokens=350, eval=True).dropped == {1: 0, 9: 3}
