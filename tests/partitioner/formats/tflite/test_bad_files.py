import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

from partitioner import compile_model, load_model, plan_model
from partitioner.errors import InvalidModel, NotRunnable, TooLarge
from partitioner.formats.tflite import kernel_trials
from partitioner.isolation import IsolatedScript
from tests.partitioner.formats.tflite import fuzzing, models
from tests.partitioner.formats.tflite.building import with_buffers_outside
from tests.support import ROOT, system_of


def test_every_truncation_is_refused():
    whole = models.sparse_weights().content()
    # The last bytes are padding.
    for content in (whole[:-4], with_buffers_outside(whole)[:-16]):
        for length in {*range(8, min(len(content), 1500), 7), len(content)}:
            with pytest.raises(InvalidModel, match="truncated or damaged"):
                load_model(content[:length])


def tensor(file, index):
    return file.model.subgraphs[0].tensors[index]


def operator(file, index):
    return file.model.subgraphs[0].operators[index]


@pytest.mark.parametrize(
    ("build", "table", "field", "value", "message"),
    [
        (
            models.quantised,
            (tensor, 1),
            "shape",
            [8, 3, 3, 9],
            "'first/weights': .* takes 648 bytes, and its buffer has 576",
        ),
        (models.quantised, (tensor, 1), "shape", [8, -3], r"its shape cannot be \[8, -3\]"),
        (models.quantised, (tensor, 1), "buffer", 99, "'first/weights' has buffer 99"),
        (
            models.quantised,
            (tensor, 1),
            "buffer",
            0,
            "'CONV_2D_0' reads 'first/weights', which is not",
        ),
        (models.quantised, (tensor, 0), "type", 99, "its type, 99, is not known"),
        (models.quantised, (operator, 0), "inputs", [0, 1, 77], "'CONV_2D_0' uses tensor 77"),
        (models.quantised, (operator, 0), "inputs", [6, 1, 2], "cycle"),
        (models.quantised, (operator, 1), "outputs", [3], "'first' is written twice"),
        (
            models.quantised,
            (operator, 1),
            "opcodeIndex",
            9,
            "operator 1 of subgraph 0 has operator code 9",
        ),
        (models.streaming, (operator, 4), "inputs", [1], "operands that ASSIGN_VARIABLE takes"),
        (models.streaming, (operator, 3), "inputs", [0, 1], "'ADD_3' cannot take 'a', a resource"),
        (
            models.RUNNABLE["a computed reshape"],
            (tensor, 1),
            "type",
            schema.TensorType.FLOAT16,
            "'RESHAPE_1' cannot turn 'x', which is float32, into 'cut', which is float16",
        ),
        (models.labels, (tensor, 0), "shape", [4], "does not hold 4 strings"),
        (models.sparse_weights, (tensor, 0), "shape", [4, 4], "index of its sparsity lies outside"),
        (models.control_flow, (operator, 2), "inputs", [4], "'IF_2' has 0 arguments"),
    ],
)
def test_an_inconsistency_is_named(build, table, field, value, message):
    setattr(table[0](file := build(), table[1]), field, value)
    with pytest.raises(InvalidModel, match=message):
        plan_model(load_model(file.content()), system_of())


def test_a_subgraph_that_calls_itself():
    operator(file := models.control_flow(), 2).builtinOptions.thenSubgraphIndex = 0
    with pytest.raises(InvalidModel, match="subgraph 0 calls itself"):
        load_model(file.content())


def test_a_huge_tensor_is_refused_at_once():
    tensor(file := models.quantised(), 0).shape = [2**30] * 4
    with pytest.raises(TooLarge):
        load_model(file.content())


@pytest.fixture
def crashing_in(monkeypatch, tmp_path):
    """LiteRT's own crashes come and go with its version, so a stand-in supplies them."""

    def replace(function):
        real = Path(kernel_trials.__file__).with_name("trial_script.py").read_text()
        (script := tmp_path / "script.py").write_text(
            f"{real}\nimport os\n{function} = lambda *_: os.abort()"
        )
        monkeypatch.setattr(kernel_trials, "_litert", IsolatedScript(script))

    yield replace
    kernel_trials._litert.close()


def test_an_operation_on_which_litert_crashes_is_named(crashing_in):
    crashing_in("output_shapes")
    with pytest.raises(InvalidModel, match=r"'CONV_2D_0' is inconsistent: .* it crashed"):
        plan_model(load_model(models.quantised(side=14).content()), system_of())


def test_a_step_on_which_litert_crashes_is_an_error(crashing_in):
    crashing_in("rehearse")
    compiled = compile_model(load_model(models.quantised(side=18).content()), system_of())
    with pytest.raises(NotRunnable, match=r"inconsistent: when LiteRT tried the step .* crashed"):
        compiled.run(compiled.sample_inputs())


def test_files_that_crash_litert_2_4_leave_this_process_alive():
    tensor(mistyped := models.labels(), 2).type = schema.TensorType.FLOAT16
    tensor(off_scale := models.with_float_island(), 6).quantization.zeroPoint = [255]
    system = fuzzing.two_devices()
    assert fuzzing.outcome(mistyped.content(), system) == "refused on loading"
    assert fuzzing.outcome(off_scale.content(), system) in ("planned", "ran")


def test_damaged_files_give_hetplans_own_errors():
    contents, system = fuzzing.originals(), fuzzing.two_devices()
    counts = Counter(fuzzing.outcome(fuzzing.damaged(contents, s), system) for s in range(250))
    assert min(counts[each] for each in ("refused on loading", "planned", "ran")) >= 10


WITHOUT_EXTRAS = """
import sys
sys.modules.update(ai_edge_litert=None, ethosu=None)
from hetplan.cli.main import main
main(sys.argv[1:])
"""


def test_without_the_extras_the_error_says_what_to_install(tmp_path):
    def hetplan(*arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRAS, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, " ".join(done.stderr.split())

    (path := tmp_path / "model").write_bytes(models.quantised().content())
    status, message = hetplan("plan", path)
    assert status == 2 and 'pip install "ai-edge-litert>=' in message
    status, message = hetplan("plan", ROOT / "examples/tiny.json", "--system", "ethos-u55")
    assert status == 2 and '" "ethos-u-vela>=' in message
    assert hetplan("export", ROOT / "examples/tiny.json", "-o", tmp_path / "bundle") == (0, "")
