import numpy as np
import pytest
from onnx import helper

from app import backend
from tests.app.backend_suite import (
    OPENVINO_WAYS,
    WAYS,
    node_cases,
    onnxruntime_passes,
    run_case,
    run_on_openvino,
)

# Kinds of value and of graph that a regular sample could miss.
ALWAYS = ("test_if", "test_loop", "test_scan", "test_optional", "test_string", "test_sequence_i")
ALWAYS += ("test_affine_grid_2d_expanded", "test_identity", "test_cast_FLOAT_to_FLOAT16")


@pytest.fixture(scope="module")
def sample():
    cases = node_cases()
    chosen = [
        case for index, case in enumerate(cases) if index % 16 == 0 or case.name.startswith(ALWAYS)
    ]
    # A cut rounds to float16 what the unsplit runtime carries in float32.
    chosen = [
        case
        for case in chosen
        if not ("16" in case.name and "expanded" in case.name and "range" not in case.name)
    ]
    return list(filter(onnxruntime_passes, chosen))


@pytest.mark.parametrize("way", WAYS)
def test_node_cases_that_onnxruntime_passes(sample, way):
    assert len(sample) > 100
    for case in sample:
        try:
            run_case(case, way)
        except Exception as error:
            error.add_note(case.name)
            raise


@pytest.mark.parametrize("way", OPENVINO_WAYS)
def test_node_cases_that_openvino_takes(sample, way):
    pytest.importorskip("openvino")
    verdicts = [run_on_openvino(case, way) for case in sample[OPENVINO_WAYS.index(way) :: 3]]
    assert verdicts.count("passed") >= 10


def test_one_node():
    (total,) = backend.run_node(
        helper.make_node("Add", ["a", "b"], ["c"]), [np.ones(2), np.ones(2)]
    )
    assert total.tolist() == [2, 2]
