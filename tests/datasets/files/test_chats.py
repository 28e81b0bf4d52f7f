"""Conversations, prompts with completions, and prompts of the data's own."""

import json

import pytest

from curricle_datasets.core.errors import InputError

RELEASE = {}
"""The versions that a folder of the first release keeps to."""


def chat(*turns, keys=("role", "content")):
    return [dict(zip(keys, turn, strict=True)) for turn in turns]


def verl(*turns, truth="4"):
    return {"prompt": chat(*turns), "reward_model": {"ground_truth": truth}}


EARLIER = (("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello."), ("user", "2 + 2?"))
WHOLE = chat(*EARLIER, ("assistant", "It is 4."))
SHAREGPT = chat(("human", "Hi"), ("gpt", "Hello."), ("Human", "2 + 2?"), ("gpt", "It is 4."), keys=("from", "value"))


@pytest.mark.parametrize(
    "record",
    [
        {"messages": WHOLE},
        {"system": "Be kind.", "conversations": SHAREGPT},
        {"conversations": [{"from": "system", "value": "Be kind."}, *SHAREGPT], "system": "Unused."},
        {"messages": json.dumps(WHOLE)},
        {"messages": repr(WHOLE)},
        {"messages": repr(WHOLE).replace("}, {", "}\n {")},
        {"messages": [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in WHOLE]},
        {"messages": [turn | {"tool_calls": None, "reasoning_content": "", "weight": None} for turn in WHOLE]},
        {"messages": [*WHOLE, *chat(("user", "Thanks"), ("assistant", ""))]},
        {"prompt": "Hi", "messages": WHOLE},
    ],
)
def test_a_conversation_is_the_same_however_it_is_written(read, record):
    found, (problem, _) = read(
        [record, {key: WHOLE for key in ("messages", "conversations") if key in record} | {"prompt": "Hi"}]
    )
    assert (problem.messages, problem.completion, problem.conversation) == (EARLIER, "It is 4.", True)
    assert (found.grader, problem.answer, problem.prefill) == ("none", "", None)


def test_a_turns_reasoning_is_taught_in_one_think_block(read):
    replies = [
        {"content": "4", "reasoning_content": "Add."},
        {"content": "<think>\nAdd.\n</think>\n\n4", "thinking": "Add."},
    ]
    _, problems = read([{"messages": [*chat(("user", "2 + 2?")), {"role": "assistant"} | own]} for own in replies])
    assert [problem.completion for problem in problems] == ["<think>\nAdd.\n</think>\n\n4"] * 2


def test_a_reply_with_weight_0_is_context_and_never_taught(read):
    earlier = [turn | {"weight": 0} if turn["content"] == "Hello." else turn for turn in WHOLE]
    _, (first, second) = read([{"messages": earlier}, {"messages": [*WHOLE[:-1], WHOLE[-1] | {"weight": 0}]}])
    assert (first.messages, first.completion, first.conversation) == (EARLIER, "It is 4.", False)
    assert (second.messages, second.completion) == (EARLIER[:2], "Hello.")
    with pytest.raises(InputError, match=r"line 1.*only some of its earlier replies"):
        read([{"messages": [*earlier, *WHOLE[-2:]]}])
    with pytest.raises(InputError, match=r"line 1.*last reply weight 0"):
        read([{"messages": [*WHOLE[:-1], WHOLE[-1] | {"weight": 0}], "ground_truth": "4"}])


def test_with_an_answer_the_last_reply_is_hidden_and_a_last_question_stays(read):
    found, problems = read([{"messages": own, "ground_truth": "4"} for own in (WHOLE, WHOLE[:-1])])
    assert [(p.messages, p.answer, p.completion) for p in problems] == [
        (EARLIER, "4", "It is 4."),
        (EARLIER, "4", None),
    ]
    assert found.grader == "math" and problems[0].problem == problems[1].problem


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([*WHOLE[:2], {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}], "has a tool call"),
        ([*WHOLE, {"role": "critic", "content": "No."}], "a turn of 'critic'"),
        ([{"role": "user", "content": [{"type": "image_url"}]}, WHOLE[-1]], "type 'image_url'"),
        ([{"role": "user"}], "must be a list of messages"),
        (["Hi", "Hello"], "must be a list of messages"),
        ([], "must be a list of messages"),
        ("[{'role': 'user', 'content': 'cut", "must be a list of messages"),
        ("Hi", "must be a list of messages"),
        (WHOLE[:2], "no reply of the assistant"),
        (WHOLE[-1:], "no text for the assistant to reply to"),
    ],
)
def test_a_chat_that_cannot_be_taught_is_named_by_its_row(read, messages, message):
    with pytest.raises(InputError, match=f"line 2: 'messages'.*{message}"):
        read([{"messages": WHOLE}, {"messages": messages}])


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Add.\n\n2 + 2", "completion": "    return 4"},
        {"prompt": chat(("user", "Add.\n\n2 + 2")), "completion": chat(("assistant", "    return 4"))},
        {"instruction": "Add.", "input": "2 + 2", "output": "    return 4"},
        {"instruction": "Add.\n\n2 + 2", "input": "", "output": "    return 4"},
        {"instruction": "Add.", "context": "2 + 2", "response": "    return 4"},
        {"input": "Add.\n\n2 + 2", "output": "    return 4"},
    ],
)
def test_a_completion_is_taught_word_for_word_after_the_rows_own_prompt(read, record):
    found, (problem,) = read([record])
    assert (problem.messages, problem.completion) == ((("user", "Add.\n\n2 + 2"),), "    return 4")
    assert (found.grader, problem.conversation, found.warnings) == ("none", False, ())


