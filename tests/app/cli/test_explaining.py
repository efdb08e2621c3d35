"""hetplan explain, advise and compare."""

import json

import pytest

from partitioner import Advice, Comparison, Explanation
from tests.support import chain, hetplan, parse_onnx

STRANGE = "[bold]o\x1b[2J"


@pytest.fixture
def model(tmp_path):
    proto = chain(["Tanh", "Erf", "Tanh", "Sign"], shape=(1024, 1024))
    proto.graph.node[1].name = STRANGE
    path = tmp_path / "chain.onnx"
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("command", "record"), [("explain", Explanation), ("advise", Advice), ("compare", Comparison)]
)
def test_json_is_the_librarys_record_and_text_marks_estimates(model, command, record):
    document = json.loads(hetplan(command, model, "--json").out)
    assert record.model_validate(document).to_dict() == document
    text = hetplan(command, model)
    assert text.status == 0
    assert "estimates, not measurements. Simulated, not measured: npu, gpu, dsp." in text.out


@pytest.mark.parametrize("arguments", [[STRANGE], ["--all"]])
def test_names_stay_text(model, arguments):
    out = hetplan("explain", model, *arguments).out
    assert "[bold]o\\x1b[2J" in out and "\x1b" not in out


def test_a_stored_plan_is_explained_as_it_is(model, tmp_path):
    stored = tmp_path / "plan.json"
    hetplan("plan", model, "--system", "edge-gpu", "--strategy", "host", "-o", stored)
    assert "Try --strategy search" in hetplan("explain", model, "--plan", stored).out
    assert "try --strategy search first" in hetplan("advise", model, "--plan", stored).out
    clash = hetplan("explain", model, "--plan", stored, "--relaxed")
    assert (clash.status, "--relaxed cannot go with --plan" in clash.err) == (2, True)


def test_all_cannot_go_with_names():
    result = hetplan("explain", "never-read.onnx", "o0", "--all")
    assert (result.status, "--all cannot go with" in result.err) == (2, True)


def test_an_unknown_operation_is_the_users_error(model):
    result = hetplan("explain", model, "o00")
    assert (result.status, result.out) == (2, "")
    assert "did you mean 'o0'" in result.err


def test_shapes_are_dealt_to_the_models_that_they_name(tmp_path):
    paths = [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for path in paths:
        path.write_bytes(
            parse_onnx("g (float[N] x) => (float[N] y) { y = Sign(x) }").SerializeToString()
        )
    arguments = ["--shape", "x=1250", "--shape", "b.onnx:x=12500", "--json"]
    footings = json.loads(hetplan("advise", *paths, *arguments).out)["models"]
    assert [each["cost"] for each in footings] == [12, 21]
    assert "none of the models" in hetplan("advise", *paths, "--shape", "z=1").err


def test_an_infeasible_strategy_is_shown_as_such(model):
    out = hetplan("compare", model, "--system", "phone", "--system", "cpu", "--pin", "o0=npu").out
    assert "host on phone is infeasible" in out
    assert "search on cpu is infeasible: operation 'o0' is pinned to npu" in out
