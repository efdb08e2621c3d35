"""The plan, as users see and store it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from partitioner.documents import DocumentSource, load_document, only_version
from partitioner.graph import Dim, StateLink
from partitioner.graph.ranges import as_varying
from partitioner.plan.options import OBJECTIVES, PlanOptions

FORMAT_VERSION = 1


class Record(BaseModel):
    # Other fields are passed over, so that a plan opens with the `id` that a service gave it.
    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)


class ModelRecord(Record):
    name: str
    sha256: str
    shapes: dict[str, list[Dim] | None] = Field(
        description="Each input's shape, as planned. `160..640` is a range, `160/320` a list."
    )
    hints: dict[str, list[int]] = Field(
        default={}, description="The user's guesses at unknown shapes."
    )
    revision: int | None = Field(
        default=None, description="Of the rules by which shapes were inferred; 1 if absent."
    )
    signature: str | None = Field(
        default=None, description="The entry point, of a file that has several."
    )

    @property
    def has_unbound_dims(self) -> bool:
        dims = (dim for shape in self.shapes.values() for dim in shape or ())
        return any(not isinstance(dim, int) and not as_varying(dim) for dim in dims)


class SpeedRecord(Record):
    device: str
    performance_class: str
    basis: str = Field(description="`stated`, or `fitted` to measured times.")
    source: str
    error: float | None = Field(
        default=None, description="A fit's median leave-one-out error, as a share."
    )


class Unlike(Record):
    device: str
    type: str
    reason: str = Field(description="`type` if the fit saw none; `size` if it saw none so large.")
    operations: int
    time_us: float


class Uncertainty(Record):
    error: float | None = Field(
        default=None,
        description="The fits' median leave-one-out errors, weighted by the time that each gives. "
        "Absent if a fit had too few rows to tell.",
    )
    fitted_share: float = Field(description="Of the steps' time, how much comes from those fits.")
    unlike: list[Unlike] = Field(
        default=[], description="Operations for which `error` does not speak, the slowest first."
    )


class SystemRecord(Record):
    name: str
    sha256: str
    host: str = ""
    simulated: list[str] = Field(
        default=[], description="Devices whose speeds are stated, not real."
    )
    speeds: list[SpeedRecord] | None = Field(
        default=None, description="What the absolute speeds that it uses rest on."
    )


class MemoryRecord(Record):
    needed_bytes: int
    limit_bytes: int | None = None


class DeviceMemory(Record):
    constant_bytes: int = Field(description="With a copy for each listed size, if it needs those.")
    state_bytes: int = Field(description="For one session.")
    activation_bytes: int = Field(description="Of its largest step.")
    total_bytes: int
    memory_bytes: int | None = Field(default=None, description="Its limit on the constants.")
    capacity_bytes: int | None = Field(default=None, description="Its limit on the total.")


class TogetherRecord(Record):
    sha256: str = Field(description="Of all the plans. Those that have it share equal weights.")
    models: list[str]
    index: int = Field(description="This plan's place among them.")
    weight: float | None = Field(default=None, description="Of this plan's cost in the sum.")
    rate: float | None = Field(default=None, description="Its requests a second, for `throughput`.")
    cost: float = Field(description="The weighted sum of costs, or the largest of `busy_us`.")
    lower_bound: float = Field(description="Proven: no plans that fit together cost less.")
    gap: float
    busy_us: dict[str, float] | None = Field(
        default=None, description="Under `throughput`: each device's work in a second."
    )
    memory: dict[str, DeviceMemory] = Field(description="What each device holds for them all.")
    shared_bytes: int = Field(description="What counting equal weights once saves.")
    warnings: list[str] | None = Field(default=None, description="Those that are about them all.")


class CompilerRecord(Record):
    name: str = Field(description="With its version.")
    device: str
    clock_hz: float
    cycles: dict[str, int] = Field(description="By operation, from compiling this very plan.")
    memory: dict[str, MemoryRecord] = Field(
        description="What the deployable file needs: `sram`, `flash`, and `dram` if it is used."
    )
    plans_priced: int = Field(description="How many plans it priced whole.")
    bound_covers: str = Field(description="What `lower_bound` and `gap` hold for.")


class OptionsRecord(Record):
    relaxed: bool = False
    pins: dict[str, str] = {}
    effort: float = 1.0
    pool_limit: int | None = None
    deadline_us: float | None = None
    state: dict[str, str] | None = None
    context: int | None = None


class CostsRecord(Record):
    sha256: str = Field(description="Of the cost file's content.")
    measured: list[str] = Field(description="Devices whose times were measured, not estimated.")
    imported: list[str] | None = Field(
        default=None, description="Devices whose times were imported, not measured by hetplan."
    )
    timed_us: float | None = Field(
        default=None, description="What this very plan took when it was timed whole."
    )


class StateRecord(Record):
    input: str
    output: str
    device: str = Field(description="That keeps it between runs.")
    resident: bool = Field(
        description="If not, its readers and its writer may be apart, and it crosses at each run."
    )
    in_place: bool = Field(description="If not, it has two buffers.")
    bytes: int = Field(description="For one session, at its largest.")


class GenerationRecord(Record):
    context: int = Field(description="The most tokens, the prompt's included.")
    prompt_tokens: int = Field(description="Of the prompt that `first_token_us` is for.")
    first_token_us: float
    tokens_per_second: float


class StepEstimate(Record):
    time_us: float = 0.0
    launch_us: float = 0.0
    transfer_us: float = 0.0
    compute_us: float = 0.0
    energy: float = 0.0
    start_us: float = Field(default=0.0, description="When it starts if devices work side by side.")


class PlanStep(Record):
    index: int
    device: str
    operations: list[str]
    depends_on: list[int]
    model_inputs: list[str]
    temps_as_inputs: list[str]
    outputs_as_inputs: list[str]
    model_outputs: list[str]
    temps_as_outputs: list[str]
    estimate: StepEstimate = StepEstimate()
    peak_bytes: int = Field(
        default=0, description="The most bytes of activations live at once inside it."
    )
    sizes: int | None = Field(
        default=None, description="For how many listed sizes a static device prepares it."
    )
    bodies: dict[str, Plan] | None = Field(
        default=None, description="Nested plans of an If or Loop."
    )

    @property
    def inputs(self) -> list[str]:
        """The sub-model's inputs, by position."""
        return self.model_inputs + self.temps_as_inputs + self.outputs_as_inputs

    @property
    def outputs(self) -> list[str]:
        return self.model_outputs + self.temps_as_outputs


