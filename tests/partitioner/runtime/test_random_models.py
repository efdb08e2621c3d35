import copy

from hypothesis import example, given, settings
from hypothesis import strategies as st

from partitioner import compile_model
from partitioner.plan.options import OBJECTIVES, STRATEGIES
from tests.partitioner.runtime.random_models import random_model, random_system
from tests.support import assert_same, loaded, unsplit


def _reference(model, inputs):
    """The runtime loses a Cast that only a body reads, unless it is an output too."""
    watched = copy.deepcopy(model)
    outputs = [value.name for value in model.graph.output]
    for node in model.graph.node:
        if node.op_type == "Cast" and node.output[0] not in outputs:
            watched.graph.output.add(name=node.output[0])
    results = unsplit(watched, inputs)
    return {name: results[name] for name in outputs}


@settings(max_examples=120)
@example(seed=26, count=4, strategy="priority", objective="latency")
@example(seed=62, count=8, strategy="host", objective="latency")
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 16),
    strategy=st.sampled_from(STRATEGIES),
    objective=st.sampled_from(list(OBJECTIVES)),
)
def test_every_plan_is_valid_and_gives_the_unsplit_outputs(seed, count, strategy, objective):
    model, inputs = random_model(seed, count)
    expected = _reference(model, inputs)
    # Planning ends with the verifier, which raises on an invalid plan.
    compiled = compile_model(
        loaded(model),
        random_system(seed),
        strategy=strategy,
        objective=objective,
        effort=0.05,
        fallback=False,
    )
    assert_same(compiled.run(inputs), expected)
    with compiled.controller(inputs) as controller:
        while not controller.done:
            if controller.next().index % 3 == seed % 3:
                controller.fallback()
        assert_same(controller.outputs, expected)
    if strategy == "search":
        cheapest = min(baseline.cost for baseline in compiled.plan.baselines.values())
        assert compiled.plan.cost <= cheapest * (1 + 1e-9)