def test_alpacas_history_comes_before_the_instruction(read):
    record = {"instruction": "2 + 2?", "output": "It is 4.", "system": "Be kind.", "history": [["Hi", "Hello."]]}
    _, (problem, first) = read([record, record | {"history": [], "system": None}])
    assert (problem.messages, problem.completion, problem.conversation) == (EARLIER, "It is 4.", True)
    assert (first.messages, first.conversation) == (EARLIER[-1:], False)
    with pytest.raises(InputError, match="line 1: 'history' must be a list of pairs"):
        read([record | {"history": ["Hi", "Hello."]}])


def test_a_completion_beside_an_answer_is_read_only_if_it_is_named(read):
    record = {"question": "2 + 2?", "answer": 4, "response": "Five."}
    assert read([record])[1][0].completion is None
    assert read([record], columns={"completion": "response"})[1][0].completion == "Five."


def test_one_column_may_be_the_answer_and_the_completion(read):
    answer = "Add.\n#### 4"
    found, (problem,) = read([{"question": "2 + 2?", "answer": answer}], columns={"completion": "answer"})
    assert (problem.answer, problem.completion) == ("4", answer)
    assert found.reading({}, {}, {}).used["answer"] == "answer and completion"


def test_reasoning_beside_a_completion_is_warned_of_until_it_is_named(read):
    record = {"prompt": "2 + 2?", "reasoning": "Add.", "response": "4"}
    assert "'reasoning' is not taught" in read([record])[0].warnings[0]
    found, (problem,) = read([record], columns={"trace": "reasoning"})
    assert (problem.completion, found.warnings) == ("<think>\nAdd.\n</think>\n\n4", ())


def test_completions_that_are_labelled_bad_are_warned_of(read):
    found, _ = read([{"prompt": "2 + 2?", "completion": "5", "label": False}])
    assert found.grader == "none" and "'label' is false" in found.warnings[0]


@pytest.mark.parametrize("column", ["prompt", "messages"])
def test_a_last_assistant_turn_that_is_left_open_is_continued(read, column):
    _, (problem,) = read([{column: chat(("user", "2 + 2?"), ("assistant", "<think>\n")), "answer": "4"}])
    assert (problem.messages, problem.prefill, problem.completion) == ((("user", "2 + 2?"),), "<think>\n", None)


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("<|im_start|>user\n2 + 2?<|im_end|>\n<|im_start|>assistant\n", True),
        ("User: 2 + 2?\nAssistant: Let me see.\n<think>", True),
        ("2 + 2? Begin with <think>", False),
    ],
)
def test_only_a_prompt_with_chat_markup_goes_without_the_chat_template(read, text, rendered):
    (problem,) = read([verl(("user", text))])[1]
    assert (problem.rendered, problem.messages) == (rendered, (("user", text),))


def test_text_is_taken_as_marked_up_only_if_it_begins_so(read):
    texts = "<s>[INST] Hi [/INST]\n", "What does [INST] mean?"
    _, problems = read([{"prompt": text, "completion": "Hm."} for text in texts])
    assert [(p.messages[0][1], p.rendered) for p in problems] == [(texts[0], True), (texts[1], False)]


@pytest.mark.parametrize(
    ("asking", "answer", "grader"),
    [
        ("Box it.", "6", "math"),
        ("Box it.", "\\frac{1}{2}", "math"),
        ("Reply in <answer> tags.", "6", "mathgap"),
        ("A or B?", "B", "multiple_choice"),
    ],
)
def test_the_grader_of_a_rows_own_prompt_reads_what_that_asks_for(read, asking, answer, grader):
    assert read([{"prompt": chat(("user", asking)), "answer": answer}])[0].grader == grader


def test_mathgap_on_prompts_that_ask_for_no_tags_is_warned_of(read):
    (warning,) = read([verl(("user", "Box it."))], grader="mathgap")[0].warnings
    assert "<answer> tags" in warning


@pytest.mark.parametrize(
    ("record", "grader", "answer", "messages"),
    [
        (verl(("user", "2 + 2?"), ("assistant", "<think>")), "math", "4", 2),
        (verl(("user", "Make 6."), truth={"target": 6, "numbers": [2, 3]}), "math", "6", 1),
        ({"prompt": chat(("user", "2 + 2?")), "answer": "4"}, "mathgap", "4", 1),
        ({"question": "2 + 2?", "choices": ["4", "5"], "answer": 0}, "mathgap", "0", 0),
    ],
)
def test_a_folder_of_the_first_release_keeps_its_reading_and_is_told(read, record, grader, answer, messages):
    found, (problem,) = read([record], versions=RELEASE)
    assert (found.grader, problem.answer, len(problem.messages), problem.later_fields) == (grader, answer, messages, [])
    assert "run in a new folder" in found.warnings[-1]


def test_a_folder_whose_file_was_read_rightly_is_told_nothing(read):
    assert read([verl(("user", "2 + 2?"))], versions=RELEASE)[0].warnings == ()