class Temporary(Record):
    name: str
    dtype: str
    shape: list[int]
    offset: int
    size: int
    first_step: int
    last_step: int
    hinted: bool = Field(
        default=False, description="Its shape follows from a hint, and may be wrong."
    )


class Pool(Record):
    size: int
    alignment: int
    lower_bound: int
    size_without_reuse: int = 0
    temporaries: list[Temporary]
    outside: list[str] = Field(default=[], description="Crossing temporaries of unknown size.")


class Estimate(Record):
    latency_us: float
    makespan_us: float
    period_us: float
    energy: float


class Baseline(Record):
    """What one of today's placement rules would cost."""

    feasible: bool
    reason: str | None = Field(default=None, description="Why it is infeasible.")
    cost: float | None = Field(default=None, description="In the objective's unit.")
    steps: int | None = None
    estimate: Estimate | None = None


class WholeBodies(Record):
    """What is in the bodies that have no plan of their own, so that folding can be replayed."""

    operations: list[str]
    folded: list[str]


class Plan(Record):
    format_version: Annotated[int, only_version(FORMAT_VERSION)] = FORMAT_VERSION
    kind: Literal["empty", "simple", "compound"]
    objective: Literal["latency", "makespan", "throughput", "energy"]
    strategy: Literal["search", "nnapi", "priority", "host"]
    model: ModelRecord
    system: SystemRecord
    options: OptionsRecord = OptionsRecord()
    costs: CostsRecord | None = Field(
        default=None, description="Present if the estimates rest on measured costs."
    )
    compiler: CompilerRecord | None = Field(
        default=None, description="Present if a vendor's compiler priced the plan whole."
    )
    uncertainty: Uncertainty | None = Field(
        default=None, description="Present if the estimates rest on fitted speeds."
    )
    state: list[StateRecord] | None = Field(
        default=None, description="The outputs that a session feeds to its next run."
    )
    generation: GenerationRecord | None = Field(
        default=None, description="Estimates for a language model that was planned as one."
    )
    memory: dict[str, DeviceMemory] | None = Field(
        default=None, description="What each device in use holds, nested plans included."
    )
    together: TogetherRecord | None = Field(
        default=None, description="Present if it was planned together with other models."
    )
    steps: list[PlanStep]
    pool: Pool
    estimate: Estimate
    lower_bound: float = Field(description="Proven: no valid plan costs less.")
    gap: float = Field(
        default=0.0, description="(cost − lower_bound) / cost: the most left to gain."
    )
    baselines: dict[str, Baseline] = {}
    folded: list[str] = Field(default=[], description="Operations computed ahead of time.")
    dropped: list[str] = Field(default=[], description="Operations that no output needs.")
    copies: list[str] = Field(
        default=[], description="Copies of shared DequantizeLinear operations."
    )
    whole_bodies: WholeBodies | None = None
    assumptions: list[str] = []
    warnings: list[str] | None = Field(
        default=None,
        description="Likely slips in the system file or the shapes, such as a `memory_bytes` "
        "that the total exceeds.",
    )
    runnable: bool = True
    not_runnable_reason: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_one_plan(cls, given: Any) -> Any:
        if isinstance(given, dict) and "plans" in given and "steps" not in given:
            raise ValueError("it holds the plans of several models; read it with load_plans")
        return given

    @property
    def cost(self) -> float:
        """The estimate that the objective minimises."""
        figure: float = getattr(self.estimate, OBJECTIVES[self.objective])
        return figure

    @property
    def planned_with(self) -> PlanOptions:
        return PlanOptions(self.strategy, self.objective, **dict(self.options))

    @property
    def state_links(self) -> list[StateLink]:
        return [StateLink(s.input, s.output, s.resident, s.in_place) for s in self.state or ()]

    @property
    def placement(self) -> dict[str, str]:
        """Each operation's device, those of nested plans included."""
        steps = (step for each in self.with_nested() for step in each.steps)
        return {name: step.device for step in steps for name in step.operations}

    def with_nested(self) -> Iterator[Plan]:
        """The plan, and all the plans within it."""
        yield self
        for step in self.steps:
            for body in (step.bodies or {}).values():
                yield from body.with_nested()

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    def to_json(self, indent: int | None = None) -> str:
        return self.model_dump_json(indent=indent, exclude_none=True)


class _Plans(Record):
    plans: list[Plan] | None = Field(default=None, min_length=1)


def load_plans(source: DocumentSource) -> list[Plan]:
    """Those of a file of several, `{"plans": […]}`, or the one of a plan file."""
    return load_document(_Plans, source, "plan").plans or [load_plan(source)]


def load_plan(source: DocumentSource) -> Plan:
    """Take a plan file's path or bytes, or the parsed document."""
    return load_document(Plan, source, "plan")
