"""From a model to a chip: the gain over the vendor's own placement, and the file to deploy."""

import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
from playwright.sync_api import expect

from hetplan import load_model
from tests.app.service.serving import ok
from tests.app.web.cases import (
    BOARD,
    NPU,
    details,
    device_row,
    open_operation,
    press,
    region,
    replanned,
)
from tests.partitioner.formats.tflite.models import segmenter
from tests.support import HOST, chain, hetplan, needs_qnn, parse_onnx


def downloaded(page, label):
    with page.expect_download() as saved:
        press(page, label)
    return saved.value.suggested_filename, Path(saved.value.path())


def test_an_ethos_u_plan_leads_with_the_gain_over_vela_and_gives_the_file(page, server, visit):
    files = {"model": ("segmenter.tflite", segmenter().content())}
    plan = ok(server.post("/plans", files=files, data={"system": "ethos-u65"}), 201)
    visit(plan["id"])
    headline, velas = page.locator(".headline"), plan["baselines"]["priority"]["cost"]
    gain = velas / plan["estimate"]["latency_us"]
    expect(headline).to_contain_text(f"Beside Vela’s own placement{gain:.2f}× faster")
    expect(headline.locator(".tags .source")).to_have_text(["by Vela", "stated", "simulated"])
    expect(device_row(page, "npu")).to_contain_text(f"cycles from {plan['compiler']['name']}")
    sram = plan["compiler"]["memory"]["sram"]["needed_bytes"]
    expect(device_row(page, "npu")).to_contain_text(f"{sram / 1024:.0f} KiB of 384 KiB SRAM")

    expect(region(page, "Summary")).to_contain_text("It is for stock TFLite Micro")
    name, path = downloaded(page, "Download the .tflite")
    assert name == "segmenter-ethos-u65.tflite"
    assert [op.type for op in load_model(path).operations][-1] == "ARG_MAX"
    assert path.read_bytes() == server.get(f"/plans/{plan['id']}/deploy").content
    expect(region(page, "Summary")).to_contain_text("It was read back, and follows the plan")

    open_operation(page, "ARG_MAX")
    press(page, "Pin to npu")
    assert not replanned(page, server)["baselines"]["host"]["feasible"]
    expect(headline).to_contain_text("Beside Vela’s own placementNo gain")
    host = plan["baselines"]["host"]["cost"]
    expect(headline).to_contain_text(f"{max(host / velas, velas / host):.2f}×")
    expect(headline).to_contain_text("than the host alone")

    asked = {"system": "ethos-u65", "objective": "throughput"}
    visit(ok(server.post("/plans", files=files, data=asked), 201)["id"])
    expect(page.locator(".deploy")).to_contain_text("not the overlap. It takes an estimated")

    visit(server.plan(chain(["Relu"]), system="ethos-u65")["id"])
    expect(device_row(page, "npu")).to_contain_text("operations: Vela takes only TFLite models")


@needs_qnn
def test_a_snapdragon_plan_stands_beside_onnx_runtimes_own(page, server, visit, tmp_path):
    model = parse_onnx(
        """g (float[512, 512] x) => (float[512, 512] y) {
            [product] a = MatMul(x, w)
            [sinh] b = Sinh(a)
            [rectify] y = Relu(b)
        }""",
        w=np.eye(512, dtype=np.float32),
    )
    visit(server.plan(model, system="snapdragon-8-gen-3")["id"])
    headline = page.locator(".headline")
    expect(headline).to_contain_text("Left to itself, it computes float32 as float16")
    expect(headline.locator(".big")).to_contain_text("slower")

    plan = replanned(page, server, "Allow it, and re-plan")
    assert [step["device"] for step in plan["steps"]] == ["npu", "cpu"]
    theirs = ok(server.post(f"/plans/{plan['id']}/vendor"))
    assert "the system file" in [each["source"] for each in theirs["bases"]]  # the transfers
    gain = f"{theirs['cost'] / plan['estimate']['latency_us']:.2f}× faster"
    expect(headline).to_contain_text(f"Beside ONNX Runtime’s own placement with QNN{gain}")
    expect(page.get_by_role("row", name="ONNX Runtime’s own")).to_contain_text("3 steps")
    expect(device_row(page, "npu")).to_contain_text("fitted, 7.4% error16 timings")
    open_operation(page, "product")
    expect(details(page).locator(".facts .source")).to_have_text("fitted, 7.4% error")

    expect(region(page, "Summary")).to_contain_text("ONNX Runtime with QNNExecutionProvider")
    name, path = downloaded(page, "Download the .onnx and its settings")
    archive, stem = zipfile.ZipFile(path), name.removesuffix(".zip")
    nodes = onnx.load_from_string(archive.read(f"{stem}.onnx")).graph.node
    assert [node.op_type for node in nodes] == ["EPContext", "Sinh", "Relu"]
    assert "QNN" in json.loads(archive.read(f"{stem}.session.json"))["providers"][0]["name"]

    onnx.save(model, source := tmp_path / "model.onnx")
    flags = "--system", "snapdragon-8-gen-3", "--relaxed", "--html", tmp_path / "report.html"
    assert hetplan("plan", source, *flags).status == 0
    page.goto(flags[-1].as_uri())
    expect(headline).to_contain_text(f"Beside ONNX Runtime’s own placement with QNN{gain}")
    expect(page.locator(".command")).to_have_text(
        "hetplan export MODEL --plan plan.json --deploy model-snapdragon-8-gen-3.onnx"
    )


