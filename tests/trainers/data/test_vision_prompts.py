"""How an image enters a prompt, an id and a request."""

import json
import pickle
from dataclasses import replace

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from curricle.planning.hub import describe
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.base import GRADERS
from curricle_datasets.picture import Picture
from curricle_datasets.problem import Problem
from curricle_trainers.data.prompts import PromptRenderer, load_tokenizer
from curricle_trainers.models.packing import split_across_ranks
from curricle_trainers.models.tokens import ImageToken, image_in, with_pixels
from curricle_trainers.models.vision.families import load_vision
from curricle_trainers.settings import PromptConfig

from tests.support.lab import noise, picture_spec, toy_spec
from tests.support.tiny import PLACEHOLDER, build_model


def unreadable(size):
    return Picture("ab", size, lambda: pytest.fail("the pixels were read"))


def renderer(model, **settings):
    grader = replace(GRADERS["mathgap"], prefill="", reframe=lambda problem, frame: replace(problem, answer=frame))
    return PromptRenderer(str(model), None, PromptConfig(template="Q: {problem}", **settings), grader)


def prompt_of(model, picture, text="Where?", **settings):
    return renderer(model, **settings).prompts([Problem(text, "", image=picture)], "test")[0]


def spelled(model, prompt):
    return load_tokenizer(str(model)).decode(load_vision(str(model), None).plain(prompt))


@given(st.tuples(st.integers(1, 300), st.integers(1, 300)))
def test_tiles_and_their_tokens_are_those_of_transformers_processor(models, size):
    model, picture = models("idefics3"), Picture.drawn(noise, size, 0)
    processor, vision = transformers.AutoProcessor.from_pretrained(model, backend="pil"), load_vision(model, None)
    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Q: Where?"}]}]
    text = processor.apply_chat_template(turns, add_generation_prompt=True)
    expected = processor([picture.open()], text, add_special_tokens=False, return_tensors="pt")
    prompt = prompt_of(model, picture)
    assert vision.plain(prompt) == expected["input_ids"][0].tolist()
    assert vision.process(image_in(prompt))["pixel_values"].equal(expected["pixel_values"])
    assert vision.expand(vision.collapse(prompt), image_in(prompt)) == prompt


@pytest.mark.parametrize(
    ("family", "max_pixels", "size", "tokens"),
    [
        ("qwen2_5_vl", None, (308, 196), 77),
        ("qwen2_5_vl", 20_000, (168, 112), 24),
        ("qwen2_5_vl", 1, (28, 28), 1),
        ("idefics3", None, (96, 64), 28),
        ("idefics3", 96 * 64, (96, 64), 28),
        ("idefics3", 96 * 64 - 1, (64, 64), 20),
        ("idefics3", 1, (32, 32), 4),
    ],
)
def test_the_budget_sets_an_images_size_and_tokens_without_reading_it(models, family, max_pixels, size, tokens):
    prompt = prompt_of(models(family), unreadable((300, 200)), max_pixels=max_pixels)
    assert (image_in(prompt).picture.size, prompt.count(image_in(prompt))) == (size, tokens)
    if max_pixels:
        assert describe(models(family), None).shape.tower.tokens(max_pixels) >= tokens


@pytest.mark.parametrize(
    ("family", "coordinates", "frame"),
    [
        ("qwen2_5_vl", "auto", (168, 112)),
        ("qwen2_5_vl", "original", (300, 200)),
        ("qwen2_5_vl", "thousandths", (1000, 1000)),
        ("idefics3", "auto", (1000, 1000)),
        ("idefics3", "resized", (96, 64)),
    ],
)
def test_the_model_and_the_grader_are_told_the_frame_in_which_the_model_answers(models, family, coordinates, frame):
    own = renderer(models(family), max_pixels=20_000, coordinates=coordinates)
    assert own.in_model_coordinates(Problem("?", "", image=unreadable((300, 200)))).answer == frame
    assert own.in_model_coordinates(Problem("?", "text")).answer == "text"
    asked = Problem("?", "", image=unreadable((300, 200)))
    usual = PromptRenderer(
        models(family), None, PromptConfig(max_pixels=20_000, coordinates=coordinates), GRADERS["gui"]
    )
    assert f"to {list(frame)} at the bottom right" in usual.text(asked) and "bottom right" not in own.text(asked)


def test_the_image_goes_first_in_the_last_user_turn_and_a_written_placeholder_is_dropped(models, tmp_path):
    model, picture = models("qwen2_5_vl"), unreadable((56, 56))
    turns = (("user", "a<|image_pad|>"), ("assistant", "b"), ("user", "<|image_pad|>c"))
    (prompt,) = PromptRenderer(model, None, PromptConfig(), GRADERS["math"]).prompts(
        [Problem("", "", messages=turns, image=picture)], ""
    )
    image = "<|vision_start|>" + "<|image_pad|>" * 4 + "<|vision_end|>"
    earlier = "<s><turn>user\na</turn>\n<turn>assistant\nb</turn>\n"
    assert spelled(model, prompt) == f"{earlier}<turn>user\n{image}c</turn>\n<turn>assistant\n"
    base = build_model(tmp_path, "qwen2_5_vl", chat=None)
    assert spelled(base, prompt_of(base, picture)).endswith(f"{image}Q: Where?\n\n")
    text_only = prompt_of(model, None, "<|image_pad|>")
    assert PLACEHOLDER in text_only and not image_in(text_only)


