"""explain, advise and compare, through the library."""

import itertools
import math
import random

import numpy as np
import pytest

from partitioner import advise, compare, explain, load_model, plan_model
from partitioner.analysis import alternatives
from partitioner.analysis import what_if as trials
from partitioner.analysis.moves import Moves
from partitioner.errors import InvalidInput
from partitioner.planning.planner import solve
from partitioner.planning.pricing import price
from partitioner.planning.tracker import form_steps
from tests.partitioner.planning.brute import assert_runnable, random_problem
from tests.partitioner.planning.control_flow.test_nested import NPU, one_if
from tests.support import device, loaded, parse_onnx, system_of


def priced_chain(*operations, name="chain", dtype="float32", weights=0):
    """Each operation is (type, host time). Every tensor has 1,000 bytes of float32."""
    count = len(operations)
    operands = [{"name": f"t{i}", "dtype": dtype, "shape": [250]} for i in range(count + 1)]
    constant = {"dtype": "uint8", "shape": [weights], "constant": True}
    return load_model(
        {
            "name": name,
            "operands": operands + [{"name": f"w{i}", **constant} for i in range(count)],
            "operations": [
                {"name": f"o{i}", "type": kind, "inputs": [f"t{i}", f"w{i}"],
                 "outputs": [f"t{i + 1}"], "cost_us": cost}
                for i, (kind, cost) in enumerate(operations)
            ],
            "inputs": ["t0"],
            "outputs": [f"t{count}"],
        }
    )  # fmt: skip


def explained(model, system, **options):
    result = explain(model, system, plan_model(model, system, **options))
    return result, {each.name: each for each in result.operations}


def advised(model, system, **options):
    return advise(model, system, plan_model(model, system, **options))


def changes(advice):
    return [each.change for each in advice.suggestions]


@pytest.mark.parametrize("seed", range(60))
def test_a_moves_price_is_what_pricing_the_whole_plan_gives(seed):
    rng, problem = random.Random(seed), random_problem(seed, units=12, devices=3)
    takers = [[d for d, time in enumerate(row) if time < math.inf] for row in problem.time]
    placement = [0]
    for choices in takers:
        stays = placement[-1] in choices and rng.random() < 0.7
        placement.append(placement[-1] if stays else rng.choice(choices))
    placement = placement[1:]
    before = price(problem, form_steps(problem, placement))
    moves = Moves(problem, before, ())

    def totals(priced, device):
        steps = [step for step in priced.steps if step.device == device]
        return np.array([sum(step.launch_us + step.transfer_us for step in steps), len(steps)])

    for unit, source in enumerate(placement):
        for move in (m for d in takers[unit] if d != source for m in moves.of(unit, d)):
            after = price(problem, moves.schedule(move))
            assert_runnable(problem, after)
            left = totals(after, source) - totals(before, source)
            joined = totals(after, move.device) - totals(before, move.device)
            assert left == pytest.approx([move.source_us, move.source_steps], abs=1e-9)
            assert joined == pytest.approx([move.target_us, move.target_steps], abs=1e-9)


