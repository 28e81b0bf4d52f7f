"""Turns in a chat template, and the tokens of them that SFT teaches."""

import json
from dataclasses import replace
from itertools import groupby

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from curricle_datasets.core.errors import InputError
from curricle_datasets.problem import Problem
from curricle_trainers.data.lessons import lessons
from curricle_trainers.data.prompts import load_tokenizer

from tests.support.templates import ALTERNATES, DROPS, FORGETS, renderer_with
from tests.support.tiny import CHAT, SPECIAL, build_model

PROBLEM = Problem("Why?", "2", trace="So 2.")
TURNS = (("system", "Be kind."), ("user", "Say yes."), ("assistant", "yes"), ("user", "Again, yes?"))
TALK = Problem("Again, yes?", "", messages=TURNS, completion="Yes.", conversation=True)


class OneProblem:
    source = "test"

    def __init__(self, renderer, problem):
        self.renderer, self.problems = renderer, [problem]
        self.prompts, self.targets = renderer.prompts([problem], "test"), renderer.targets([problem])


def marked(model, chat, problem):
    """The text of each sequence, with what is taught in brackets."""
    found, decode = [], load_tokenizer(model, None).decode
    for lesson in lessons(OneProblem(renderer_with(model, chat, "none"), problem), 0):
        runs = groupby(zip(lesson.taught, lesson.response, strict=True), lambda pair: pair[0])
        texts = [(taught, decode([token for _, token in run])) for taught, run in runs]
        found.append(decode(lesson.prompt) + "".join(f"[{text}]" if taught else text for taught, text in texts))
    return found


def test_every_reply_is_taught_with_its_end_and_nothing_else_is(tiny):
    assert marked(tiny, CHAT, TALK) == [
        "<s><turn>system\nBe kind.</turn>\n<turn>user\nSay yes.</turn>\n<turn>assistant\n[yes</turn>]\n"
        "<turn>user\nAgain, yes?</turn>\n<turn>assistant\n[Yes.</turn>]"
    ]


def test_earlier_replies_of_a_prompt_and_a_greeting_are_only_context(tiny):
    greeted = replace(TALK, messages=(("assistant", "Hello!"), ("user", "Yes?")))
    for problem in (replace(TALK, conversation=False), greeted):
        (text,) = marked(tiny, CHAT, problem)
        assert text.count("[") == 1 and text.endswith("[Yes.</turn>]")


def test_reasoning_that_the_template_drops_from_history_is_taught_in_a_sequence_of_its_own(tiny):
    turns = (("user", "A?"), ("assistant", "<think>hm</think>a"), ("user", "B?"), ("assistant", "b"), ("user", "C?"))
    assert marked(tiny, FORGETS, replace(TALK, messages=turns)) == [
        "<s><turn>user\nA?</turn>\n<turn>assistant\n[<think>hm</think>a</turn>]",
        "<s><turn>user\nA?</turn>\n<turn>assistant\na</turn>\n<turn>user\nB?</turn>\n<turn>assistant\n[b</turn>]\n"
        "<turn>user\nC?</turn>\n<turn>assistant\n[Yes.</turn>]",
    ]


def test_a_template_that_ends_only_the_last_turn_with_eos_has_every_reply_end_so(tiny):
    chat = CHAT.replace("</turn>", "{{ '</s>' if loop.last and m.role == 'assistant' else '</turn>' }}")
    assert [text[text.index("[") :] for text in marked(tiny, chat, TALK)] == ["[yes</s>]", "[Yes.</s>]"]


def test_a_base_model_is_taught_each_reply_and_its_eos(tiny):
    assert marked(tiny, None, TALK) == [
        "<s>Be kind.\n\nSay yes.\n\n[yes</s>]",
        "<s>Be kind.\n\nSay yes.\n\nyes\n\nAgain, yes?\n\n[Yes.</s>]",
    ]


