"""Data directories to damage, and what they hold."""

import json
import shutil
from contextlib import closing

from app.service.messages.records import PlanSummary
from app.service.store import Store
from tests.app.service.serving import ROOT

TABLES = ("models", "plans", "systems", "jobs")
INDEX = "hetplan.sqlite3"
# The fixture's plans.
TINY_PLAN, EXTERNAL_PLAN = "6ba4a49e02796c63682c2040cbe0b2d4", "b91a7fa5ad279dc337585b0cda9315cd"


def released(target):
    """As the first release wrote it: with an index, and no record files."""
    return shutil.copytree(ROOT / "tests/fixtures/data-dir-v1", target)


def listed(store):
    return {table: list(map(json.loads, store.page(table, 1000, None)[0])) for table in TABLES}


def opened(root):
    """What a start finds there."""
    with closing(Store(root)) as store:
        return listed(store)


def stored_files(root):
    """The models' and plans' own files, wherever in the directory they now are."""
    found = (path for table in TABLES[:2] for path in root.glob(f"**/{table}/*/*"))
    return {path.parts[-3:]: path.read_bytes() for path in found if path.name != ".record"}


def copy_plan(store, plan_id, new_id, name=None):
    staged = shutil.copytree(store.layout.plans / plan_id, store.layout.scratch / new_id)
    summary = PlanSummary.model_validate_json(store.record("plans", plan_id))
    store.add_plan(summary.model_copy(update={"id": new_id, "name": name}), staged)
