"""Finds out what a data directory holds, from its files first and its index second."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ... import ModelLimits
from ...errors import HetplanError
from ..messages.describing import model_bytes
from .entries import TABLES, Entry, Place, folders_of, read_entry
from .inferring import infer_model, infer_plan, infer_systems
from .layout import CONTEXT_FILE, MODEL_FILE, PLAN_FILE, DataDirectory


class DirectoryScan:
    """Changes nothing."""

    def __init__(
        self, layout: DataDirectory, indexed: Mapping[Place, Entry], limits: ModelLimits
    ) -> None:
        self._limits = limits
        self.folders: dict[Place, Path] = {
            (table, folder.name): folder for table in TABLES for folder in folders_of(layout, table)
        }
        self.recorded = {
            place: entry for place, folder in self.folders.items() if (entry := read_entry(folder))
        }
        # What each entry's record file should hold. An orphan's too, in case it is put back.
        self.entries = dict(self.recorded)
        # The folders that cannot be served, and why.
        self.orphans: dict[Place, str] = {}
        self._take_from_index(indexed, has_records=layout.format_file.exists())
        inferred_plans = self._check_plans()
        self._check_models()
        for system in infer_systems(inferred_plans):
            self.entries.setdefault(system.place, system)
        self._find_other_orphans()
        self._settle_names()

    @property
    def served(self) -> dict[Place, Entry]:
        return {place: entry for place, entry in self.entries.items() if place not in self.orphans}

    def _take_from_index(self, indexed: Mapping[Place, Entry], has_records: bool) -> None:
        """Directories from before there were record files keep systems and jobs only as rows."""
        better = {place: row for place, row in indexed.items() if self._is_better(row)}
        # An index that turns up with more plans is the later one, so their names win.
        for place in better.keys() & self.recorded.keys():
            better[place] = better[place].model_copy(update={"named": 1})
        listed, present = ({p for p in ps if p[0] == "plans"} for ps in (indexed, self.folders))
        # Plans' ids are random, so they show whose index this is.
        is_foreign = listed and present and listed.isdisjoint(present)
        # Once there are records, a row without one is of something deleted since.
        if not listed.isdisjoint(present & better.keys()) or not (has_records or is_foreign):
            self.entries |= {p: row for p, row in better.items() if p[0] in ("systems", "jobs")}
        self.entries |= {place: row for place, row in better.items() if place in self.folders}

    def _is_better(self, row: Entry) -> bool:
        own = self.recorded.get(row.place)
        return own is None or (own.inferred and own.record != row.record)

    def _check_plans(self) -> list[Path]:
        """Gives those that had to be inferred, the newest first."""
        inferred = []
        for place, folder in self.folders.items():
            if place[0] != "plans":
                continue
            if lost := [name for name in (PLAN_FILE, CONTEXT_FILE) if _is_lost(folder / name)]:
                self.orphans[place] = f"its {lost[0]} is missing or empty"
            elif place not in self.entries:
                try:
                    self.entries[place] = infer_plan(folder)
                    inferred.append(place)
                except HetplanError as error:
                    self.orphans[place] = str(error)
        inferred.sort(key=lambda place: -self.entries[place].added)
        return [self.folders[place] for place in inferred]

    def _check_models(self) -> None:
        names = {plan.record["model_id"]: plan.record["model"] for plan in self._plans()}
        for place, folder in self.folders.items():
            if place[0] != "models":
                continue
            known = self.entries.get(place)
            is_whole = known and model_bytes(folder) >= known.record["size_bytes"]
            if is_whole and not _is_lost(folder / MODEL_FILE):
                continue
            name = known.record["name"] if known else names.get(folder.name, "model")
            try:
                self.entries[place] = infer_model(folder, name, self._limits)
            except HetplanError as error:
                self.orphans[place] = str(error)

    def _find_other_orphans(self) -> None:
        for place in self.folders.keys() - self.entries.keys():
            self.orphans.setdefault(place, "its record is missing or damaged")
        served = self.served
        for plan in self._plans():
            if ("models", plan.record["model_id"]) not in served:
                self.orphans[plan.place] = f"its model {plan.record['model_id']} is not stored"

    def _settle_names(self) -> None:
        taken = set()
        for plan in sorted(self._plans(), key=lambda plan: -plan.named):
            if (name := plan.record.get("name")) in taken:
                self.entries[plan.place] = plan.renamed(None)
            elif name is not None:
                taken.add(name)

    def _plans(self) -> list[Entry]:
        return [entry for entry in self.served.values() if entry.table == "plans"]


def _is_lost(path: Path) -> bool:
    return not (path.is_file() and path.stat().st_size)
