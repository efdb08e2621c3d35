"""A decoder beside onnxruntime-genai: tokens, time a token and peak memory.

    pip install onnxruntime-genai onnx-ir torch transformers
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smol --extra_options hf_token=false
    python -m benchmarks.language_model smol [--threads 2] [--rounds 7] [--dask]

Each contender has a process of its own, and they take turns at generating the same tokens. A ratio
is the median over the rounds of that round's ratio of median times a token.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

PROMPT = "Write a long story about a lighthouse keeper who finds a map."
TOKENS, CONTEXT = 500, 576
# Of the weights, what each of two devices may hold.
SHARE = 0.65
Tokens = Callable[[list[int]], Iterator[int]]


def systems(weight_bytes: int, threads: int) -> dict[str, dict[str, Any]]:
    cpu = {"name": "cpu", "driver": "onnxruntime", "launch_us": 10, "options": {"threads": threads}}
    half = cpu | {"memory_bytes": int(weight_bytes * SHARE)}
    npu = half | {
        "name": "npu",
        "driver": "simulated",
        "constraints": {"static_shapes": True},
        "performance": {kind: {"time": 0.3} for kind in ("float32", "quant8")},
        "launch_us": 50,
        "transfer_gb_s": 8,
    }
    products = npu | {"ops": ["com.microsoft:MatMulNBits", "Sigmoid", "Mul"], "launch_us": 5}
    devices = {
        "one device": [cpu],
        "two devices": [half, half | {"name": "other"}],
        "static NPU": [half, npu],
        "static NPU, no attention": [half, products],
    }
    return {name: {"host": "cpu", "devices": each} for name, each in devices.items()}


def genai(folder: str, threads: int) -> tuple[Tokens, int]:
    import onnxruntime_genai as og

    config = og.Config(folder)
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = og.Model(config)

    def tokens(prompt: list[int]) -> Iterator[int]:
        parameters = og.GeneratorParams(model)
        parameters.set_search_options(max_length=CONTEXT, do_sample=False)
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt)
        for _ in range(TOKENS):
            generator.generate_next_token()
            if generator.is_done():
                return
            yield int(generator.get_next_tokens()[0])

    return tokens, 1


def ours(folder: str, system: dict[str, Any]) -> tuple[Tokens, int]:
    import hetplan

    model = hetplan.LanguageModel(
        folder, hetplan.load_system(system), context=CONTEXT, fallback=False
    )

    def tokens(prompt: list[int]) -> Iterator[int]:
        return model.compiled.generate(prompt, max_tokens=TOKENS, stop_tokens=model.stop_tokens)

    return tokens, len(model.plan.steps)


def agreeing(ours: list[int], theirs: list[int]) -> int:
    pairs = list(zip(ours, theirs, strict=False))
    return next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs))


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def contend(pipe: Connection, start: Callable[..., tuple[Tokens, int]], *arguments: Any) -> None:
    generate, steps = start(*arguments)
    pipe.send(steps)
    while prompt := pipe.recv():
        tokens, seconds, resident = [], [], []
        began = time.perf_counter()
        for token in generate(prompt):
            seconds.append(time.perf_counter() - began)
            tokens.append(token)
            if len(tokens) % 10 == 0:
                resident.append(memory_mb("VmRSS"))
            began = time.perf_counter()
        pipe.send(
            {
                "tokens": tokens,
                "first_s": seconds[0],
                "token_s": statistics.median(seconds[1:]),
                "peak_mb": memory_mb("VmHWM"),
                "growth_mb": max(resident) - resident[0],
            }
        )


def compare(prompt: list[int], contenders: dict[str, Any], rounds: int) -> None:
    context, pipes, steps = multiprocessing.get_context("spawn"), {}, {}
    for name, work in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=contend, args=(theirs, *work), daemon=True).start()
        theirs.close()
        steps[name] = pipes[name].recv()
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in pipes}
    for _ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(0.2)  # the last one's threads stop spinning
            pipe.send(prompt)
            results[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(None)
    peer = results["onnxruntime-genai"]
    print(f"{len(prompt)} tokens in, {len(peer[0]['tokens'])} out")
    print("| | steps | same | ms a token | ratio | first, ms | peak MB | ratio | growth MB |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name, runs in results.items():
        same = min(agreeing(r["tokens"], peer[0]["tokens"]) for r in runs)
        ratios = [a["token_s"] / b["token_s"] for a, b in zip(runs, peer, strict=True)]
        token_s, first_s = (statistics.median(r[k] for r in runs) for k in ("token_s", "first_s"))
        peak = runs[-1]["peak_mb"]
        print(
            f"| {name} | {steps[name]} | {same} | {token_s * 1e3:.2f} | "
            f"{statistics.median(ratios):.2f} | {first_s * 1e3:.0f} | {peak:.0f} | "
            f"{peak / peer[-1]['peak_mb']:.2f} | {runs[0]['growth_mb']:.0f} |"
        )


def over_dask(folder: str, prompt: list[int], weight_bytes: int) -> None:
    """Counts the pickled requests and answers; Dask adds its own framing to each."""
    import pickle

    import distributed

    import hetplan
    from devices.dask.connection import Connection as DaskConnection

    sizes, call = [], DaskConnection.call

    def counted(self: Any, timeout_s: float, method: str, *arguments: object) -> Any:
        answer = call(self, timeout_s, method, *arguments)
        sizes.append((len(pickle.dumps((method, arguments))), len(pickle.dumps(answer))))
        return answer

    DaskConnection.call = counted  # type: ignore[method-assign]
    with ExitStack() as stack:
        cluster = stack.enter_context(
            distributed.LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
        )
        remote = {"scheduler": cluster.scheduler_address, "options": {"threads": 1}}
        workers = [
            {
                "name": f"worker{index}",
                "driver": "dask",
                "launch_us": 1500,
                "transfer_gb_s": 0.5,
                "memory_bytes": int(weight_bytes * SHARE),
                "options": remote | {"worker": index},
            }
            for index in range(2)
        ]
        host = {"name": "cpu", "driver": "onnxruntime", "memory_bytes": 1024}
        system = hetplan.load_system({"host": "cpu", "devices": [host, *workers]})
        model = stack.enter_context(
            hetplan.LanguageModel(folder, system, context=CONTEXT, fallback=False)
        )
        stream = model.compiled.generate(prompt, max_tokens=TOKENS, stop_tokens=model.stop_tokens)
        tokens = [next(stream)]
        sizes.clear()
        tokens += stream
        sent, received = (
            sum(column) / (len(stream.seconds) - 1) for column in zip(*sizes, strict=True)
        )
        kept: dict[str, int] = {}
        for state in model.plan.state or ():
            kept[state.device] = kept.get(state.device, 0) + state.bytes
    expected = list(genai(folder, 1)[0](prompt))
    print(f"Dask: steps on {[step.device for step in model.plan.steps]}; cache bytes {kept}")
    print(
        f"{agreeing(tokens, expected)} of {len(expected)} tokens the same; "
        f"{(stream.seconds_per_token or 0) * 1e3:.1f} ms, {sent:,.0f} bytes sent and "
        f"{received:,.0f} received a token"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dask", action="store_true", help="run over two workers instead")
    arguments = parser.parse_args()
    import hetplan

    folder, threads = arguments.folder, arguments.threads
    model = hetplan.LanguageModel(folder, hetplan.load_system("phone"), context=CONTEXT)
    prompt, weight_bytes = model.encode(PROMPT), model.model.constant_bytes
    if arguments.dask:
        over_dask(folder, prompt, weight_bytes)
        return
    contenders: dict[str, Any] = {"onnxruntime-genai": (genai, folder, threads)}
    contenders |= {name: (ours, folder, s) for name, s in systems(weight_bytes, threads).items()}
    compare(prompt, contenders, arguments.rounds)


if __name__ == "__main__":
    main()
