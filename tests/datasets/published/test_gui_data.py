"""GUI-R1's records, and the drawn task."""

import json
import pickle
from collections import Counter

import huggingface_hub
import pytest
from PIL import ImageColor

from curricle_datasets.catalog import open_benchmark, sample_problems
from curricle_datasets.core.errors import InputError
from curricle_datasets.graders.gui import GUI, grade, grade_point
from curricle_datasets.gui.gold import Gold
from curricle_datasets.settings import BenchmarkSettings
from curricle_datasets.tasks.find_control import BACKGROUNDS, FILLS

from tests.support.screens import encoded, record, reply, write_parquet


def benchmark(name, **settings):
    return open_benchmark(BenchmarkSettings(name=name, **settings))


def test_shares_and_pixels_both_end_up_in_pixels(tmp_path, dataset):
    shares = write_parquet(tmp_path / "a.parquet", [record(bbox=[0.1, 0.2, 1.0, 0.7], task_type="low")])
    pixels = write_parquet(tmp_path / "b.parquet", [record(bbox=[20, 20, 200, 70]), record(bbox=[1, 1])])
    quoted = write_parquet(tmp_path / "c.parquet", [record(bbox=["20", "20", "200", "70"])])
    for path in shares, pixels, quoted:
        assert (20, 20, 200, 70) in {Gold.read(p.answer).target for p in dataset("gui", path=path).train()}
        assert Gold.read(benchmark("guiact_web", path=path).problems()[0].answer).target == (20, 20, 200, 70)
    assert Gold.read(benchmark("guiact_web", path=pixels).problems()[1].answer).target == (1, 1)


def test_each_set_offers_its_own_actions(tmp_path, dataset):
    rows = [record(task_type=kind, instruction=kind, history="Step 1: wake") for kind in ("high", "low")]
    path = write_parquet(tmp_path / "a.parquet", rows)
    high, low = sorted(problem.problem for problem in dataset("gui", path=path).train())
    assert "Step 1: wake" in high and "close/delete" in high and "'input_text': 'down'" in high
    assert "scroll" not in low
    offered = {name: benchmark(name, path=path).problems()[0].problem for name in ("omniact_web", "androidcontrol_low")}
    assert [("hotkey" in text, "open_app" in text) for text in offered.values()] == [(True, False), (False, True)]


def test_the_hub_is_asked_for_one_file_and_not_when_planning(tmp_path, dataset, monkeypatch):
    path, asked = write_parquet(tmp_path / "a.parquet", [record()]), []

    def download(repository, file, repo_type):
        asked.append(file)
        if "omniact" in file:
            raise ConnectionError("no route")
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    training, test = dataset("gui"), benchmark("androidcontrol_high")
    assert training.has_images and test.has_images and training.train_sizes == {0: 3570} and not asked
    assert test.problems()[0].image.size == (200, 100)
    with pytest.raises(InputError, match="has 1 rows"):
        training.train()
    assert asked == ["androidcontrol_high_test.parquet", "train.parquet"]
    with pytest.raises(InputError, match=r"no route.*set `path`"):
        benchmark("omniact_web").problems()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record(image=encoded()[:-20]), "row 2: 'image': a broken image"),
        (record() | {"image": None}, "row 2: 'image': the image is missing"),
        (record(bbox=[1, 2, 3]), "row 2: .*click needs a gt_bbox"),
        (record(bbox=[None, 2]), "row 2: 'gt_bbox' must be a list of numbers"),
        (record(action=""), "row 2: 'gt_action' is empty"),
    ],
)
def test_a_bad_record_is_named_when_the_file_is_opened(tmp_path, dataset, bad, message):
    path = write_parquet(tmp_path / "a.parquet", [record(), bad])
    for opened in (lambda: dataset("gui", path=path)), lambda: benchmark("guiact_web", path=path):
        with pytest.raises(InputError, match=message):
            opened()
    assert len(benchmark("guiact_web", path=path, size=1).problems()) == 1


def test_a_step_that_no_reply_can_get_right_stays_and_is_warned_of_once(tmp_path, caplog):
    rows = [record(), record("type"), record("type"), record(bbox=[90, 50, 20, 10]), record("scroll", text="")]
    assert len(benchmark("guiact_web", path=write_parquet(tmp_path / "a.parquet", rows)).problems()) == 5
    first, second, third = caplog.messages
    assert "row 2" in first and "'type' is not among" in first and "row 4" in second
    assert "row 5" in third and "has no gt_input_text" in third


def test_a_blank_instruction_is_a_faulty_step_like_any_other(tmp_path, caplog):
    rows = [record(), record(instruction=" "), record(instruction=None)]
    assert len(benchmark("guiact_web", path=write_parquet(tmp_path / "a.parquet", rows)).problems()) == 3
    (warning,) = caplog.messages
    assert "row 2" in warning and "the instruction is blank" in warning


