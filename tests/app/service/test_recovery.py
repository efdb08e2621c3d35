"""Whatever becomes of the index, no stored file is deleted."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from app.service.store import Store
from partitioner.errors import InvalidInput
from tests.app.service.serving import THOROUGH, TINY_OUTPUTS, Server, board, ok
from tests.app.service.stored import (
    EXTERNAL_PLAN,
    INDEX,
    TINY_PLAN,
    copy_plan,
    listed,
    opened,
    released,
    stored_files,
)


def execute(index, script):
    with closing(sqlite3.connect(index)) as db:
        db.executescript(script)


def foreign_tables(index):
    index.unlink()
    execute(index, "CREATE TABLE plans (price); INSERT INTO plans VALUES (3)")


def another_services(index):
    other = released(index.parent.parent / "other")
    with closing(Store(other)) as store:
        copy_plan(store, TINY_PLAN, "1" * 32, "theirs")
        store.add_system("theirs", board(name="theirs"))
        for plan_id in (TINY_PLAN, EXTERNAL_PLAN):
            store.delete("plans", plan_id)
    shutil.copy(other / INDEX, index)


def overwritten(start, content):
    def damage(index):
        with index.open("r+b") as file:
            file.seek(start)
            file.write(content)

    return damage


DAMAGE = {
    "missing": lambda index: index.unlink(),
    "empty": lambda index: index.write_bytes(b""),
    "cut in its header": lambda index: os.truncate(index, 50),
    "cut in half": lambda index: os.truncate(index, index.stat().st_size // 2),
    "no database": lambda index: index.write_bytes(random.Random(0).randbytes(20_000)),
    "zeroed pages": overwritten(4096, bytes(30_000)),
    "not writable by this SQLite": overwritten(18, b"\x09"),
    "no rows": lambda index: execute(index, "DELETE FROM plans; DELETE FROM models"),
    "a row short": lambda index: execute(index, "DELETE FROM models WHERE seq = 1"),
    "a table short": lambda index: execute(index, "DROP TABLE plans"),
    "garbled rows": lambda index: execute(index, "UPDATE plans SET record = '{}'"),
    "another program's": foreign_tables,
    "another service's": another_services,
}
# A record that is made again has these, which the first release's lacked.
LATER_OF_MODELS = ("signatures", "format", "quantised", "cache")
LATER_OF_PLANS = ("shapes", "hints", "signature", "options", "system_sha256", "costs_sha256")


@pytest.fixture
def root(tmp_path):
    return released(tmp_path / "data")


def without(records, *keys):
    kept = [{key: value for key, value in each.items() if key not in keys} for each in records]
    return sorted(kept, key=lambda record: record["id"])


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_index_is_rebuilt_whole(root, damage):
    before, files = opened(root), stored_files(root)
    damage(root / INDEX)
    with closing(Store(root)) as store:
        assert listed(store) == before
        assert store.plan_id("tiny") == TINY_PLAN
        assert b"suggestions" in store.job_result(before["jobs"][0]["id"])
        store.name_plan(TINY_PLAN, "writable")
    assert stored_files(root) == files


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_the_first_releases_models_and_plans_outlast_their_index(root, tmp_path, damage):
    before, files = opened(released(tmp_path / "whole")), stored_files(root)
    damage(root / INDEX)
    after = opened(root)
    models = without(after["models"], "created", *LATER_OF_MODELS)
    assert models == without(before["models"], "created")
    # Only the index knew a plan's name.
    plans = without(after["plans"], "created", "name", *LATER_OF_PLANS)
    assert plans == without(before["plans"], "created", "name")
    assert after["systems"] == before["systems"]
    assert stored_files(root) == files
    assert opened(root) == after


def test_an_index_with_random_bytes_changed_costs_nothing(root):
    before, whole, rng = opened(root), (root / INDEX).read_bytes(), random.Random(0)
    used = [place for place, byte in enumerate(whole) if byte and place not in range(60, 64)]
    for _ in range(1000 if THOROUGH else 25):
        content = bytearray(whole)
        for place in rng.sample(used, rng.choice([1, 3, 30])):
            content[place] = rng.randrange(256)
        (root / INDEX).write_bytes(content)
        assert opened(root) == before


def test_a_stale_index_neither_loses_nor_revives_anything(root):
    opened(root)
    stale = (root / INDEX).read_bytes()
    with closing(Store(root)) as store:
        copy_plan(store, TINY_PLAN, "1" * 32)
        store.name_plan("1" * 32, "tiny")
        store.delete("plans", EXTERNAL_PLAN)
        store.delete("systems", "board")
        store.add_system("later", board(name="later"))
        latest = listed(store)
    (root / INDEX).write_bytes(stale)
    assert opened(root) == latest


def test_an_index_that_turns_up_later_gives_the_names_back(root):
    index = (root / INDEX).read_bytes()
    (root / INDEX).unlink()
    assert {plan["name"] for plan in opened(root)["plans"]} == {None}
    (root / INDEX).write_bytes(index)
    found = opened(root)
    assert {plan["name"] for plan in found["plans"]} == {"tiny", "external"}
    assert len(found["jobs"]) == 1


@pytest.mark.parametrize(("old", "new"), [(TINY_PLAN, EXTERNAL_PLAN), (EXTERNAL_PLAN, TINY_PLAN)])
def test_a_later_index_moves_a_name_that_a_stale_one_gave(root, old, new):
    naming = "UPDATE plans SET name = {0}, record = json_set(record, '$.name', {0}) WHERE {1};"
    unnamed = naming.format("NULL", "1")
    execute(root / INDEX, unnamed + naming.format("'live'", f"id = '{new}'"))
    latest = (root / INDEX).read_bytes()
    execute(root / INDEX, f"DELETE FROM plans WHERE id = '{new}';" + naming.format("'live'", "1"))
    with closing(Store(root)) as store:
        assert store.plan_id("live") == old
    (root / INDEX).write_bytes(latest)
    with closing(Store(root)) as store:
        assert store.plan_id("live") == new


@pytest.mark.parametrize("damage", ["missing", "empty"])
def test_the_log_of_a_lost_index_is_read(root, tmp_path, damage):
    before, copy = opened(released(tmp_path / "whole")), tmp_path / "copy"
    with closing(sqlite3.connect(root / INDEX)) as db:
        # This puts every page in the log, as they are in a young directory.
        db.execute("VACUUM")
        shutil.copytree(root, copy)
    DAMAGE[damage](copy / INDEX)
    assert opened(copy) == before


def test_a_damaged_index_is_kept(root):
    (root / INDEX).write_bytes(b"not a database")
    opened(root)
    (kept,) = root.glob(f"set-aside/*/{INDEX}")
    assert kept.read_bytes() == b"not a database"


@pytest.mark.parametrize("has_index", [True, False])
def test_orphans_are_set_aside_and_can_be_put_back(root, tmp_path, has_index):
    before = opened(root)
    (weights,) = root.glob("models/*/w.bin")
    weights.rename(tmp_path / "w.bin")
    unknown = root / "plans" / ("2" * 32)
    unknown.mkdir()
    (unknown / "plan.json").write_text("{")
    (root / "plans" / "notes.txt").write_text("mine")
    files = stored_files(root)
    if not has_index:
        (root / INDEX).unlink()

    assert [plan["name"] for plan in opened(root)["plans"]] == ["tiny"]
    aside = {path.name: path for path in root.glob("set-aside/*/*/*")}
    assert aside.keys() == {weights.parent.name, EXTERNAL_PLAN, unknown.name}
    assert stored_files(root) == files
    assert (root / "plans" / "notes.txt").exists()

    aside[EXTERNAL_PLAN].rename(root / "plans" / EXTERNAL_PLAN)
    aside[weights.parent.name].rename(weights.parent)
    (tmp_path / "w.bin").rename(weights)
    assert opened(root) == before


@pytest.mark.parametrize("has_index", [True, False])
def test_a_damaged_record_is_made_again(root, has_index):
    before = opened(root)
    (root / "plans" / TINY_PLAN / ".record").write_text('{"table": ')
    if not has_index:
        (root / INDEX).unlink()
    lost = () if has_index else ("created", "name", *LATER_OF_PLANS)
    assert without(opened(root)["plans"], *lost) == without(before["plans"], *lost)


def test_a_later_format_is_refused_whichever_file_says_so(root):
    opened(root)
    files = stored_files(root)
    execute(root / INDEX, "PRAGMA user_version = 2")
    with pytest.raises(InvalidInput, match="version 2"):
        Store(root)
    (root / INDEX).unlink()
    (root / "hetplan.format").write_text("3\n")
    with pytest.raises(InvalidInput, match="version 3"):
        Store(root)
    assert stored_files(root) == files


def test_a_copy_made_after_a_kill_without_the_log_serves_everything(tmp_path):
    with Server(tmp_path / "killed") as server:
        plan = server.plan(name="kept")
        server.process.kill()
    assert (server.data / f"{INDEX}-wal").stat().st_size
    ignored = shutil.ignore_patterns("*-wal", "*-shm")
    shutil.copytree(server.data, tmp_path / "copy" / "data", ignore=ignored)
    with Server(tmp_path / "copy") as server:
        assert ok(server.get("/plans/kept")) == plan
        assert server.run(plan) == TINY_OUTPUTS
    assert "the index was rebuilt" in server.log.read_text()


@pytest.mark.parametrize("has_index", [True, False])
def test_a_system_without_a_name_of_its_own_is_kept(root, has_index):
    context = root / "plans" / TINY_PLAN / "context.json"
    content = json.loads(context.read_bytes())
    system = content["system"]
    del system["name"]
    context.write_text(json.dumps(content))
    with closing(sqlite3.connect(root / INDEX)) as db, db:
        db.execute("INSERT INTO systems (id, record) VALUES ('system', ?)", [json.dumps(system)])
    if not has_index:
        (root / INDEX).unlink()
    with closing(Store(root)) as store:
        assert json.loads(store.record("systems", "system")) == system
        store.add_system("system", system)
    assert not (root / "set-aside").exists()