class TestExplain:
    LINKED = device(ops=["Relu"], launch_us=100, transfer_gb_s=0.1)

    def test_each_other_device_refuses_or_loses_by_an_amount(self):
        model = priced_chain(("Neg", 10), ("Relu", 50), ("Neg", 10))
        result, reasons = explained(model, system_of(self.LINKED))
        (refused,), (lost,) = reasons["o0"].alternatives, reasons["o1"].alternatives
        assert (refused.verdict, refused.refusals[0].rule) == ("refused", "type")
        # Its own launch, two transfers, and a second launch of the host.
        assert (lost.verdict, lost.compute, lost.hop, lost.change) == ("costlier", -45, 130, 85)
        assert [(g.type, g.count, g.reasons) for g in result.on_host] == [
            ("Relu", 1, {"npu": "costs more"}),
            ("Neg", 2, {"npu": "no Neg"}),
        ]
        assert result.improvable == []

    def test_it_says_when_a_baseline_could_be_improved(self):
        model = priced_chain(("Neg", 10), ("Relu", 50), ("Neg", 10))
        result, reasons = explained(model, system_of(self.LINKED), strategy="nnapi")
        assert result.improvable == ["o1"]
        assert reasons["o1"].alternatives[0].change == -85
        assert reasons["o1"].reason == (
            "The nnapi strategy put it on npu, but moving it to cpu would save 85.0 µs."
        )

    @pytest.mark.parametrize(
        ("limit", "options", "named"),
        [
            ({"memory_bytes": 150}, {}, "memory_bytes of 150"),
            ({"max_steps": 1}, {}, "max_steps of 1"),
            (
                {"performance": {"float32": {"time": 2, "energy": 0.1}}},
                {"deadline_us": 3400},
                "deadline",
            ),
        ],
    )
    def test_a_limit_that_keeps_an_operation_from_a_device_is_named(self, limit, options, named):
        model = priced_chain(("Relu", 1000), ("Neg", 10), ("Relu", 900), weights=100)
        _, reasons = explained(model, system_of(self.LINKED | limit), **options)
        (other,) = reasons["o2"].alternatives
        assert (reasons["o2"].device, other.verdict) == ("cpu", "over_limit")
        assert named in other.reason
        assert other.change < 0

    def test_the_pool_limit_is_named(self):
        model = priced_chain(("Relu", 1000), ("Neg", 10))
        _, reasons = explained(model, system_of(self.LINKED), pool_limit=0)
        assert "the pool would take 1,024 bytes" in reasons["o0"].alternatives[0].reason

    @pytest.mark.parametrize(("objective", "change"), [("throughput", -1000), ("makespan", -780)])
    def test_the_change_is_in_the_objectives_own_figure(self, objective, change):
        model = priced_chain(("Relu", 1000), ("Neg", 220))
        _, reasons = explained(model, system_of(self.LINKED), objective=objective, strategy="host")
        assert reasons["o0"].alternatives[0].change == pytest.approx(change)

    def test_moves_left_untimed_say_so(self, monkeypatch):
        monkeypatch.setattr(alternatives, "_UNITS_TO_PRICE_AGAIN", 1)
        model, system = priced_chain(("Relu", 5), ("Relu", 9)), system_of(self.LINKED)
        plan = plan_model(model, system, objective="makespan")
        verdicts = [
            each.alternatives[0].verdict for each in explain(model, system, plan).operations
        ]
        assert verdicts == ["not_timed", "costlier"]
        assert explain(model, system, plan, ["o0"]).operations[0].alternatives[0].change > 0

    def test_a_pin_is_the_reason(self):
        _, reasons = explained(
            priced_chain(("Relu", 1)), system_of(self.LINKED), pins={"o0": "npu"}
        )
        assert reasons["o0"].reason == "It is pinned to npu."

    def test_operations_that_do_not_run_alone_are_accounted_for(self):
        model = parse_onnx(
            """g (uint8[8] q) => (uint8[8] y) {
                [twice] s2 = Add(s, s)
                [dq] f = DequantizeLinear(q, s)
                [core] a = Relu(f)
                [quantise] y = QuantizeLinear(a, s2)
                [unused] n = Identity(q)
            }""",
            s=np.float32(0.5),
        )
        result, reasons = explained(
            loaded(model), system_of(device(ops=["Relu", "QuantizeLinear"]))
        )
        assert (reasons["twice"].status, reasons["unused"].status) == ("folded", "dropped")
        assert {reasons[name].group for name in ("dq", "core", "quantise")} == {"core"}
        assert reasons["core"].alternatives[0].refusals[0].operation == "dq"
        assert [(group.type, group.count) for group in result.on_host] == [("Relu", 1)]

    def test_operations_in_bodies(self):
        _, split = explained(one_if(), system_of(NPU))
        assert (split["if"].status, split["a"].status, split["a"].device) == (
            "split",
            "placed",
            "npu",
        )
        assert [(each.operation, each.attribute) for each in split["a"].within] == [
            ("if", "then_branch")
        ]
        assert split["if"].alternatives[0].change == pytest.approx(1111 - 230)
        _, whole = explained(one_if(), system_of(NPU), strategy="host")
        assert (whole["a"].status, whole["a"].alternatives[0].verdict) == ("inside", "cheaper")
        _, pinned = explained(one_if(device="cpu"), system_of(NPU))
        assert "not split: it is pinned to cpu" in pinned["if"].reason
        assert pinned["a"].alternatives == pinned["if"].alternatives

    def test_wrong_names_and_foreign_plans_are_refused(self):
        model, system = priced_chain(("Relu", 1)), system_of(self.LINKED)
        plan = plan_model(model, system)
        with pytest.raises(InvalidInput, match="did you mean 'o0'"):
            explain(model, system, plan, ["o00"])
        with pytest.raises(InvalidInput, match="another model"):
            explain(priced_chain(("Neg", 1)), system, plan)
        with pytest.raises(InvalidInput, match="another system"):
            advise(model, system_of(NPU), plan)


