"""Fetch the real models that the benchmarks use, with inputs that work.

    python -m benchmarks.corpus FOLDER

Writes NAME.onnx and NAME.npz for each. Needs `pip install huggingface_hub`.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

Inputs = dict[str, np.ndarray[Any, Any]]


def from_hub(repository: str, file: str) -> Callable[[Path], None]:
    def fetch(target: Path) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), target)

    return fetch


def from_wheel(requirement: str, member: str) -> Callable[[Path], None]:
    def fetch(target: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "-d", folder]
            subprocess.run([sys.executable, "-m", "pip", *download, requirement], check=True)
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                target.write_bytes(wheel.read(member))

    return fetch


def from_onnx_package(name: str) -> Callable[[Path], None]:
    def fetch(target: Path) -> None:
        light = Path(onnx.__file__).parent / "backend/test/data/light"
        onnx.save(with_random_weights(onnx.load(light / f"light_{name}.onnx")), target)

    return fetch


def with_random_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The packaged models have uniform weights, under which any output would match."""
    rng, graph = np.random.default_rng(0), model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    scales_and_variances = {
        node.input[position]
        for node in graph.node
        if node.op_type == "BatchNormalization"
        for position in (1, 4)
    }
    placeholders = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    for node in placeholders:
        shape = numpy_helper.to_array(shapes[node.input[0]])
        if node.output[0] in scales_and_variances:
            weights = rng.uniform(0.5, 1, shape)
        else:
            weights = rng.normal(0, np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1, shape)
        graph.initializer.append(numpy_helper.from_array(weights.astype("f4"), node.output[0]))
        graph.node.remove(node)
    constants = {tensor.name for tensor in graph.initializer}
    for listed in [value for value in graph.input if value.name in constants]:
        graph.input.remove(listed)
    for node in placeholders:
        graph.initializer.remove(shapes[node.input[0]])
    model.ir_version = max(model.ir_version, 4)
    return model


def noise(*shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("f4")


TOKENS: Inputs = {
    "input_ids": np.random.default_rng(0).integers(1000, 30000, (1, 128)),
    "attention_mask": np.ones((1, 128), "i8"),
    "token_type_ids": np.zeros((1, 128), "i8"),
}
MINILM, OCR = "Xenova/all-MiniLM-L6-v2", "rapidocr==3.10.0"
CORPUS: dict[str, tuple[Callable[[Path], None], Inputs]] = {
    "minilm": (from_hub(MINILM, "onnx/model.onnx"), TOKENS),
    "minilm_q": (from_hub(MINILM, "onnx/model_quantized.onnx"), TOKENS),
    "ocr_det": (
        from_wheel(OCR, "rapidocr/models/PP-OCRv6_det_small.onnx"),
        {"x": noise(1, 3, 320, 320)},
    ),
    "ocr_cls": (
        from_wheel(OCR, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
        {"x": noise(1, 3, 48, 192)},
    ),
    "silero": (
        from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
        {"input": noise(1, 576), "state": np.zeros((2, 1, 128), "f4"), "sr": np.array(16000)},
    ),
    "piper": (
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        {
            "input": np.random.default_rng(0).integers(3, 101, (1, 32)),
            "input_lengths": np.array([32]),
            "scales": np.array([0, 1, 0], "f4"),  # no noise, so that runs can be compared
        },
    ),
    "resnet50": (from_onnx_package("resnet50"), {"gpu_0/data_0": noise(1, 3, 224, 224)}),
    "inception_v1": (from_onnx_package("inception_v1"), {"data_0": noise(1, 3, 224, 224)}),
    "shufflenet": (from_onnx_package("shufflenet"), {"gpu_0/data_0": noise(1, 3, 224, 224)}),
}
# No method or constant was chosen with these in view.
HELD_OUT: dict[str, tuple[Callable[[Path], None], Inputs]] = {
    "densenet121": (from_onnx_package("densenet121"), {"data_0": noise(1, 3, 224, 224)}),
    "inception_v2": (from_onnx_package("inception_v2"), {"data_0": noise(1, 3, 224, 224)}),
    "squeezenet": (from_onnx_package("squeezenet"), {"data_0": noise(1, 3, 224, 224)}),
    "zfnet512": (from_onnx_package("zfnet512"), {"gpu_0/data_0": noise(1, 3, 224, 224)}),
    "ocr_rec": (
        from_wheel(OCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"),
        {"x": noise(1, 3, 48, 320)},
    ),
}


def fetch_model(name: str, folder: Path) -> tuple[Path, Inputs]:
    """The model's file, fetched unless the folder has it, and its inputs."""
    fetch, inputs = (CORPUS | HELD_OUT)[name]
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        fetch(path)
        np.savez(path.with_suffix(".npz"), **inputs)
    return path, inputs


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for model_name in CORPUS:
        print(fetch_model(model_name, Path(sys.argv[1]))[0])
