"""Our plan beside the placement that ONNX Runtime makes by itself with the QNN provider.

    python -m benchmarks.snapdragon [CORPUS] [--system NAME]

Needs the extra `qnn`. ONNX Runtime is given each model's own file, as it is published and with its
inputs' shapes fixed, and says which provider has each node. That placement is then priced under the
same cost model as ours, in the best steps that we can find for it. Every time is an estimate.
"""

from __future__ import annotations

import argparse
import copy
import tempfile
from pathlib import Path

import onnx

from benchmarks.corpus import CORPUS, fetch_model
from benchmarks.detector import detector
from hetplan import Graph, Plan, System, export_deployable, load_model, load_system, plan_model
from partitioner.driver import PrepareOptions
from partitioner.exporting.stock.provider import CPU_PROVIDER, StockProvider
from partitioner.exporting.stock.sessions import assignment, original_name
from partitioner.formats import specialise
from partitioner.formats.onnx.annotated import annotated_model


def with_fixed_inputs(path: Path, shapes, target: Path) -> Path:
    model = onnx.load(path)
    for value in (each for each in model.graph.input if each.name in shapes):
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            dim.dim_value = size
    onnx.save(model, target)
    return target


def own_placement(path: Path, graph: Graph, system: System) -> dict[str, str]:
    """A node that the runtime fuses away or renames goes with the one before it, or else after."""
    qnn = system.driver("npu").stock_provider(PrepareOptions(relaxed=True))
    placed = {
        original_name(node, graph.by_name): "cpu" if provider == CPU_PROVIDER else "npu"
        for node, provider in assignment(path, [qnn, StockProvider()])
    }
    if len(devices := set(placed.values())) == 1:
        return dict.fromkeys(graph.by_name, devices.pop())
    for op in graph.operations:
        before = (graph.producers[name].name for name in op.reads if name in graph.producers)
        if device := next(filter(None, map(placed.get, before)), None):
            placed.setdefault(op.name, device)
    for op in reversed(graph.operations):
        after = (reader.name for name in op.writes for reader in graph.consumers.get(name, ()))
        placed.setdefault(op.name, next(filter(None, map(placed.get, after)), "cpu"))
    return {op.name: placed[op.group.name if op.group else op.name] for op in graph.operations}


def taking_anything(system: System) -> System:
    """The same speeds, so that what is priced need not be what we would let the NPU have."""
    document = copy.deepcopy(dict(system.document))
    document["devices"][1] |= {"driver": "simulated", "options": {}}
    return load_system(document)


def cell(plan: Plan) -> str:
    return f"{plan.cost / 1000:.2f} ({sum(step.device == 'npu' for step in plan.steps)})"


def row(name: str, path: Path, shapes, system: System, scratch: Path) -> str:
    model, options = load_model(path), {"shapes": shapes, "relaxed": True}
    ours, graph = plan_model(model, system, **options), specialise(model, shapes)
    assert export_deployable(model, system, ours, scratch / "out.onnx").checked
    cells = [name, cell(ours)]
    for file in (with_fixed_inputs(path, shapes, scratch / "fixed.onnx"), path):
        try:
            pins = own_placement(file, graph, system)
        except Exception as error:
            cells += [f"does not open: {str(error)[:80]}", ""]
            continue
        theirs = plan_model(model, taking_anything(system), pins=pins, **options)
        same = all(ours.placement[op] == device for op, device in pins.items())
        cells += [cell(theirs), "the same" if same else f"{ours.cost / theirs.cost:.2f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(tempfile.gettempdir()) / "hetplan-corpus"
    parser.add_argument("corpus", nargs="?", type=Path, default=default)
    parser.add_argument("--system", default="snapdragon-8-gen-3")
    arguments = parser.parse_args()
    system = load_system(arguments.system)
    print("Each cell is milliseconds, and the number of steps on the NPU.\n")
    print("| model | ours | its own, shapes fixed | ours ÷ it | as published | ours ÷ it |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (generated := scratch / "detector.onnx").write_bytes(annotated_model(detector(), {}, {}))
        print(row("detector", generated, {}, system, scratch), flush=True)
        for name in CORPUS:
            path, inputs = fetch_model(name, arguments.corpus)
            shapes = {key: value.shape for key, value in inputs.items()}
            print(row(name, path, shapes, system, scratch), flush=True)


if __name__ == "__main__":
    main()
