"""`advise`: what to change, ranked by the gain that planning again finds."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from partitioner.analysis.candidates import other_changes, support_changes
from partitioner.analysis.changes import Change, Waiver
from partitioner.analysis.findings import Advice, Suggestion
from partitioner.analysis.what_if import WhatIf
from partitioner.collector import collecting_rarely
from partitioner.driver import System
from partitioner.errors import InvalidInput
from partitioner.formats.limits import DEFAULT_LIMITS, ModelLimits
from partitioner.graph import Graph, format_shape
from partitioner.graph.rewriting import Names
from partitioner.plan import Plan
from partitioner.plan.options import PlanOptions, Progress
from partitioner.planning.context import PlanningContext
from partitioner.planning.planner import knowing_step_refusals
from partitioner.planning.solution import stored_solution

# Every change gets a short search, and the best few a full one.
_SCREENING_EFFORT = 0.04
_FINAL_EFFORT = 0.5
_FINALISTS = 4
# From so many changes to one device's rules, it pays to try the less promising all at once.
_POOLED_FROM = 6
# How many changes are screened: at most this many, and fewer for large models.
_MOST_SCREENED, _LEAST_SCREENED, _UNITS_SCREENED = 48, 12, 50_000
_LEAST_GAIN = 0.001
# Changes are listed together only if that gains this many times the sum of their own gains.
_SYNERGY = 1.25
# A bundle of more than a few parts is cut down to those that keep most of its gain.
_FEW_PARTS, _MOST_OF_A_GAIN = 4, 0.9
_PARTS_NAMED = 6


def advise(
    model: Graph | Sequence[Graph],
    system: System,
    plan: Plan | Sequence[Plan],
    *,
    effort: float = 1.0,
    progress: Progress | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> Advice:
    """Given several models, each with its plan, the ranking is across them."""
    models = [model] if isinstance(model, Graph) else list(model)
    plans = [plan] if isinstance(plan, Plan) else list(plan)
    if not models or len(models) != len(plans):
        raise InvalidInput(
            f"advice needs a plan for each model: got {len(models)} models and {len(plans)} plans"
        )
    PlanOptions(effort=effort)
    pairs = zip(models, plans, strict=True)
    contexts = [PlanningContext.reopen(its_plan, each, system, limits) for each, its_plan in pairs]
    return advise_in(contexts, plans, effort, progress)


@collecting_rarely()
def advise_in(
    contexts: Sequence[PlanningContext],
    plans: Sequence[Plan],
    effort: float,
    progress: Progress | None,
) -> Advice:
    names = Names()
    what_ifs = [
        WhatIf(
            names.claim(context.model.name),
            stored_solution(plan, knowing_step_refusals(context)),
            plan,
        )
        for context, plan in zip(contexts, plans, strict=True)
    ]
    system = contexts[0].system
    if len({its_plan.system.sha256 for its_plan in plans}) > 1:
        raise InvalidInput(
            f"the plans were made for different revisions of {system.name!r}; plan them again"
        )
    adviser = _Adviser(what_ifs, system, effort, progress)
    tried, untried = adviser.try_changes()
    return Advice(
        system=system.name,
        simulated=system.simulated,
        models=[each.unchanged_cost() for each in what_ifs],
        suggestions=[adviser.suggestion(change) for change in adviser.ranking(tried)],
        tried=len(tried),
        untried=untried,
    )


class _Adviser:
    def __init__(
        self, what_ifs: Sequence[WhatIf], system: System, effort: float, progress: Progress | None
    ) -> None:
        self._what_ifs, self._system, self._effort = what_ifs, system, effort
        self._progress, self._done = progress, 0.0
        for each in what_ifs:
            each.heartbeat = progress and (lambda _: self._reach(self._done))

    def try_changes(self) -> tuple[list[Change], int]:
        """The changes that were tried, and how many were not."""
        short, full = self._effort * _SCREENING_EFFORT, self._effort * _FINAL_EFFORT
        for index, each in enumerate(self._what_ifs):
            if each.searched_with < full:
                each.improve_unchanged([each.given], full)
            self._reach(0.1 * (index + 1) / len(self._what_ifs))
        chosen, untried = self._candidates()
        useless = {
            c for name in self._system.device_names for c in self._useless(chosen, name, short)
        }
        tried: dict[Change, None] = dict.fromkeys(c for c in chosen if c in useless)
        # Parts come before the bundles that start from their plans.
        chosen = sorted((c for c in chosen if c not in useless), key=lambda c: len(c.waivers))
        for index, change in enumerate(chosen):
            self._attempt(change, short)
            change = self._trimmed(change, short) if change.kind == "together" else change
            tried[change] = None
            self._reach(0.1 + 0.6 * (index + 1) / len(chosen))
        finalists = self.ranking(list(tried))[:_FINALISTS]
        for index, change in enumerate(finalists):
            self._attempt(change, full)
            self._reach(0.7 + 0.25 * (index + 1) / len(finalists))
        for each in self._what_ifs:
            gaining = [each.results[change] for change in tried if each.gain(change).gain]
            each.improve_unchanged([each.unchanged, *gaining], short)
        self._reach(1.0)
        return list(tried), untried

    def ranking(self, tried: Sequence[Change]) -> list[Change]:
        gains = {change: self._gain(change) for change in tried}

        def stands_out(change: Change) -> bool:
            parts = [c for c in tried if c.device == change.device and c.waivers < change.waivers]
            singles = sum(gains[part] for part in parts if len(part.waivers) == 1)
            bundles = [gains[part] for part in parts if len(part.waivers) > 1]
            return gains[change] > _SYNERGY * max([singles, *bundles])

        useful = [change for change in tried if gains[change] >= _LEAST_GAIN and stands_out(change)]
        return sorted(useful, key=lambda change: -gains[change])

    def suggestion(self, change: Change) -> Suggestion:
        waivers = sorted(change.waivers, key=lambda waiver: (waiver.kind != "operator", waiver))
        single = waivers[0] if len(waivers) == 1 else Waiver("")
        return Suggestion(
            kind=change.kind,
            device=change.device,
            subject=single.rule if single.kind == "constraint" else single.subject,
            change=self._in_words(change, waivers),
            parts=[str(waiver) for waiver in waivers] if len(waivers) > 1 else [],
            gain=self._gain(change),
            models=[each.gain(change) for each in self._what_ifs],
        )

    def _reach(self, share: float) -> None:
        self._done = share
        if self._progress:
            self._progress(share)

    def _attempt(self, change: Change, effort: float) -> None:
        for each in self._what_ifs:
            each.attempt(change, effort)

    def _gain(self, change: Change) -> float:
        left = [1 - each.gain(change).gain for each in self._what_ifs]
        gain: float = 1 - math.prod(share ** (1 / len(left)) for share in left)
        return gain

    def _candidates(self) -> tuple[list[Change], int]:
        """Those to try, a device's waivers from the most promising down, and how many are left."""
        others: dict[Change, None] = {}
        stakes: dict[Change, float] = {}
        everything: dict[str, frozenset[Waiver]] = {}
        for each in self._what_ifs:
            others |= dict.fromkeys(other_changes(each.unchanged, self._system))
            for change, stake in support_changes(each.unchanged).items():
                if change.device is not None:
                    everything[change.device] = change.waivers.union(
                        everything.get(change.device, ())
                    )
                if stake < math.inf:
                    stakes[change] = stakes.get(change, 0.0) + stake
        size = sum(each.size for each in self._what_ifs) / len(self._what_ifs)
        count = min(max(_UNITS_SCREENED / (size + 1), _LEAST_SCREENED), _MOST_SCREENED)
        ranked = sorted(stakes, key=lambda change: -stakes[change])
        chosen = ranked[: math.ceil(count * self._effort)]
        whole = [Change.waiving(device, waivers) for device, waivers in everything.items()]
        changes = dict.fromkeys([*others, *whole, *chosen])
        return list(changes), len(set(ranked) - set(changes))

    def _useless(self, chosen: Sequence[Change], device: str, effort: float) -> list[Change]:
        """Group testing: the most from the end that gain nothing together, and so none alone."""
        own = [change for change in chosen if change.waivers and change.device == device]
        if len(own) < _POOLED_FROM or not all(each.is_additive for each in self._what_ifs):
            return []

        def gain_nothing(start: int) -> bool:
            pooled = Change.waiving(device, frozenset().union(*(c.waivers for c in own[start:])))
            return self._screened_gain(pooled, effort) < _LEAST_GAIN

        return own[bisect_left(range(len(own)), True, key=gain_nothing) :]

    def _screened_gain(self, change: Change, effort: float) -> float:
        if not any(change in each.results for each in self._what_ifs):
            self._attempt(change, effort)
        return self._gain(change)

    def _trimmed(self, change: Change, effort: float) -> Change:
        """The bundle without the rules that the new plans leave unused, or that matter little."""
        used: dict[Waiver, float] = defaultdict(float)
        for each in self._what_ifs:
            for waiver, share in each.waivers_used(change).items():
                used[waiver] += share
        device, wanted = change.device, _MOST_OF_A_GAIN * self._gain(change)
        if not used or device is None or wanted < _LEAST_GAIN:
            return change

        def suffices(waivers: Sequence[Waiver]) -> bool:
            return self._screened_gain(Change.waiving(device, frozenset(waivers)), effort) >= wanted

        kept = sorted(used, key=lambda waiver: (-used[waiver], waiver))
        if len(kept) > _FEW_PARTS:
            counts = range(1, len(kept))
            kept = kept[: 1 + bisect_left(counts, True, key=lambda count: suffices(kept[:count]))]
        if len(change.waivers) > _FEW_PARTS and len(kept) <= 2 * _FEW_PARTS:
            for waiver in reversed(kept[:-1]):
                if suffices(rest := [other for other in kept if other != waiver]):
                    kept = rest
        return Change.waiving(device, frozenset(kept)) if suffices(kept) else change

    def _in_words(self, change: Change, waivers: Sequence[Waiver]) -> str:
        device = change.device
        if waivers:
            *first, last = map(str, waivers)
            if len(first) > _PARTS_NAMED:
                first, last = first[:_PARTS_NAMED], f"{len(waivers) - _PARTS_NAMED} more"
            listed = f"{', '.join(first)} and {last}" if first else last
            return f"Support {listed} on {device}{', together' if first else ''}"
        gaining = [each for each in self._what_ifs if each.gain(change).gain]
        if change.kind == "shapes":
            shapes = gaining[0].fixed_shapes() if len(gaining) == 1 else {}
            listed = ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items())
            return f"Fix the input shapes{f', here as {listed}' if listed else ''}"
        if device is None:
            return {
                "fp16": "Allow float16 (relaxed)",
                "pins": "Remove the pins",
                "pool": "Lift the pool limit",
            }[change.kind]
        index, now = self._system.device_names.index(device), self._system.performance(device)
        usages = [each.results[change].usage for each in gaining]
        if change.kind == "memory":
            needed = max(usage.held[index].constant_bytes for usage in usages)
            return f"Raise the memory of {device} from {now.memory_bytes:,} to {needed:,} bytes"
        if change.kind == "capacity":
            needed = max(usage.held[index].total_bytes for usage in usages)
            return f"Raise the capacity of {device} from {now.capacity_bytes:,} to {needed:,} bytes"
        if change.kind == "steps":
            needed = max(usage.steps[index] for usage in usages)
            return f"Raise max_steps of {device} from {now.max_steps} to {needed}"
        if change.kind == "link":
            return f"Double the link to {device}, to {change.performance['transfer_gb_s']:g} GB/s"
        return f"Halve the launch time of {device}, to {change.performance['launch_us']:g} µs"
