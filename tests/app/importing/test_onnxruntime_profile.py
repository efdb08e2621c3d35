"""Real profiles, with their times replaced so that every sum is known."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from hetplan import import_costs
from partitioner.errors import InvalidInput
from tests.support import chain, device, loaded, noise, parse_onnx, system_of

BOARD = system_of(device())
LEVELS = ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"]


@pytest.fixture
def profiled(tmp_path):
    def profile(model, *feeds, level="DISABLE_ALL"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        options.graph_optimization_level = getattr(
            onnxruntime.GraphOptimizationLevel, f"ORT_{level}"
        )
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        for feed in feeds:
            session.run(None, feed)
        return Path(session.end_profiling()).read_bytes()

    return profile


def kernels(events):
    return [event for event in events if event["name"].endswith("_kernel_time")]


def retimed(profile, *times):
    """The kernels take these times in turn, and then 100 each."""
    events, times = json.loads(profile), iter(times)
    for kernel in kernels(events):
        kernel["dur"] = next(times, 100)
    return events


def imported(model, events, to="cpu", system=BOARD, **keywords):
    content = events if isinstance(events, bytes) else json.dumps(events).encode()
    return import_costs(loaded(model), system, to, content, **keywords)


def times_of(result):
    return result.costs.devices[result.device].operations_us


def residual(named=True):
    model = parse_onnx(
        """g (float[1, 16, 8, 8] x) => (float[1, 16] y) {
            flat = Constant<value = int64[2] {1, 16}>()
            first = Conv<pads = [1, 1, 1, 1]>(x, w)
            norm = BatchNormalization(first, b, b, b, b)
            relu = Relu(norm)
            second = Conv<pads = [1, 1, 1, 1]>(relu, w)
            sum = Add(second, relu)
            pool = GlobalAveragePool(sum)
            row = Reshape(pool, flat)
            turned = Transpose(m)
            dense = MatMul(row, turned)
            biased = Add(dense, b)
            y = Softmax(biased)
        }""",
        w=noise(16, 16, 3, 3),
        b=noise(16) + 2,
        m=noise(16, 16),
    )
    for node in model.graph.node if named else ():
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model, {"x": noise(1, 16, 8, 8)}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("named", [True, False])
def test_every_kernel_counts_once_however_it_was_fused(profiled, level, named):
    model, feed = residual(named)
    result = imported(model, retimed(profiled(model, feed, level=level)))
    assert result.untimed == result.elsewhere == []
    assert {row.reason for row in result.unmatched} <= {"is a copy that the runtime added"}
    assert len(result.folded) == (level == "DISABLE_ALL")
    unused = sum(row.us for row in result.unmatched + result.folded)
    assert sum(times_of(result).values()) == pytest.approx(result.total_us - unused)
    assert len(result.matched) + sum(len(each.operations) for each in result.fused) == 10


@pytest.mark.parametrize("level", LEVELS[2:])
def test_a_convolution_shares_its_time_with_what_was_fused_into_it(profiled, level):
    model, feed = residual()
    result = imported(model, retimed(profiled(model, feed, level=level)))
    names = ["/first/Conv", "/norm/BatchNormalization", "/relu/Relu"]
    assert (names, 100) in [(each.operations, each.us) for each in result.fused]
    assert times_of(result)["/first/Conv"] > times_of(result)["/relu/Relu"] > 0


def test_unnamed_nodes_are_numbered_without_the_constants(profiled):
    model = parse_onnx(
        """g (float[4] x) => (float[4] y) {
            k = Constant<value = float {2}>()
            a = Mul(x, k)
            b = Mul(a, k)
            y = Mul(b, k)
        }"""
    )
    result = imported(model, retimed(profiled(model, {"x": noise(4)}), 1, 2, 3))
    assert times_of(result) == {"Mul_1": 1, "Mul_2": 2, "Mul_3": 3}


def test_the_median_leaves_out_the_first_run(profiled):
    model, feed = chain(["Relu"]), {"x": noise(2, 8)}
    result = imported(model, retimed(profiled(model, *[feed] * 4), 900, 5, 70, 7))
    assert times_of(result) == {"o0": 7}
    assert "from one run" in imported(model, profiled(model, feed)).notes[0]


def test_a_body_is_within_its_loop_though_it_repeats_a_name(profiled):
    model = parse_onnx(
        """g (float[1] x) => (float[1] y) {
            n = Neg(x)
            y = Loop(trips, go, n) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
                t = Neg(s)
                d = Identity(c)
            }>
        }""",
        go=True,
        trips=3,
    )
    result = imported(model, retimed(profiled(model, {"x": noise(1)}), 4))
    assert (times_of(result), result.total_us) == ({"Neg_0": 4, "Loop_1": 100}, 104)


def test_only_runs_at_the_given_shapes_count(profiled):
    model = chain(["Relu", "Neg"], ("n", 8))
    events = retimed(profiled(model, {"x": noise(1, 8)}, {"x": noise(5, 8)}), 1, 2, 5, 10)
    assert times_of(imported(model, events, shapes={"x": (1, 8)})) == {"o0": 1, "o1": 2}
    with pytest.raises(InvalidInput, match=r"other shapes.*'o0' gave \[1, 8\], not \[3, 8\]"):
        imported(model, events, shapes={"x": (3, 8)})
    with pytest.raises(InvalidInput, match="give the shape at which it was timed"):
        imported(model, events)


def test_a_file_that_is_cut_short_gives_its_finished_runs(profiled):
    model, feed = chain(["Relu", "Neg"]), {"x": noise(2, 8)}
    profile = profiled(model, feed, feed)
    result = imported(model, profile[: profile.rindex(b"o1_kernel_time")])
    assert list(times_of(result).values()) == [k["dur"] for k in kernels(json.loads(profile))[:2]]
    assert "cut short" in result.notes[1]
    with pytest.raises(InvalidInput, match=r"no finished run.*cut short"):
        imported(model, profile[: profile.index(b"o1_kernel_time")])


def test_a_name_that_breaks_the_json_costs_only_its_own_time(profiled):
    model = chain(["Relu", "Neg", "Abs"])
    profile = profiled(model, {"x": noise(2, 8)}).replace(b"o1_kernel", b'o"1_kernel')
    result = imported(model, profile)
    assert (result.matched, result.untimed) == (["o0", "o2"], ["o1"])
    assert "is not JSON" in result.notes[1]


def test_each_device_gets_the_rows_of_its_own_provider(profiled):
    model = chain(["Relu", "Neg", "Abs"])
    events = retimed(profiled(model, {"x": noise(2, 8)}), 1, 2, 7)
    kernels(events)[1]["args"]["provider"] = "CUDAExecutionProvider"
    result = imported(model, events, "npu")
    assert (result.provider, times_of(result), result.untimed) == ("CUDA", {"o1": 2}, ["o0", "o2"])
    assert [(r.name, r.share, r.reason) for r in result.elsewhere] == [
        ("o2", 0.7, "ran on CPU"),
        ("o0", 0.1, "ran on CPU"),
    ]
    assert times_of(imported(model, events)) == {"o0": 1, "o2": 7}
    kernels(events)[2]["args"]["provider"] = "TensorrtExecutionProvider"
    with pytest.raises(InvalidInput, match="CPU and CUDA and Tensorrt, and nothing says which"):
        imported(model, events, "npu")
    assert times_of(imported(model, events, "tensorrt", system_of(device("tensorrt")))) == {"o2": 7}


def test_times_from_the_cpu_for_an_accelerator_are_remarked_on(profiled):
    model = chain(["Relu"])
    assert "ran on the CPU" in imported(model, profiled(model, {"x": noise(2, 8)}), "npu").notes[-1]


def test_a_compiled_partition_names_no_operation(profiled):
    model = chain(["Relu", "Neg", "Abs"])
    events = retimed(profiled(model, {"x": noise(2, 8)}))
    first, second, _ = kernels(events)
    events.remove(first)
    second["name"] = "QNNExecutionProvider_QNN_123_1_0_kernel_time"
    second["args"] |= {
        "op_name": "QNN_123_1",
        "provider": "QNNExecutionProvider",
        "node_index": "3",
    }
    with pytest.raises(InvalidInput, match=r"no row that ran on QNN names.*only as a whole"):
        imported(model, events, "npu")
    result = imported(model, events)
    assert (times_of(result), result.untimed) == ({"o2": 100}, ["o0", "o1"])


def test_another_models_profile(profiled):
    model, feed = residual()
    profile = profiled(model, feed)
    with pytest.raises(InvalidInput, match="probably another model's"):
        imported(chain(["Relu"] * 20), profile)
    model.graph.node[3].name = "renamed"
    result = imported(model, profile)
    assert (result.untimed, result.fused) == (["renamed"], [])
    assert [row.name for row in result.unmatched] == ["/relu/Relu"]


def test_a_quantised_group_shares_one_kernel(profiled):
    model = parse_onnx(
        """g (uint8[4, 8] x) => (uint8[4, 8] y) {
            a = DequantizeLinear(x, s, z)
            b = DequantizeLinear(w, s, z)
            c = MatMul(a, b)
            y = QuantizeLinear(c, s, z)
        }""",
        s=np.float32(0.1),
        z=np.uint8(3),
        w=np.ones((8, 8), np.uint8),
    )
    model.graph.node[2].CopyFrom(helper.make_node("MatMul", ["a", "b"], ["c"], "dense"))
    profile = profiled(model, {"x": np.ones((4, 8), np.uint8)}, level="ENABLE_ALL")
    result = imported(model, retimed(profile))
    assert result.untimed == result.unmatched == []
    assert sum(times_of(result).values()) == pytest.approx(100)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"devices": {}}', "not the file that enable_profiling writes"),
        (b'[{"name": "session_initialization", "dur": 1}]', "run the session before"),
        (
            b'[{"name": "a_kernel_time", "ts": 1, "dur": -1, "args": {"op_name": "A"}}]',
            "event 1: dur",
        ),
    ],
)
def test_what_is_no_profile(content, message):
    with pytest.raises(InvalidInput, match=message):
        imported(chain(["Relu"]), content)
