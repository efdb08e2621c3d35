"""With THOROUGH=1 it draws 400 graphs. Run that after any change of Vela's version."""

import random

import numpy as np
import pytest

from hetplan import compile_model, export_deployable, load_model, load_system, plan_model
from partitioner.formats import specialise
from tests.app.service.serving import THOROUGH
from tests.devices.ethos_u.arena import run_over_arena
from tests.devices.ethos_u.random_graphs import Builder
from tests.partitioner.formats.tflite.building import Plain, random_inputs


@pytest.mark.parametrize("seed", range(400 if THOROUGH else 6))
def test_every_plan_is_exported_and_its_layout_holds_the_values(seed, tmp_path):
    system = load_system(("ethos-u55", "ethos-u65", "ethos-u85")[seed % 3])
    model, rng = load_model(content := Builder(seed).content()), random.Random(-seed)
    pins = {name: "cpu" for name in specialise(model).by_name if rng.random() < 0.35}
    own, pinned, ours = (
        plan_model(model, system, strategy=strategy, pins=held)
        for strategy, held in (("priority", {}), ("priority", pins), ("search", {}))
    )
    assert ours.cost <= own.cost
    for plan in (own, pinned, ours):
        export_deployable(model, system, plan, path := tmp_path / "out.tflite")
        if plan.runnable:
            inputs, compiled = random_inputs(model), compile_model(model, system, plan=plan)
            found = run_over_arena(path.read_bytes(), compiled, inputs)
            for name, value in Plain(content)(inputs).items():
                np.testing.assert_array_equal(found[name], value)
