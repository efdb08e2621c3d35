"""The report, opened from disk in a real browser."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from playwright.sync_api import expect

from app.web.html_report import report_html
from devices import load_system
from partitioner import advise, compare, load_model, plan_model
from tests.app.web.cases import (
    BOARD,
    HOSTILE,
    NPU,
    chain,
    details,
    device_row,
    hostile,
    options,
    overflows,
    press,
    region,
    sandwich,
    view_of,
)
from tests.support import HOST, branching, device, hetplan

POOL = "Temporaries in the pool"


@pytest.fixture
def report(page, tmp_path):
    """Writes a report with the command, opens it, and gives the plan."""

    def open_report(model, system=BOARD, *flags):
        paths = tmp_path / "model.json", tmp_path / "system.json", tmp_path / "report.html"
        paths[0].write_text(json.dumps(model))
        paths[1].write_text(json.dumps(system))
        done = hetplan("plan", paths[0], "--system", paths[1], "--html", paths[2], "--json", *flags)
        assert done.status == 0, done.err
        page.goto(paths[2].as_uri())
        return json.loads(done.out)

    return open_report


def boxes(locator):
    return locator.evaluate_all("all => all.map((each) => each.getBoundingClientRect().toJSON())")


@pytest.mark.parametrize(("model", "board"), [(sandwich(), BOARD), branching()])
def test_the_report_holds_what_the_library_finds_from_the_plan(page, report, model, board):
    report(model, board, "--objective", "energy")
    graph, system = load_model(model, name="model"), load_system(board)
    plan = plan_model(graph, system, objective="energy")
    assert json.loads(page.locator("#report-data").text_content()) == {
        "view": view_of(graph, system, plan).to_dict(),
        "advice": advise(graph, system, plan).to_dict(),
        "comparison": compare(graph, system, plan, strategies=["search"]).to_dict(),
    }


def test_a_slip_in_the_system_is_shown_with_the_answer(page, report):
    report(sandwich(), BOARD | {"devices": [HOST, device(ops=["Matmul"])]})
    expect(region(page, "Summary").locator(".warnings li").first).to_contain_text(
        "did you mean 'MatMul'?"
    )


def test_the_answer_comes_first_and_nothing_is_fetched(page, report):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    plan = report(sandwich())
    summary = region(page, "Summary")
    expect(summary.locator(".headline > *")).to_have_text(
        [
            "Estimated latency",
            "4.26 ms",
            "statedsimulated",
            "7.06× faster than the host alone stated",
            "Level with NNAPI’s rule",
        ]
    )
    expect(summary.get_by_role("row", name="Host only")).to_contain_text("30.06 ms")
    expect(device_row(page, "npu")).to_contain_text("npusimulated98.6% · 2 opsstateda ratio to")
    expect(device_row(page, "cpu")).to_contain_text("cpu1.4% · 1 opstatedthe model's cost_us")
    expect(summary).to_contain_text("no file for a stock runtimeThe plan uses npu, which is simul")
    expect(summary.locator("dd b")).to_contain_text(["Optimal", "3", "1.21 ms", "2 KiB"])
    expect(page.locator(".bytes")).to_have_text(["1 KiB"] * 4)
    expect(region(page, "Advice").get_by_role("row").nth(1)).to_contain_text("Support Neg on npu")
    expect(region(page, "Latency and energy").get_by_role("row").nth(1)).to_contain_text(
        "this plan"
    )
    assert fetched == [page.url]
    with page.expect_download() as saved:
        press(page, "Save plan.json")
    assert json.loads(Path(saved.value.path()).read_text()) == plan


def test_selecting_in_one_view_selects_in_all(page, report):
    report(sandwich())
    options(page, "Estimated timeline").nth(2).click()
    expect(options(page, "Steps").nth(2)).to_have_attribute("aria-selected", "true")
    expect(region(page, "Pool").locator(".related")).to_contain_text(["t2"])
    expect(details(page)).to_contain_text("launch 100 µstransfer 500 µscompute 2.00 ms")

    options(page, POOL).first.click()
    for chart in ("Steps", "Timeline"):
        expect(region(page, chart).locator(".related")).to_contain_text(["Step 0", "Step 1"])
    expect(details(page)).to_contain_text("float32 [4, 64]")

    options(page, "Its readers").click()
    expect(options(page, "Steps").nth(1)).to_have_attribute("aria-selected", "true")
    expect(details(page)).to_contain_text("does not support Neg")
    expect(page.get_by_role("button", name="Pin to")).to_have_count(0)


def test_the_keyboard_reaches_steps_operations_and_search(page, report):
    report(sandwich())
    page.get_by_role("listbox", name="Steps").focus()
    for key, step in (("End", 2), ("ArrowLeft", 1), ("Home", 0)):
        page.keyboard.press(key)
        expect(details(page).get_by_role("heading", level=3)).to_have_text(f"Step {step}")
    page.keyboard.press("/")
    page.keyboard.type("TANH")
    expect(options(page, "Results")).to_contain_text(["last"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(details(page)).to_contain_text("It is on npu: cpu would add")
    page.keyboard.press("Escape")
    expect(page.get_by_role("listbox", name="Results")).to_be_focused()
    page.get_by_role("searchbox").fill("nothing of the kind")
    expect(details(page)).to_contain_text("No operation or tensor has that")


def test_steps_overlap_in_time_only_under_makespan(page, report):
    model = chain(("left", "Relu", 10_000), ("right", "Neg", 1600))
    model["operations"][1]["inputs"], model["outputs"] = ["x"], ["t1", "y"]
    for objective, overlap in (("makespan", True), ("latency", False)):
        report(model, BOARD, "--objective", objective)
        expect(options(page, "Estimated timeline")).to_have_count(2)
        first, second = boxes(options(page, "Estimated timeline"))
        assert (second["x"] < first["x"] + first["width"] / 2) == overlap
        assert first["y"] != second["y"]


def test_a_nested_plan_opens_and_search_leads_into_it(page, report):
    report(*branching())
    options(page, "Steps").click()
    press(page, "then_branch: 3 steps")
    expect(options(page, "Steps")).to_have_count(3)
    expect(options(page, POOL)).to_contain_text(["square_out", "negate_out"])
    press(page, "Whole model")
    expect(options(page, "Steps")).to_contain_text(["nested"])
    page.get_by_role("searchbox").fill("absolute")
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Nested plans")).to_contain_text("else_branch")

    report(*branching(), "--strategy", "host")
    page.get_by_role("searchbox").fill("cube")
    page.keyboard.press("Enter")
    expect(details(page)).to_contain_text("step 0, inside choice")


def test_an_empty_plan_says_so(page, report):
    assert report(chain(tensors=["x"]))["kind"] == "empty"
    expect(region(page, "Summary")).to_contain_text("Nothing is left to run")
    expect(region(page, "Steps")).to_contain_text("This plan has no steps")
    assert not re.search("NaN|undefined|Infinity", page.locator("main").inner_text())


def test_an_infeasible_baseline_gives_its_reason(page, report):
    model = sandwich()
    model["operations"][0]["type"] = "acme:Magic"
    model["operands"].append({"name": "t1", "dtype": "float32", "shape": [4, 64]})
    plan = report(model, BOARD | {"devices": [HOST, device(ops=["acme:Magic"])]})
    summary = region(page, "Summary")
    expect(summary.get_by_role("row", name="Host only")).to_contain_text(
        f"Infeasible: {plan['baselines']['host']['reason']}"
    )
    expect(summary).to_contain_text("This plan cannot be run")
    expect(summary).not_to_contain_text("host alone")


@pytest.mark.skipif(bool(find_spec("onnxruntime_ep_webgpu")), reason="needs WebGPU to be absent")
def test_a_provider_that_is_not_installed_says_what_to_install(page, report):
    gpu = device("gpu", ["Relu"], driver="onnxruntime", options={"provider": "WebGpu"})
    report(sandwich(), BOARD | {"devices": [HOST, gpu]})
    summary = region(page, "Summary")
    expect(summary).to_contain_text("ONNX Runtime’s own placement with WebGpu is not known")
    install = "pip install onnxruntime-ep-webgpu"
    export = "hetplan export MODEL --plan plan.json --system FILE --deploy sandwich-board.onnx"
    expect(summary.locator(".command")).to_have_text([install, export, install])


@pytest.mark.parametrize("width", [1360, 360])
def test_names_stay_text_and_stay_in_their_place(page, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    model, system = hostile()
    report(model, system)
    expect(page).to_have_title(f"{model['name']} on {system['name']} · hetplan")
    for index, name in enumerate(HOSTILE):
        page.get_by_role("listbox", name="Steps").press("ArrowRight")
        options(page, f"Operations of step {index}").click()
        expect(details(page).locator(".full-name")).to_have_text(name.replace("\u202e", "\\u202e"))
        assert not overflows(page)
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_the_policy_stops_markup_and_scripts(browser, page, report):
    report(sandwich())
    # A page of its own, since the usual one fails the test on a breach.
    with browser.new_page() as other:
        other.goto(page.url)
        with pytest.raises(Exception, match="TrustedHTML"):
            other.evaluate("document.body.innerHTML = '<b>'")
        with pytest.raises(Exception, match=r"Content Security Policy|TrustedScript"):
            other.add_script_tag(content="window.hacked = 1")


def test_the_theme_follows_the_system_until_it_is_switched(page, report):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    page.emulate_media(color_scheme="dark")
    report(sandwich())
    assert is_dark()
    press(page, "Switch between light and dark")
    assert not is_dark()


def test_thousands_of_operations_are_drawn_a_few_at_a_time(page, tmp_path):
    kinds = ["Relu", "Neg"] * 200 + ["Relu"] * 6100
    model = chain(*((f"op{i}", kind, 1) for i, kind in enumerate(kinds)))
    model["operands"] += [
        {"name": op["outputs"][0], "dtype": "float32", "shape": [4, 64]}
        for op in model["operations"]
    ]
    system = load_system(BOARD | {"devices": [HOST, NPU]})
    graph, small = load_model(model), load_model(sandwich())
    view = view_of(graph, system, plan_model(graph, system, strategy="nnapi"))
    # Advice on so large a model takes long, and is not what this tests.
    rest = advise(small, system, plan_model(small, system)), compare(small, system)
    (tmp_path / "report.html").write_text(report_html(view, *rest), encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())

    expect(page.locator(".step")).to_have_count(401)
    page.locator("svg[aria-label=Steps]").press("End")
    expect(page.locator(".step").last).to_be_in_viewport()
    expect(page.locator(".inspector")).to_contain_text("6,100 operations")
    assert page.locator(".row").count() < 40
    page.locator(".operations").press("End")
    page.keyboard.press("Enter")
    expect(page.locator(".full-name")).to_have_text("op6499")


def test_measured_costs_are_marked_as_such(page, report, tmp_path):
    model, costs = tmp_path / "tuned.json", tmp_path / "costs.json"
    description = sandwich()
    for op in description["operations"]:
        del op["cost_us"]
    model.write_text(json.dumps(description))
    (tmp_path / "plain.json").write_text(json.dumps(plain := BOARD | {"devices": [HOST]}))
    flags = "--system", tmp_path / "plain.json", "--seconds", 0.01, "-o", costs
    assert hetplan("tune", model, *flags).status == 0
    report(description, plain, "--costs", costs)
    summary = region(page, "Summary")
    expect(summary).to_contain_text("costs that hetplan tune measured for cpu. Timed whole")
    expect(summary.locator(".headline .source")).to_have_text(["measured"])
    expect(device_row(page, "cpu")).to_contain_text("measuredtimed by hetplan tune")
    expect(page.locator(".source.simulated")).to_have_count(0)
