"""What `explain`, `advise` and `compare` return. Every figure is the cost model's estimate."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field

from partitioner.plan import Estimate, Record

FORMAT_VERSION = 1

Verdict = Literal["refused", "over_limit", "costlier", "equal", "cheaper", "not_timed"]
Status = Literal["placed", "split", "inside", "folded", "dropped"]
ChangeKind = Literal[
    "operator", "dtype", "constraint", "together", "shapes", "fp16", "memory", "capacity", "steps",
    "link", "launch", "pins", "pool",
]  # fmt: skip


class Document(Record):
    format_version: int = FORMAT_VERSION

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class Rule(Record):
    rule: str = Field(
        description="`type`, `pin`, `class`, `driver`, `compiler`, `body`, or a constraint."
    )
    reason: str
    subject: str = Field(default="", description="What would have to be allowed, such as a dtype.")
    operation: str = Field(description="The one refused: in a group it may be another member.")


class Alternative(Record):
    """What would happen if this operation alone, or its quantised group, went to a device."""

    device: str
    verdict: Verdict
    reason: str
    refusals: list[Rule] = []
    change: float | None = Field(
        default=None,
        description="In the objective's cost; above 0 is worse. In a body: for one run of it.",
    )
    compute: float | None = Field(default=None, description="The change in compute: µs, or energy.")
    hop: float | None = Field(default=None, description="The change in launches and transfers.")


class Body(Record):
    operation: str
    attribute: str


class OperationReason(Record):
    name: str
    type: str = Field(description="Empty for what was removed as the model was read.")
    status: Status = Field(
        description="`split` has nested plans; `inside` is in a body that runs whole."
    )
    reason: str
    device: str | None = None
    step: int | None = Field(default=None, description="In the innermost plan that holds it.")
    within: list[Body] = Field(default=[], description="The bodies around it, outermost first.")
    group: str | None = Field(
        default=None, description="The operation that names its quantised group."
    )
    time_us: float | None = Field(
        default=None, description="Its compute time there, or its group's."
    )
    alternatives: list[Alternative] = []


class HostGroup(Record):
    """Operations of one type that stayed on the host for the same reasons."""

    type: str
    reasons: dict[str, str] = Field(description="By device.")
    count: int
    time_us: float = Field(description="For those in a body: one run of it.")
    operations: list[str]


class Explanation(Document):
    model: str
    system: str
    host: str
    simulated: list[str]
    objective: str
    strategy: str
    cost: float
    lower_bound: float
    improvable: list[str] = Field(description="Operations whose move alone would lower a cost.")
    on_host: list[HostGroup] = Field(description="The dearest first.")
    operations: list[OperationReason]


class UnchangedCost(Record):
    """What a model costs with nothing changed."""

    model: str
    objective: str
    strategy: str
    plan_cost: float
    cost: float = Field(description="The best found without any change. Gains start from this.")
    lower_bound: float


class Gain(Record):
    model: str
    cost: float = Field(description="With the change.")
    gain: float = Field(description="The share of the cost that the change saves.")
    proven_gain: float = Field(description="The share that no plan without the change can save.")
    steps: int


class Suggestion(Record):
    kind: ChangeKind
    device: str | None = None
    subject: str = Field(default="", description="The operator type, the dtype or the rule.")
    change: str
    parts: list[str] = Field(
        default=[], description="Of `together`: the changes, which gain less apart."
    )
    gain: float = Field(description="1 − the geometric mean of cost after ÷ cost before.")
    models: list[Gain] = Field(description="In the order of the advice's `models`.")


class Advice(Document):
    system: str
    simulated: list[str]
    models: list[UnchangedCost]
    suggestions: list[Suggestion] = Field(description="The largest gain first. Gains do not add.")
    tried: int
    untried: int = Field(description="Changes of little promise, which more effort would try.")


class ComparisonRow(Record):
    system: str
    strategy: str
    feasible: bool
    reason: str | None = Field(default=None, description="Why it is infeasible.")
    cost: float | None = None
    estimate: Estimate | None = None
    steps: int | None = None
    operations: dict[str, int] = Field(default={}, description="How many each device runs.")
    lower_bound: float | None = Field(default=None, description="Given for the search.")
    relative: float | None = Field(
        default=None, description="Its cost ÷ the least of all the rows."
    )


class FrontierPoint(Record):
    """Planning with this objective and deadline gives this plan."""

    system: str
    latency_us: float
    energy: float
    steps: int
    objective: str
    deadline_us: float | None = None


class Comparison(Document):
    model: str
    objective: str
    simulated: dict[str, list[str]] = Field(description="Devices with stated speeds, by system.")
    rows: list[ComparisonRow]
    frontier: list[FrontierPoint] = Field(
        description="For each system, fastest first: plans that no other found beats on both."
    )
    assumptions: list[str] = []
