"""The examples in the README and the docs work as printed.

Each page runs in a folder and on a daemon of its own. In a `console` block the lines that start with "$ " are commands,
and the rest is what they might print; a page's commands share one shell, and its `python` blocks one interpreter.
"""

import os
import re
import subprocess
import sys

import pytest

import harness

PAGES = [harness.ROOT / "README.md", *sorted((harness.ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL))


def commands(page):
    """A command goes on after a backslash, and through a here-document."""
    command = r"^\$ ((?:.*<<-? ?'?(\w+)'?.*\n(?:.*\n)*?\2\n)|(?:.*\\\n)*.*\n)"
    return "".join(match[1] for match in re.finditer(command, blocks(page, "console"), re.MULTILINE))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run(page, tmd, tmp_path, public_data, python_client):
    if "/usr/share/datasets/fashion-mnist" in commands(page):
        public_data("fashion-mnist")
    environment = os.environ | {"TMD_SOCKET": str(tmd.socket)}

    for line in ["bash", "-exc", commands(page)], [sys.executable, "-c", blocks(page, "python")]:
        run = subprocess.run(
            line, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300, check=False
        )
        assert run.returncode == 0, run.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?://|#)([^)#\s]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_readme_lists_every_page():
    readme = PAGES[0].read_text()

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
