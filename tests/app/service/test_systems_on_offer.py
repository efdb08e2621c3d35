"""What the service says of its systems and examples, with and without the extras."""

import pytest

from app.service.examples import EXAMPLES, system_for_chip_example
from devices import registry
from devices.systems import read_system
from partitioner.errors import install_hint
from tests.app.service.serving import TINY, board, ok, refused
from tests.support import device

DETAILS = {"Prefer": "error-details"}


def test_chips_come_first_and_made_up_systems_say_so(server):
    copy = ok(server.get("/systems/phone")) | {"name": "my phone"}
    assert ok(server.post("/systems", json=copy), 201)["kind"] == "illustrative"
    server.delete("/systems/my phone")
    systems = {
        s["name"]: s for s in ok(server.get("/systems"))["items"] if s["source"] == "built-in"
    }
    kinds = [each["kind"] for each in systems.values()]
    assert kinds == ["chip"] * 7 + ["other"] + ["illustrative"] * 4
    assert systems["phone"]["default"]
    traits = {name: (s["format"], s["needs_relaxed"], s["install"]) for name, s in systems.items()}
    assert traits["ethos-u55"] == ("tflite", [], None)
    assert traits["snapdragon-8-elite"][:2] == ("onnx", ["npu"])


def test_a_system_is_replaced_only_when_asked_and_its_plans_stay_whole(server):
    first, second = board(name="edited"), board(device(ops=["Softsign"]), name="edited")
    nameless = {key: value for key, value in first.items() if key != "name"}
    assert ok(server.post("/systems?default_name=edited", json=nameless), 201)["name"] == "edited"
    plan = server.plan(TINY, system="edited")
    assert "PUT /systems" in refused(server.post("/systems", json=second), 409, "bad_state")
    assert ok(server.post("/systems", json=second, headers=DETAILS), 409)["name_taken"] == "edited"
    ok(server.put("/systems/edited", json=second))
    assert server.plan(TINY, system="edited")["steps"] != plan["steps"]
    refused(server.put("/systems/phone", json=second), 409, "bad_state")
    assert server.delete("/systems/edited").status_code == 204
    assert server.run(plan) == {"y": [[7, 10]]}


@pytest.mark.parametrize(
    ("configured", "expected"),
    [
        (None, "ethos-u65"),
        ("ethos-u55", "ethos-u55"),
        ("laptop", None),
        ("snapdragon-8-elite", None),
    ],
)
def test_the_chip_example_suits_the_operators_system(configured, expected):
    assert system_for_chip_example(configured and read_system(configured)) == expected


def test_without_vela_there_is_no_chip_example(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    assert EXAMPLES["segmenter"].install == install_hint("ethos-u")
    assert system_for_chip_example(None) is None
