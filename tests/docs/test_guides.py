"""The commands and the code in the manual work, and print what it says."""

import pytest

from tests.app.service.serving import Server
from tests.docs.reader import Reader, blocks
from tests.support import ROOT, needs_qnn

GUIDES = [
    pytest.param(page, id=page.stem, marks=[needs_qnn] * (page.stem == "snapdragon"))
    for page in [*sorted(ROOT.glob("docs/guide/*.md")), ROOT / "docs/reference/library.md"]
]


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide(page, tmp_path):
    assert "text" in [language for language, _, _ in blocks(page)]
    Reader(tmp_path).follow(blocks(page))


def test_the_readme(tmp_path):
    *example, (_, make, _), _installing = blocks(ROOT / "README.md")
    reader = Reader(tmp_path)
    reader.follow(example)
    assert b"ethos-u" in (tmp_path / "out.tflite").read_bytes()
    # Only rehearsed: this test is itself run by the second.
    rehearsal = reader.shell(make.replace("make ", f"make --dry-run -C '{ROOT}' "))
    assert "hetplan serve --port 8000 --example" in rehearsal and "pytest" in rehearsal


def test_the_requests_on_the_service_s_page(tmp_path):
    [(_, requests, _)] = blocks(ROOT / "docs/reference/service.md")
    with Server(tmp_path / "server") as server:
        answers = Reader(tmp_path).shell(
            requests.replace("localhost:8000", f"--noproxy '*' {server.url}")
        )
    assert '"y":[[7.0,10.0]]' in answers
