import gzip
import json

import numpy as np
import onnx
import pytest
import yaml

from app.service.examples import EXAMPLES
from devices import load_system
from partitioner import load_model, load_plan, plan_model
from tests.app.service.serving import ROOT, TINY, TINY_OUTPUTS, board, identity, ok, refused
from tests.support import HOST, chain, device, noise, parse_onnx


def devices_of(plan):
    return [step["device"] for step in plan["steps"]]


def test_a_plan_is_the_librarys_and_can_be_read_back_and_deleted(server):
    response = server.post("/plans", files={"model": (ROOT / "examples/tiny.json").read_bytes()})
    plan = ok(response, 201)
    assert load_plan(plan) == plan_model(load_model(TINY), load_system("phone"))
    assert devices_of(plan) == ["npu", "cpu", "npu"]
    place = response.headers["location"]
    assert ok(server.get(place)) == plan
    assert ok(server.get(f"{place}/steps/1")) == plan["steps"][1]
    for index in (3, -1):
        refused(server.get(f"{place}/steps/{index}"), 404, "not_found")
    assert server.delete(place).status_code == 204
    refused(server.get(place), 404, "not_found")
    assert not (server.data / "plans" / plan["id"]).exists()


def test_the_examples_split_and_run(server):
    assert EXAMPLES["tiny"].describe() == TINY
    assert len(ok(server.get("/plans/example"))["steps"]) >= 10
    opening = ok(server.get("/plans/chip-example"))
    assert (opening["system"]["name"], devices_of(opening)) == ("ethos-u65", ["npu", "cpu"])
    assert opening["compiler"]["name"].startswith("Vela")
    assert opening["baselines"]["priority"]["cost"] > 1.5 * opening["estimate"]["latency_us"]
    for example in ok(server.get("/examples"))["items"]:
        model = ok(server.post(f"/examples/{example['name']}"), 201)
        plan = server.plan(model["id"], shapes=example["shapes"], system=example["system"])
        assert len(set(devices_of(plan))) > 1
        result = ok(server.post(f"/plans/{plan['id']}/run?values=false", json={"seed": 0}))
        assert result["outputs"] is None
        assert all(s["min"] < s["max"] and not s["not_finite"] for s in result["output_summaries"])


