"""A program written against a release keeps working: nothing in `released-*.txt` may go."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from tests.compat import surface

PINNED = [
    line
    for file in sorted(Path(__file__).parent.glob("released-*.txt"))
    for line in file.read_text(encoding="utf-8").splitlines()
]
LIBRARY = re.compile(r"([\w.]+):(\w+)")


def test_every_released_name_keyword_and_member_is_where_it_was():
    pinned = [line for line in PINNED if LIBRARY.match(line)]
    today = set()
    for module, name in {LIBRARY.match(line).groups() for line in pinned}:
        value = getattr(importlib.import_module(module), name)
        today.update(surface.describe(f"{module}:{name}", value))
    # A parameter may gain a default.
    today |= {line.replace("=…", "") for line in today}
    assert len(pinned) > 1000
    assert [line for line in pinned if line not in today] == []


def test_no_released_function_needs_a_new_argument():
    known = set(PINNED)
    for module, name in {m.groups() for line in PINNED if (m := LIBRARY.match(line))}:
        value = getattr(importlib.import_module(module), name)
        for line in surface.describe(f"{module}:{name}", value):
            required = re.fullmatch(r"(.*)\(\w+\)", line)
            if required and any(each.startswith(f"{required[1]}(") for each in known):
                assert line in known


@pytest.mark.parametrize(
    ("found", "start"), [(surface.commands, "hetplan "), (surface.routes, "[A-Z]+ /")]
)
def test_every_released_flag_and_route_is_there(found, start):
    pinned = {line for line in PINNED if re.match(start, line)}
    assert len(pinned) > 100
    assert sorted(pinned - set(found())) == []


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("analysis.explain", ["plan_id", "operations"]),
        ("analysis.advise", ["plan_ids", "effort"]),
        ("analysis.compare", ["plan_id", "systems", "strategies", "frontier"]),
    ],
)
def test_a_job_that_a_release_queued_finds_its_task(name, arguments):
    module, function = name.split(".")
    task = getattr(importlib.import_module(f"hetplan.service.workers.tasks.{module}"), function)
    assert list(inspect.signature(task).parameters)[1:] == arguments
