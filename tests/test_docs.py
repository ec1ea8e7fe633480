"""Each page's examples run in order, its commands parse, and its links have targets."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from secateur.cli.main import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def find_examples(page):
    """Return (language, code) pairs. Only a tutorial's shell commands are self-contained."""
    languages = "python|sh" if page.parent.name == "tutorials" else "python"
    return re.findall(rf"(?ms)^```({languages})\n(.*?)^```", page.read_text(encoding="utf-8"))


def find_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_page_name(page):
    return str(page.relative_to(ROOT))


def find_commands(page):
    """Return the arguments of each `secateur` command line in the page's shell examples."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text(encoding="utf-8"))
    lines = re.findall(r"(?m)^secateur (.*)", "".join(blocks))
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=get_page_name)
def test_examples_run(page, tmp_path, monkeypatch, require_hub_model):
    examples = find_examples(page)
    commands = "".join(code for language, code in examples if language == "sh")
    for name in re.findall(r"secateur prune ([\w.-]+/[\w.-]+)", commands):
        require_hub_model(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    matplotlib.use("agg")
    namespace = {"__name__": "example"}
    for language, code in examples:
        if language == "sh":
            subprocess.run(["sh", "-e", "-c", code], check=True)
        else:
            exec(compile(code, get_page_name(page), "exec"), namespace)
    plt.close("all")
    assert any("secateur" in code for _, code in examples)


@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)], ids=get_page_name)
def test_commands_parse(page):
    for arguments in find_commands(page):
        command, _, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        assert command.__name__.startswith(arguments[0])


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken.append(link)
    assert broken == []
