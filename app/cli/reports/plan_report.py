"""A plan, in a few lines for a person."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from partitioner.plan import CompilerRecord, DeviceMemory, PlanStep, StateRecord, Uncertainty
from partitioner.plan.options import figure_of

from ... import Plan
from ..terminal import counted, format_bytes, format_cost, format_us, print_table, say

if TYPE_CHECKING:
    from ...types import VendorBaseline

_MAX_STEPS_SHOWN = 24
_MAX_ASSUMPTIONS_SHOWN = 5
_MAX_UNLIKE_SHOWN = 5
# Standard error has all those about the system file alone.
_MAX_WARNINGS_SHOWN = 5


def print_plan(plan: Plan, vendor: VendorBaseline | None = None) -> None:
    figure = figure_of(plan.objective)
    say(
        f"{plan.model.name} on {plan.system.name}: {counted(len(plan.steps), 'step')}, "
        f"estimated {figure} {format_cost(plan.cost, plan.objective)} ({plan.strategy})",
        "bold",
    )
    if vendor:
        _print_vendor(plan, vendor)
    if plan.compiler:
        priced = counted(plan.compiler.plans_priced, "plan")
        best = "This is the best" if plan.strategy == "search" else "This is one"
        say(
            f"{best} of {priced} that {plan.compiler.name} priced whole. By sums of each "
            f"operation's cycles, none is below {format_cost(plan.lower_bound, plan.objective)}."
        )
    elif plan.gap < 1e-9:
        say("Proven optimal under the cost model.")
    else:
        say(
            f"No plan is below {format_cost(plan.lower_bound, plan.objective)} under the cost "
            f"model: a gap of at most {plan.gap:.2%}."
        )
    for warning in (plan.warnings or [])[:_MAX_WARNINGS_SHOWN]:
        say(f"Check the system file: {warning}", "yellow")
    if rate := plan.generation:
        say(
            f"At a context of {rate.context:,} tokens, an estimated {rate.tokens_per_second:,.1f} "
            f"tokens a second, and {format_us(rate.first_token_us)} to the first after a prompt "
            f"of {rate.prompt_tokens:,}."
        )
    if plan.steps:
        say()
        _print_steps(plan.steps)
        say()
        _print_devices(plan)
        say()
        if plan.memory:
            print_memory(plan.memory)
            say()
        print_table(["baseline", ">steps", f">{figure}", ""], _baseline_rows(plan))
    say()
    _print_notes(plan)


def _print_vendor(plan: Plan, vendor: VendorBaseline) -> None:
    if vendor.cost is None:
        say(f"{vendor.name} is not known: {vendor.reason}.")
        return
    ratio = f", {vendor.cost / plan.cost:.2f}× this plan" if plan.cost else ""
    say(f"{vendor.name}: estimated {format_cost(vendor.cost, plan.objective)}{ratio}.")
    if not vendor.feasible:
        say(f"It breaks a limit: {vendor.reason}.")
    if vendor.float16:
        say("It computes float32 as float16, which --relaxed allows this plan too.")


def print_compiled(compiled: CompilerRecord) -> None:
    needs = [
        f"{format_bytes(memory.needed_bytes)} of {name if name == 'flash' else name.upper()}"
        + ("" if memory.limit_bytes is None else f" (of {format_bytes(memory.limit_bytes)})")
        for name, memory in compiled.memory.items()
    ]
    say(f"On the board it needs {', '.join(needs)}, besides the runtime's own.")
    say(
        f"The compute time of {compiled.device} is {compiled.name}'s estimate: "
        f"{sum(compiled.cycles.values()):,} cycles at {compiled.clock_hz / 1e6:g} MHz."
    )


def print_memory(memory: Mapping[str, DeviceMemory]) -> None:
    def limit(size: int | None) -> str:
        return "" if size is None else format_bytes(size)

    columns = {
        "memory": list(memory),
        ">constants": [format_bytes(held.constant_bytes) for held in memory.values()],
        ">state": [limit(held.state_bytes or None) for held in memory.values()],
        ">activations": [format_bytes(held.activation_bytes) for held in memory.values()],
        ">total": [format_bytes(held.total_bytes) for held in memory.values()],
        ">memory_bytes": [limit(held.memory_bytes) for held in memory.values()],
        ">capacity_bytes": [limit(held.capacity_bytes) for held in memory.values()],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(shown), [list(row) for row in zip(*shown.values(), strict=True)])


def _times(steps: Sequence[PlanStep]) -> list[str]:
    parts = ("compute_us", "transfer_us", "launch_us", "time_us")
    return [format_us(sum(getattr(step.estimate, part) for step in steps)) for part in parts]


def _print_steps(steps: Sequence[PlanStep]) -> None:
    rows: list[list[object]] = [
        [step.index, step.device, len(step.operations), *_times([step]), _span(step)]
        for step in steps[:_MAX_STEPS_SHOWN]
    ]
    print_table([">step", "device", ">ops", ">compute", ">transfer", ">launch", ">total", ""], rows)
    if len(steps) > _MAX_STEPS_SHOWN:
        say(f"… and {len(steps) - _MAX_STEPS_SHOWN} more; --json lists them all.")


def _span(step: PlanStep) -> str:
    def short(name: str) -> str:
        return name if len(name) <= 24 else "…" + name[-23:]

    first, last = short(step.operations[0]), short(step.operations[-1])
    if step.bodies:
        devices = dict.fromkeys(s.device for body in step.bodies.values() for s in body.steps)
        return f"{first}, its bodies split over {', '.join(devices)}"
    return first if len(step.operations) == 1 else f"{first} → {last}"


def _print_devices(plan: Plan) -> None:
    groups: dict[str, list[PlanStep]] = {}
    for step in plan.steps:
        label = step.device + (" (simulated)" if step.device in plan.system.simulated else "")
        groups.setdefault(label, []).append(step)
    shown = [*groups.items(), *([("all", plan.steps)] if len(groups) > 1 else [])]
    print_table(
        ["device", ">steps", ">ops", ">compute", ">transfer", ">launch", ">total"],
        [
            [label, len(steps), sum(len(step.operations) for step in steps), *_times(steps)]
            for label, steps in shown
        ],
    )


def _baseline_rows(plan: Plan) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, baseline in plan.baselines.items():
        if not baseline.feasible or baseline.cost is None:
            rows.append([name, "", "infeasible", baseline.reason])
        else:
            ratio = f"{baseline.cost / plan.cost:.2f}× this plan" if plan.cost else ""
            rows.append([name, baseline.steps, format_cost(baseline.cost, plan.objective), ratio])
    return rows


def _print_uncertainty(uncertainty: Uncertainty, steps: Sequence[PlanStep]) -> None:
    error = uncertainty.error
    typical = "is unknown" if error is None else f"was typically {error:.0%} on models left out"
    say(f"Fitted speeds give {uncertainty.fitted_share:.0%} of the time. Their error {typical}.")
    if unlike := uncertainty.unlike:
        share = sum(each.time_us for each in unlike) / sum(s.estimate.time_us for s in steps)
        operations = counted(sum(each.operations for each in unlike), "operation")
        kinds = [
            f"{'so large a ' * (each.reason == 'size')}{each.type} on {each.device}"
            for each in unlike[:_MAX_UNLIKE_SHOWN]
        ]
        more = f", and {len(unlike) - len(kinds)} more" if unlike[len(kinds) :] else ""
        say(
            f"It may be larger for {operations}, {share:.0%} of the time, unlike any that the fit "
            f"saw: {', '.join(kinds)}{more}.",
            "yellow",
        )


def _print_state(plan: Plan) -> None:
    homes: dict[str, list[StateRecord]] = {}
    for each in plan.state or ():
        how = "updated in place" if each.in_place else "double-buffered"
        crossing = "" if each.resident else ", and crossing at each run"
        homes.setdefault(f"on {each.device}, {how}{crossing}", []).append(each)
    for home, kept in homes.items():
        size = format_bytes(sum(each.bytes for each in kept))
        say(f"State: {size} a session in {counted(len(kept), 'tensor')} {home}.")
    for device, sizes in {s.device: s.sizes for s in plan.steps if s.sizes}.items():
        say(f"{device} needs static shapes, and is prepared for each of {sizes} sizes.")


def _print_notes(plan: Plan) -> None:
    pool = plan.pool
    outside = f"; {len(pool.outside)} of unknown size live outside it" if pool.outside else ""
    say(
        f"Pool: {format_bytes(pool.size)} (lower bound {format_bytes(pool.lower_bound)}, "
        f"{format_bytes(pool.size_without_reuse)} without reuse) for "
        f"{counted(len(pool.temporaries), 'tensor')}{outside}."
    )
    _print_state(plan)
    if plan.compiler:
        print_compiled(plan.compiler)
    for speed in plan.system.speeds or ():
        error = "" if speed.error is None else f", median error {speed.error:.0%}"
        source = f": {speed.source}" if speed.source else ""
        subject = f"The {speed.performance_class} speed of {speed.device}"
        say(f"{subject} is {speed.basis}{error}{source}.")
    if plan.uncertainty:
        _print_uncertainty(plan.uncertainty, plan.steps)
    changes = {"folded": plan.folded, "dropped as unused": plan.dropped, "copied": plan.copies}
    if any(changes.values()):
        listed = ", ".join(f"{len(names):,} {what}" for what, names in changes.items() if names)
        say(f"Operations: {listed}.")
    for assumption in plan.assumptions[:_MAX_ASSUMPTIONS_SHOWN]:
        say(f"Assumption: {assumption}.")
    if len(plan.assumptions) > _MAX_ASSUMPTIONS_SHOWN:
        say("--json lists the other assumptions.")
    if plan.model.has_unbound_dims:
        say("Some input dimensions are unbound. Fixing them with --shape may open more devices.")
    if not plan.runnable:
        say(f"This plan cannot be run: {plan.not_runnable_reason}.")
    if plan.costs is None:
        say("These figures are the cost model's estimates, not measurements.", "dim")
        return
    if plan.costs.timed_us is not None:
        say(f"Timed whole by tune, this was the fastest plan: {format_us(plan.costs.timed_us)}.")
    if measured := ", ".join(plan.costs.measured):
        say(f"The estimates rest on measured costs, for {measured}.", "dim")
    if imported := ", ".join(plan.costs.imported or ()):
        say(f"The estimates rest on imported times, not measured here, for {imported}.", "dim")
