import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from devices.conformance import check_driver
from partitioner import compile_model, load_model, plan_model
from partitioner.errors import InvalidSystem
from partitioner.tuning import tune
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain, random_inputs
from tests.support import FAST, assert_same, chain, loaded, noise, system_of, unsplit

LITERT = {"name": "cpu", "driver": "litert", "options": {"threads": 2}}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler to build a delegate with")
    built, source = tmp_path_factory.mktemp("delegate") / "negating.so", "negating_delegate.c"
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-o", built, Path(__file__).with_name(source)], check=True
    )
    return str(built)


def delegated(library, name="npu", **options):
    delegates = [{"library": library, "options": options}]
    return {
        "name": name,
        "driver": "litert",
        "performance": FAST,
        "options": {"delegates": delegates},
    }


def sine_between_negations():
    g = models.new()
    value = g.input("x", (8,))
    for kind, name in (("NEG", "a"), ("SIN", "b"), ("NEG", "y")):
        value = g.op(kind, [value], g.tensor(name, (8,)))
    return load_model(g.gives(value).content())


def test_a_delegate_is_asked_what_it_takes_and_computes_it(library):
    system, x = system_of(delegated(library, factor=-2)), noise(8)
    compiled = compile_model(sine_between_negations(), system, strategy="priority", fallback=False)
    assert [step.device for step in compiled.plan.steps] == ["npu", "cpu", "npu"]
    np.testing.assert_allclose(compiled.run({"x": x})["y"], -2 * np.sin(-2 * x), rtol=1e-6)
    assert set(
        plan_model(loaded(chain(["Neg"])), system, strategy="priority").placement.values()
    ) == {"cpu"}


def test_on_the_host_litert_computes_what_the_delegate_leaves(library):
    system, x = system_of(host=delegated(library, "cpu", factor=-2)), noise(8)
    y = compile_model(sine_between_negations(), system).run({"x": x})["y"]
    np.testing.assert_allclose(y, -2 * np.sin(-2 * x), rtol=1e-6)


def test_a_delegate_that_does_not_load_is_named(library):
    for spec, message in (
        (delegated(library), "it needs a factor"),
        (delegated("none.so"), "none.so"),
    ):
        with pytest.raises(
            InvalidSystem, match=f"device 'npu': cannot load the delegate.*{message}"
        ):
            system_of(spec)


def test_as_a_host_it_takes_onnx_too():
    model, inputs, system = chain(["Relu", "Neg"]), {"x": noise(2, 8)}, system_of(host=LITERT)
    assert_same(compile_model(loaded(model), system).run(inputs), unsplit(model, inputs))
    assert check_driver(system.driver("cpu")).failures == []


def test_runs_that_overlap_each_get_their_own_answer():
    content = models.quantised(side=64).content()
    compiled, plain = compile_model(load_model(content), system_of(host=LITERT)), Plain(content)
    requests = [random_inputs(compiled.graph, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as threads:
        for result, inputs in zip(threads.map(compiled.run, requests), requests, strict=True):
            assert_same(result, plain(inputs))


@pytest.mark.parametrize("build", [models.with_float_island, models.streaming])
def test_tune_measures_a_tflite_model(build):
    other = {"name": "plain", "driver": "litert", "options": {"threads": 1, "xnnpack": False}}
    model = load_model(build().content())
    tuned = tune(model, system_of(other, host=LITERT), seconds=0.02)
    assert tuned.plan.costs.measured == ["cpu", "plain"]
    assert tuned.plan.placement.keys() == model.by_name.keys()
