import json

import pytest
import yaml

from devices import built_in_systems, load_system
from partitioner import plan_model
from partitioner.driver import PrepareOptions
from partitioner.errors import InvalidSystem
from partitioner.formats import specialise
from partitioner.formats.onnx.operators import known_types
from tests.support import HOST, chain, device, loaded, noise, parse_onnx, system_of

CONV = specialise(
    loaded(
        parse_onnx(
            """g (float[n, 1, 9] x, float[1] b) => (float[n, 1, 7] y) {
            [conv] y = Conv<strides=[1]>(x, w, b) }""",
            w=noise(1, 1, 3),
        )
    )
)


@pytest.mark.parametrize(
    ("refusing", "allowing", "reason"),
    [
        ({"dtypes": ["int8"]}, {"dtypes": ["fp32"]}, "takes int8 for Conv, not float32"),
        ({"min_rank": 4}, {"min_rank": 3}, "needs rank 4 or more; 'x' is [n, 1, 9]"),
        ({"max_rank": 2}, {"max_rank": 3}, "takes up to rank 2"),
        ({"max_dim": 8}, {"max_dim": 9}, "takes dimensions up to 8"),
        ({"max_tensor_bytes": 35}, {"max_tensor_bytes": 36}, "'x' has 36"),
        ({"static_shapes": True}, {"static_shapes": False}, "needs static shapes"),
        ({"spatial_dims": [2, 3]}, {"spatial_dims": 1}, "takes only 2-D or 3-D Conv"),
        ({"constant_inputs": [1, 2]}, {"constant_inputs": [1, 5]}, "input 2 of Conv"),
        ({"attributes": {"strides": [[2]]}}, {"attributes": {"strides": [[1]]}}, "not [1]"),
        ({"attributes": {"group": [2]}}, {"attributes": {"group": [1]}}, "group in [2], not 1"),
    ],
)
def test_each_rule_refuses_with_a_reason_and_a_type_overrides_the_default(
    refusing, allowing, reason
):
    def refusals(ops):
        return (
            system_of(device(ops=ops, constraints=refusing))
            .driver("npu")
            .refusals(CONV, PrepareOptions())
        )

    (refusal,) = refusals(["Conv"])["conv"]
    assert refusal.rule in refusing
    assert reason in refusal.reason
    assert refusals({"Conv": allowing}) == {}


@pytest.mark.parametrize("name", built_in_systems())
def test_built_in_systems_name_real_types_and_own_up_to_their_speeds(name):
    system = load_system(name)
    assert system.name == name
    if system.performance(system.host).speed:
        assert "stated" in system.document["description"]
    elif any(driver.simulated for driver in system.drivers):
        assert "illustrative" in system.document["description"]
    assert all(
        op in known_types() for spec in system.document["devices"] for op in spec.get("ops", ())
    )
    assert plan_model(loaded(chain(["Relu"])), system).kind == "simple"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_system_is_the_same_however_it_was_saved(encoding, dump):
    document = {"name": "größe", "host": "cpu", "devices": [HOST, device(memory_bytes=10**6)]}
    content = dump(document).replace("\n", "\r\n").encode(encoding)
    assert load_system(content).sha256 == load_system(document).sha256


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            device(lanch_us=1),
            r"devices\[1\] \('npu'\): unknown field 'lanch_us'; did you mean 'launch_us'",
        ),
        (
            device(ops={"Conv": {"max_rnak": 1}}),
            "ops.Conv: unknown field 'max_rnak'; did you mean 'max_rank'",
        ),
        (device(performance={"float": {}}), "unknown field 'float'; did you mean 'float32'"),
        (device(driver="simulatd"), "unknown driver 'simulatd'; did you mean 'simulated'"),
        (device(options={"thread": 1}), "unknown field 'thread'; did you mean 'threads'"),
        (device(transfer_gb_s=0), "transfer_gb_s: expected greater"),
        (device("cpu"), "two devices are named 'cpu'"),
    ],
)
def test_a_fault_in_a_system_is_named(spec, message):
    with pytest.raises(InvalidSystem, match=message):
        system_of(spec)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("phoen", "did you mean 'phone'"),
        (b"host: a\nhost: b\n", "line 2, column 1: the key 'host' appears twice"),
        (b"a: &a [*a, *a]", "more than 1,000,000 values"),
        ({"host": "cpuu", "devices": [HOST]}, "did you mean 'cpu'"),
    ],
)
def test_a_file_that_is_no_system(source, message):
    with pytest.raises(InvalidSystem, match=message):
        load_system(source)
