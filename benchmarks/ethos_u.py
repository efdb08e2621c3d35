"""Our plan beside Vela's own placement, and our estimates beside measured times.

    python -m benchmarks.ethos_u CASES/tflite

A plan's cost is Vela's cycles for the file that is exported, the launches and transfers that the
system states, and the CPU's estimate. Every file is exported, and so read back. Vela's own command
is run too, to check that the `priority` baseline is what that gives.
"""

from __future__ import annotations

import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.ethos_fit import CLOCK_RATIO, timings
from hetplan import export_deployable, load_model, load_system, plan_model

SYSTEMS = ("ethos-u55", "ethos-u65", "ethos-u85")


def cycles_by_command(path: Path, system, folder: Path) -> float | None:
    """None if it fails."""
    options = system.document["devices"][1]["options"]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    command = [sys.executable, "-m", "ethosu.vela", path, "--config=Arm/vela.ini", *flags]
    if subprocess.run([*command, f"--output-dir={folder}"], capture_output=True).returncode:
        return None
    summary = next(folder.glob(f"{path.stem}_summary*"))
    return float(next(csv.DictReader(summary.read_text().splitlines()))["cycles_total"])


def compared(path: Path, system) -> tuple[float, float, str]:
    model = load_model(path)
    ours, own = (plan_model(model, system, strategy=each) for each in ("search", "priority"))
    with tempfile.TemporaryDirectory() as folder:
        for plan in (ours, own):
            export_deployable(model, system, plan, Path(folder, "out.tflite"))
        theirs = cycles_by_command(path, system, Path(folder))
    cycles, on_cpu = sum(own.compiler.cycles.values()), list(own.placement.values()).count("cpu")
    note = ""
    if theirs is None:
        note = "Vela's command fails"
    elif not 0 <= theirs - cycles <= on_cpu + len(own.folded):  # it may count a cycle for each
        note = f"`priority` has {cycles / theirs:.4f}× the cycles of Vela's command"
    return ours.cost, own.cost, note


def main() -> None:
    folder, systems = Path(sys.argv[1]), [load_system(name) for name in SYSTEMS]
    ratios, notes = {name: [] for name in SYSTEMS}, []
    print(f"| ms: ours, Vela's own, ratio | {' | '.join(SYSTEMS)} |")
    for path in sorted(folder.glob("*.tflite")):
        cells = []
        for system in systems:
            ours, own, note = compared(path, system)
            ratios[system.name].append(ours / own)
            notes += [f"{path.stem} on {system.name}: {note}"] if note else []
            cells.append(f"{ours / 1000:.3g}, {own / 1000:.3g}, {ours / own:.2f}")
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    for title, figure in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"| {title} | {' | '.join(f'{figure(each):.2f}' for each in ratios.values())} |")
    print(*notes, sep="\n")
    print(
        "\n| model | board | measured, ms | estimate ÷ measured | Vela's cycles alone ÷ measured |"
    )
    for board, strategy, scale in (
        ("ethos-u55", "priority", 1),
        ("cortex-m85", "host", CLOCK_RATIO),
    ):
        for name, us in timings(folder, board).items():
            plan = plan_model(load_model(folder / name), systems[0], strategy=strategy)
            alone = (
                sum(step.estimate.compute_us for step in plan.steps if step.device == "npu") / us
            )
            row = (
                name,
                board,
                f"{us / 1000:.3f}",
                f"{plan.cost / scale / us:.2f}",
                f"{alone:.2f}" * bool(alone),
            )
            print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