def test_ranges_state_and_memory_are_shown_and_kept_by_a_new_plan(page, server, visit):
    model = parse_onnx(
        """g (float[n, 256] x, float[1, 256] past) => (float[n, 256] y, float[1, 256] present) {
            [product] y = MatMul(x, w)
            [decay] present = Tanh(past)
        }""",
        w=np.eye(256, dtype=np.float32),
    )
    npu = NPU | {"memory_bytes": 1 << 20, "capacity_bytes": 4 << 20, "transfer_gb_s": 100}
    plan = server.plan(
        model,
        system=BOARD | {"devices": [HOST, npu]},
        shape="x=256..1024,256",
        state="past=present",
        pin="product=npu",
    )
    visit(plan["id"])
    summary = region(page, "Summary")
    expect(page.locator(".heading code")).to_have_text("x [256..1024, 256] past [1, 256] ← present")
    expect(summary).to_contain_text(f"all the sizes given: {plan['assumptions'][0]}")
    expect(summary).to_contain_text("State: 2 KiB a session in 1 tensor")
    expect(summary).not_to_contain_text("unbound")
    expect(device_row(page, "npu")).to_contain_text("2.3 MiB of 4 MiB in all256 KiB of 1 MiB for")
    open_operation(page, "past")
    expect(details(page)).to_contain_text("present is the next run’s past")

    open_operation(page, "product")
    press(page, "Pin to cpu")
    again = replanned(page, server)
    assert (again["model"], again["options"]["state"]) == (plan["model"], {"past": "present"})
    expect(device_row(page, "npu")).to_contain_text("0 B of 4 MiB in all")


def test_a_new_plan_keeps_imported_times(page, server, visit):
    model = ok(server.post("/models", content=chain(["Relu", "Tanh"]).SerializeToString()), 201)
    request = {"model": model["id"], "system": BOARD}
    times = {"device": "cpu", "times": "operation,us\no0,70\no1,30\n"}
    costs = ok(server.post("/costs", json=request | times))["costs"]
    visit(ok(server.post("/plans", json=request | {"costs": costs}), 201)["id"])
    open_operation(page, "o0")
    expect(details(page).locator(".facts")).to_contain_text("70.0 µs imported")
    press(page, "Pin to npu")
    assert replanned(page, server)["costs"]["imported"] == ["cpu"]


def test_an_illustrative_plan_says_so_and_keeps_its_system_and_inputs(
    page, server, visit, tmp_path
):
    model = parse_onnx(
        """g (float[n, 8] x, bool c) => (float[n, 8] y) {
            [rectify] a = Relu(x)
            y = If(c) <then_branch = t () => (float[n, 8] p) { p = Neg(a) },
                       else_branch = e () => (float[n, 8] q) { q = Abs(a) }>
        }"""
    )
    plan = server.plan(model, system="phone")
    visit(plan["id"])
    expect(page.locator(".headline")).to_contain_text("illustrativeFor a guess: x [1, 8]")
    expect(page.get_by_text("Every branch and body counts once")).to_be_visible()
    np.savez(tmp_path / "mine.npz", x=np.ones((1, 8), np.float32), c=True)
    page.get_by_label("Inputs file").set_input_files(tmp_path / "mine.npz")
    open_operation(page, "rectify")
    press(page, "Pin to gpu")
    assert replanned(page, server)["system"] == plan["system"]
    expect(region(page, "Run")).to_contain_text("on mine.npz")


def test_a_device_that_takes_only_a_body_s_operations_is_not_said_to_take_none(page, server, visit):
    model = parse_onnx(
        """g (float[8] x, bool c) => (float[8] y) {
            y = If(c) <then_branch = t () => (float[8] p) { p = Relu(x) },
                       else_branch = e () => (float[8] q) { q = Abs(x) }>
        }"""
    )
    visit(server.plan(model, system=BOARD)["id"])
    expect(device_row(page, "npu")).to_contain_text("unusedstateda ratio to cpu")
