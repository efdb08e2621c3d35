"""The start page, against a real service that wants a token."""

import json
import re

import httpx
from playwright.sync_api import expect

from tests.app.service.serving import ok
from tests.app.web.cases import (
    BOARD,
    TOKEN,
    drop,
    overflows,
    press,
    region,
    sandwich,
    shown_plan,
)
from tests.partitioner.formats.tflite.models import with_float_island


def test_a_tflite_model_is_chosen_and_planned_for_an_ethos_u(page, server, visit):
    visit()
    file = {"name": "net.tflite", "mimeType": "", "buffer": with_float_island(32).content()}
    page.get_by_label("Model file").set_input_files(file)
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


def test_ranges_and_state_are_planned_and_the_form_keeps_them(page, server, visit):
    page.set_viewport_size({"width": 360, "height": 640})
    visit()
    drop(page, "model.json", json.dumps(sandwich(shape=("rows", "width"))))
    page.get_by_label("System", exact=True).select_option("laptop")
    page.get_by_text("State", exact=True).click()
    page.get_by_text("More options").click()
    entered = {"x: rows": "640..160", "x: width": "8/16", "one input=output": "x=y", "effort": "2"}
    for label, value in entered.items():
        page.get_by_label(label).fill(value)
    press(page, "Plan")
    expect(page.get_by_role("alert")).to_contain_text("as in 160..640")
    entered["x: rows"] = "160..640"
    page.get_by_label("x: rows").fill(entered["x: rows"])
    page.get_by_role("radio", name="Energy").check()
    expect(page.get_by_role("button", name="Plan", exact=True)).to_be_in_viewport()
    assert not overflows(page)
    press(page, "Plan")
    plan = shown_plan(page, server)
    assert plan["model"]["shapes"] == {"x": ["160..640", "8/16"]}
    assert (plan["options"]["state"], plan["options"]["effort"]) == ({"x": "y"}, 2)

    for come_back in (page.go_back, page.reload):
        come_back()
        for label, value in entered.items():
            expect(page.get_by_label(label)).to_have_value(value)
        expect(page.get_by_label("System", exact=True)).to_have_value("laptop")
        expect(page.get_by_role("radio", name="Energy")).to_be_checked()


def test_plans_that_are_alike_are_told_apart(page, server, visit):
    name = "a-name-that-is-long-" * 6
    models = [sandwich(shape=("n", size)) | {"name": name} for size in (64, 32)]
    first = ok(server.post("/models", json=models[0]), 201)["id"]
    for rows in range(1, 19):
        server.plan(first, system=BOARD, shape=f"x={rows},64")
    server.plan(first, system=BOARD, pins={"first": "cpu"})
    server.plan(first, system=BOARD, relaxed=True, deadline_us=50_000)
    server.plan(models[1], system=BOARD)
    page.set_viewport_size({"width": 360, "height": 640})
    visit()
    rows = region(page, "Earlier plans").get_by_role("listitem")
    expect(rows).to_have_count(20)
    expect(rows.nth(1)).to_contain_text(re.compile("float16.*least energy within 50.00 ms"))
    expect(rows.nth(2)).to_contain_text(re.compile(f"{name} #{first[:6]}.*first pinned to cpu"))
    expect(rows.nth(3)).to_contain_text("x [18, 64]")
    expect(page.get_by_label("Earlier models").locator(f"[value='{first}']")).to_contain_text(
        re.compile(rf"{name} · #{first[:6]} · .*:\d\d · \[\?, 64\]")
    )
    press(page, "Show older plans")
    expect(rows.nth(20).get_by_role("link")).to_be_focused()
    assert not overflows(page)


def test_the_page_opens_on_the_example_with_its_chip(page, server, visit):
    model = ok(server.post("/examples/segmenter"), 201)
    plan = server.plan(model["id"], system="ethos-u65", name="chip-example")
    visit()
    expect(page.get_by_label("System", exact=True)).to_have_value("ethos-u65")
    expect(page.get_by_role("button", name="segmenter")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("button", name="Plan", exact=True)).to_be_enabled()
    theirs = plan["baselines"]["priority"]["cost"] / 1000
    expect(page.get_by_label("Example", exact=True)).to_contain_text(f"{theirs:.2f} ms as Vela")
    page.get_by_role("link", name="Open the example").click()
    assert shown_plan(page, server)["id"] == plan["id"]
    server.delete("/plans/chip-example")
