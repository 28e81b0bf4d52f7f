"""Levels as whole numbers, as words, and binned from a number."""

from random import Random

import pytest
from pydantic import ValidationError

from curricle_datasets.column_settings import Columns
from curricle_datasets.core.errors import InputError


@pytest.fixture
def levels(read):
    def levels(values, training=None, **columns):
        records = [{"question": "?", "answer": 1, "difficulty": value} for value in values]
        return [problem.difficulty for problem in read(records, training=training, columns=columns)[1]]

    return levels


@pytest.mark.parametrize(
    ("values", "columns", "expected"),
    [
        (["hard", " Easy", "MEDIUM"], {}, [3, 1, 2]),
        (["easy", "Very Hard", "very-easy"], {}, [2, 5, 1]),
        (["competition", "introductory"], {}, [3, 1]),
        (["AIME", "amc 10"], {"levels": ["AMC 10", "AMC 12", "aime"]}, [3, 1]),
        ([12, 8.0], {"levels": [8, 12]}, [2, 1]),
        ([0.5, 2, "2,5", 7, "1e1", -3, "\uff13"], {"bins": [2, 7]}, [1, 2, 2, 3, 3, 1, 2]),
        ([1, 0.75, 0.5, 0.25, 0], {"bins": [0.75, 0.25]}, [1, 2, 2, 3, 3]),
        (["easy", 3.5, None], {"difficulty": "none"}, [0, 0, 0]),
    ],
)
def test_values_become_levels(levels, values, columns, expected):
    assert levels(values, **columns) == expected


def test_an_evaluation_file_keeps_the_levels_of_the_training_files_words(read, levels):
    training, _ = read([{"question": "?", "answer": 1, "level": word} for word in ("very easy", "easy")])
    assert levels(["easy", "hard"], training) == [2, 4]


def test_words_among_verls_extra_information_are_levels(read):
    (problem,) = read([{"question": "?", "answer": 1, "extra_info": {"difficulty": "hard"}}])[1]
    assert (problem.difficulty, problem.rating) == (3, None)


@pytest.mark.parametrize(
    ("values", "columns", "message"),
    [
        (["easy", "fiendish"], {}, "line 2.*dataset.columns.levels"),
        (["easy", 2], {}, "line 2.*dataset.columns.levels"),
        (["bronze"], {}, "line 1.*dataset.columns.levels.*difficulty: none"),
        ([1, 3.5], {}, "line 2.*dataset.columns.bins"),
        (["easy", None], {}, "line 2: 'difficulty' is empty"),
        (["1,200"], {"bins": [5]}, "may mean 1.200 or 1200"),
        (["1001,000"], {"bins": [5]}, "may mean 1001.000 or 1001000"),
        (["3e999"], {"bins": [5]}, "needs a plain number"),
        (["1,"], {"bins": [5]}, "needs a plain number"),
        (["nan"], {"bins": [5]}, "needs a plain number"),
        (["45%"], {"bins": [5]}, "needs a plain number"),
        (["easy"], {"levels": ["easy", "Easy"]}, "a word of its own"),
        ([1], {"difficulty": "none", "bins": [5]}, "has none for dataset.columns.bins"),
    ],
)
def test_a_value_with_no_level_is_named(levels, values, columns, message):
    with pytest.raises(InputError, match=message):
        levels(values, **columns)


@pytest.mark.parametrize("columns", [{"bins": [1, 3, 2]}, {"bins": [1, 1]}, {"bins": [1], "levels": ["a"]}])
def test_a_scale_has_one_order(columns):
    with pytest.raises(ValidationError):
        Columns(**columns)


def test_a_level_never_falls_as_its_number_rises(levels):
    rng = Random(0)
    for _ in range(20):
        edges = sorted(rng.sample(range(-50, 50), rng.randint(2, 6)))
        values = [*edges, *(rng.uniform(-60, 60) * 10 ** rng.randint(-200, 200) for _ in range(10))]
        assert levels(values, bins=edges) == [1 + sum(value >= edge for edge in edges) for value in values]
        assert levels(values, bins=edges[::-1]) == [1 + sum(value <= edge for edge in edges) for value in values]
