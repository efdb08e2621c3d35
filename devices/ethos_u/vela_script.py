"""Runs Vela's compiler core. It is in a child process, since it aborts on some models."""

from __future__ import annotations

from typing import Any

from ethosu import regor


def compile_model(family: str, content: bytes, system: str, options: str) -> dict[str, Any]:
    compiled = regor.compile(family, content, "TFLITE", system, options=options, verbose=False)
    tables = compiled.opt_database.tables

    def rows(name: str, *columns: str) -> list[list[str]]:
        if name not in tables:
            return []
        positions = [tables[name].header.index(column) for column in columns]
        return [[row[position] for position in positions] for row in tables[name].data]

    operator_of = {source: int(key) for source, key in rows("source", "id", "ext_key")}
    timed = rows("perf", "source_id", "operator", "name", "op_cycles")
    return {
        "model": bytes(compiled.model),
        "total_cycles": compiled.perf_report.totalCycles,
        "passes": [
            (operator_of.get(source, -1), kind, name, int(cycles))
            for source, kind, name, cycles in timed
        ],
    }
