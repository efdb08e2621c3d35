"""What is being planned: the specialised graph, the system and the options, made once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Unpack

from partitioner.costs.measured import check_measurements
from partitioner.costs.speeds import with_class_launches
from partitioner.costs.system_costs import SystemCosts
from partitioner.driver import Driver, PrepareOptions, Refusal, System
from partitioner.driver_lock import entered
from partitioner.errors import BrokenPlan, InvalidInput
from partitioner.formats import DEFAULT_LIMITS, ModelLimits, Recorded, Shapes, format_of, specialise
from partitioner.formats.state import cache_pairs, state_pairs, with_state, with_state_of
from partitioner.graph import Graph
from partitioner.graph.rewriting import nested_operations, with_inputs, with_signature
from partitioner.plan import Plan
from partitioner.plan.options import PlanKeywords, PlanOptions
from partitioner.plan.refusals import Refusals, Refused, check_pins, pinned_elsewhere
from partitioner.plan.verifier import verify_origin, verify_structure
from partitioner.planning.decoder_shapes import context_of, decoder_shapes
from partitioner.planning.listed_sizes import (
    PerSize,
    Size,
    Sizes,
    at_each_size,
    listed_dims,
    per_size,
    stays_free,
    varies,
)

Hints = Mapping[str, Sequence[int]]
Ask = Callable[[Driver, Graph, PrepareOptions], Refused]


class DriverAnswers:
    """Asks each driver about each graph only once, since the answer may take a compilation."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[Driver, Graph, Refused]] = {}

    def __call__(self, driver: Driver, graph: Graph, options: PrepareOptions) -> Refused:
        key = (id(driver), id(graph), options)
        if key not in self._known:
            with entered(driver):
                # Holding the two keeps their ids from being used again.
                self._known[key] = driver, graph, driver.refusals(graph, options)
        return self._known[key][2]


