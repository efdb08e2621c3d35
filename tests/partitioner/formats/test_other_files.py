"""A file that is no model, or not all of one, is named with its own cause."""

import io
import json

import numpy as np
import onnx
import pytest

from partitioner import load_model, plan_model
from partitioner.errors import InvalidModel
from tests.support import ROOT, noise, parse_onnx, system_of


def product(shape="n, 64"):
    return parse_onnx(
        f"g (float[{shape}] x) => (float[{shape}] y) {{ h = MatMul(x, v)  y = MatMul(h, w) }}",
        v=noise(64, 64),
        w=noise(64, 64, seed=1),
    )


def arrays():
    np.savez(archive := io.BytesIO(), x=np.ones(3))
    return archive.getvalue()


WHOLE = product().SerializeToString()
CAUSES = {
    "a PNG image": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(40),
    "plain text": "Notes on the modèl\n".encode(),
    "a web page": b"\n<!doctype html>",
    "NumPy arrays": arrays(),
    "if it holds a model's weights": noise(64).tobytes(),
    "file is truncated: .* needs [0-9,]+ more bytes": WHOLE[: len(WHOLE) // 2],
    "truncated or incomplete: it has no graph": WHOLE[:2],
    "a system, not a model; give": (ROOT / "examples/board.yaml").read_bytes(),
    "a system, not a model": json.dumps({"host": "cpu", "devices": []}).encode(),
    "a model's configuration": b'{"model_type": "bert"}',
    "a plan, not a model": b'{"steps": []}',
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_cause_comes_with_the_files_name(cause, tmp_path):
    (path := tmp_path / "given.onnx").write_bytes(CAUSES[cause])
    with pytest.raises(InvalidModel, match=rf"given\.onnx: the .*{cause}"):
        load_model(path)


def test_all_missing_weight_files_are_named_at_once(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(product(), path, save_as_external_data=True, all_tensors_to_one_file=False)
    for name in "vw":
        (tmp_path / name).unlink()
    with pytest.raises(InvalidModel, match=r"cannot read 'v'.* Also missing: 'w'$") as caught:
        load_model(path)
    assert caught.value.details == {"missing_files": ["v", "w"]}


def test_a_plan_for_an_empty_input_says_so():
    def warnings(rows):
        return plan_model(load_model(WHOLE), system_of(), shapes={"x": (rows, 64)}).warnings

    assert "input 'x' has a dimension of 0" in warnings(0)[0]
    assert not warnings(1)
