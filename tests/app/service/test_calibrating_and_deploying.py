import io
import json
import zipfile

import onnx

from tests.app.calibration.networks import BASE, network, true_ms
from tests.app.service.serving import board, ok, refused
from tests.support import assert_same, chain, needs_qnn, noise, unsplit


def test_a_fitted_system_is_stored_and_planned_with(server):
    networks = [network(seed) for seed in range(4)]
    ids = {f"m\\{n['name']}": ok(server.post("/models", json=n), 201)["id"] for n in networks}
    times = dict(zip(ids, map(true_ms, networks), strict=True))
    table = "model;ms\n" + "".join(f"{n};{ms:.9f}\n".replace(".", ",") for n, ms in times.items())
    request = {"system": BASE | {"name": "fitted"}, "device": "npu", "timings": table}
    answer = ok(server.post("/calibrations", json=request | {"models": ids}))
    rows = [{"model": ids[name], "ms": round(ms, 9)} for name, ms in times.items()]
    job = ok(server.post("/calibrations?job=true", json=request | {"timings": rows}), 202)
    assert ok(server.get(f"/jobs/{server.finished(job)['id']}/result")) == answer
    ok(server.post("/systems", json=answer["system"]), 201)
    plan = server.plan(rows[0]["model"], system="fitted", strategy="priority")
    assert plan["uncertainty"]["error"] == round(answer["fits"][0]["error"], 3)
    unknown = refused(server.post("/calibrations", json=request), 400, "invalid_input")
    assert "timings, line 2" in unknown and "not a stored model" in unknown
    bad = server.post("/calibrations", json=request | {"timings": [rows[0], rows[1] | {"ms": 0}]})
    assert "timings[1].ms" in refused(bad, 400, "invalid_input")


def test_the_model_its_session_settings_and_both(server):
    proto, inputs = chain(["Relu", "Neg"]), {"x": noise(2, 8)}
    place = f"/plans/{server.plan(proto, system='cpu')['id']}/deploy"
    response = server.get(place)
    assert response.headers["hetplan-placement-checked"] == "true"
    assert_same(unsplit(onnx.load_from_string(response.content), inputs), unsplit(proto, inputs))
    session = ok(server.get(place, params={"part": "session"}))
    archive = zipfile.ZipFile(io.BytesIO(server.get(place, params={"part": "zip"}).content))
    model, settings = map(archive.read, archive.namelist())
    assert (model, json.loads(settings)) == (response.content, session)
    named = server.get(place, params={"part": "zip", "name": "mine-1.0"}).content
    assert zipfile.ZipFile(io.BytesIO(named)).namelist() == [
        "mine-1.0.onnx",
        "mine-1.0.session.json",
    ]
    assert "name" in refused(server.get(place, params={"name": "a/b"}), 400, "invalid_input")
    no_vendor = server.post(place.replace("deploy", "vendor"))
    assert "no vendor's tool" in refused(no_vendor, 400, "invalid_input")
    assert not list(server.data.rglob("*.session.json"))
    simulated = server.plan(system=board(), strategy="priority")
    assert "simulated" in refused(
        server.get(f"/plans/{simulated['id']}/deploy"), 400, "invalid_input"
    )


@needs_qnn
def test_a_snapdragon_file_is_downloaded(server):
    options = {"system": "snapdragon-8-elite", "relaxed": True, "strategy": "priority"}
    plan = server.plan(chain(["Relu", "Sinh"]), **options)
    result = onnx.load_from_string(server.get(f"/plans/{plan['id']}/deploy").content)
    assert [node.op_type for node in result.graph.node] == ["EPContext", "Sinh"]