class TestAdvise:
    def test_a_gain_is_what_the_changed_system_really_gives(self):
        model = priced_chain(("Relu", 1000), ("Erf", 500), ("Relu", 1000), ("Neg", 50))
        npu = device(ops=["Relu"], launch_us=100, transfer_gb_s=0.1)
        advice = advised(model, system_of(npu))
        changed = {
            "Support Erf on npu": {"ops": ["Relu", "Erf"]},
            "Halve the launch time of npu, to 50 µs": {"launch_us": 50},
            "Support Neg on npu": {"ops": ["Relu", "Neg"]},
            "Double the link to npu, to 0.2 GB/s": {"transfer_gb_s": 0.2},
        }
        assert changes(advice) == list(changed)
        for each in advice.suggestions:
            cost = plan_model(model, system_of(npu | changed[each.change])).cost
            assert each.models[0].cost == pytest.approx(cost)
            assert each.gain == pytest.approx(1 - cost / advice.models[0].cost)

    def test_operators_that_help_only_together(self):
        model = priced_chain(("Erf", 100), ("Neg", 100), ("Erf", 100), ("Neg", 100))
        (only,) = advised(model, system_of(device(ops=["Relu"], launch_us=200))).suggestions
        assert (only.kind, only.parts) == ("together", ["Erf", "Neg"])

    def test_changes_that_gain_nothing_are_ruled_out_together(self, monkeypatch):
        idle = [
            "Abs",
            "Sin",
            "Cos",
            "Exp",
            "Log",
            "Tanh",
            "Ceil",
            "Floor",
            "Sign",
            "Sqrt",
            "Round",
            "Tan",
        ]
        apart = [step for kind in idle for step in ((kind, 1), ("Relu", 0))]
        model = priced_chain(("Erf", 5000), ("Relu", 0), ("Neg", 4000), ("Relu", 0), *apart)
        pins = {op.name: "cpu" for op in model.operations if op.type == "Relu"}
        system, searches = system_of(device(ops=["Relu"], launch_us=200)), []
        plan = plan_model(model, system, pins=pins)
        monkeypatch.setattr(trials, "solve", lambda *a, **k: searches.append(a) or solve(*a, **k))
        advice = advise(model, system, plan)
        assert changes(advice) == ["Support Erf on npu", "Support Neg on npu"]
        assert len(idle) < advice.tried
        assert len(searches) < len(idle)
        # Where steps overlap, a search of all together may miss what one gains alone.
        searches.clear()
        advise(model, system, plan_model(model, system, pins=pins, objective="throughput"))
        assert len(searches) > len(idle)

    @pytest.mark.parametrize(("room", "searches_again"), [(math.inf, False), (-1, True)])
    def test_a_large_model_gets_the_whole_effort_only_if_its_bound_leaves_room(
        self, room, searches_again, monkeypatch
    ):
        model = priced_chain(*[("Relu", 1000), ("Erf", 500)] * 500)
        system, efforts = system_of(device(ops=["Relu"], launch_us=100)), set()
        plan = plan_model(model, system)
        monkeypatch.setattr(trials, "_ROOM_WORTH_SEARCHING", room)
        monkeypatch.setattr(
            trials, "solve", lambda *a, **k: efforts.add(a[1].effort) or solve(*a, **k)
        )
        best = advise(model, system, plan).suggestions[0]
        assert (best.subject, best.models[0].cost) == ("Erf", pytest.approx(100 + 500 * 150))
        assert efforts == ({0.02, 0.25, 0.04, 0.5} if searches_again else {0.02, 0.25})

    def test_a_large_bundle_is_cut_to_what_matters(self):
        small = [(kind, 1) for kind in ("Abs", "Sin", "Cos", "Exp", "Log")]
        model = priced_chain(*[("Erf", 100), ("Neg", 100)] * 4, *small)
        advice = advised(model, system_of(device(ops=["Relu"], launch_us=200)))
        assert [each.parts for each in advice.suggestions] == [["Erf", "Neg"]]

    @pytest.mark.parametrize(
        ("fields", "options", "expected"),
        [
            ({"constraints": {"dtypes": ["float16"]}}, {}, "Support float32 on npu"),
            ({"constraints": {"max_dim": 9}}, {}, "Support dimensions above its max_dim on npu"),
            ({"memory_bytes": 150}, {}, "Raise the memory of npu from 150 to 200 bytes"),
            ({"max_steps": 1}, {}, "Raise max_steps of npu from 1 to 2"),
            (
                {"performance": {"float32": {}, "relaxed": {"time": 0.1}}},
                {},
                "Allow float16 (relaxed)",
            ),
            ({}, {"pins": {"o0": "cpu"}}, "Remove the pins"),
            ({}, {"pool_limit": 0}, "Lift the pool limit"),
        ],
    )
    def test_each_kind_of_change(self, fields, options, expected):
        model = priced_chain(("Relu", 1000), ("Neg", 10), ("Relu", 900), weights=100)
        assert expected in changes(
            advised(model, system_of(device(ops=["Relu"], **fields)), **options)
        )

    def test_fixed_shapes(self):
        model = loaded(parse_onnx("g (float[N, 99999] x) => (float[N, 99999] y) { y = Tanh(x) }"))
        advice = advised(model, system_of(device(constraints={"static_shapes": True})))
        assert "Fix the input shapes, here as x [1, 99999]" in changes(advice)

    def test_support_within_bodies(self):
        assert "Support Neg on npu" in changes(advised(one_if(), system_of(NPU)))

    def test_a_baselines_loss_is_credited_to_no_change(self):
        model = priced_chain(("Relu", 1000), ("Relu", 1000))
        advice = advised(model, system_of(device(ops=["Relu"], max_steps=9)), strategy="host")
        assert (advice.models[0].plan_cost, advice.models[0].cost) == (2010, 200)
        assert advice.suggestions == []

    def test_luck_is_credited_to_no_change(self, monkeypatch):
        """The first search gets nowhere, so every later one seems to gain."""
        calls = itertools.count()

        def unlucky_at_first(scope, options, seeds, **_):
            if next(calls):
                return solve(scope, options, seeds)
            return solve(scope, type(options)(strategy="host"))

        monkeypatch.setattr(trials, "solve", unlucky_at_first)
        model = priced_chain(("Relu", 1000), ("Relu", 1000))
        advice = advised(model, system_of(device(ops=["Relu"], max_steps=9)), strategy="host")
        assert (advice.tried, advice.suggestions) == (1, [])

    def test_the_ranking_is_across_models(self):
        system = system_of(device(ops=["Relu"]))
        models = [
            priced_chain(("Erf", 600), ("Neg", 500), name="a"),
            priced_chain(("Neg", 500), ("Relu", 500), name="a"),
        ]
        shares = []
        plans = [plan_model(model, system) for model in models]
        advice = advise(models, system, plans, progress=shares.append)
        assert [each.model for each in advice.models] == ["a", "a#2"]
        singles = [each for each in advice.suggestions if each.kind == "operator"]
        assert [each.subject for each in singles] == ["Neg", "Erf"]
        assert [gain.gain > 0 for gain in singles[1].models] == [True, False]
        assert shares == sorted(shares) and shares[-1] == 1
        with pytest.raises(InvalidInput, match="a plan for each model"):
            advise(models, system, plans[:1])


