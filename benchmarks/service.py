"""Binary inference through the service, under load, against the same plan in this process.

    python -m benchmarks.service [--corpus FOLDER] [--seconds 60] [--clients 32]

Needs Linux, two cores, and `pip install 'tritonclient[http]' httpx psutil huggingface_hub`. The
service with its worker, and the in-process runs, take turns on one core; clients use another.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx
import numpy as np
import psutil
import tritonclient.http as triton
import yaml

from benchmarks.corpus import Inputs, fetch_model
from devices import load_system
from partitioner import CompiledModel, compile_model, load_model, load_plan

ROUNDS = 6
SYSTEM = {
    "host": "cpu",
    "devices": [{"name": "cpu", "driver": "onnxruntime", "options": {"threads": 1}}],
}


@contextmanager
def service() -> Iterator[tuple[psutil.Process, str]]:
    """With the default logging, which is part of what a request costs."""
    command = [sys.executable, "-m", "hetplan", "serve", "--port", "0", "--runners", "1"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            assert process.stdout
            address = re.search(r"http://(\S+)", process.stdout.readline())
            assert address, "the service did not start"
            yield psutil.Process(process.pid), address[1]
        finally:
            process.terminate()


def client(address: str, inputs: Inputs, expected: Inputs, until: float) -> tuple[int, int]:
    """How many answers it got, and how many of them were wrong."""
    tensors = [
        triton.InferInput(name, list(values.shape), "INT64").set_data_from_numpy(values)
        for name, values in inputs.items()
    ]
    answers = wrong = 0
    with triton.InferenceServerClient(address) as connection:
        while not answers or time.perf_counter() < until:
            result = connection.infer("minilm", tensors)
            answers += 1
            wrong += not all(np.array_equal(result.as_numpy(n), v) for n, v in expected.items())
    return answers, wrong


def served(address: str, cases: list[tuple[Inputs, Inputs]], seconds: float) -> tuple[int, int]:
    until = time.perf_counter() + seconds
    with ThreadPoolExecutor(len(cases)) as threads:
        counts = list(threads.map(lambda case: client(address, *case, until), cases))
    return sum(answers for answers, _ in counts), sum(wrong for _, wrong in counts)


def in_process(compiled: CompiledModel, inputs: Inputs, seconds: float) -> tuple[float, float]:
    """Runs a second, and processor seconds a run."""
    started, used, count = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() < started + seconds:
        compiled.run(inputs)
        count += 1
    return count / (time.perf_counter() - started), (time.process_time() - used) / count


def footprint(server: psutil.Process) -> tuple[float, float]:
    """MiB resident and processor seconds used, workers included."""
    family = [server, *server.children()]
    return (
        sum(process.memory_info().rss for process in family) / 2**20,
        sum(sum(process.cpu_times()[:2]) for process in family),
    )


def measure(folder: Path, seconds: float, clients: int) -> None:
    path, sample = fetch_model("minilm", folder)
    compute_core, client_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {compute_core})
    with service() as (server, address):
        shapes = [f"{name}={','.join(map(str, values.shape))}" for name, values in sample.items()]
        response = httpx.post(
            f"http://{address}/plans",
            files={"model": path.read_bytes()},
            data={"name": "minilm", "system": yaml.safe_dump(SYSTEM), "shape": shapes},
            timeout=300,
            trust_env=False,
        )
        plan = load_plan(response.raise_for_status().json())
        compiled = compile_model(load_model(path), load_system(SYSTEM), plan=plan)
        # Each client has its own inputs, so that an answer sent to the wrong one shows.
        rng, size = np.random.default_rng(0), sample["input_ids"].shape
        requests = [sample | {"input_ids": rng.integers(1000, 30000, size)} for _ in range(clients)]
        cases = [(inputs, compiled.run(inputs)) for inputs in requests]
        answers, wrong = served(address, cases, 1)
        rates, costs, memory = [], [], []
        print("round  in-process/s  served/s  ratio  service MiB")
        for number in range(1, ROUNDS + 1):
            os.sched_setaffinity(0, {compute_core})
            own_rate, own_cost = in_process(compiled, sample, seconds / ROUNDS / 2)
            os.sched_setaffinity(0, {client_core})
            started, used_before = time.perf_counter(), footprint(server)[1]
            count, mistaken = served(address, cases, seconds / ROUNDS)
            rate, (resident, used) = count / (time.perf_counter() - started), footprint(server)
            answers, wrong = answers + count, wrong + mistaken
            rates.append(rate / own_rate)
            costs.append(own_cost / ((used - used_before) / count))
            memory.append(resident)
            print(f"{number:5} {own_rate:13.1f} {rate:9.1f} {rates[-1]:6.2f} {resident:12.1f}")
    print(f"\nMiniLM, {clients} clients for {seconds:g} s, measured:")
    print(f"  wrong answers       {wrong} of {answers:,} (target: 0)")
    print(f"  memory growth       {memory[-1] - memory[0]:+.1f} MiB after round 1 (target: flat)")
    print(f"  served / in-process {statistics.median(rates):.3f}, the median (target: ≥ 0.9)")
    print(
        f"  the same by processor time, which other load moves less: {statistics.median(costs):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, help="where the model is, or is downloaded to")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    arguments = parser.parse_args()
    keep = nullcontext(arguments.corpus) if arguments.corpus else tempfile.TemporaryDirectory()
    with keep as folder:
        measure(Path(folder), arguments.seconds, arguments.clients)


if __name__ == "__main__":
    main()
