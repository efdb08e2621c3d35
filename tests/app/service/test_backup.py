import io
import itertools
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app.service.store import Store
from app.service.store.archive import snapshot, zipped
from tests.app.service.serving import TINY_OUTPUTS, Server, board, eventually, ok
from tests.app.service.stored import (
    EXTERNAL_PLAN,
    TINY_PLAN,
    copy_plan,
    listed,
    opened,
    released,
    stored_files,
)
from tests.support import hetplan


@pytest.fixture
def root(tmp_path):
    return released(tmp_path / "data")


def backed_up(root, archive):
    done = hetplan("backup", "--data-dir", root, "-o", archive)
    assert done.status == 0, done.err
    return archive


def restored(archive, root):
    done = hetplan("restore", archive, "--data-dir", root)
    assert done.status == 0, done.err
    return root


def refusal(*arguments):
    done = hetplan(*arguments)
    assert done.status == 2
    return " ".join(done.err.split())


def test_a_running_service_is_backed_up_by_command_and_by_route(root, tmp_path):
    tables = ("models", "plans", "systems", "jobs")
    with Server(tmp_path) as server:
        plan = server.plan(name="new")
        ok(server.post("/systems", json=board(name="uploaded")), 201)
        before = [ok(server.get(f"/{table}")) for table in tables]
        by_command = backed_up(root, tmp_path / "command.zip")
        (tmp_path / "route.zip").write_bytes(server.get("/backup").content)
        eventually(lambda: not any((root / "scratch").iterdir()))
        assert "a service is using" in refusal("restore", by_command, "--data-dir", root)
    assert opened(restored(by_command, tmp_path / "first")) == opened(root)
    restored(tmp_path / "route.zip", tmp_path / "second" / "data")
    with Server(tmp_path / "second") as server:
        assert [ok(server.get(f"/{table}")) for table in tables] == before
        assert server.run(plan) == server.run({"id": "external"}) == TINY_OUTPUTS


def test_the_first_releases_directory_is_backed_up_as_it_is(root, tmp_path):
    copy = restored(backed_up(root, tmp_path / "backup.zip"), tmp_path / "copy")
    assert not (root / "hetplan.format").exists()
    assert stored_files(copy) == stored_files(root)
    assert opened(copy) == opened(root)


def test_a_backup_keeps_what_changes_while_it_is_written(root, tmp_path):
    with closing(Store(root)) as store, snapshot(store.layout) as files:
        before = listed(store)
        store.name_plan(TINY_PLAN, "external")
        for model in before["models"]:
            store.delete("models", model["id"], cascade=True)
        (tmp_path / "backup.zip").write_bytes(b"".join(zipped(files)))
    assert opened(restored(tmp_path / "backup.zip", tmp_path / "copy")) == before


def test_each_backup_of_a_busy_store_is_of_one_instant(root, tmp_path):
    enough = threading.Event()

    def replace_the_plan(store):
        old = TINY_PLAN
        for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            new = f"{number:032x}"
            copy_plan(store, old, new)
            store.name_plan(new, "tiny")
            store.delete("plans", old)
            old = new

    with closing(Store(root)) as store, ThreadPoolExecutor() as threads:
        changing = threads.submit(replace_the_plan, store)
        try:
            archives = [backed_up(root, tmp_path / f"{number}.zip") for number in range(8)]
        finally:
            enough.set()
        changing.result()
    for archive in archives:
        copy = restored(archive, archive.with_suffix(""))
        names = [plan["name"] for plan in opened(copy)["plans"]]
        assert sorted(filter(None, names)) == ["external", "tiny"]
        assert not (copy / "set-aside").exists()


def test_a_failed_backup_leaves_the_last_one(root, tmp_path):
    archive = backed_up(root, tmp_path / "backup.zip")
    content = archive.read_bytes()
    wrong = refusal("backup", "--data-dir", tmp_path / "absent", "-o", archive)
    assert "not a hetplan data directory" in wrong
    assert "within the data" in refusal("backup", "--data-dir", root, "-o", root / "backup.zip")
    assert "not a file" in refusal("backup", "--data-dir", root, "-o", tmp_path)
    assert archive.read_bytes() == content
    assert sorted(tmp_path.iterdir()) == [archive, root]


def test_restoring_overwrites_nothing_and_takes_only_a_whole_backup(root, tmp_path):
    archive, target = backed_up(root, tmp_path / "backup.zip"), tmp_path / "copy"
    assert "not empty" in refusal("restore", archive, "--data-dir", root)
    whole, other = archive.read_bytes(), io.BytesIO()
    with zipfile.ZipFile(other, "w") as written:
        written.writestr("notes.txt", "mine")
    stored = (root / "plans" / EXTERNAL_PLAN / "plan.json").read_bytes()
    for content, words in [
        (whole[: len(whole) // 2], "cut short"),
        (whole.replace(stored, stored.swapcase()), "damaged"),
        (other.getvalue(), "not a backup"),
    ]:
        archive.write_bytes(content)
        assert words in refusal("restore", archive, "--data-dir", target)
        assert not list(target.glob("*"))