class TestCompare:
    MODEL = priced_chain(*[("Relu", cost) for cost in (100, 200, 400)], weights=100)
    QUICK = device("quick", performance={"float32": {"time": 0.1, "energy": 2}})
    FRUGAL = device("frugal", performance={"float32": {"time": 2, "energy": 0.1}})

    def test_rows_are_the_plans_that_planning_gives(self):
        systems = [system_of(self.QUICK), system_of(self.QUICK | {"memory_bytes": 100})]
        result = compare(self.MODEL, systems, frontier=0)
        rows = {(row.system, row.strategy): row for row in result.rows}
        assert (len(rows), result.frontier) == (8, [])
        assert "memory_bytes" in rows["board#2", "nnapi"].reason
        assert rows["board", "search"].relative == 1
        for (label, strategy), row in rows.items():
            if row.feasible:
                plan = plan_model(self.MODEL, systems[label != "board"], strategy=strategy)
                assert (row.estimate, row.steps) == (plan.estimate, len(plan.steps))

    def test_each_point_of_the_frontier_can_be_planned(self):
        system = system_of(self.QUICK, self.FRUGAL)
        points = compare(self.MODEL, system).frontier
        assert len(points) > 3
        assert (points[0].latency_us, points[-1].energy) == pytest.approx((70, 70))
        for faster, slower in itertools.pairwise(points):
            assert faster.latency_us < slower.latency_us and faster.energy > slower.energy
        for point in points:
            options = {"objective": point.objective, "deadline_us": point.deadline_us}
            estimate = plan_model(self.MODEL, system, **options).estimate
            assert (estimate.latency_us, estimate.energy) == pytest.approx(
                (point.latency_us, point.energy)
            )

    def test_a_plan_lends_its_options_and_a_missing_device_rules_a_system_out(self):
        systems = [system_of(self.QUICK), system_of(self.FRUGAL)]
        plan = plan_model(self.MODEL, systems[0], pins={"o0": "quick"}, objective="energy")
        result = compare(self.MODEL, systems, plan, strategies=["search"])
        assert result.objective == "energy"
        assert [row.cost for row in result.rows] == [plan.cost, None]
        assert "which this system lacks" in result.rows[1].reason
