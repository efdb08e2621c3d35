from hypothesis import given, settings
from hypothesis import strategies as st

from partitioner import compile_model
from partitioner.plan.options import OBJECTIVES, STRATEGIES
from tests.partitioner.runtime.random_models import random_model, random_system
from tests.support import assert_same, loaded, unsplit


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 16),
    strategy=st.sampled_from(STRATEGIES),
    objective=st.sampled_from(list(OBJECTIVES)),
)
def test_every_plan_is_valid_and_gives_the_unsplit_outputs(seed, count, strategy, objective):
    model, inputs = random_model(seed, count)
    expected = unsplit(model, inputs)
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
