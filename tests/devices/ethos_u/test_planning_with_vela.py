import csv
import subprocess
import sys

import numpy as np
import pytest
import yaml

from devices import load_system
from devices.disk_cache import DiskCache
from devices.ethos_u import vela
from devices.systems import read_system
from partitioner import advise, compare, compile_model, explain, load_model, plan_model
from partitioner.errors import InvalidSystem, NoPlan
from partitioner.exporting import export_deployable
from tests.devices.ethos_u.arena import is_npu
from tests.partitioner.formats.tflite import models
from tests.partitioner.formats.tflite.building import Plain, random_inputs, unpacked
from tests.support import assert_same, chain, loaded, noise


def document(name="ethos-u55", **options):
    written = read_system(name).model_dump(exclude_unset=True)
    written["devices"][1]["options"] |= options
    return written


def board(name="ethos-u55", **options):
    return load_system(document(name, **options))


def npu_buffers(content):
    """The command streams and the encoded weights."""
    model = unpacked(content)
    [graph] = model.subgraphs
    tensors = (
        graph.tensors[i] for op in graph.operators if is_npu(model, op) for i in op.inputs[:2]
    )
    return [model.buffers[tensor.buffer].data.tobytes() for tensor in tensors]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ethos-u55", {}),
        ("ethos-u65", {"accelerator_config": "ethos-u65-512", "arena_cache_size": 9000}),
        ("ethos-u85", {"optimise": "Size", "cpu_tensor_alignment": 64}),
    ],
)
def test_priority_is_what_velas_own_command_gives(name, options, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(models.with_float_island(32).content())
    system, model = board(name, **options), load_model(path)
    flags = [
        f"--{key.replace('_', '-')}={value}"
        for key, value in system.document["devices"][1]["options"].items()
    ]
    command = [sys.executable, "-m", "ethosu.vela", path, "--config=Arm/vela.ini", *flags]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    [summary] = csv.DictReader(next(tmp_path.glob("output/*summary*")).read_text().splitlines())
    plan = plan_model(model, system, strategy="priority")
    # Vela adds up to a cycle for each of the CPU's three operations.
    assert 0 <= float(summary["cycles_total"]) - sum(plan.compiler.cycles.values()) <= 3
    on_npu = sum(step.estimate.compute_us for step in plan.steps if step.device == "npu")
    assert on_npu == pytest.approx(float(summary["inference_time"]) * 1e6, rel=1e-3)
    export_deployable(model, system, plan, ours := tmp_path / "ours.tflite")
    theirs = npu_buffers((tmp_path / "output/model_vela.tflite").read_bytes())
    assert len(theirs) == 4 and npu_buffers(ours.read_bytes()) == theirs


def test_what_the_npu_takes_but_is_slow_at_stays_on_the_cpu():
    model, system = load_model(content := models.segmenter().content()), load_system("ethos-u65")
    own, ours = (plan_model(model, system, strategy=each) for each in ("priority", "search"))
    assert set(own.placement.values()) == {"npu"}
    # Vela forgets where these passes came from.
    assert own.compiler.cycles["ARG_MAX_2"] > 0.3 * sum(own.compiler.cycles.values())
    assert ours.placement == {"CONV_2D_0": "npu", "CONV_2D_1": "npu", "ARG_MAX_2": "cpu"}
    assert ours.baselines["priority"].cost == own.cost > 1.1 * ours.cost
    assert ours.compiler.plans_priced >= 3 and ours.compiler.bound_covers in ours.assumptions
    assert [(s.performance_class, s.basis) for s in ours.system.speeds] == [("quant8", "stated")]
    rows = compare(model, system, strategies=["search", "priority"], frontier=0).rows
    assert [row.cost for row in rows] == [ours.cost, own.cost]
    assert explain(model, system, ours).cost == ours.cost
    result = compile_model(model, system, plan=ours, fallback=False).execute(
        inputs := random_inputs(model)
    )
    assert_same(result.outputs, Plain(content)(inputs))
    assert all(step.simulated for step in result.report.steps)


@pytest.mark.parametrize("objective", ["latency", "makespan", "throughput", "energy"])
def test_no_baseline_is_better_under_any_objective(objective):
    plan = plan_model(
        load_model(models.with_float_island(32).content()), board(), objective=objective
    )
    assert plan.lower_bound <= plan.cost <= min(each.cost for each in plan.baselines.values())


def test_explain_gives_velas_reasons():
    model, system = load_model(models.with_float_island(32).content()), board()
    explained = explain(model, system, plan := plan_model(model, system))
    reasons = {each.name: each.alternatives[0].reason for each in explained.operations}
    assert reasons["SIN_2"] == "Vela: Unsupported opType"
    assert "unsupported DataType Float32 (sine). Feature-map dataTypes" in reasons["QUANTIZE_3"]
    assert {each.reasons["npu"] for each in explained.on_host} == {
        "Vela: Unsupported opType",
        "Vela: Operation has tensor with unsupported DataType Float32",
    }
    assert any("SIN" in each.change for each in advise(model, system, plan).suggestions)


def with_float_lstm():
    g = models.new()
    y = models.convolution(g, g.input("x", (1, 16, 16, 8), "int8", 0.05), "y", (1, 16, 16, 8))
    weights = [g.constant(f"w{n}", noise(4, 4, seed=n)) for n in range(8)]
    biases = [g.constant(f"b{n}", noise(4, seed=n)) for n in range(4)]
    states = [g.tensor(name, (1, 4), isVariable=True) for name in "hc"]
    inputs = [
        g.input("steps", (1, 3, 4)),
        *weights,
        -1,
        -1,
        -1,
        *biases,
        -1,
        -1,
        *states,
        *[-1] * 4,
    ]
    table = "UnidirectionalSequenceLSTM"
    z = g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        g.tensor("z", (1, 3, 4)),
        table,
        fusedActivationFunction=4,
    )
    return g.gives(models.convolution(g, y, "more", (1, 16, 16, 8)), z)


