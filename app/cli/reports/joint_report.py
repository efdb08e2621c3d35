"""Plans that were made together, in a few lines for a person."""

from __future__ import annotations

from collections.abc import Sequence

from partitioner.plan.options import figure_of

from ... import Plan
from ..terminal import counted, format_bytes, format_cost, print_table, say
from .plan_report import print_memory, print_plan

_US_IN_A_SECOND = 1e6


def print_plans(plans: Sequence[Plan]) -> None:
    records = [plan.together for plan in plans if plan.together]
    joint, objective = records[0], plans[0].objective
    for plan in plans:
        own = [each for each in plan.warnings or () if each not in (joint.warnings or ())]
        print_plan(plan.model_copy(update={"warnings": own}))
        say()

    def shown(cost: float) -> str:
        return f"{cost / _US_IN_A_SECOND:.2%}" if joint.busy_us else format_cost(cost, objective)

    what = "load of the busiest device" if joint.busy_us else f"weighted {figure_of(objective)}"
    say(f"{counted(len(plans), 'model')} together: estimated {what} {shown(joint.cost)}", "bold")
    if joint.gap < 1e-9:
        say("Proven optimal under the cost model.")
    else:
        least = shown(joint.lower_bound)
        say(f"No plans that fit together are below {least}: a gap of at most {joint.gap:.2%}.")
    if joint.busy_us and joint.cost > _US_IN_A_SECOND:
        say("These plans cannot keep up with these rates.", "yellow")
    for warning in joint.warnings or ():
        say(f"Check the system file: {warning}", "yellow")
    say()
    print_table(
        ["model", ">rate" if joint.busy_us else ">weight", ">steps", f">{figure_of(objective)}"],
        [
            [p.model.name, f"{r.rate or r.weight:g}", len(p.steps), format_cost(p.cost, objective)]
            for p, r in zip(plans, records, strict=True)
        ],
    )
    say()
    print_memory(joint.memory)
    if joint.busy_us:
        say(f"Load: {', '.join(f'{name} {shown(us)}' for name, us in joint.busy_us.items())}.")
    if joint.shared_bytes:
        say(f"Counting equal weights once saves {format_bytes(joint.shared_bytes)}.")