def test_a_prompt_with_its_own_markup_must_say_where_the_image_goes(models):
    def prompts(text):
        problem = Problem("", "", messages=(("user", text),), rendered=True, image=unreadable((32, 32)))
        return PromptRenderer(models("idefics3"), None, PromptConfig(), GRADERS["math"]).prompts([problem], "test")

    assert image_in(prompts("<turn>user\n<image>hi")[0])
    for text in ("<turn>user\nhi", "<image><image>hi"):
        with pytest.raises(InputError, match="needs <image> once"):
            prompts(text)


def test_prompts_are_equal_exactly_when_their_images_and_budgets_are(models):
    model, (first, second) = models("qwen2_5_vl"), (Picture.drawn(noise, (90, 60), seed) for seed in (0, 1))
    prompt = prompt_of(model, first)
    assert prompt == prompt_of(model, replace(first)) == prompt_of(model, first, max_pixels=10**6)
    assert json.dumps(prompt) != json.dumps(prompt_of(model, second))
    assert spelled(model, prompt) == spelled(model, prompt_of(model, second))


def test_a_prompt_that_is_sent_away_takes_its_pixels_once(models, tmp_path):
    noise((112, 112), 0).save(tmp_path / "image.png")
    prompt = prompt_of(models("qwen2_5_vl"), Picture.from_file(tmp_path / "image.png"))
    sent = pickle.dumps([with_pixels(prompt)] * 8)
    (tmp_path / "image.png").unlink()
    received = pickle.loads(sent)[-1]
    assert received == prompt and image_in(received).grid == (4, 4) and len(sent) < 1.1 * 3 * 112**2
    assert image_in(received).picture.open().tobytes() == noise((112, 112), 0).tobytes()


@given(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=5), min_size=1, max_size=6), st.integers(1, 4))
def test_a_group_with_an_image_is_split_only_if_its_responses_overflow_the_budget(groups, ranks):
    images = [ImageToken(Picture(str(n), (1, 1), None), None) for n in range(len(groups))]
    contexts = [(1, *[image] * 12, 2) for image, group in zip(images, groups, strict=True) for _ in group]
    lengths = [length for group in groups for length in group]
    batches = [batch for batches in split_across_ranks(contexts, lengths, 20, ranks) for batch in batches]
    assert [i for batch in batches for i in batch] == list(range(len(lengths)))
    assert all(sum(lengths[i] for i in batch) <= 20 for batch in batches)
    for image, group in zip(images, groups, strict=True):
        assert (sum(any(image in contexts[i] for i in batch) for batch in batches) == 1) == (sum(group) <= 20)


IMAGE_SETTINGS = {"prompt.max_pixels": 5000, "prompt.coordinates": "original", "train.freeze_vision": True}


def names(spec):
    return spec.id, spec.history.final, [evaluation.key for evaluation in spec.evaluations]


def test_image_settings_are_in_an_id_only_where_they_have_an_effect():
    assert toy_spec("m", IMAGE_SETTINGS).config == toy_spec("m", {}).config
    assert names(toy_spec("m", IMAGE_SETTINGS)) == names(toy_spec("m", {}))
    plain, budget, frame, frozen = (picture_spec("m", dict(s)) for s in ([], *([s] for s in IMAGE_SETTINGS.items())))
    assert names(frame) == names(plain), "this grader reads no points"
    assert all(a != b for a, b in zip(names(budget), names(plain), strict=True))
    assert frozen.id != plain.id and frozen.history.final != plain.history.final and names(frozen)[2] == names(plain)[2]
    idle = [picture_spec("m", {"algorithm": "zero_shot", "train.freeze_vision": on}).id for on in (False, True)]
    assert idle[0] == idle[1]


def test_a_text_model_refuses_images(tiny):
    with pytest.raises(InputError, match="is given only text here, and these problems have images"):
        prompt_of(tiny, unreadable((56, 56)))


def test_an_image_that_the_model_cannot_take_is_refused(models):
    with pytest.raises(InputError, match="no image of 3000 x 10 pixels"):
        prompt_of(models("qwen2_5_vl"), unreadable((3000, 10)))
    with pytest.raises(InputError, match=r"context is 2048.*lower prompt.max_pixels"):
        prompt_of(models("qwen2_5_vl"), unreadable((1000, 1000)), "x" * 900)


def test_another_kind_of_vision_model_refuses_images(models):
    with pytest.raises(InputError, match=r"only text.*Qwen2.5-VL"):
        prompt_of(models("gemma3"), unreadable((64, 64)))