def test_an_operation_that_fails_the_compilation_is_found_and_costs_only_itself():
    model, system = load_model(with_float_lstm().content()), board()
    plan, lstm = plan_model(model, system, strategy="priority"), "UNIDIRECTIONAL_SEQUENCE_LSTM_1"
    assert plan.placement == {"CONV_2D_0": "npu", lstm: "cpu", "CONV_2D_2": "npu"}
    [found] = explain(model, system, plan, [lstm]).operations
    assert found.alternatives[0].reason.startswith("Vela fails on it: ")


def test_a_size_that_is_only_assumed_keeps_an_operation_off_the_npu():
    g = models.new()
    found = g.op("WHERE", [g.input("mask", (8,), "bool")], g.tensor("found", (1, 1), "int64"))
    picked = g.op(
        "GATHER_ND", [g.input("x", (8,), "int8", 0.1), found], g.tensor("picked", (1,), "int8", 0.1)
    )
    model = load_model(
        g.gives(g.op("ADD", [picked, picked], g.tensor("y", (1,), "int8", 0.2), "Add", 2)).content()
    )
    plan = plan_model(model, system := board(), strategy="priority")
    [added] = explain(model, system, plan, ["ADD_2"]).operations
    assert added.alternatives[0].reason == "Vela needs static shapes; 'picked' is [?]"


