"""The live page, against a real service that wants a token."""

import json
import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.service.serving import Server, eventually, ok
from tests.app.web.cases import (
    BOARD,
    HOSTILE,
    NPU,
    details,
    hostile,
    options,
    overflows,
    press,
    region,
    sandwich,
)
from tests.partitioner.formats.tflite.models import with_float_island
from tests.support import HOST

TOKEN = "open-sesame"


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    flags = "--planners", 1, "--runners", 1
    with Server(tmp_path_factory.mktemp("page"), *flags, env={"HETPLAN_TOKEN": TOKEN}) as started:
        started.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield started


@pytest.fixture
def visit(page, server):
    """Opens the start page or a plan, as someone who has given the token."""
    page.add_init_script(f"sessionStorage.setItem('hetplanToken', '{TOKEN}')")
    return lambda plan=None: page.goto(f"{server.url}/#/{f'plans/{plan}' if plan else ''}")


def drop(page, name, content):
    script = """([name, content]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([content], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    expect(page.get_by_text("Drop in a model")).to_be_visible()
    page.evaluate(script, [name, content])


def shown_plan(page, server):
    expect(region(page, "Summary")).to_be_visible()
    return ok(server.get("/plans/" + re.search("#/plans/(\\w+)", page.url)[1]))


def open_operation(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


def test_slips_in_a_system_reach_the_plan_and_its_page(page, server, visit):
    system = {"name": "slips", "host": "cpu", "devices": [HOST, NPU | {"launch_us": True}]}
    ok(server.post("/systems", json=system), 201)
    for choice in (system, "slips"):
        plan = server.plan(sandwich(), system=choice)
        (warning,) = plan["warnings"]
        assert "launch_us: a boolean" in warning
    visit(plan["id"])
    expect(region(page, "Summary").locator(".warnings li")).to_have_text(warning)


def test_a_tflite_model_is_chosen_and_planned_for_an_ethos_u(page, server, visit):
    visit()
    file = {"name": "net.tflite", "mimeType": "", "buffer": with_float_island(32).content()}
    page.locator("input[type=file]").first.set_input_files(file)
    page.get_by_label("System", exact=True).select_option("ethos-u55")
    press(page, "Plan")
    assert shown_plan(page, server)["compiler"]["device"] == "npu"
    expect(region(page, "Summary")).to_contain_text("Priced whole")
    expect(region(page, "Summary")).not_to_contain_text("Optimal")


def test_the_page_needs_no_token_but_its_data_does(server):
    plan = server.plan(sandwich(), system=BOARD)
    with httpx.Client(base_url=server.url, trust_env=False) as stranger:
        policy = stranger.get("/").headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert stranger.get("/page/page.js").headers["content-type"].startswith("text/javascript")
        assert stranger.get("/page/view.py").status_code == 404
        assert stranger.get(f"/plans/{plan['id']}/view").status_code == 401


def test_a_token_is_asked_for_until_it_is_right_and_then_kept(page, server):
    page.goto(server.url)
    page.get_by_role("textbox", name="Token").fill("wröng ✓")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    page.keyboard.press("Escape")
    press(page, "Try again")
    page.get_by_role("textbox", name="Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(region(page, "New plan")).to_be_visible()
    page.reload()
    expect(region(page, "New plan")).to_be_visible()
    assert TOKEN not in page.url


def test_a_late_refusal_does_not_ask_again_for_a_token_that_was_declined(page, server):
    held = []
    page.route("**/examples", lambda route: held.append(route))
    page.goto(server.url)
    expect(page.get_by_role("textbox", name="Token")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    with page.expect_event("requestfinished", lambda request: request.url.endswith("/examples")):
        held[0].continue_()
    page.wait_for_timeout(200)
    assert page.get_by_role("dialog").count() == 0


def test_a_dropped_model_is_planned_as_asked_and_then_listed(page, server, visit):
    visit()
    drop(page, "model.json", json.dumps(sandwich(shape=("n", "n", 64)) | {"name": "dropped"}))
    page.get_by_label("x: n").first.fill("2")
    system = {"name": "board.json", "mimeType": "text/plain", "buffer": json.dumps(BOARD).encode()}
    page.get_by_label("System file").set_input_files(system)
    expect(page.get_by_role("combobox", name="System")).to_have_value("board")
    page.get_by_role("radio", name="Throughput").check()
    press(page, "Plan")
    plan = shown_plan(page, server)
    assert (plan["model"]["shapes"], plan["objective"]) == ({"x": [2, 2, 64]}, "throughput")
    assert plan["system"]["name"] == "board"
    expect(region(page, "Summary")).to_contain_text("Estimated period")

    page.get_by_role("link", name="Plans", exact=True).click()
    region(page, "Earlier plans").get_by_role("link", name="dropped").click()
    assert shown_plan(page, server)["id"] == plan["id"]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(region(page, "New plan")).to_be_visible()
    assert server.get(f"/plans/{plan['id']}").status_code == 404


def test_an_example_comes_with_its_dimensions(page, server, visit):
    visit()
    press(page, "encoder")
    expect(page.get_by_label("tokens: sequence")).to_have_value("1024")
    page.get_by_label("tokens: sequence").fill("")
    page.get_by_text("More options").click()
    page.get_by_label("Likely shapes").fill("\n tokens=1,16\n")
    press(page, "Plan")
    model = shown_plan(page, server)["model"]
    assert (model["shapes"], model["hints"]) == ({"tokens": [1, "sequence"]}, {"tokens": [1, 16]})
    expect(region(page, "Summary")).to_contain_text("Some input dimensions are unbound")


def test_errors_are_shown_where_they_arise_and_nothing_is_lost(page, visit):
    visit()
    drop(page, "broken.json", '{"operations": [')
    expect(page.get_by_role("group", name="Model").get_by_role("alert")).to_contain_text("line 1")
    expect(page.get_by_role("button", name="Plan", exact=True)).to_be_disabled()

    press(page, "tiny")
    page.get_by_text("More options").click()
    page.get_by_label("Least energy within").fill("0.001")
    press(page, "Plan")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("deadline|within"))
    expect(page.get_by_label("Least energy within")).to_have_value("0.001")

    page.route("**/plans?job=true", lambda route: route.abort())
    press(page, "Plan")
    expect(page.get_by_role("alert")).to_contain_text("The service did not answer")
    visit("no-such-plan")
    expect(page.get_by_role("alert")).to_contain_text("no-such-plan")


def test_a_job_shows_its_progress_and_can_be_cancelled(page, visit):
    running = {"id": "slow", "state": "running", "progress": 0.4}
    page.route(
        re.compile(r"/plans\?job=true|/jobs/slow"), lambda route: route.fulfill(json=running)
    )
    visit()
    press(page, "tiny")
    press(page, "Plan")
    expect(page.get_by_role("progressbar", name="Planning")).to_have_attribute("value", "0.4")
    with page.expect_request(lambda sent: sent.method == "DELETE" and sent.url.endswith("/slow")):
        press(page, "Cancel")
    expect(page.get_by_role("progressbar")).to_have_count(0)


def test_a_pin_gives_a_new_plan_and_the_difference(page, server, visit):
    visit(server.plan(sandwich(shape=(4, "n")), system=BOARD, hints={"x": [4, 64]})["id"])
    open_operation(page, "first")
    press(page, "Pin to cpu")
    press(page, "Re-plan")
    difference = region(page, "Difference from the earlier plan")
    expect(difference).to_contain_text("4.26 ms → 12.66 ms+8.40 ms")
    assert shown_plan(page, server)["options"]["pins"] == {"first": "cpu"}
    press(page, "1 operation")
    expect(details(page)).to_contain_text("Moved from npu to cpu")
    expect(options(page, "Results")).to_contain_text(["first"])
    press(page, "Remove pins")
    press(page, "Re-plan")
    expect(difference).to_contain_text("12.66 ms → 4.26 ms")


def test_advice_and_the_frontier_load_when_seen_and_a_point_can_be_planned(page, server, visit):
    frugal = NPU | {"name": "dsp", "performance": {"float32": {"time": 0.5, "energy": 0.01}}}
    visit(server.plan(sandwich(), system=BOARD | {"devices": [HOST, NPU, frugal]})["id"])
    region(page, "Advice").scroll_into_view_if_needed()
    expect(region(page, "Advice")).to_contain_text("Support Neg on npu")
    expect(region(page, "Latency and energy")).to_contain_text("12.00 ms more saves 63.4%")
    page.get_by_role("button", name="Plan it").last.click()
    expect(region(page, "Difference from the earlier plan")).to_be_visible()
    assert [step["device"] for step in shown_plan(page, server)["steps"]] == ["dsp", "cpu", "dsp"]


def test_the_stepper_shows_live_temporaries_and_falls_back(page, server, visit, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.linspace(-2, 3, 256, dtype=np.float32).reshape(4, 64))
    visit(server.plan(sandwich(), system=BOARD)["id"])
    run = region(page, "Run")
    page.get_by_label("Inputs file").set_input_files(tmp_path / "in.npz")
    press(page, "Start an execution")
    expect(page.get_by_role("button", name="Fall back")).to_be_disabled()
    press(page, "Next")
    expect(run.get_by_role("row").nth(1)).to_have_text("t1float32 [4, 64]030")
    expect(run.locator(".status")).to_have_text(re.compile("0 ran onnpu.*measuredsimulated"))
    press(page, "Fall back")
    expect(run).to_contain_text("Step 0 fell back from npu to the host")
    press(page, "Next")
    expect(run.get_by_role("row").nth(2)).to_have_text("t2float32 [4, 64]-300")
    expect(options(page, "Steps").nth(1)).to_have_attribute("aria-selected", "true")
    press(page, "Next")
    expect(run.get_by_role("row").last).to_have_text("yfloat32 [4, 64]-0.995100")
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    assert server.metric("open_executions") == 1
    visit()
    eventually(lambda: server.metric("open_executions") == 0)


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        ({}, "Hollow bars are simulated"),
        ({"fail": "execute"}, "Step 2 fell back from npu"),
        ({"fail": "prepare"}, "Step 0 fell back from npu to the host: cannot prepare"),
    ],
)
def test_a_run_adds_a_measured_timeline(page, server, visit, fail, words):
    visit(server.plan(sandwich(), system=BOARD | {"devices": [HOST, NPU | fail]})["id"])
    press(page, "Run whole")
    expect(options(page, "Measured timeline")).to_have_count(3)
    expect(page.get_by_text(words)).to_be_visible()
    expect(page.locator(".hollow")).to_have_count(0 if fail else 2)


def test_names_stay_text_in_the_form_the_list_the_pins_and_the_stepper(page, server, visit):
    page.set_viewport_size({"width": 380, "height": 800})
    model, system = hostile()
    plan = server.plan(model, system=system)
    model["operands"][0]["shape"] = [HOSTILE[1], 64]
    visit()
    drop(page, HOSTILE[1], json.dumps(model))
    expect(page.get_by_placeholder(HOSTILE[1])).to_be_visible()
    expect(region(page, "Earlier plans").get_by_role("link").first).to_have_text(model["name"])
    assert not overflows(page)
    visit(plan["id"])
    press(page, "Start an execution")
    press(page, "Next")
    expect(region(page, "Run").get_by_role("row").nth(1)).to_contain_text("__proto__")
    open_operation(page, "__proto__")
    press(page, "Pin to cpu")
    assert not overflows(page)
    press(page, "Re-plan")
    expect(region(page, "Difference from the earlier plan")).to_be_visible()
    assert shown_plan(page, server)["options"]["pins"] == {"__proto__": "cpu"}
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