@dataclass(frozen=True, eq=False)
class PlanningContext:
    """To plan again under some change, `replace` a field."""

    # As it was loaded, and as specialised for the input shapes.
    model: Graph
    graph: Graph
    system: System
    options: PlanOptions
    limits: ModelLimits = DEFAULT_LIMITS
    # Devices that refuse everything, as after failing to prepare.
    excluded: Collection[str] = ()
    # Of a stored plan: its device for each operation, in bodies too.
    stored_placement: Mapping[str, str] = field(default_factory=dict, repr=False)
    # By operation, once a vendor's compiler has priced one plan whole.
    compiled_cycles: Mapping[str, int] = field(default_factory=dict, repr=False)
    # By device: what it took in the whole model, and then refused in the step that it was given.
    refused_in_steps: Mapping[str, Refused] = field(default_factory=dict, repr=False)
    # The graph before its state tied any operations together, where that is at hand.
    untied: Graph | None = field(default=None, repr=False)
    ask: Ask = field(default_factory=DriverAnswers, repr=False)
    # By a graph's id. It outlives `replace`, so that `ask` is shown the same graphs again.
    _sized: dict[int, tuple[Graph, Mapping[Sizes, Size]]] = field(default_factory=dict, repr=False)
    _refusals: dict[int, Refusals] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        system = with_class_launches(self.system, self.graph, self.options.relaxed)
        object.__setattr__(self, "system", system)

    @classmethod
    def new(
        cls,
        model: Graph,
        system: System,
        shapes: Shapes | None = None,
        hints: Hints | None = None,
        limits: ModelLimits = DEFAULT_LIMITS,
        **options: Unpack[PlanKeywords],
    ) -> PlanningContext:
        _check_loaded(model, system)
        checked, model = PlanOptions(**options), with_inputs(model, shapes or ())
        if checked.context or (model.context_limit and not shapes):
            checked = replace(checked, context=context_of(model, checked.context))
            return cls._for_decoder(model, system, shapes or {}, hints or {}, limits, checked)
        return cls._at(model, system, shapes, hints, limits, checked)

    @classmethod
    def _at(
        cls,
        model: Graph,
        system: System,
        shapes: Shapes | None,
        hints: Hints | None,
        limits: ModelLimits,
        options: PlanOptions,
    ) -> PlanningContext:
        graph = specialise(model, shapes, hints, limits)
        pairs = state_pairs(graph, options.state)
        return cls(model, with_state(graph, pairs, pairs), system, options, limits, untied=graph)

    @classmethod
    def _for_decoder(
        cls,
        model: Graph,
        system: System,
        shapes: Shapes,
        hints: Hints,
        limits: ModelLimits,
        options: PlanOptions,
    ) -> PlanningContext:
        """Sizes are fixed only if that lets some device take more. The caller's own come first."""
        layout = format_of(model).decoder_layout(model, limits)
        if options.state is not None:
            raise InvalidInput("a language model's state is its cache, so `state` cannot be given")
        stated = replace(options, state=cache_pairs(model))

        def planned(static: bool) -> PlanningContext:
            own = decoder_shapes(layout, options.context or 0, shapes.get(layout.tokens), static)
            at = cls._at(
                model, system, {**own.shapes, **shapes}, {**own.hints, **hints}, limits, stated
            )
            return replace(at, options=options)

        free = planned(static=False)
        if not any(free.answer(driver, free.graph) for driver in system.drivers):
            return free
        fixed = planned(static=True)
        return fixed if fixed.static_devices else free

    @classmethod
    def reopen(
        cls, plan: Plan, model: Graph, system: System, limits: ModelLimits = DEFAULT_LIMITS
    ) -> PlanningContext:
        """The context that the plan was made in. Raises InvalidInput unless it is valid there.

        The plan's own folding is replayed, and a built-in system is taken at the plan's revision.
        """
        _check_loaded(model, system)
        model = with_inputs(as_planned(model, plan), plan.model.shapes)
        system = system.at_revision(plan.system.sha256)
        verify_origin(plan, model, system)
        graph = specialise(model, plan.model.shapes, plan.model.hints, limits, _recorded(plan))
        graph = with_state_of(graph, plan.state_links)
        context = cls(model, graph, system, plan.planned_with, limits).holding(plan)
        try:
            verify_structure(plan, graph, context.costs, context.refusals)
        except BrokenPlan as cause:
            raise InvalidInput(
                f"the plan is not valid for this model and system: {cause}"
            ) from cause
        return context

    def holding(self, plan: Plan) -> PlanningContext:
        """What `reopen` would give, from the context that the plan was settled in."""
        return replace(
            self,
            options=plan.planned_with,
            stored_placement=plan.placement,
            compiled_cycles=plan.compiler.cycles if plan.compiler else {},
        )

    def at_shapes(self, shapes: Shapes, hints: Hints | None = None) -> PlanningContext:
        graph = specialise(self.model, shapes, hints, self.limits)
        graph = with_state_of(graph, self.graph.state, checked=False)
        return replace(self, graph=graph, compiled_cycles={}, untied=None)

    def with_state_untied(self, but: Collection[str] = ()) -> PlanningContext | None:
        """With no operations grouped for the sake of other state. None if none are."""
        graph = self.graph
        if not any(graph.producers[link.output].group for link in graph.resident.values()):
            return None
        plain = self.untied or specialise(self.model, graph.input_shapes, graph.hints, self.limits)
        untied = with_state(plain, {link.input: link.output for link in graph.state}, but)
        if untied.state == graph.state:
            return None
        self._sized[id(untied)] = untied, self.sizes
        return replace(self, graph=untied)

    def unconstrained(self) -> PlanningContext:
        """Without what holds at the planned shapes only: measured times, and limits to be met."""
        names = {op.name for op in nested_operations(self.graph)}
        pins = {name: pin for name, pin in self.options.pins.items() if name in names}
        options = replace(self.options, pins=pins, pool_limit=None, deadline_us=None, progress=None)
        system = replace(self.system, measurements=None)
        return PlanningContext(self.model, self.graph, system, options, self.limits, self.excluded)

    @property
    def prepare_options(self) -> PrepareOptions:
        return PrepareOptions(self.options.objective, self.options.relaxed)

    @cached_property
    def costs(self) -> SystemCosts:
        if self.system.measurements:
            check_measurements(self.system.measurements, self.graph, self.options.relaxed)
        folded = {device: answer.folded for device, answer in self.static_devices.items()}
        return SystemCosts(self.system, self.options.relaxed, self.compiled_cycles, folded)

    @cached_property
    def sizes(self) -> Mapping[Sizes, Size]:
        """The graph at each listed size. Empty if its format has fixed the sizes already."""
        graph = self.graph
        if not (listed_dims(graph) and stays_free(graph)):
            return {}
        if id(graph) not in self._sized:
            self._sized[id(graph)] = graph, at_each_size(graph, self.limits)
        return self._sized[id(graph)][1]

    @cached_property
    def static_devices(self) -> Mapping[str, PerSize]:
        """Those that are prepared once for each listed size."""
        found, options = {}, self.prepare_options
        for driver in self.system.drivers if self.sizes else ():
            if dynamic := self.ask(driver, self.graph, options):
                graphs = [size.graph for size in self.sizes.values()]
                sized = [(at, self.ask(driver, at, options)) for at in graphs]
                if answer := per_size(self.graph, dynamic, sized):
                    found[driver.name] = answer
        return found

    def times_prepared(self, device: str, graph: Graph, operations: Sequence[str]) -> int | None:
        """For a step that is prepared at each listed size."""
        if graph is not self.graph or device not in self.static_devices:
            return None
        folds = not self.static_devices[device].folded.isdisjoint(operations)
        return len(self.sizes) if folds or varies(graph, operations) else None

    def weight_copies(self, device: str) -> int:
        shares = getattr(self.system.driver(device), "shares_weights_across_sizes", False)
        return len(self.sizes) if device in self.static_devices and not shares else 1

    def answer(self, driver: Driver, graph: Graph) -> Refused:
        """The driver's own."""
        if graph is self.graph and driver.name in self.static_devices:
            return self.static_devices[driver.name].refused
        return self.ask(driver, graph, self.prepare_options)

    def refusals(self, graph: Graph) -> Refusals:
        """Every rule against every operation, for the context's graph or a body within it."""
        if id(graph) not in self._refusals:
            if graph is self.graph:
                check_pins(graph, self.system, self.options.pins)
            self._refusals[id(graph)] = [self._refused(d, graph) for d in self.system.drivers]
        return self._refusals[id(graph)]

    def _refused(self, driver: Driver, graph: Graph) -> Refused:
        device, measurements = driver.name, self.system.measurements
        without_figures = self.costs.refusals(device, graph)
        refused = {
            name: list(rules)
            for name, rules in self.answer(driver, graph).items()
            if self.stored_placement.get(name) != device
            or not all(rule.spares_stored_plans for rule in rules)
        }
        for name, rules in self.refused_in_steps.get(device, {}).items():
            if name in graph.by_name:
                refused.setdefault(name, list(rules))
        for name, cause in measurements.failed.get(device, {}).items() if measurements else ():
            if name in graph.by_name:
                refused.setdefault(
                    name, [Refusal("driver", f"failed when it was measured: {cause}")]
                )
        added = [*without_figures.items(), *pinned_elsewhere(graph, device, self.options.pins)]
        if device in self.excluded:
            added += [
                (name, Refusal("driver", "was left out of planning")) for name in graph.by_name
            ]
        for name, rule in added:
            refused.setdefault(name, []).append(rule)
        return refused


