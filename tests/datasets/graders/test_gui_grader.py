import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curricle_datasets.catalog import sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.gui import GUI, grade, grade_point, text_matches

from tests.support.screens import reply

BOX = [10, 20, 50, 40]


def gold(action="click", bbox=BOX, text="no input text", **others):
    return json.dumps({"gt_action": action, "gt_bbox": bbox, "gt_input_text": text} | others)


def answered(answer):
    return f"<think>Hm.</think><answer>{answer}</answer>"


@pytest.mark.parametrize(
    ("point", "inside", "touching"),
    [
        ((11, 21), True, True),
        ((49, 39), True, True),
        *((edge, False, True) for edge in [(10, 30), (50, 30), (30, 20), (30, 40)]),
        *((beyond, False, False) for beyond in [(9, 30), (51, 30), (30, 19), (30, 41)]),
    ],
)
def test_a_boxs_edges_count_only_for_screenspot(point, inside, touching):
    step = grade(reply(point=point), gold(), False)
    assert (step.correct, step.gr, step.reward) == (inside, inside, 1.0 if inside else 0.2)
    assert grade_point(reply("moveto", point), gold(), False).correct == touching


@pytest.mark.parametrize(
    ("offset", "grounded", "rewarded"),
    [
        ((69, 0), True, True),
        ((70, 0), False, True),
        ((0, 139), True, True),
        ((0, 140), True, False),
        ((0, 279), True, False),
        ((0, 280), False, False),
        ((42, 224), False, False),
        ((42, 223), True, False),
        ((84, 112), False, False),
        ((84, 111), False, True),
    ],
)
def test_gr_measures_in_screen_sides_and_the_reward_in_pixels(offset, grounded, rewarded):
    answer = gold(bbox=[100, 300], image_size=[500, 2000])
    step = grade(reply(point=(100 + offset[0], 300 + offset[1])), answer, False)
    assert (step.gr, step.correct, step.reward == 1) == (grounded, grounded, rewarded)


@pytest.mark.parametrize(
    ("offset", "rewarded"), [((139, 0), True), ((140, 0), False), ((0, 139), True), ((0, 140), False)]
)
def test_the_rewards_140_pixels_are_those_of_the_image_that_the_model_sees(offset, rewarded):
    answer = gold(bbox=[200, 600], image_size=[1080, 2400], frame=[540, 800])
    assert (grade(reply(point=(100 + offset[0], 200 + offset[1])), answer, False).reward == 1) == rewarded


def test_without_the_screens_size_a_hit_is_within_140_pixels():
    assert [grade(reply(point=(x, 0)), gold(bbox=[0, 0]), False).correct for x in (139, 140)] == [True, False]


def test_no_point_is_no_hit_even_beside_the_corner():
    assert not grade(reply(), gold(bbox=[1, 1], image_size=[4000, 4000]), False).gr


def test_a_point_is_scaled_from_the_models_frame_on_each_axis():
    answer = gold(image_size=[100, 50], frame=[1000, 1000])
    points = [(101, 401), (100, 401), (101, 400), (499, 799), (30, 30)]
    assert [grade(reply(point=p), answer, False).correct for p in points] == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("ours", "theirs", "matches"),
    [
        ("a b", "a c", True),
        ("a", "a b c", True),
        ("a", "a b c d", False),
        ("a b", "a c d", False),
        ("a a a a b", "b", True),
        ("[Pocket]", "PocketBook", True),
        ("pocket app", "PocketBook", False),
        ("up", "down", False),
        ("", "a", False),
        ("[]", "[]", False),
        ("no input text", "No", False),
        ("no input text", "no input text", False),
    ],
)
def test_text_needs_an_f1_of_a_half(ours, theirs, matches):
    assert text_matches(ours, theirs) == text_matches(theirs, ours) == matches


