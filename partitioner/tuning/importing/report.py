"""What an import gives: the costs, and what became of every row and every operation."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any

from partitioner.tuning.cost_file import Costs, ImportSource


@dataclass(frozen=True, slots=True)
class UnusedRow:
    name: str
    # None in a file that is not read by lines.
    line: int | None
    us: float
    # Of all the rows' time.
    share: float
    reason: str


@dataclass(frozen=True, slots=True)
class FusedTime:
    """Operations that were timed together. They share the time as their estimates do."""

    rows: list[str]
    operations: list[str]
    us: float


@dataclass(frozen=True)
class ImportedCosts:
    costs: Costs
    device: str
    source: ImportSource
    # The execution provider or delegate that was taken for the device.
    provider: str | None
    # Of all the rows, used or not.
    total_us: float
    # Each operation is in one of these three. The last keep their estimates.
    matched: list[str]
    fused: list[FusedTime]
    untimed: list[str]
    # Rows that name no operation; name one that never runs here; or ran on another provider.
    unmatched: list[UnusedRow]
    folded: list[UnusedRow]
    elsewhere: list[UnusedRow]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("fused", "unmatched", "folded", "elsewhere"):
            document[name] = [asdict(each) for each in document[name]]
        return document | {"costs": self.costs.model_dump(mode="json", exclude_none=True)}
