import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.app.service.serving import counting_loop, identity, ok, refused
from tests.support import parse_onnx

X = np.array([[1, 2]], np.float32)


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as connected:
        yield connected


def given(array, name="x", binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, binary_data=binary)]


def test_health_and_metadata(server, client):
    model = parse_onnx("g (int64[n, 3] ids) => (float[n, 3] y) {y = Cast<to = 1>(ids)}")
    server.plan(model, name="cast", shape="ids=2,3")
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.is_model_ready("cast") and client.is_model_ready("cast", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("cast", "2")
    metadata = client.get_model_metadata("cast")
    assert metadata["inputs"] == [{"name": "ids", "datatype": "INT64", "shape": [-1, 3]}]
    assert metadata["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 3]}]


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False, None])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_every_encoding_gives_the_answer(client, tiny, binary_in, binary_out, compression):
    result = client.infer(
        tiny["id"],
        given(X, binary=binary_in),
        model_version="1" if compression else "",
        outputs=None if binary_out is None else [triton.InferRequestedOutput("y", binary_out)],
        request_id="7",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.as_numpy("y").tolist() == [[7, 10]]
    assert ("data" in result.get_output("y")) == (binary_out is False)
    assert result.get_response()["id"] == "7"


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", np.array([np.nan, -np.inf, 1.5], np.float32)),
        ("int64", np.array([2**63 - 1, -1])),
        ("bool", np.array([True, False])),
        ("uint8", np.array([], np.uint8)),
        ("string", np.array(["é".encode(), b""], object)),
    ],
)
def test_values_survive_the_round_trip(server, client, dtype, values):
    plan = server.plan(identity(dtype), system="cpu")
    np.testing.assert_array_equal(client.infer(plan["id"], given(values)).as_numpy("y"), values)
    if dtype != "string":
        as_json = [triton.InferRequestedOutput("y", binary_data=False)]
        result = client.infer(plan["id"], given(values, binary=False), outputs=as_json)
        np.testing.assert_array_equal(result.as_numpy("y"), values)


def test_the_client_can_read_our_errors(client, tiny):
    classes = [triton.InferRequestedOutput("y", class_count=2)]
    for name, inputs, outputs, words in [
        ("absent", given(X), None, "no plan 'absent'"),
        (tiny["id"], given(X, "z"), None, "no input 'z'"),
        (tiny["id"], given(X.astype(np.float64)), None, "must be float32"),
        (tiny["id"], given(X), classes, "'classification' is not supported"),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            client.infer(name, inputs, outputs=outputs)


def test_inference_is_counted_under_its_route(server, client, tiny):
    series = 'requests_total{method="POST",route="/v2/models/{plan}/infer",status="200"}'
    before = server.metric(series)
    client.infer(tiny["id"], given(X))
    assert server.metric(series) == before + 1


def test_binary_sizes_must_add_up(server, tiny):
    place = f"/v2/models/{tiny['id']}/infer"
    body, length = triton.InferenceServerClient.generate_request_body(given(X))
    for content, claimed in [(body[:-1], length), (body + b"0", length), (body, 999), (body, "x")]:
        headers = {"inference-header-content-length": str(claimed)}
        refused(server.post(place, content=content, headers=headers), 400, "invalid_input")
    nested = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [[1, 2]]}]}
    assert ok(server.post(place, json=nested))["outputs"][0]["data"] == [7, 10]


def test_kserves_client_names_the_model_in_the_body(server, tiny):
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [1, 2]}
    request = {"id": "7", "model_name": "any", "model_version": "1", "inputs": [tensor]}
    answer = ok(server.post(f"/v2/models/{tiny['id']}/infer", json=request))
    assert (answer["model_name"], answer["outputs"][0]["data"]) == (tiny["id"], [7, 10])


def test_the_configuration_is_tritons(server, client):
    plan = server.plan(identity("string", (None, 3)), system="cpu")
    config = client.get_model_config(plan["id"])
    assert config == client.get_model_config(plan["id"], "1")
    assert (config["name"], config["max_batch_size"]) == (plan["id"], 0)
    assert config["input"] == [{"name": "x", "data_type": "TYPE_STRING", "dims": [-1, 3]}]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_STRING", "dims": [-1, 3]}]
    for place in ("absent/config", f"{plan['id']}/versions/2/config"):
        refused(server.get(f"/v2/models/{place}"), 404, "not_found")


@pytest.mark.parametrize(
    ("declared", "fields", "shape"),
    [("float[]", {}, None), ("float[]", {"shape": "x=2,3"}, [-1, -1]), ("float", {}, [])],
)
def test_only_a_known_rank_is_reported(server, client, declared, fields, shape):
    model = parse_onnx(f"g ({declared} x) => ({declared} y) {{y = Relu(x)}}")
    name = server.plan(model, system="cpu", **fields)["id"]
    metadata, config = client.get_model_metadata(name), client.get_model_config(name)
    assert [tensor["shape"] for tensor in metadata["inputs"] + metadata["outputs"]] == [shape] * 2
    assert [tensor["dims"] for tensor in config["input"] + config["output"]] == [shape] * 2


def raw(server, plan, content):
    headers = {"inference-header-content-length": "0"}
    return server.post(f"/v2/models/{plan['id']}/infer", content=content, headers=headers)


@pytest.mark.parametrize(
    ("dtype", "declared", "planned", "values"),
    [
        ("float32", (1, 2), None, X),
        ("int16", (2, None), None, np.arange(6, dtype=np.int16).reshape(2, 3)),
        ("int16", (None, None), [3, 2], np.arange(6, dtype=np.int16).reshape(3, 2)),
        ("uint8", (None,), None, np.array([], np.uint8)),
        ("string", (1,), None, np.array(["é".encode()], object)),
    ],
)
def test_a_raw_request_is_the_one_inputs_bytes(server, dtype, declared, planned, values):
    shapes = {"x": planned} if planned else {}
    plan = server.plan(identity(dtype, declared), system="cpu", shapes=shapes)
    response = raw(server, plan, values[0] if dtype == "string" else values.tobytes())
    length = int(response.headers["inference-header-content-length"])
    result = triton.InferResult.from_response_body(response.content, header_length=length)
    np.testing.assert_array_equal(result.as_numpy("y"), values, strict=True)


def test_a_raw_request_must_settle_the_shape(server, tiny):
    for plan, words in [
        (tiny, "12 bytes do not fit"),
        (server.plan(identity("int64"), system="cpu"), "12 bytes do not fit"),
        (server.plan(identity("int8", (None, None)), system="cpu"), "more than one free"),
        (server.plan(identity("string", (2,)), system="cpu"), "one text"),
        (server.plan(counting_loop(), system="cpu"), "2 inputs"),
    ]:
        assert words in refused(raw(server, plan, bytes(12)), 400, "invalid_input")
