"""What finished plans hold and cost together. These sums share nothing with the search's."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from partitioner.plan import DeviceMemory, Plan, TogetherRecord
from partitioner.plan.holdings import Holding, holdings, memory_warnings
from partitioner.planning.context import PlanningContext
from partitioner.planning.together.members import Keys, keyed


class JointPlan(NamedTuple):
    """Each is by model."""

    contexts: Sequence[PlanningContext]
    plans: Sequence[Plan]
    factors: Sequence[float]
    keys: Sequence[Keys]

    @property
    def cost(self) -> float:
        if self.plans[0].objective == "throughput":
            return max(self._busy_us().values(), default=0.0)
        return sum(f * plan.cost for f, plan in zip(self.factors, self.plans, strict=True))

    @property
    def least_cost(self) -> float:
        """From each model's own bound."""
        own = [f * plan.lower_bound for f, plan in zip(self.factors, self.plans, strict=True)]
        return max(own) if self.plans[0].objective == "throughput" else sum(own)

    def why_unfit(self) -> str | None:
        for device, held in self._memory()[0].items():
            for size, what, field, limit in (
                (held.constant_bytes, " of constants", "memory_bytes", held.memory_bytes),
                (held.total_bytes, "", "capacity_bytes", held.capacity_bytes),
            ):
                if limit is not None and size > limit:
                    return f"{device} holds {size} bytes{what}, over its {field} of {limit}"
        # The models take turns in a vendor's arena, but each file needs its own flash.
        files = [p.compiler.memory["flash"] for p in self.plans if p.compiler]
        size, limit = (
            sum(each.needed_bytes for each in files),
            files[0].limit_bytes if files else None,
        )
        if limit is not None and size > limit:
            return f"they need {size} bytes of flash, over the flash_bytes of {limit}"
        return None

    def recorded(self, bound: float) -> list[Plan]:
        """The plans, each with the record of all."""
        (memory, shared_bytes), cost = self._memory(), self.cost
        is_throughput = self.plans[0].objective == "throughput"
        bound = cost if bound >= cost * (1 - 1e-9) else bound
        digest = hashlib.sha256("".join(plan.to_json() for plan in self.plans).encode())
        warnings = memory_warnings(memory, " of all the models") if len(self.plans) > 1 else []
        recorded = []
        for index, (plan, factor) in enumerate(zip(self.plans, self.factors, strict=True)):
            record = TogetherRecord(
                sha256=digest.hexdigest(),
                models=[each.model.name for each in self.plans],
                index=index,
                weight=None if is_throughput else factor,
                rate=factor if is_throughput else None,
                cost=cost,
                lower_bound=bound,
                gap=(cost - bound) / cost if cost else 0.0,
                busy_us=self._busy_us() if is_throughput else None,
                memory=memory,
                shared_bytes=shared_bytes,
                warnings=warnings or None,
            )
            update = {"together": record, "warnings": [*warnings, *(plan.warnings or ())] or None}
            recorded.append(plan.model_copy(update=update))
        return recorded

    def _busy_us(self) -> dict[str, float]:
        busy: dict[str, float] = defaultdict(float)
        for rate, plan in zip(self.factors, self.plans, strict=True):
            for step in plan.steps:
                busy[step.device] += rate * step.estimate.time_us
        return dict(busy)

    def _memory(self) -> tuple[dict[str, DeviceMemory], int]:
        """With the bytes that counting equal constants once has saved."""
        system = self.contexts[0].system
        by_device: dict[str, list[Holding]] = {name: [] for name in system.device_names}
        for context, plan, keys in zip(self.contexts, self.plans, self.keys, strict=True):
            copies = {name: context.weight_copies(name) for name in by_device}
            for device, held in holdings(plan.steps, context.graph, system.host, copies).items():
                by_device[device].append(keyed(held, keys))
        memory = {
            device: Holding.together(each).record(system.performance(device))
            for device, each in by_device.items()
            if each
        }
        apart = sum(held.constant_bytes for each in by_device.values() for held in each)
        return memory, apart - sum(held.constant_bytes for held in memory.values())
