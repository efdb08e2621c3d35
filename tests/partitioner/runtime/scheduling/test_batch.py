import threading

import numpy as np
import pytest

from partitioner import Observer, compile_model, run_batch
from partitioner.errors import InvalidInput
from partitioner.measuring import ranges
from partitioner.measuring.ranges import Range, RangeRecorder
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit


class Shapes(Observer):
    def __init__(self):
        self.seen = []

    def run_stopped(self, run, report, error):
        self.seen.append(next(iter(report.output_shapes.values()), None))


def compiled_from(model, **options):
    shapes = Shapes()
    system = system_of(device(ops=["Relu"]))
    options |= {"strategy": "priority", "observers": [shapes]}
    return compile_model(loaded(model), system, **options), shapes.seen


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("batch", "runs"), [("n", [1, 3, 3]), (3, [3, 3, 3])])
def test_a_ragged_last_batch_is_refitted_or_padded(batch, runs, workers):
    compiled, seen = compiled_from(chain(["Relu", "Sin"], (batch, 8)), shapes={"x": (3, 8)})
    results = run_batch(
        compiled,
        range(7),
        preprocess=lambda seed: {"x": noise(8, seed=seed)},
        postprocess=lambda seed, outputs: outputs["y"] + seed,
        batch_size=3,
        workers=workers,
    )
    for seed, result in zip(range(7), results, strict=True):
        assert (result.item, result.error) == (seed, None)
        expected = np.sin(noise(1, 8, seed=seed).clip(0)) + seed
        np.testing.assert_allclose(result.value, expected, atol=1e-6, strict=True)
    assert sorted(shape[0] for shape in seen) == runs


def test_items_of_other_sizes_or_settings_go_apart_and_any_axis_may_be_the_batch():
    model = parse_onnx(
        """g (float[n,w] x, float[2,n] state, float[1] gain) => (float[n,w] y, float[2,?] next) {
           y = Mul(x, gain)  next = Neg(state) }"""
    )
    compiled, seen = compiled_from(model)
    kinds = [(1, 4, 1), (2, 4, 1), (1, 5, 1), (1, 5, 2), (1, 5, 2)]
    items = [
        {"x": noise(n, w, seed=i), "state": noise(2, n, seed=i), "gain": np.float32([gain])}
        for i, (n, w, gain) in enumerate(kinds)
    ]
    for item, result in zip(items, run_batch(compiled, items, batch_size=4), strict=True):
        assert_same(result.value, unsplit(model, item))
    assert seen == [(3, 4), (1, 5), (2, 5)]


def test_each_kind_of_failure_costs_only_its_own_item():
    model = parse_onnx("g (int64[n,1] i) => (float[n,1] y) { y = Gather(w, i) }", w=noise(5))

    def postprocess(item, outputs):
        return outputs["y"].item() + 0 / (item != "2")

    items = ["0", "many", "99", "2", "3"]
    results = run_batch(
        compiled_from(model)[0],
        items,
        preprocess=lambda item: {"i": [[int(item)]]},
        postprocess=postprocess,
        batch_size=4,
    )
    assert [(r.item, type(r.error) if r.error else r.value) for r in results] == [
        ("0", noise(5)[0]),
        ("many", ValueError),
        ("99", InvalidInput),
        ("2", ZeroDivisionError),
        ("3", noise(5)[3]),
    ]


@pytest.mark.parametrize("body", ["y = ReduceSum(x)", "t = NonZero(x)  y = Cast<to = 1>(t)"])
def test_an_output_without_the_batch_is_never_parted(body):
    # With two items, NonZero gives two rows and two columns, neither of which is the batch.
    compiled, _ = compiled_from(parse_onnx(f"g (float[n,1] x) => (float[?,?] y) {{ {body} }}"))
    items = [{"x": np.float32([[value]])} for value in (1, 2)]
    for item, result in zip(items, run_batch(compiled, items, batch_size=2), strict=True):
        assert_same(result.value, compiled.run(item))


def test_a_fixed_batch_of_another_size_is_refused_at_once():
    with pytest.raises(InvalidInput, match="fixed at 2"):
        run_batch(compiled_from(chain(["Relu"]))[0], [], batch_size=4)


def test_a_result_does_not_wait_for_the_next_item():
    answered = threading.Semaphore(0)

    def items():
        for _ in range(3):
            yield {"x": noise(2, 8)}
            assert answered.acquire(timeout=60)

    count = 0
    for _ in run_batch(compiled_from(chain(["Relu"]))[0], items(), workers=2):
        count += 1
        answered.release()
    assert count == 3


@pytest.mark.parametrize("preload", [True, False])
def test_reading_ahead_is_bounded_unless_preloading(preload):
    read = []

    def preprocess(item):
        read.append(item)
        return {"x": noise(2, 8)}

    compiled = compiled_from(chain(["Relu"]))[0]
    results = run_batch(compiled, range(100), preprocess=preprocess, preload=preload)
    next(results)
    assert len(read) == 100 if preload else len(read) < 10
    results.close()


@pytest.mark.parametrize("segment_bytes", [0, 1 << 20])
def test_ranges_cover_every_tensor_over_all_inputs(segment_bytes, monkeypatch):
    monkeypatch.setattr(ranges, "_SEGMENT_BYTES", segment_bytes)
    model = parse_onnx(
        """g (bool c, float[n] x) => (float[n] y) { r = Relu(x)  inverse = Reciprocal(r)
           y = If(c) <then_branch = a () => (float[n] p) { d = Add(r, r)  p = Min(d, inverse) },
                      else_branch = b () => (float[n] q) { q = Neg(x) }> }"""
    )
    recorder = RangeRecorder(compiled_from(model)[0])
    recorder.observe({"c": True, "x": [-1, 4]})
    recorder.observe({"c": False, "x": [2, 0.5, -3]})
    ends = {"x": (-3, 4), "r": (0, 4), "d": (0, 8), "p": (0, 0.25), "q": (-2, 3), "y": (-2, 3)}
    assert recorder.ranges == {
        "inverse": Range("float32", 0.25, 2, not_finite=2),
        **{name: Range("float32", *pair) for name, pair in ends.items()},
    }
