"""The cache of unpacked images is made again, whatever has happened to it."""

import pytest

from curricle_datasets.files.embedded import unpack
from curricle_datasets.picture import cache_path

from tests.support.screens import encoded

DAMAGE = {
    "cut": lambda content: content[:20],
    "zeros": lambda content: bytes(len(content)),
    "an empty list": lambda content: b"[]",
    "an empty object": lambda content: b"{}",
    "another size": lambda content: content.replace(b'"size": [', b'"size": [1') + b" ",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["image", "index"])
def test_a_damaged_image_or_index_is_made_again(tmp_path, cache, victim, damage):
    file, cells = tmp_path / "a.parquet", [encoded("red"), encoded("blue")]
    file.touch()
    first = unpack(file, "image", cells)
    path = cache_path(first[0].key) if victim == "image" else next(cache.rglob("*.json"))
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert unpack(file, "image", cells) == first
    assert [cache_path(picture.key).read_bytes() for picture in first] == cells
