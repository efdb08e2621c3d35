"""The manual names all that is public, and nothing that is not there."""

import json
import re

import pytest

import hetplan
from app.cli.main import COMMANDS
from devices.systems.schema import DeviceSpec
from tests.compat import surface
from tests.docs.reader import blocks
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]
PARAMETER = re.compile(r"{\w+(:path)?}")
# Of pip, curl, Dask and the like, and of the benchmarks.
OTHER_PROGRAMS = re.compile(r"`(?:pip|dask|docker|benchmark_model|python|tests\.|--profile)[^`]*`")


def unnamed(names, page):
    spans = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / f"docs/reference/{page}.md").read_text()))
    named = re.split(r"[\s,]+", PARAMETER.sub("{}", spans))
    return sorted({PARAMETER.sub("{}", name) for name in names} - set(named))


def test_every_public_name_command_route_and_field_has_its_place():
    assert unnamed(set(hetplan.__all__) - {"__version__"}, "library") == []
    assert unnamed(COMMANDS, "commands") == []
    paths = {line.split()[1] for line in surface.routes()}
    assert unnamed((path for path in paths if not path.startswith("/v2")), "service") == []
    assert unnamed(DeviceSpec.model_fields, "systems") == []


@pytest.mark.parametrize("name", ["commands", "models", "formats", "service", "drivers", "page"])
def test_the_flags_that_it_names_exist(name):
    flags = {word for line in surface.commands() for word in line.split()} | {"--help", "--no-deps"}
    text = OTHER_PROGRAMS.sub("", (ROOT / f"docs/reference/{name}.md").read_text())
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) - flags == set()


def test_the_example_description_and_cost_file_load():
    [(_, description, _)] = blocks(ROOT / "docs/reference/models.md")
    assert len(hetplan.load_model(json.loads(description)).operations) == 2
    [(_, costs, _)] = blocks(ROOT / "docs/reference/formats.md")
    assert hetplan.load_costs(json.loads(costs.replace("…", "0" * 64))).devices["cpu"].operations_us


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"
