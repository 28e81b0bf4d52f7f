"""Reads the report: its data without a browser, and its views as a person sees them in one."""

import base64
import gzip
import json
import re
import shlex

from typer.testing import CliRunner

from curricle.cli import app


def blocks(path):
    """Returns the data in a report, by the name of each block."""
    found = re.findall(r'data-block="([^"]+)">([^<]+)<', path.read_text(encoding="utf-8"))
    return {name: json.loads(gzip.decompress(base64.b64decode(content))) for name, content in found}


def settle(page):
    """Waits until what is on the screen has been drawn."""
    page.wait_for_selector("body[aria-busy=false]")


def follow(page, name):
    """Clicks the first link with this name."""
    page.get_by_role("link", name=name, exact=True).first.click()
    settle(page)


def pick(page, **picks):
    """Sets pickers, each named by its label, with `_` for a space."""
    for label, value in picks.items():
        either = re.compile(f"^{label.replace('_', '.')}$")
        page.locator("#pickers").get_by_role("combobox", name=either).select_option(str(value))
        settle(page)


def section(page, title):
    """Returns the section of a table, scrolled to and drawn."""
    found = page.locator("section").filter(has=page.get_by_role("heading", name=title)).first
    found.scroll_into_view_if_needed()
    found.locator("tbody tr").first.wait_for()
    return found


def rows_in(part):
    """Returns the rows of a section's table, as text by heading."""
    header, *rows = part.evaluate("own => [...own.querySelectorAll('tr')].map(r => [...r.cells].map(c => c.innerText))")
    return [{name.strip(): text for name, text in zip(header, row, strict=True) if name.strip()} for row in rows]


def points_in(part):
    """Returns what each point of some charts says when it is pointed at."""
    return part.locator(".marker path, .hollow path").evaluate_all("all => all.map(one => one.ariaLabel)")


def run_shown(command, folder, *more):
    """Runs a command that the page shows, on the folder that it names, and returns what it prints."""
    words = [str(folder) if word == folder.name else word for word in shlex.split(command)[1:]]
    result = CliRunner().invoke(app, [*words, *map(str, more)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
