"""The manual's generated pages are current and whole, and it builds as a site."""

import json
import re
import subprocess
import sys

import pytest
from manual.reference import DOCS, PAGES, render

import curricle
from curricle.sweep.keys import LEAVES

from tests.conftest import ROOT


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_what_the_code_says(name):
    assert (DOCS / name).read_text() == render(name), "run `make docs`"


def test_every_setting_is_listed():
    listed = set(re.findall(r"^\| `([\w.]+)`", render("settings.md"), re.MULTILINE))
    assert [key for key in LEAVES if not {key, key.rpartition(".")[0]} & listed] == []


@pytest.mark.parametrize("name", ["settings.md", "commands.md", "api.md"])
def test_nothing_is_listed_without_its_meaning(name):
    assert re.findall(r"^\| (`.*?`) \|.* \|$(?<=\|  \|)", render(name), re.MULTILINE) == []


def test_every_public_name_has_a_section():
    assert sorted(re.findall(r"^### `(\w+)`", render("api.md"), re.MULTILINE)) == sorted(curricle.__all__)


def test_the_site_builds_with_no_broken_link_and_can_be_searched(tmp_path):
    built = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-q", "-d", tmp_path], cwd=ROOT, capture_output=True
    )
    assert built.returncode == 0, built.stderr.decode()
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    assert any("Curriculum Advantage Policy Optimization" in entry["text"] for entry in index)
    assert not re.search(r'<(script|link)[^>]*"(https?:)?//', (tmp_path / "index.html").read_text())
