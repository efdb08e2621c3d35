import json

import pytest

from tests.app.service.serving import TINY, TINY_OUTPUTS, Server, board, ok, refused
from tests.support import chain

TABLE = "operation,us\ndense1,12.5\nother,37.5\n"
REQUEST = {"model": TINY, "system": board(), "device": "npu", "times": TABLE}


def test_a_plan_with_imported_costs_outlasts_a_restart(tmp_path):
    with Server(tmp_path) as server:
        answer = ok(server.post("/costs", json=REQUEST))
        assert [(row["name"], row["share"]) for row in answer["unmatched"]] == [("other", 0.75)]
        fields = {"system": board(), "costs": answer["costs"]}
        plan = server.plan(answer["model_id"], **fields, pins={"dense1": "npu"})
        assert plan["costs"]["imported"] == ["npu"]
        assert plan["steps"][0]["estimate"]["compute_us"] == 12.5
        job = ok(server.post("/plans?job=true", json={"model": TINY, **fields}), 202)
        made = ok(server.get(f"/plans/{server.finished(job)['plan_id']}"))
        assert made["costs"] == plan["costs"]
    with Server(tmp_path) as server:
        assert server.run(plan) == TINY_OUTPUTS
        ok(server.get(f"/plans/{plan['id']}/explain"))
        ok(server.post(f"/plans/{plan['id']}/advise"))
        ok(server.post(f"/plans/{plan['id']}/compare"))
        ok(server.post(f"/plans/{plan['id']}/compare", json={"systems": [board(), "phone"]}))
        plain = server.plan(system=board())
        mixed = server.post(f"/plans/{plan['id']}/advise", json={"plans": [plain["id"]]})
        assert "the same costs" in refused(mixed, 400, "invalid_input")


def test_a_form_takes_a_large_file_and_costs_supply_the_rest(server):
    model = chain(["Relu", "Neg"], ("n", 8))
    files = {"model": model.SerializeToString(), "times": b"operation,us\no0,3" + b"\n" * (2 << 20)}
    fields = {"system": "laptop", "device": "cpu", "shape": "x=2,8"}
    answer = ok(server.post("/costs", files=files, data=fields))
    assert answer["untimed"] == ["o1"]
    assert not list(server.data.rglob("times"))
    files = {"times": b"operation,ms\no1,1\ncaf\xe9,2", "costs": json.dumps(answer["costs"])}
    both = ok(
        server.post("/costs", files=files, data={"model": answer["model_id"], "device": "npu"})
    )
    plan = server.plan(model, costs=both["costs"])
    assert (plan["system"]["name"], plan["model"]["shapes"]) == ("laptop", {"x": [2, 8]})
    assert plan["costs"]["imported"] == ["cpu", "npu"]
    assert server.run(plan, {"x": [[1] * 8]}) == {"y": [[-1] * 8]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": None}, "has no `times`"),
        ({"times": "operation,us\ndense1,fast"}, "times, line 2: us is 'fast'"),
        ({"times": "/etc/hostname"}, "has no header"),
        ({"device": "nup"}, "has no device 'nup'"),
        ({"strategy": "host"}, "unknown field 'strategy'"),
        ({"costs": {"a": 1}}, "not a cost file"),
    ],
)
def test_a_bad_request(server, change, message):
    assert message in refused(server.post("/costs", json=REQUEST | change), 400, "invalid_input")


def test_costs_for_another_system_are_refused(server):
    costs = ok(server.post("/costs", json=REQUEST))["costs"]
    response = server.post("/plans", json={"model": TINY, "system": "phone", "costs": costs})
    assert "another system" in refused(response, 400, "invalid_input")