def test_vela_is_asked_once_even_by_another_process_and_a_damaged_answer_is_asked_again(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("HETPLAN_CACHE_DIR", str(tmp_path))
    calls, real = [], vela._compiled
    monkeypatch.setattr(vela, "_compiled", lambda *given: calls.append(given) or real(*given))

    def planned_afresh():
        monkeypatch.setattr(vela, "_cache", DiskCache("vela"))
        return plan_model(load_model(models.quantised(side=32).content()), board())

    first = planned_afresh()
    # All on the NPU, which is also the question, and all on the CPU.
    assert len(calls) == 2
    assert planned_afresh() == first and len(calls) == 2
    for path in tmp_path.glob("vela/*"):
        path.write_bytes(path.read_bytes()[:-1])
    assert planned_afresh() == first and len(calls) == 4
    monkeypatch.setenv("HETPLAN_CACHE_DIR", str(path))
    assert planned_afresh() == first


def test_a_plan_keeps_within_the_stated_memories():
    g, shape = models.new(), (1, 64, 64, 8)
    value = g.input("x", shape, "int8", 0.05)
    for n, channels in enumerate((64, 64, 8)):
        value = models.convolution(g, value, f"t{n}", shape, channels=channels)
        shape = (*shape[:3], channels)
    model = load_model(g.gives(value).content())
    for mode in ("Sram_Only", "Shared_Sram"):
        free = plan_model(model, board(memory_mode=mode)).compiler.memory
        limit = free["sram"].needed_bytes // 2
        held = plan_model(model, board(memory_mode=mode, sram_bytes=limit))
        assert (
            held.compiler.memory["sram"].needed_bytes
            <= held.compiler.memory["sram"].limit_bytes
            == limit
        )
        assert not held.baselines["host"].feasible
    cached = plan_model(
        model, board("ethos-u65", sram_bytes=50_000), strategy="priority"
    ).compiler.memory
    assert 0 < cached["sram"].needed_bytes <= 50_000 < cached["dram"].needed_bytes
    for memory in ("sram", "flash"):
        with pytest.raises(
            NoPlan,
            match=rf"nearest, it needs [\d,]+ bytes of {memory}, over the {memory}_bytes of 9,000",
        ):
            plan_model(model, board(**{f"{memory}_bytes": 9000}))


def test_operations_are_moved_until_the_plan_fits():
    """On the NPU, the softmax of a long row needs far more room than its input and output."""
    g, shape = models.new(), (1, 32, 32, 8)
    y = models.convolution(g, g.input("x", shape, "int8", 0.05), "y", shape)
    g.op(
        "SOFTMAX",
        [y],
        scores := g.tensor("z", shape, "int8", 1 / 256, -128),
        "Softmax",
        2,
        beta=1.0,
    )
    model, options = load_model(g.gives(scores).content()), {"memory_mode": "Shared_Sram"}
    held = plan_model(model, board(**options), pins={"SOFTMAX_1": "cpu"})
    limit = held.compiler.memory["sram"].needed_bytes
    assert plan_model(model, board(**options)).compiler.memory["sram"].needed_bytes > limit
    assert plan_model(model, board(**options, sram_bytes=limit)).cost <= held.cost


def test_a_refusal_stays_with_its_operation_when_vela_renames_the_output():
    g = models.new()
    value = g.op(
        "QUANTIZE", [g.input("x", (1, 4, 6, 8))], g.tensor("q", (1, 4, 6, 8), "int8", 0.05)
    )
    for name, shape in (("t", (1, 6, 4, 8)), ("back", (1, 4, 6, 8))):
        value = g.op("TRANSPOSE", [value, g.ints(0, 2, 1, 3)], g.tensor(name, shape, "int8", 0.05))
    model, system = load_model(g.gives(models.convolution(g, value, "y", shape)).content()), board()
    [first] = explain(model, system, plan_model(model, system), ["QUANTIZE_0"]).operations
    assert "unsupported DataType Float32" in first.reason


CONFIG = """\ufeff; A slow board
[System_Config.Slow]
core_clock=100e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.125
[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
[Memory_Mode.Mine]
inherit=Memory_Mode.Base
"""


def test_a_system_file_takes_a_vela_configuration_beside_it_and_covers_it_by_its_hash(tmp_path):
    written = document(config="mine.ini", system_config="Slow", memory_mode="Mine")
    (path := tmp_path / "board.yaml").write_text(yaml.safe_dump(written))
    (tmp_path / "mine.ini").write_bytes(CONFIG.replace("\n", "\r\n").encode())
    system = load_system(path)
    plan = plan_model(load_model(models.quantised(side=32).content()), system, strategy="priority")
    assert plan.steps[0].estimate.compute_us == pytest.approx(
        sum(plan.compiler.cycles.values()) / 100
    )
    (tmp_path / "mine.ini").write_text(CONFIG.replace("100e6", "200e6"), encoding="utf-8")
    assert load_system(path).sha256 != system.sha256 == load_system(system.document).sha256


def mine(*replaced):
    text = CONFIG[1:].replace(*replaced) if replaced else CONFIG[1:]
    return {"config": text, "system_config": "Slow", "memory_mode": "Mine"}


def test_a_configuration_means_the_same_however_it_is_typed():
    model = load_model(models.quantised().content())
    forms = [
        (),
        ("=", ": "),
        ("; A slow", "# Één"),
        ("OffChipFlash_", "offchipflash_"),
        ("0.125", ".125 ; slow"),
    ]
    costs = [plan_model(model, board(**mine(*form)), strategy="priority").cost for form in forms]
    assert set(costs) == {costs[0]}
    assert plan_model(model, board(**mine("0.125", "0.01")), strategy="priority").cost > costs[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (mine("0.125", "0,125"), "must be a positive number, and is '0,125'"),
        (mine("Flash_clock_", "Flash_clock"), "did you mean 'OffChipFlash_clock_scale'"),
        (mine("axi0_port=Sram", ""), "axi0_port in .* is missing"),
        ({"memory_mode": "Shared_SRAM"}, "did you mean 'Memory_Mode.Shared_Sram'"),
        ({"accelerator_config": "ethos-u55-512"}, "accelerator_config"),
        ({"config": "nowhere.ini"}, "cannot read the config nowhere.ini"),
        ({"config": "[System_Config.A]\nwhat\n"}, "line 2"),
        (
            {
                "config": CONFIG[1:].replace("100e6", "fast"),
                "system_config": "Slow",
                "memory_mode": "Mine",
            },
            "core_clock in .* must be a positive number, and is 'fast'",
        ),
    ],
)
def test_a_wrong_configuration_is_named(options, message):
    with pytest.raises(InvalidSystem, match=f"options of device 'npu': .*{message}"):
        board(**options)


