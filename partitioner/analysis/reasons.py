"""`explain`: why each operation is where it is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from partitioner.analysis.alternatives import Alternatives, amount
from partitioner.analysis.enclosing_plans import EnclosingPlans, last_off_the_host, split_on_host
from partitioner.analysis.findings import (
    Alternative,
    Body,
    Explanation,
    HostGroup,
    OperationReason,
    Status,
)
from partitioner.driver import System
from partitioner.errors import InvalidInput, suggest
from partitioner.formats import format_of
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph, Operation
from partitioner.graph.rewriting import nested_graphs, nested_operations
from partitioner.plan import Plan
from partitioner.planning.context import PlanningContext
from partitioner.planning.control_flow.scope import Scope
from partitioner.planning.planner import knowing_step_refusals
from partitioner.planning.solution import Solution, stored_solution
from partitioner.planning.unpinned import without_pins

_LONGEST_CAUSE = 80
_BRIEFLY = {
    "over_limit": "over a limit",
    "costlier": "costs more",
    "equal": "no cheaper",
    "cheaper": "would be cheaper",
    "not_timed": "not timed",
}


def explain(
    model: Graph,
    system: System,
    plan: Plan,
    operations: Collection[str] | None = None,
    *,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> Explanation:
    """Explain the named operations, or all. The summaries cover those that are explained."""
    return explain_in(PlanningContext.reopen(plan, model, system, limits), plan, operations)


def explain_in(
    context: PlanningContext, plan: Plan, operations: Collection[str] | None = None
) -> Explanation:
    return _explained(knowing_step_refusals(context), plan, operations)


def explain_with_movable_pins(context: PlanningContext, plan: Plan) -> Explanation:
    """A pinned operation's alternatives say what would happen if its pin moved."""
    context = knowing_step_refusals(context)
    explanation = _explained(context, plan, None)
    if (free := without_pins(context)) is None:
        return explanation
    held = [
        each.name
        for each in explanation.operations
        if any(rule.rule in ("pin", "body") for a in each.alternatives for rule in a.refusals)
    ]
    freed = {each.name: each.alternatives for each in _explained(free, plan, held).operations}
    operations = [
        each.model_copy(update={"alternatives": freed[each.name]}) if each.name in freed else each
        for each in explanation.operations
    ]
    return explanation.model_copy(update={"operations": operations})


def _explained(
    context: PlanningContext, plan: Plan, operations: Collection[str] | None
) -> Explanation:
    solution = stored_solution(plan, context)
    model, graph, system = context.model, context.graph, context.system
    absent = list(_absent(model, graph))
    if isinstance(operations, str):
        operations = [operations]
    wanted = None if operations is None else dict.fromkeys(operations)
    running = [name for inner in nested_graphs(graph) for name in inner.by_name]
    known = dict.fromkeys([*running, *(each.name for each in absent)])
    for name in wanted or ():
        if name not in known:
            raise InvalidInput(f"the model has no operation {name!r}{suggest(name, known)}")
    explainer = _Explainer(solution, wanted)
    reasons = [*explainer.planned(solution, EnclosingPlans.of(solution, plan), [], None), *absent]
    if wanted is not None:
        by_name = {each.name: each for each in reasons}
        reasons = [by_name[name] for name in wanted]
    return Explanation(
        model=plan.model.name,
        system=system.name,
        host=system.host,
        simulated=plan.system.simulated,
        objective=plan.objective,
        strategy=plan.strategy,
        cost=solution.cost,
        lower_bound=plan.lower_bound,
        improvable=[
            each.name
            for each in reasons
            if any(other.verdict == "cheaper" for other in each.alternatives)
        ],
        on_host=_host_groups(reasons, system.host, wanted is None),
        operations=reasons,
    )


