import json

from devices import load_system
from devices.systems import read_system
from hetplan import export_deployable, load_model, load_plan
from tests.app.service.serving import eventually, ok, refused
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain
from tests.support import noise


def planned(server, content, **fields):
    return ok(server.post("/plans", files={"model": content}, data=fields), 201)


def test_the_file_for_the_board_is_downloaded(server, tmp_path):
    content = models.with_float_island(32).content()
    plan = planned(server, content, system="ethos-u55")
    assert plan["compiler"]["memory"]["sram"]["needed_bytes"] > 0
    response = server.get(f"/plans/{plan['id']}/deploy")
    assert response.headers["content-disposition"] == f'attachment; filename="{plan["id"]}.tflite"'
    export_deployable(
        load_model(content), load_system("ethos-u55"), load_plan(plan), path := tmp_path / "out"
    )
    assert response.content == path.read_bytes()
    assert "Vela: Unsupported opType" in server.get(f"/plans/{plan['id']}/explain").text
    assert ok(server.post(f"/plans/{plan['id']}/run", json={"seed": 0}))["steps"][0]["simulated"]
    origin = ok(server.get(f"/plans/{plan['id']}/view"))["origin"]
    assert json.loads(origin["system"])["name"] == "ethos-u55"
    refused(server.get(f"/plans/{planned(server, content)['id']}/deploy"), 400, "invalid_input")
    refused(server.post("/plans", files={"model": content[:900]}), 400, "invalid_model")


def test_each_request_meets_the_variables_at_their_initial_values(server):
    content, x = models.recurrent().content(), noise(1, 4)
    place, body = f"/plans/{planned(server, content)['id']}", {"inputs": {"x": x.tolist()}}
    expected = {"y": Plain(content)({"x": x})["y"].tolist()}
    assert [ok(server.post(f"{place}/run", json=body))["outputs"] for _ in range(2)] == [
        expected
    ] * 2
    state = ok(server.post(f"{place}/executions", json=body), 201)
    while not state["done"]:
        state = ok(server.post(f"/executions/{state['id']}/next"))
    assert state["outputs"] == expected


def test_a_signature_is_chosen(server):
    plan = planned(server, models.two_signatures().content(), signature="decode")
    assert ok(server.get(f"/models/{plan['model_id']}"))["signatures"] == ["encode", "decode"]
    assert list(ok(server.post(f"/plans/{plan['id']}/run", json={"seed": 0}))["outputs"]) == [
        "decode_y"
    ]
    origin = ok(server.get(f"/plans/{plan['id']}/view"))["origin"]
    assert ok(server.post("/plans", json=origin), 201)["model"] == plan["model"]


def test_a_clients_system_names_no_file_and_no_delegate(server):
    model_id = planned(server, models.quantised().content())["model_id"]
    system = read_system("ethos-u55").model_dump(exclude_unset=True)
    system["devices"][1]["options"]["sram_bytes"] = 1 << 20
    ok(server.post("/plans", json={"model": model_id, "system": system}), 201)
    system["devices"][1]["options"]["config"] = "board.ini"
    host = {"name": "cpu", "driver": "litert", "options": {"delegates": [{"library": "mine.so"}]}}
    for each in (system, {"host": "cpu", "devices": [host]}):
        response = server.post("/plans", json={"model": model_id, "system": each})
        refused(response, 400, "invalid_system")
        assert "has the option" in response.text


def test_what_litert_writes_reaches_the_log_as_json(server):
    plan = planned(server, models.quantised().content())
    ok(server.post(f"/plans/{plan['id']}/run", json={"seed": 0}))

    def texts():
        return [json.loads(line).get("text", "") for line in server.log.read_text().splitlines()]

    eventually(lambda: any("XNNPACK" in text for text in texts()))