def test_an_ethos_u_is_not_a_host():
    with pytest.raises(InvalidSystem, match="needs another as its host"):
        load_system(document() | {"host": "npu"})


def test_an_onnx_model_stays_on_the_cpu_and_is_told_why():
    model, system = loaded(chain(["Relu"])), board()
    compiled = compile_model(model, system)
    assert (
        "Vela takes only TFLite models"
        in explain(model, system, compiled.plan).operations[0].reason
    )
    np.testing.assert_array_equal(compiled.run({"x": noise(2, 8)})["y"], noise(2, 8).clip(min=0))


def test_the_deadline_that_is_offered_gives_a_plan(monkeypatch):
    model, system = load_model(models.segmenter().content()), board("ethos-u65")
    fastest = plan_model(model, system)
    # The first is below the sums of cycles; the second only below what is compiled whole.
    for deadline_us in (1, (fastest.lower_bound + fastest.cost) / 2):
        with pytest.raises(NoPlan, match="raise the deadline") as refusal:
            plan_model(model, system, deadline_us=deadline_us)
        offered = float(str(refusal.value).split()[-2])
        assert offered == pytest.approx(fastest.cost, abs=0.01)
    assert plan_model(model, system, deadline_us=offered).placement == fastest.placement

    def too_slow_by_sums(solution):
        raise NoPlan("no plan exists within the limits")

    monkeypatch.setattr("partitioner.planning.planner.as_timed", too_slow_by_sums)
    plan = plan_model(model, system, deadline_us=offered)
    assert (plan.objective, plan.options.deadline_us) == ("energy", offered)
    assert plan.estimate.latency_us == fastest.cost