class _Explainer:
    def __init__(self, top: Solution, wanted: Collection[str] | None) -> None:
        self._top, self._wanted = top, wanted
        # By operation: the outermost If or Loop that has nothing else off the host.
        self._split_only_for: dict[str, OperationReason] = {}

    def planned(
        self,
        solution: Solution,
        around: EnclosingPlans,
        within: list[Body],
        whole: OperationReason | None,
    ) -> Iterator[OperationReason]:
        """`whole` is the operation around this body, if that runs whole."""
        scope, problem = solution.scope, solution.scope.problem
        units = [unit for unit in range(problem.unit_count) if self._is_wanted(scope, unit)]
        judged = Alternatives(solution, around).alternatives(units)
        for index, step in enumerate(solution.priced.steps):
            device = problem.devices[step.device].name
            for unit in filter(judged.__contains__, step.units):
                is_split, others = unit in solution.bodies, judged[unit]
                if outer := self._split_only_for.get(problem.members[unit][0]):
                    others = _rejoining(others, outer, problem.devices[problem.host].name)
                status: Status = "inside" if whole else "split" if is_split else "placed"
                for op in map(scope.graph.by_name.__getitem__, problem.members[unit]):
                    sentences = [
                        f"It is in {within[-1].operation!r}, which runs whole." if whole else "",
                        self._about_group(op, scope.graph),
                        self._about_place(device, others, solution) if not is_split else "",
                        self._about_bodies(solution, unit) if op.bodies else "",
                    ]
                    reason = OperationReason(
                        name=op.name,
                        type=op.type,
                        status=status,
                        reason=" ".join(filter(None, sentences)),
                        device=device,
                        step=whole.step if whole else index,
                        within=within,
                        group=op.group.name if op.group else None,
                        time_us=step.compute_us if is_split else problem.time[unit][step.device],
                        alternatives=others,
                    )
                    yield reason
                    if op.bodies:
                        yield from self._in_bodies(solution, around, unit, reason)

    def _is_wanted(self, scope: Scope, unit: int) -> bool:
        if self._wanted is None or scope.operation(unit).bodies:
            return True
        return any(name in self._wanted for name in scope.problem.members[unit])

    def _in_bodies(
        self, solution: Solution, around: EnclosingPlans, unit: int, outer: OperationReason
    ) -> Iterator[OperationReason]:
        scope, problem = solution.scope, solution.scope.problem
        split = solution if unit in solution.bodies else None
        host = problem.devices[problem.host].name
        for name in last_off_the_host(solution, unit):
            self._split_only_for.setdefault(name, outer)
        may_split = split is None and outer.device == host and unit not in scope.obstacles
        if may_split and (split := split_on_host(solution, unit)):
            around = around.after_splitting(solution, split)
        for key, body in scope.graph.by_name[outer.name].bodies.items():
            within = [*outer.within, Body(operation=outer.name, attribute=key)]
            if split is None:
                yield from _bound_to(outer, body, within)
            else:
                inside, whole = around.inside(split, unit, key), outer if may_split else None
                yield from self.planned(split.bodies[unit][key], inside, within, whole)

    def _about_group(self, op: Operation, graph: Graph) -> str:
        if op.group is None:
            return ""
        if not op.in_quantised_group:
            return f"It moves with {op.group}, which shares state or a tensor that cannot cross."
        copy = "It copies a DequantizeLinear that others share. " * (op.name in graph.copies)
        if op.name == op.group.name:
            return "It is quantised, and moves with its DequantizeLinear and QuantizeLinear."
        return f"{copy}It moves with the quantised group of {op.group.name!r}."

    def _about_place(self, device: str, others: Sequence[Alternative], solution: Solution) -> str:
        strategy = self._top.options.strategy
        if not others:
            return f"It is on {device}, the only device."
        if all(other.refusals and other.refusals[0].rule == "pin" for other in others):
            return f"It is pinned to {device}."
        if all(other.verdict == "refused" for other in others):
            rules = (rule for other in others for rule in other.refusals if rule.rule == "compiler")
            said = "".join(f" {rule.subject}." for rule in islice(rules, 1))
            return f"It is on {device}: every other device refuses it.{said}"
        if cheaper := [other for other in others if other.verdict == "cheaper"]:
            best = min(cheaper, key=lambda other: other.change or 0.0)
            saving = amount(best.change or 0.0, solution.options.objective)
            chooser = "The search" if strategy == "search" else f"The {strategy} strategy"
            return (
                f"{chooser} put it on {device}, but moving it to {best.device} would save {saving}."
            )
        outcomes = "; ".join(_in_short(other, solution.options.objective) for other in others)
        opening = "It is" if strategy == "search" else f"The {strategy} strategy put it"
        return f"{opening} on {device}: {outcomes}."

    def _about_bodies(self, solution: Solution, unit: int) -> str:
        scope = solution.scope
        if bodies := solution.bodies.get(unit):
            steps = [
                sum(counts)
                for counts in zip(*(b.usage.steps for b in bodies.values()), strict=True)
            ]
            used = [terms.name for terms, n in zip(scope.problem.devices, steps, strict=True) if n]
            return (
                f"Its bodies have plans of their own, on {', '.join(used)}; the host drives them."
            )
        if unit in scope.obstacles:
            return f"Its bodies are not split: {scope.obstacles[unit]}."
        if self._top.options.strategy != "search":
            return "Only the search strategy splits bodies."
        if unit in scope.nested_bounds:
            return "The search found no split of its bodies that is cheaper within the limits."
        return "Splitting its bodies cannot save what the hops would cost."


