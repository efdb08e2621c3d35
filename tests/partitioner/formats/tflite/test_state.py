"""Variables: a run gives what LiteRT would after the same runs, or an error."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from partitioner import compile_model, load_model, run_batch, verify
from partitioner.errors import BadState, DeviceFailed
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain, cut_everywhere, units_of
from tests.support import device, noise, system_of

X = {"x": noise(1, 4)}


@pytest.fixture(params=[models.recurrent, models.streaming], ids=["tensors", "resources"])
def content(request):
    return request.param().content()


def history(content, count):
    plain = Plain(content)
    return [listed(plain(X)) for _ in range(count)]


def listed(outputs):
    return [value.tolist() for value in outputs.values()]


def test_operations_that_share_state_stay_together_with_what_lies_between():
    shared, streaming = (
        units_of(cut_everywhere(file.content()).graph)
        for file in (models.recurrent(shared=True), models.streaming())
    )
    assert shared == [["RNN_0", "NEG_1", "RNN_2"], ["ABS_3"]]
    assert [len(unit) for unit in streaming] == [1, 4, 1, 4]


def test_state_is_carried_until_it_is_reset_and_is_each_models_own(content):
    one, other = cut_everywhere(content), cut_everywhere(content)
    first, second, third = history(content, 3)
    assert first != second != third
    assert [listed(each.run(X)) for each in (one, one, other, one)] == [first, second, first, third]
    one.reset_state()
    assert [listed(one.run(X)), listed(other.run(X))] == [first, second]


def test_fresh_runs_batches_and_verify_leave_it_alone(content):
    compiled, (first, second) = cut_everywhere(content), history(content, 2)
    compiled.run(X)
    assert listed(compiled.run(X, fresh_state=True)) == first
    assert [listed(each.value) for each in run_batch(compiled, [X] * 3, workers=2)] == [first] * 3
    assert verify(compiled, X, tolerance=0).ok
    assert listed(compiled.run(X)) == second


def test_runs_from_streams_futures_and_threads_take_turns(content):
    compiled, expected = cut_everywhere(content), history(content, 24)
    assert list(map(listed, compiled.stream([X] * 8, depth=4))) == expected[:8]
    futures = [compiled.run_async(X) for _ in range(8)]
    assert [listed(each.result()) for each in futures] == expected[8:16]
    with ThreadPoolExecutor(4) as threads:
        assert sorted(map(listed, threads.map(compiled.run, [X] * 8))) == sorted(expected[16:])


def test_a_run_for_some_outputs_advances_all_the_state():
    file = models.recurrent()
    file.model.subgraphs[0].outputs.append(file.model.subgraphs[0].operators[0].outputs[0])
    compiled = cut_everywhere(file.content())
    compiled.run(X, outputs=["first"])
    assert listed(compiled.run(X)) == history(file.content(), 2)[1]


def test_a_step_is_redone_on_the_host_only_before_there_is_state_to_lose():
    content = models.recurrent().content()
    compiled, expected = cut_everywhere(content), history(content, 2)
    with compiled.controller(X) as controller:
        while not controller.done:
            controller.next()
            controller.fallback()
        assert listed(controller.outputs) == expected[0]
    compiled = compile_model(compiled.model, compiled.system, plan=compiled.plan)
    compiled.run(X)
    with compiled.controller(X) as controller:
        controller.next()
        with pytest.raises(DeviceFailed, match="its state from earlier runs is on d0"):
            controller.fallback()


def test_a_step_that_moved_to_the_host_stays_there_even_with_fallback_off():
    content = models.recurrent().content()
    compiled = cut_everywhere(content)
    with compiled.controller(X) as controller:
        controller.next(), controller.fallback()
        while not controller.done:
            controller.next()
    result = compiled.execute(X)
    assert listed(result.outputs) == history(content, 2)[1]
    assert result.report.steps[0].device == "cpu"


def test_half_a_run_is_an_error_until_a_reset():
    content = models.recurrent().content()
    compiled = cut_everywhere(content)
    with compiled.controller(X) as controller:
        controller.next()
    with pytest.raises(BadState, match=r"half changed; call reset_state\(\)"):
        compiled.run(X)
    compiled.reset_state()
    assert listed(compiled.run(X)) == history(content, 1)[0]


def test_a_controller_that_was_overtaken_says_so():
    content = models.recurrent().content()
    compiled = compile_model(load_model(content), system_of(device()), strategy="priority")
    with compiled.controller(X) as late:
        compiled.run(X)
        with pytest.raises(BadState, match="another run has changed the model's state"):
            late.next()
    assert listed(compiled.run(X)) == history(content, 2)[1]


def test_state_does_not_pass_in_silence_to_other_shapes():
    g = models.new()
    models.initialise(g, {"a": np.zeros((1, 4), "f4")})
    total = g.op(
        "SUM",
        [g.input("x", (-1, 4)), g.ints(0)],
        g.tensor("total", (1, 4)),
        "Reducer",
        keepDims=True,
    )
    compiled = cut_everywhere(g.gives(models.accumulator(g, total, "a")).content())
    compiled.run(X)
    with pytest.raises(BadState, match="belongs to inputs of other shapes"):
        compiled.run({"x": np.ones((3, 4), "f4")})
    compiled.reset_state()
    assert [listed(compiled.run({"x": np.ones((3, 4), "f4")})) for _ in range(2)] == [
        [[[3] * 4]],
        [[[6] * 4]],
    ]


def reads_and_assignments(rng, inputs):
    """A random program on two variables, and what it should give for each input in turn."""
    g, state = models.new(), {name: noise(1, 4, seed=n) for n, name in enumerate("ab")}
    models.initialise(g, state)
    tensors, program = [g.input("x", (1, 4))], []
    for step in range(rng.randrange(4, 10)):
        kind, name, source = (
            rng.choice(["READ", "ASSIGN", "NEG"]),
            rng.choice("aab"),
            rng.randrange(len(tensors)),
        )
        program.append((kind, name, source))
        if kind == "ASSIGN":
            g.op("ASSIGN_VARIABLE", [models.handle(g, name), tensors[source]], [])
        else:
            operator = (
                ("NEG", [tensors[source]])
                if kind == "NEG"
                else ("READ_VARIABLE", [models.handle(g, name)])
            )
            tensors.append(g.op(*operator, g.tensor(f"t{step}", (1, 4))))
    expected = []
    for x in inputs:
        values = [x]
        for kind, name, source in program:
            if kind == "ASSIGN":
                state[name] = values[source]
            else:
                values.append(-values[source] if kind == "NEG" else state[name])
        expected.append([value.tolist() for value in values])
    return g.gives(*tensors).content(), expected


def test_reads_and_assignments_keep_their_order_although_xnnpack_would_not():
    inputs, system = [noise(1, 4, seed=seed) for seed in (7, 8, 9)], system_of()
    for seed in range(60):
        content, expected = reads_and_assignments(random.Random(seed), inputs)
        compiled = compile_model(load_model(content), system)
        assert [listed(compiled.run({"x": x})) for x in inputs] == expected, seed
