import copy

from hetplan import Tenant, load_model, load_plans, load_system, plan_models
from tests.app.service.serving import TINY, TINY_OUTPUTS, board, ok, refused
from tests.support import device

OTHER = copy.deepcopy(TINY)
next(operand for operand in OTHER["operands"] if "data" in operand)["data"] = [[5, 6], [7, 8]]
SYSTEM = board(device(memory_bytes=16))


def test_the_plans_are_the_librarys_and_each_is_stored_and_runs(server, tiny):
    models = [{"model": tiny["model_id"], "name": "first", "weight": 3}, {"model": OTHER}]
    request = {"models": models, "system": SYSTEM}
    answer = ok(server.post("/plans/together", json=request), 201)
    expected = plan_models(
        [Tenant(load_model(TINY), weight=3), load_model(OTHER)], load_system(SYSTEM)
    )
    assert load_plans(answer) == expected
    assert expected[0].together.memory["npu"].constant_bytes == 16
    assert "of all the models" in answer["plans"][0]["warnings"][0]
    assert ok(server.get("/plans/first")) == answer["plans"][0]
    assert server.run(answer["plans"][0]) == TINY_OUTPUTS
    refused(server.post("/plans/together", json=request), 409, "bad_state")

    del models[0]["name"]
    job = server.finished(ok(server.post("/plans/together?job=true", json=request), 202))
    assert load_plans(ok(server.get(f"/jobs/{job['id']}/result"))) == expected


def test_a_wrong_request_names_its_model(server):
    def fault(second, status=400, code="invalid_input"):
        request = {"models": [{"model": TINY, "name": "twin"}, {"model": TINY} | second]}
        return refused(server.post("/plans/together", json=request), status, code)

    assert "model 2" in fault({"pins": {"nothing": "cpu"}})
    assert "model 2" in fault({"model": "0" * 64}, 404, "not_found")
    assert "models[1].weight" in fault({"weight": 0})
    assert "both be named 'twin'" in fault({"name": "twin"})
    refused(server.get("/plans/twin"), 404, "not_found")
