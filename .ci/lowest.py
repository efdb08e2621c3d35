"""Prints constraints that hold each dependency to the lower bound in pyproject.toml.

Exact pins, because a resolver asked for the lowest versions passes over a bound that cannot be
installed, and so would hide it.
"""

import re
import sys
import tomllib
from itertools import chain
from pathlib import Path

# Extras that users do not install.
TOOLS = ("test", "dev")

document = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = document["project"]
extras = [each for name, each in project["optional-dependencies"].items() if name not in TOOLS]
for requirement in chain(document["build-system"]["requires"], project["dependencies"], *extras):
    if requirement.startswith("hetplan["):
        continue
    bounded = re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)[^;]*(;.*)?", requirement)
    if bounded is None:
        sys.exit(f"pyproject.toml: give {requirement!r} a lower bound")
    print("{}=={}{}".format(*bounded.groups(default="")))
