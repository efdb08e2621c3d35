"""Our plan beside the placement that ONNX Runtime makes by itself with the QNN provider.

    python -m benchmarks.snapdragon [CORPUS] [--system NAME]

Needs the extra `qnn`. ONNX Runtime is given each model as it is published and with its
inputs' shapes fixed, and says which provider has each node. That placement is then priced under the
same cost model as ours, in the best steps that we can find for it. Every time is an estimate.
"""

from __future__ import annotations

import argparse
import copy
import tempfile
from pathlib import Path

from benchmarks.corpus import CORPUS, fetch_model
from benchmarks.detector import detector
from hetplan import Plan, System, export_deployable, load_model, load_system, plan_model
from partitioner.driver import PrepareOptions
from partitioner.exporting.stock.own_placement import at_inputs_of, own_placement
from partitioner.exporting.stock.provider import StockProvider
from partitioner.formats import specialise
from partitioner.formats.onnx.annotated import annotated_model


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
    qnn = system.driver("npu").stock_provider(PrepareOptions(relaxed=True))
    for given in (at_inputs_of(model, graph), model):
        try:
            placement = own_placement(given, graph, {"npu": qnn, "cpu": StockProvider()})
        except Exception as error:
            cells += [f"does not open: {str(error)[:80]}", ""]
            continue
        pins = {name: placement[name] for name in graph.by_name}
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