def as_planned(model: Graph, plan: Plan) -> Graph:
    """At the plan's signature. A model that lacks it is another model, and is refused later."""
    signature = plan.model.signature
    return with_signature(model, signature if signature in model.signatures else None)


def _check_loaded(model: object, system: object) -> None:
    """A path or a name in their place is the commonest slip."""
    if not isinstance(model, Graph):
        raise InvalidInput(f"expected what load_model gives, not {model!r:.60}")
    if not isinstance(system, System):
        raise InvalidInput(f"expected what load_system gives, not {system!r:.60}")


def _recorded(plan: Plan) -> Recorded:
    placed, folded, sized = set(plan.placement), set[str](), set[str]()
    unsized: dict[str, tuple[int, ...] | None] = {}
    for each in plan.with_nested():
        folded.update(each.folded)
        if each.whole_bodies:
            placed.update(each.whole_bodies.operations)
            folded.update(each.whole_bodies.folded)
        slots = each.pool.temporaries
        sized.update(slot.name for slot in slots if not slot.hinted)
        unsized |= dict.fromkeys(each.pool.outside)
        unsized |= {slot.name: tuple(slot.shape) for slot in slots if slot.hinted}
    revision = plan.model.revision or 1
    return Recorded(
        revision, frozenset(placed), frozenset(folded - placed), unsized, frozenset(sized)
    )
