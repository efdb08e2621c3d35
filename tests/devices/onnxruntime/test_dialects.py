"""Each provider's spelling of its options, and the precision that it is held to."""

import pytest

from devices.onnxruntime.dialects import Dialect


def dialect(name, **given):
    return Dialect(f"{name}ExecutionProvider", given)


@pytest.mark.parametrize(
    ("name", "spelt"), [("Tensorrt", "True"), ("OpenVINO", "True"), ("CoreML", "1"), ("QNN", "1")]
)
def test_truth_is_spelt_as_the_provider_reads_it(name, spelt):
    options = dialect(name, flag=True, count=1).options(False)
    assert (options["flag"], options["count"]) == (spelt, "1")


@pytest.mark.parametrize(
    ("provider", "key", "exact", "relaxed"),
    [
        (dialect("CUDA"), "use_tf32", "0", "1"),
        (dialect("Tensorrt"), "trt_fp16_enable", "False", "True"),
        (dialect("Tensorrt", trt_fp16_enable=True), "trt_fp16_enable", "True", "True"),
        (dialect("CoreML"), "ModelFormat", "MLProgram", None),
        (dialect("OpenVINO", device_type="GPU.1"), "precision", "FP32", None),
        (dialect("QNN", soc_model=57), "enable_htp_fp16_precision", "0", "1"),
        (dialect("QNN"), "enable_htp_fp16_precision", None, None),
    ],
)
def test_precision_is_lowered_only_when_allowed(provider, key, exact, relaxed):
    assert [provider.options(allowed).get(key) for allowed in (False, True)] == [exact, relaxed]


def test_hardware_without_float32_is_known():
    assert dialect("QNN").lacks_float32
    assert dialect("QNN", backend_path="C:\\gpu\\QnnHtp.dll").lacks_float32
    assert dialect("CoreML", ModelFormat="NeuralNetwork").lacks_float32
    assert not dialect("QNN", backend_type="gpu").lacks_float32
    assert not dialect("CoreML").lacks_float32


def test_device_id_goes_only_to_those_that_take_it():
    assert dialect("CUDA").at_index(1).given == {"device_id": 1}
    assert dialect("OpenVINO", device_type="GPU").at_index(1).given == {"device_type": "GPU.1"}
    assert dialect("CoreML").at_index(0).given == {}
    for name in ("CoreML", "OpenVINO"):
        with pytest.raises(ValueError, match="`device_index`"):
            dialect(name).at_index(1)
