"""The README's and the tutorial's commands work, and print what the text says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hetplan
from tests.app.service.serving import Server
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)


def printed(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "NO_PROXY": "*"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)
    return done.stdout


def shell(script, folder):
    return printed(["bash", "-euo", "pipefail", "-c", script], folder)


def test_the_readme(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    make, curl, command, library = (code for _, code in blocks(ROOT / "README.md"))
    # Only rehearsed: this test is itself run by the second, and the server below is the first.
    rehearsal = shell(make.replace("make ", "make --dry-run "), ROOT)
    assert "hetplan serve --port 8000 --example" in rehearsal
    with Server(tmp_path / "server", "--example") as server:
        answers = shell(curl.replace("localhost:8000", server.url), tmp_path)
    assert re.findall(r'^"device":"(\w+)"$', answers, re.M) == ["npu", "cpu", "npu"]
    assert '"y":[[7.0,10.0]]' in answers
    assert "3 steps" in shell(command, tmp_path)
    assert "['npu', 'cpu', 'npu']" in printed([sys.executable, "-c", library], tmp_path)


def test_the_library_page():
    [(_, code)] = blocks(page := ROOT / "docs/library.md")
    assert "'act': 'cpu'" in printed([sys.executable, "-c", code], ROOT)
    assert [name for name in hetplan.__all__ if f"`{name}`" not in page.read_text()] == []


def test_the_tutorial(tmp_path):
    lines = []
    for language, code in blocks(ROOT / "docs/first-plan.md"):
        if language == "sh":
            lines = [line.rstrip() for line in shell(code, tmp_path).splitlines()]
        else:
            assert [line for line in code.splitlines() if line not in [*lines, "…"]] == []
    assert (tmp_path / "report.html").stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"