def test_a_form_and_json_give_the_same_plan(server):
    model, system = chain(["Relu", "Neg", "Abs"], ("n", 8)), board(device(ops=["Relu", "Abs"]))
    by_form = server.plan(
        model,
        system=yaml.safe_dump(system),
        strategy="nnapi",
        objective="low-power",
        shape="x=3,8",
        pin=["o2=cpu"],
        relaxed="true",
        effort="",
    )
    stored = ok(server.get(f"/models/{by_form['model_id']}"))
    assert stored["inputs"][0]["shape"] == ["n", 8]
    by_json = server.plan(
        stored["id"],
        system=system,
        strategy="nnapi",
        objective="energy",
        shapes={"x": [3, 8]},
        pins={"o2": "cpu"},
        relaxed=True,
    )
    assert load_plan(by_form) == load_plan(by_json)
    assert (devices_of(by_json), by_json["model"]["shapes"]) == (["npu", "cpu"], {"x": [3, 8]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("media", ["text/plain", "application/x-www-form-urlencoded"])
def test_files_are_read_however_they_were_saved(server, encoding, media):
    def saved(document):
        text = json.dumps(document, indent=1, ensure_ascii=False).replace('float32",', 'FP32",')
        return text.replace("\n", "\r\n").encode(encoding)

    model, system = TINY | {"name": "modèle"}, board(device("神经", ["MatMul"]))
    expected = plan_model(load_model(model), load_system(system))
    request = saved({"model": model, "system": system})
    bare = server.post("/plans", content=request, headers={"content-type": media})
    form = server.post("/plans", files={"model": saved(model), "system": saved(system)})
    assert load_plan(ok(bare, 201)) == load_plan(ok(form, 201)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_form_field_holds_a_system_however_it_was_saved(server, encoding):
    files = {"model": json.dumps(TINY), "system": (None, json.dumps(board()).encode(encoding))}
    assert ok(server.post("/plans", files=files), 201)["system"]["name"] == "board"


def test_a_systems_name_may_come_as_a_file(server):
    files = {"model": json.dumps(TINY), "system": "cpu"}
    assert ok(server.post("/plans", files=files), 201)["system"]["name"] == "cpu"


def test_a_url_encoded_form_is_named_as_such(server, tiny):
    response = server.post("/plans", data={"model": tiny["model_id"]})
    assert "URL-encoded" in refused(response, 400, "invalid_input")


def test_a_bare_or_compressed_or_large_body_is_a_model(server, tiny):
    zipped = {"content-encoding": "gzip"}
    content = gzip.compress(json.dumps(TINY).encode())
    assert ok(server.post("/plans", content=content, headers=zipped), 201)["steps"] == tiny["steps"]
    assert "cut short" in refused(
        server.post("/plans", content=content[:-9], headers=zipped), 400, "invalid_input"
    )
    padded = json.dumps({"model": TINY, "strategy": "host"}) + " " * 2_000_000
    assert devices_of(ok(server.post("/plans", content=padded), 201)) == ["cpu"]


@pytest.mark.parametrize(
    ("request_", "status", "code", "words"),
    [
        ({"model": TINY, "stratgy": "host"}, 400, "invalid_input", "did you mean 'strategy'"),
        ({"modle": TINY}, 400, "invalid_input", "did you mean 'model'"),
        ({"model": 3}, 400, "invalid_input", "a description, or the id"),
        ({"model": TINY, "objective": "latancy"}, 400, "invalid_input", "'latency'"),
        ({"model": TINY, "system": "phon"}, 400, "invalid_system", "did you mean 'phone'"),
        ({"model": TINY, "shapes": {"x": [2, 2]}}, 400, "invalid_input", "[1, 2]"),
        ({"model": TINY, "name": "a/b"}, 400, "invalid_input", "letters, digits"),
        ({"model": TINY, "pins": {"act": "npu"}}, 422, "no_plan", "Softsign"),
        ({"model": TINY | {"outputs": ["z"]}}, 400, "invalid_model", "'z'"),
        ({"model": identity("float32", ["\ud800"])}, 400, "invalid_model", "surrogates"),
        ({"model": "../../etc/passwd"}, 404, "not_found", "no model"),
        ({"model": identity("float32", [2**30, 2**30])}, 413, "too_large", "the limit"),
    ],
)
def test_a_bad_request_names_its_fault(server, request_, status, code, words):
    assert words in refused(server.post("/plans", content=json.dumps(request_)), status, code)


def test_a_bad_upload_names_its_fault_and_no_server_path(server):
    content = chain(["Relu"]).SerializeToString()
    for files, data, words in [
        ({"model": ("net.onnx", content[:-9])}, {}, "net.onnx: the file is truncated"),
        ({"model": b"version https://git-lfs.github.com/spec/v1"}, {}, "Git LFS"),
        ({"model": content}, {"shapes": "x=1"}, "did you mean 'shape'"),
        ({"model": content}, {"strategy": ["host", "nnapi"]}, "twice"),
        ({"model": (None, "net.onnx")}, {}, "put @ before it"),
        ({"system": b"{}"}, {}, "no `model`"),
    ]:
        message = ok(server.post("/plans", files=files, data=data), 400)["error"]
        assert words in message
        assert str(server.data) not in message
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    cut = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n' + content
    assert "cut short" in ok(server.post("/plans", content=cut, headers=multipart), 400)["error"]
    assert "'system'" in refused(server.post("/plans?system=cpu", json=TINY), 400, "invalid_input")


def test_external_data_comes_from_the_upload_and_nowhere_else(server, tmp_path):
    weights = noise(2, 2)

    def upload(location, *files):
        model = parse_onnx("g (float[1, 2] x) => (float[1, 2] y) {y = MatMul(x, w)}", w=weights)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        parts = [("weights", (name, weights.tobytes())) for name in files]
        return server.post("/plans", files=[("model", model.SerializeToString()), *parts])

    plan = ok(upload("parts/w.bin", "parts/w.bin"), 201)
    np.testing.assert_allclose(server.run(plan)["y"], [[1, 2]] @ weights, rtol=1e-6)
    (tmp_path / "secret").write_bytes(weights.tobytes())
    another = f"../../models/{plan['model_id']}/parts/w.bin"
    for location in ("parts/w.bin", another, str(tmp_path / "secret"), "../../hetplan.reserve"):
        refused(upload(location), 400, "invalid_model")
    for names in (
        ["../w"],
        [str(tmp_path / "w")],
        [".model"],
        ["w", "w"],
        ["w", "w/x"],
        ["w" * 300],
    ):
        refused(upload("w", *names), 400, "invalid_input")
    assert not (tmp_path / "w").exists()


def test_models_go_by_content_and_are_not_deleted_from_under_plans(server):
    def with_weight(value):
        operands = [*TINY["operands"][:2], TINY["operands"][2] | {"data": [[value, 0], [0, 1]]}]
        return json.dumps(TINY | {"operands": operands})

    values = [2, 2, 3, float("inf"), float("-inf"), float("nan")]
    ids = [ok(server.post("/models", content=with_weight(v)), 201)["id"] for v in values]
    assert ids[0] == ids[1]
    assert len(set(ids)) == len(ids) - 1
    plan = server.plan(ids[0])
    execution = ok(server.post(f"/plans/{plan['id']}/executions", json={"seed": 0}), 201)
    assert "cascade" in refused(server.delete(f"/models/{ids[0]}"), 409, "bad_state")
    assert server.delete(f"/models/{ids[0]}?cascade=true").status_code == 204
    for place in (f"/models/{ids[0]}", f"/plans/{plan['id']}", f"/executions/{execution['id']}"):
        refused(server.get(place), 404, "not_found")


def test_a_name_stands_for_an_id_and_moves_only_when_told(server):
    first, second = server.plan(name="live"), server.plan(strategy="host")
    assert ok(server.get("/plans/live")) == first
    refused(server.post("/plans", json={"model": TINY, "name": "live"}), 409, "bad_state")
    ok(server.put(f"/plans/{second['id']}/name", json={"name": "live"}))
    assert ok(server.get("/plans/live"))["id"] == second["id"]
    assert ok(server.get(f"/plans/{first['id']}"))["name"] is None


@pytest.mark.parametrize(("place", "key"), [("/plans", "id"), ("/systems", "name")])
@pytest.mark.parametrize("limit", [1, 2, 5])
def test_pages_hold_everything_once(server, tiny, place, key, limit):
    for name in ("one", "two"):
        ok(server.post("/systems", json=board(name=name)), 201)
    seen, query = [], {"limit": limit}
    while query.get("cursor", 0) is not None:
        page = ok(server.get(place, params=query))
        assert 0 < len(page["items"]) <= limit
        seen += [item[key] for item in page["items"]]
        query["cursor"] = page["next_cursor"]
    assert seen == [item[key] for item in ok(server.get(f"{place}?limit=1000"))["items"]]
    assert len(set(seen)) == len(seen) > 1


def test_a_plan_outlives_its_uploaded_system(server):
    server.delete("/systems/board")  # the schema's example has this name too
    ok(server.post("/systems", content=(ROOT / "examples/board.yaml").read_bytes()), 201)
    assert ok(server.get("/systems/board"))["devices"][1]["name"] == "npu"
    for name in ("board", "phone"):
        refused(server.post("/systems", json=board(name=name)), 409, "bad_state")
    plan = server.plan(system="board")
    assert server.delete("/systems/board").status_code == 204
    refused(server.get("/systems/board"), 404, "not_found")
    assert server.run(plan) == TINY_OUTPUTS
    refused(server.delete("/systems/phone"), 409, "bad_state")


@pytest.mark.parametrize(
    "system",
    [
        board({"name": "far", "driver": "dask"}),
        board({"name": "ov", "driver": "openvino"}),
        board({"name": "second", "driver": "onnxruntime"}),
        board(device(options={"threads": 200})),
        {"host": "cpu", "devices": [HOST | {"options": {"providers": ["CPUExecutionProvider"]}}]},
        str(ROOT / "examples/board.yaml"),
        "local",
    ],
)
def test_a_client_cannot_choose_drivers_or_files(server, tiny, system):
    for place, request in [
        ("/plans", {"model": TINY, "system": system}),
        (f"/plans/{tiny['id']}/compare", {"systems": [system]}),
        ("/systems", system),
    ]:
        refused(server.post(place, json=request), 400, "invalid_system")


def test_explanations_come_at_once_or_as_jobs(server, tiny):
    place = f"/plans/{tiny['id']}"
    explained = ok(server.get(f"{place}/explain", params={"operation": "act"}))["operations"]
    assert [(each["name"], each["device"]) for each in explained] == [("act", "cpu")]
    advice = ok(server.post(f"{place}/advise"))
    assert "Softsign" in json.dumps(advice["suggestions"])
    job = server.finished(ok(server.post(f"{place}/advise?job=true"), 202))
    assert (job["state"], job["progress"]) == ("done", 1)
    assert ok(server.get(f"/jobs/{job['id']}/result")) == advice
    request = {"systems": ["cpu", board()], "strategies": ["search"]}
    rows = ok(server.post(f"{place}/compare", json=request))["rows"]
    assert [(row["system"], row["steps"]) for row in rows] == [("cpu", 1), ("board", 3)]


def test_a_job_gives_what_the_request_would_have(server, tiny):
    later = {"prefer": "respond-async"}
    job = server.finished(ok(server.post("/plans", json={"model": TINY}, headers=later), 202))
    plan = ok(server.get(f"/jobs/{job['id']}/result"))
    assert (plan["id"], plan["steps"]) == (job["plan_id"], tiny["steps"])
    assert ok(server.delete(f"/jobs/{job['id']}")) == job
    request = {"model": TINY, "pins": {"act": "npu"}}
    job = server.finished(ok(server.post("/plans", json=request, headers=later), 202))
    assert job["error"] == refused(server.get(f"/jobs/{job['id']}/result"), 422, "no_plan")