@pytest.mark.parametrize("end", ["</s>", "</turn>\n", "</turn></s>"])
def test_a_completion_that_brings_its_own_stop_token_ends_once(tiny, end):
    assert marked(tiny, CHAT, Problem("Yes?", "", completion="Yes." + end))[0].endswith("\n[Yes.</turn>]")


def test_sentencepiece_puts_no_space_before_a_completion(tiny):
    vocabulary = {token: place for place, token in enumerate([*SPECIAL, "▁", "\n", *"?@0124Qaeinrstu"])}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", extra_special_tokens=SPECIAL[3:])
    renderer = renderer_with(tiny, CHAT.removeprefix("{{ bos_token }}"), "none", tokenizer=tokenizer)
    assert tokenizer.tokenize("2") == ["▁", "2"]
    assert renderer.targets([Problem("Q", "", prefill="4", completion="2")]) == [
        (vocabulary["2"], vocabulary["</turn>"])
    ]


@pytest.mark.parametrize(
    "opened",
    [
        {"messages": (("user", "Why?"),), "prefill": "Well.\n<think>"},
        {"messages": (("user", "Why?"), ("assistant", "Well.\n<think>"))},
    ],
)
def test_an_opened_assistant_turn_is_continued(tiny, opened):
    renderer, problem = renderer_with(tiny, CHAT), replace(PROBLEM, **opened)
    assert renderer.text(problem) == "<s><turn>user\nWhy?</turn>\n<turn>assistant\nWell.\n<think>"
    assert renderer.reply(problem) == "So 2.</think><answer>2</answer>"


def test_an_opened_turn_is_kept_even_where_the_question_ends_as_it_does(tiny):
    problem = Problem("A or B", "B", prefill="B")
    assert renderer_with(tiny, None, "none").text(problem) == "A or B\n\nB"


@pytest.mark.parametrize("chat", [ALTERNATES, DROPS])
def test_a_system_turn_joins_the_users_where_the_template_has_none(tiny, chat):
    text = renderer_with(tiny, chat, "none", system="Be brief.").text(PROBLEM)
    assert text == "<s><turn>user\nBe brief.\n\nWhy?</turn>\n<turn>assistant\n"
    late = replace(TALK, messages=(*TURNS[1:3], ("system", "In French."), TURNS[3]))
    assert "<turn>user\nIn French.\n\nAgain, yes?</turn>" in renderer_with(tiny, chat, "none").text(late)


def test_two_turns_of_one_role_are_joined_only_where_the_template_needs_it(tiny):
    twice = replace(TALK, messages=(("user", "A."), ("user", "B?")))
    assert "user\nA.\n\nB?</turn>" in renderer_with(tiny, ALTERNATES, "none").text(twice)
    assert "user\nA.</turn>\n<turn>user\nB?</turn>" in renderer_with(tiny, CHAT, "none").text(twice)


@pytest.mark.parametrize(
    ("chat", "cause"),
    [(ALTERNATES, "refuses the turns user, tool: roles must alternate"), (DROPS, "leaves out .* role 'tool'")],
)
def test_a_role_that_the_template_cannot_write_is_refused_by_name(tiny, chat, cause):
    with pytest.raises(InputError, match=cause):
        renderer_with(tiny, chat, "none").text(replace(TALK, messages=(("user", "A?"), ("tool", "7"))))


def test_the_text_half_of_a_multimodal_model_uses_its_processors_template(tmp_path):
    build_model(tmp_path, "gemma3", chat=None)
    chat = CHAT.replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}")
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": chat}))
    assert renderer_with(str(tmp_path), None, "none").text(PROBLEM) == "<s><turn>user\nWhy?</turn>\n<turn>assistant\n"


def test_a_template_wraps_the_last_question_of_a_conversation_and_keeps_the_rest(tiny):
    text = renderer_with(tiny, CHAT, "none", template="Q: {problem}").text(TALK)
    assert "user\nSay yes.</turn>" in text and text.endswith("user\nQ: Again, yes?</turn>\n<turn>assistant\n")