def test_screenspot_pros_own_files_are_read_as_they_lie(tmp_path):
    for folder in "annotations", "images/vscode":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "images/vscode/1.png").write_bytes(encoded())
    row = {"img_filename": "vscode/1.png", "bbox": [5, 6, 7, 8], "instruction": "Run", "group": "Dev"}
    (path := tmp_path / "annotations/vscode.json").write_text(json.dumps([row]))
    opened = benchmark("screenspot_pro", path=str(path))
    assert opened.attachments == {str(path): ("../images/vscode/1.png",)}
    assert grade_point(reply(point=(5, 8)), opened.problems()[0].answer, False).correct


@pytest.mark.parametrize("level", [0, 3, 14])
def test_a_drawn_screen_has_the_target_where_its_answer_says_among_level_others(level):
    fills, backgrounds = ({ImageColor.getrgb(colour) for colour in colours} for colours in (FILLS, BACKGROUNDS))
    for problem in sample_problems("find_control", level, 10, 0, {"width": 300, "height": 200}):
        image, (x1, y1, x2, y2) = problem.image.open(), map(int, Gold.read(problem.answer).target)
        assert {image.getpixel((x, (y1 + y2) // 2)) for x in (x1, x2)} <= fills
        assert {image.getpixel((x, (y1 + y2) // 2)) for x in (x1 - 1, x2 + 1)} <= backgrounds
        filled = [image.getpixel((x, y)) not in backgrounds for x in range(16, 300, 100) for y in range(20, 200, 40)]
        assert sum(filled) == level + 1
        (label,) = (label for label, box, _ in problem.image.source.args[2] if box == (x1, y1, x2, y2))
        assert f"Click {label}." in problem.problem
        assert pickle.loads(pickle.dumps(problem)).image.open() == image


def test_drawn_problems_are_told_apart_by_their_images(dataset):
    data = dataset("find_control", train_levels=1, eval_levels=1, train_size=300, eval_size=100)
    train, evaluation = data.train(), data.evaluation()
    assert data.has_images and data.has_traces and not dataset("linear_depth").has_images
    assert len({problem.image for problem in train + evaluation}) == 400
    assert {problem.problem for problem in evaluation} <= {problem.problem for problem in train}
    assert max(Counter(problem.trace[-16:] for problem in train).values()) < 40, "no place is favoured"


def scores(problems, completions, frame=None):
    framed = [GUI.reframe(problem, frame or problem.image.size) for problem in problems]
    return [grade(text, problem.answer, False) for problem, text in zip(framed, completions, strict=True)]


@pytest.mark.reference
@pytest.mark.parametrize("frame", [(1024, 768), (1036, 756), (1000, 1000)])
def test_gold_clicks_on_real_screenshots_score_in_full(reference, tmp_path, dataset, frame):
    clicks, tests, trains = {}, [], []
    for file in sorted(reference.glob("screenagent/*/*.json")):
        row = json.loads(file.read_text())
        image, place = (file.parent / "images" / row["saved_image_name"]).read_bytes(), row["actions"][0]
        x, y = place["mouse_position"]["width"], place["mouse_position"]["height"]
        shares = [x / row["video_width"], y / row["video_height"]]
        clicks[f"Task: {file.stem}"] = [round(share * side) for share, side in zip(shares, frame, strict=True)]
        tests.append(record(bbox=[x - 2, y - 2, x + 2, y + 2], image=image, instruction=file.stem))
        trains.append(record(bbox=shares, image=image, instruction=file.stem, task_type="low"))
    for problems in (
        benchmark("guiact_web", path=write_parquet(tmp_path / "test.parquet", tests)).problems(),
        dataset("gui", path=write_parquet(tmp_path / "train.parquet", trains)).train(),
    ):
        points = [clicks[problem.problem.partition("\n")[0]] for problem in problems]
        assert {(s.correct, s.reward) for s in scores(problems, [reply(point=p) for p in points], frame)} == {(True, 1)}
        assert not any(s.correct for s in scores(problems, [reply(point=(x, y + 200)) for x, y in points], frame))


@pytest.mark.reference
@pytest.mark.parametrize("name", ["androidcontrol_low", "androidcontrol_high"])
def test_androidcontrols_gold_actions_score_in_full(reference, tmp_path, name, caplog):
    rows, completions, screen = [], [], encoded(size=(1080, 2400))
    for row in json.loads((reference / "android_control/ac_test.json").read_text()):
        step = row["gt"]
        action = {"input_text": "type", "navigate_back": "press_back"}.get(step["action_type"], step["action_type"])
        point = step.get("x", -100), step.get("y", -100)
        text = step.get("text") or step.get("app_name") or step.get("direction") or "no input text"
        rows.append(record(action, point, text.upper(), screen, instruction=row["task"]))
        completions.append(reply(action, point, text))
    problems = benchmark(name, path=write_parquet(tmp_path / "test.parquet", rows)).problems()
    for steps in scores(problems, completions), scores(problems, map(GUI.target, problems)):
        assert {(s.correct, s.type, s.format_ok, s.reward) for s in steps} == {(True, True, True, 1)}
        assert {s.gr for s in steps} == {s.sr for s in steps} == {True, None}
    shifted = scores(problems, completions[7:] + completions[:7])
    assert sum(step.correct for step in shifted) < 0.2 * len(rows)