@pytest.mark.parametrize(
    ("completion", "answer", "type_gr_sr", "strict", "reward"),
    [
        (reply("long_press", (30, 30)), gold(), (False, True, True), False, 0.2),
        (reply("open_app", text="Maps"), gold("type", text="maps"), (False, None, True), False, 0.2),
        (reply("press_back"), gold("press_back"), (True, None, None), True, 1),
        (reply("wait"), gold("press_back"), (False, None, None), False, 0.2),
        (reply("close/delete"), gold("close/delete"), (True, None, None), True, 1),
        (reply("scroll", text="up"), gold("scroll", text="UP"), (True, None, True), True, 1),
        (reply("scroll", text="left"), gold("scroll", text="UP"), (True, None, False), False, 0.2),
        (reply("long_press", (0, 0)), gold("long_press"), (True, False, False), False, 1),
        (reply("open_app", text="Mail"), gold("open_app", text="Maps"), (True, None, False), False, 1),
        (reply("Click", (30, 30)), gold(), (False, True, True), False, 1),
    ],
)
def test_sr_strict_sr_and_the_reward_each_ask_something_else(completion, answer, type_gr_sr, strict, reward):
    step = grade(completion, answer, False)
    assert ((step.type, step.gr, step.sr), step.correct, step.reward) == (type_gr_sr, strict, reward)


GOOD = "{'action': 'click', 'point': [30, 30], 'input_text': 'no input text'}"


@pytest.mark.parametrize(
    ("completion", "correct", "format_ok"),
    [
        (f" {answered(f'[{GOOD}]')}\n", True, True),
        (answered(f"[{GOOD}]".replace("'", '"')), True, True),
        (answered(f"\n[{GOOD}, {GOOD.replace('30', '0')}]\n"), True, True),
        (answered(f"[{GOOD}, 1]"), True, False),
        (answered(GOOD), True, False),
        (answered(f"```json\n[{GOOD}]\n```"), True, False),
        (answered("[{'action': 'click', 'point': [30.5, 30], 'input_text': ''}]"), True, False),
        (answered("[{'action': 'click', 'point': [30, 30]}]"), True, False),
        (f"<answer>[{GOOD}]</answer>", True, False),
        ("Sure. " + answered(f"[{GOOD}]"), True, False),
        (answered(f"[{GOOD}]") + " Done.", True, False),
        (f"<think>[{GOOD}]</think><answer>[{GOOD}]", False, False),
        (answered("[]"), False, False),
        (reply(point=(30, 30, 30)), False, False),
        (reply(point=(10**400, 30)), False, True),
        (answered('[{"action": "click", "point": [NaN, true], "input_text": ""}]'), False, False),
        (reply("type"), False, False),
        (reply("scroll", text="Up"), False, False),
        pytest.param(answered("[" * 100_000), False, False, id="deep"),
        pytest.param(answered("-" * 100_000 + "1"), False, False, id="signs"),
    ],
)
def test_format_is_judged_apart_from_the_action(completion, correct, format_ok):
    step = grade(completion, gold(), False)
    assert (step.correct, step.format_ok, step.reward) == (correct, format_ok, 0.8 * correct + 0.2 * format_ok)


@pytest.mark.parametrize("written", ["'Queen's Gambit'", '"Queen\'s Gambit"', r"'Queen\'s Gambit'"])
def test_an_apostrophe_does_not_cut_a_text_short(written):
    completion = answered(f"[{{'action': 'type', 'point': [-100, -100], 'input_text': {written}}}]")
    assert grade(completion, gold("type", text="the queen's gambit by Tevis"), False).correct


def test_an_answer_is_never_executed(tmp_path):
    text = f"open({str(tmp_path / 'ran')!r}, 'w').name"
    assert not grade(answered(f"[{GOOD[:-16]}{text}}}]"), gold(), False).format_ok
    assert not (tmp_path / "ran").exists()


@given(st.lists(st.sampled_from([*"[]{}(),:'\"\\\0", "'action'", "'point'", "1", "1e999", "1j", "None", "\ud800"])))
def test_any_answer_gets_a_grade(pieces):
    assert grade(answered("".join(pieces)), gold(), False).reward == 0


@pytest.mark.parametrize("answer", ["7", "click", "{}", gold(bbox=[1, 2, 3]), gold(bbox="ab"), gold(frame=[9, 9])])
def test_a_gold_answer_that_cannot_be_graded_is_refused(answer):
    with pytest.raises(InputError, match="gt_action, gt_bbox and gt_input_text"):
        grade(reply(), answer, False)


@pytest.mark.parametrize("frame", [(224, 168), (56, 56), (1000, 1000)])
def test_what_sft_teaches_is_right_in_its_own_frame(frame):
    problems = sample_problems("find_control", 4, 30, 0, {})
    framed = [GUI.reframe(problem, frame) for problem in problems]
    assert {grade(GUI.target(p), p.answer, False).reward for p in framed} == {1}
    unscaled = [grade(GUI.target(old), new.answer, False).correct for old, new in zip(problems, framed, strict=True)]
    assert all(unscaled) == (frame == (224, 168))
