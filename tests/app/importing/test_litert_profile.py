"""The files here follow the source of `benchmark_model`. None was written by the tool itself."""

import pytest

from hetplan import import_costs, load_model
from partitioner.errors import InvalidInput
from tests.partitioner.formats.tflite import models
from tests.support import device, system_of

BOARD = system_of(device())
HEADER = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"
RULE = "=" * 30
PLAIN = [
    ("CONV_2D", 1.25, "[first]:0"),
    ("CONV_2D", 0.5, "[second]:1"),
    ("ADD", 0.004, "[sum]:2"),
    ("MAX_POOL_2D", "9e-05", "[y]:3"),
]
EXPECTED = {"CONV_2D_0": 1250, "CONV_2D_1": 500, "ADD_2": 4, "MAX_POOL_2D_3": 0.09}


def tables(rows):
    lines = [f"{t}, 9.5, {ms}, 25%, 25%, 0, 1, {name.replace(',', chr(9))}" for t, ms, name in rows]
    return "\n".join(
        [
            *(f"{RULE} Run Order {RULE}", HEADER, *lines, ""),
            *(f"{RULE} Top by Computation Time {RULE}", HEADER, *lines[:2], ""),
            f"Number of nodes executed: {len(rows)}",
            f"{RULE} Summary by node type {RULE}",
            "node type, count, avg_ms, avg %, cdf %, mem KB, times called",
            f"{rows[0][0]}, 1, 2.5, 100%, 100%, 0, 1\n",
            "Timings (microseconds): count=50 first=9 curr=2 min=2 max=9 avg=2.5 std=1",
            f"Memory (bytes): count=0\n{len(rows)} nodes observed\n\n",
        ]
    )


def benchmark(runs):
    start = tables([("AllocateTensors", 77, "AllocateTensors/0"), ("CONV_2D", 88, "[first]:0")])
    return (
        f"Profiling Info for Benchmark Initialization:\n{start}\n"
        f"Operator-wise Profiling Info for Regular Benchmark Runs:\n{runs}\n"
    )


def imported(text, to="cpu", file=None, signature=None):
    model = load_model((file or models.quantised()).content(), signature=signature)
    result = import_costs(model, BOARD, to, text.encode())
    return result, result.costs.devices[to].operations_us


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: text.replace(", first,", ", start, first,").replace(", 9.5,", ", 0, 9.5,"),
        lambda text: text.replace(", ", ";").replace(".", ",").replace("\n", ";;\r\n"),
        lambda text: text[text.index("Operator-wise") :],
    ],
    ids=["as written", "an older release", "by a spreadsheet", "without initialisation"],
)
def test_only_the_run_order_of_the_timed_runs_counts(saved):
    result, times = imported(saved(benchmark(tables(PLAIN))))
    assert times == EXPECTED
    assert (result.source, result.unmatched, result.untimed) == ("litert", [], [])


def test_xnnpacks_kernels_are_not_taken_for_operators():
    rows = [("Convolution (NHWC, QC8) IGEMM", 3, "Delegate/Convolution (NHWC, QC8) IGEMM:2")]
    result, times = imported(benchmark(tables([*rows, ("MAX_POOL_2D", 1, "[y]:3")])))
    assert (times, len(result.untimed)) == ({"MAX_POOL_2D_3": 1000}, 3)
    assert [(row.us, row.share) for row in result.unmatched] == [(3000, 0.75)]
    with pytest.raises(InvalidInput, match="--use_xnnpack=false"):
        imported(benchmark(tables(rows)))


def test_what_a_delegate_left_to_the_cpu_is_not_the_accelerators():
    inside = tables([("DelegateOpInvoke", 2, "Delegate/convolution_2d 0:0")])
    runs = (
        tables([("TfLiteGpuDelegateV2", 3, "[sum]:4"), PLAIN[3]]) + f"Delegate internal: \n{inside}"
    )
    result, times = imported(benchmark(runs))
    assert (list(times), result.total_us) == (["MAX_POOL_2D_3"], 3000.09)
    assert [row.reason for row in result.elsewhere] == ["ran on TfLiteGpuDelegateV2"]
    with pytest.raises(InvalidInput, match="no row that ran on TfLiteGpuDelegateV2 names"):
        imported(benchmark(runs), "npu")


def test_a_bodys_table_is_not_added_to_the_primary_graphs():
    runs = f"Primary graph (name: main) profile:\n{tables(PLAIN)}"
    runs += f"Subgraph (index: 1, name: body) profile:\n{tables([('CONV_2D', 7, '[first]:0')])}"
    assert imported(benchmark(runs))[1] == EXPECTED


def test_another_signature_is_in_its_own_subgraph():
    file = models.two_signatures()
    key, graph = list(load_model(file.content()).signatures.items())[1]
    op = graph.operations[0]
    runs = f"Primary graph (name: main) profile:\n{RULE} Run Order {RULE}\n{HEADER}\n\n"
    runs += f"{RULE} Summary by node type {RULE}\n"
    runs += f"Subgraph (index: 1, name: other) profile:\n{tables([(op.type, 2, '[any]:0')])}"
    assert imported(benchmark(runs), file=file, signature=key)[1] == {op.name: 2000}


def test_the_same_type_and_index_in_another_model_is_no_match():
    result, times = imported(benchmark(tables([("CONV_2D", 1, "[other]:0"), *PLAIN[1:]])))
    assert "CONV_2D_0" not in times
    assert result.unmatched[0].reason == "the model's CONV_2D_0 writes 'first' instead"


def test_bad_files_are_named():
    text = benchmark(tables(PLAIN))
    with pytest.raises(InvalidInput, match=r"line 27: it lacks a name.*cut short"):
        imported(text[: text.index("0.004") + 3])
    with pytest.raises(InvalidInput, match="no `Run Order` table for the regular runs"):
        imported(text[: text.index("Operator-wise")])
    with pytest.raises(InvalidInput, match="a second benchmark starts here"):
        imported(text + text)