def _in_short(other: Alternative, objective: str) -> str:
    if other.verdict == "costlier":
        return f"{other.device} would add {amount(other.change or 0.0, objective)}"
    outcome = {
        "refused": "refuses it",
        "over_limit": "would break a limit",
        "equal": "would cost the same",
        "not_timed": "was not timed",
    }
    return f"{other.device} {outcome[other.verdict]}"


def _rejoining(others: list[Alternative], outer: OperationReason, host: str) -> list[Alternative]:
    """Bodies with nothing off the host are not split, so that move is to run them whole."""
    whole = next(each for each in outer.alternatives if each.device == host)
    whole = whole.model_copy(update={"reason": f"{outer.name!r} would run whole: {whole.reason}"})
    return [whole if each.device == host and not each.refusals else each for each in others]


def _bound_to(outer: OperationReason, body: Graph, within: list[Body]) -> Iterator[OperationReason]:
    reason = (
        f"It is in {outer.name!r}, which runs whole on {outer.device}. "
        f"The alternatives are those of the whole {outer.type}."
    )
    for op in body.operations:
        fields = {"name": op.name, "type": op.type, "reason": reason, "within": within}
        yield outer.model_copy(update={**fields, "status": "inside", "time_us": None})
        for key, inner in op.bodies.items():
            yield from _bound_to(outer, inner, [*within, Body(operation=op.name, attribute=key)])


def _absent(model: Graph, graph: Graph) -> Iterator[OperationReason]:
    """The model's operations that do not run."""
    loaded = {op.name: op for op in nested_operations(model)}
    types = {name: op.type for name, op in loaded.items()}
    graphs = list(nested_graphs(graph))
    fates: dict[str, tuple[Status, str]] = {}
    for name in [*types, *(name for inner in nested_graphs(model) for name in inner.folded)]:
        fates[name] = "dropped", "It is in a body that never runs at these shapes."
    for inner in graphs:
        fates |= dict.fromkeys(
            inner.dropped, ("dropped", "No output needs it, so it does not run.")
        )
        for name in inner.folded:
            if name in loaded and format_of(model).control_flow(loaded[name]) == "branch":
                fates[name] = "folded", "Its condition is known, so a branch took its place."
            else:
                fates[name] = "folded", "What is needed of it was worked out ahead of time."
    running = {name for inner in graphs for name in inner.by_name}
    for name, (status, reason) in fates.items():
        if name not in running:
            yield OperationReason(name=name, type=types.get(name, ""), status=status, reason=reason)


def _host_groups(reasons: Iterable[OperationReason], host: str, of_all: bool) -> list[HostGroup]:
    """Counts a quantised group once, and an If or a Loop by what is in it where that is judged."""
    on_host = [each for each in reasons if each.device == host and each.time_us is not None]
    opened = {each.within[-1].operation for each in on_host if each.within}
    groups: dict[tuple[str, tuple[tuple[str, str], ...]], list[OperationReason]] = {}
    for each in on_host:
        is_member = of_all and each.group not in (None, each.name)
        if each.status != "split" and each.name not in opened and not is_member:
            causes = tuple((other.device, _cause(other)) for other in each.alternatives)
            groups.setdefault((each.type, causes), []).append(each)
    records = [
        HostGroup(
            type=kind,
            reasons=dict(causes),
            count=len(members),
            time_us=sum(each.time_us or 0.0 for each in members),
            operations=[each.name for each in members],
        )
        for (kind, causes), members in groups.items()
    ]
    return sorted(records, key=lambda group: -group.time_us)


def _cause(other: Alternative) -> str:
    """Without names or sizes, so that operations which stayed for one cause have the same words."""
    if not other.refusals:
        return _BRIEFLY[other.verdict]
    first = other.refusals[0]
    is_brief = "'" not in first.reason and len(first.reason) <= _LONGEST_CAUSE
    return {
        "type": f"no {first.subject}",
        "dtypes": f"no {first.subject}",
        "class": f"no {first.subject} class",
        "pin": "pinned",
        "driver": first.reason if is_brief else "its driver refuses",
        "compiler": first.subject,
        "body": "refuses a body",
        "constant_inputs": f"needs constant input {first.subject}",
        "attributes": f"attribute {first.subject}",
        "static_shapes": "needs static shapes",
        "min_rank": "rank too low or unknown",
        "max_rank": "rank too high or unknown",
        "max_dim": "a dimension too large",
        "max_tensor_bytes": "a tensor too large",
        "spatial_dims": "wrong spatial rank",
        "quantised_dtypes": "not when quantised",
        "inputs": f"unfit input {first.subject}",
        "outputs": f"unfit output {first.subject}",
    }.get(first.rule, first.rule)
