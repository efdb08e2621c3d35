"""Runs a model whose weights fit on neither of two Dask workers across both.

    pip install '.[cluster]'
    python examples/two_workers.py

The workers are processes on this machine. For real boards, start `dask scheduler` and, on each
board, `dask worker ADDRESS --name left`, and give that address instead.
"""

import numpy as np

from hetplan import compile_model, load_model, load_system

LAYERS, WIDTH = 8, 256
LAYER_BYTES = WIDTH * WIDTH * 4
# Five of the eight layers.
WORKER_BYTES = 5 * LAYER_BYTES


def layers(weights):
    """x → MatMul → Tanh → MatMul → Tanh → …"""
    operands, operations = [{"name": "h0", "dtype": "float32", "shape": [1, WIDTH]}], []
    for n, matrix in enumerate(weights):
        operands.append({"name": f"w{n}", "dtype": "float32", "data": matrix.tolist()})
        operations += [
            {"type": "MatMul", "inputs": [f"h{n}", f"w{n}"], "outputs": [f"t{n}"]},
            {"type": "Tanh", "inputs": [f"t{n}"], "outputs": [f"h{n + 1}"]},
        ]
    wiring = {"inputs": ["h0"], "outputs": [f"h{len(weights)}"]}
    return load_model({"name": "layers", "operands": operands, "operations": operations, **wiring})


def two_boards(scheduler, workers):
    host = {"name": "cpu", "driver": "onnxruntime", "memory_bytes": 0}
    boards = [
        {
            "name": f"board-{worker}",
            "driver": "dask",
            "memory_bytes": WORKER_BYTES,
            "launch_us": 1000,
            "transfer_gb_s": 0.1,
            "options": {"scheduler": scheduler, "worker": worker, "options": {"threads": 1}},
        }
        for worker in workers
    ]
    return load_system({"name": "two-boards", "host": "cpu", "devices": [host, *boards]})


def demonstrate(scheduler, workers):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH)).astype(np.float32)
    expected = x = rng.normal(size=(1, WIDTH)).astype(np.float32)
    for matrix in weights:
        expected = np.tanh(expected @ matrix)

    # Without fallback, a result can only have come from the workers.
    with compile_model(layers(weights), two_boards(scheduler, workers), fallback=False) as compiled:
        result = compiled.execute({"h0": x})
        print(f"The weights are {weights.nbytes:,} bytes, and a worker holds {WORKER_BYTES:,}.")
        for step, report in zip(compiled.plan.steps, result.report.steps, strict=True):
            held = LAYER_BYTES * sum(
                compiled.graph.by_name[name].type == "MatMul" for name in step.operations
            )
            print(f"Step {step.index} ran on {report.device}, which holds {held:,} bytes.")
    np.testing.assert_allclose(result.outputs[f"h{LAYERS}"], expected, atol=1e-5)
    print("The output matches NumPy's.")


if __name__ == "__main__":
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        demonstrate(cluster.scheduler_address, list(cluster.workers))
