"""A stored plan in the live page, against a real service."""

import json

from playwright.sync_api import expect

from tests.app.service.serving import ok
from tests.app.web.cases import (
    BOARD,
    HOSTILE,
    NPU,
    details,
    drop,
    hostile,
    open_operation,
    options,
    overflows,
    press,
    region,
    replanned,
    sandwich,
    shown_plan,
)
from tests.support import HOST


def test_slips_in_a_system_reach_the_plan_and_its_page(page, server, visit):
    system = {"name": "slips", "host": "cpu", "devices": [HOST, NPU | {"launch_us": True}]}
    ok(server.post("/systems", json=system), 201)
    for choice in (system, "slips"):
        plan = server.plan(sandwich(), system=choice)
        (warning,) = plan["warnings"]
        assert "launch_us: a boolean" in warning
    visit(plan["id"])
    expect(region(page, "Summary").locator(".warnings li")).to_have_text(warning)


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


def test_a_pin_moves_in_one_go_and_goes_with_a_point_of_the_frontier(page, server, visit):
    frugal = NPU | {"name": "dsp", "performance": {"float32": {"time": 0.5, "energy": 0.01}}}
    system = BOARD | {"devices": [HOST, NPU, frugal]}
    visit(server.plan(sandwich(), system=system, pins={"first": "cpu"})["id"])
    open_operation(page, "first")
    expect(details(page)).to_contain_text("It is pinned to cpu")
    expect(details(page).locator(".alternatives li").first).to_contain_text("would save 8,400 µs")
    press(page, "Pin to npu")
    region(page, "Advice").scroll_into_view_if_needed()
    plan = replanned(page, server, "Plan it")
    assert (plan["options"]["pins"], plan["objective"]) == ({"first": "npu"}, "energy")
    assert [step["device"] for step in plan["steps"]] == ["npu", "cpu", "dsp"]
    assert not plan["baselines"]["host"]["feasible"]
    expect(page.get_by_role("row", name="Host only")).to_contain_text("30,060 units")
    expect(page.locator(".headline")).to_contain_text("less than the host alone")


def test_a_pin_that_leaves_no_plan_gets_a_remedy(page, server, visit):
    tray = region(page, "Re-planning")
    visit(server.plan(sandwich(), system=BOARD, deadline_us=5000)["id"])
    open_operation(page, "first")
    press(page, "Pin to cpu")
    press(page, "Re-plan")
    expect(tray.get_by_role("alert")).to_contain_text("raise the deadline from 5 to 12.661 ms")
    expect(tray.get_by_label("New deadline, in ms")).to_have_value("12.661")
    expect(tray.get_by_label("New deadline, in ms")).to_be_focused()
    chosen = replanned(page, server, "Raise the deadline")["options"]
    assert (chosen["deadline_us"], chosen["pins"]) == (12661, {"first": "cpu"})

    visit(server.plan(sandwich(), system=BOARD, strategy="host", pool_limit=0)["id"])
    expect(page.get_by_text("pool at most 0 B")).to_be_visible()
    open_operation(page, "first")
    press(page, "Pin to npu")
    press(page, "Re-plan")
    press(page, "Use the search")
    expect(tray.get_by_label("New pool limit, in bytes")).to_have_value("1024")
    plan = replanned(page, server, "Drop the pool limit")
    assert (plan["strategy"], plan["options"]["pins"]) == ("search", {"first": "npu"})
    assert "pool_limit" not in plan["options"]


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
    expect(page.get_by_role("group", name="Live temporaries")).to_contain_text("__proto__")
    open_operation(page, "__proto__")
    press(page, "Pin to cpu")
    assert not overflows(page)
    press(page, "Re-plan")
    expect(region(page, "Difference from the earlier plan")).to_be_visible()
    assert shown_plan(page, server)["options"]["pins"] == {"__proto__": "cpu"}
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
