"""Search, the way back, the focus, and narrow windows."""

from playwright.sync_api import expect

from tests.app.web.cases import (
    BOARD,
    chain,
    details,
    open_operation,
    options,
    overflows,
    press,
    region,
    sandwich,
)
from tests.support import branching

# Whether the middle of its top, and of its foot, can be seen. Of a tall one, the top will do.
IN_SIGHT = """(element) => {
    const { x, width, top, bottom, height } = element.getBoundingClientRect();
    const sees = (y) => element.contains(document.elementFromPoint(x + width / 2, y));
    return sees(top + 2) && (height > 200 || sees(bottom - 2));
}"""


def test_search_gives_the_exact_name_first_and_escape_goes_one_level_back(page, server, visit):
    names = ["HardSigmoid.0", "Sigmoid.01", "a/Sigmoid.0", "Sigmoid.0"]
    model = chain(*((name, "Relu", 10) for name in names), tensors=["x", "gate", "b", "c", "y"])
    model["operations"][-1] |= {"type": "Sum", "inputs": ["c", *"xb", *(f"i{n}" for n in range(5))]}
    model["inputs"] += [f"i{n}" for n in range(5)]
    model["operands"] += [model["operands"][0] | {"name": name} for name in model["inputs"][1:]]
    visit(server.plan(model, system=BOARD)["id"])
    box, name = page.get_by_role("searchbox"), details(page).locator(".full-name")

    open_operation(page, "Sigmoid.0")
    expect(name).to_have_text("Sigmoid.0")
    press(page, "Show 3 more")
    expect(details(page).locator(".tensors button").nth(5)).to_be_focused()
    press(page, "b")
    expect(name).to_have_text("b")
    page.keyboard.press("Escape")
    expect(name).to_have_text("Sigmoid.0")
    expect(page.get_by_role("button", name="b", exact=True)).to_be_focused()
    box.press("Escape")
    expect(options(page, "Results").locator(".name")).to_have_text(names[::-1])
    expect(box).to_have_value("Sigmoid.0")
    expect(box).to_be_focused()
    box.press("Escape")
    expect(box).to_have_value("")
    expect(details(page)).to_contain_text("Dearest operations")

    open_operation(page, "gate")
    expect(details(page).get_by_role("heading", level=3)).to_have_text("Temporary")
    expect(options(page, "Its writer")).to_contain_text(["HardSigmoid.0"])


def test_escape_leaves_a_nested_plan_one_level_at_a_time(page, server, visit):
    model, system = branching()
    visit(server.plan(model, system=system)["id"])
    steps, trail = page.get_by_role("listbox", name="Steps"), page.get_by_label("Nested plans")
    options(page, "Steps").click()
    press(page, "then_branch: 3 steps")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="then_branch: 3 steps")).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_role("listbox", name="Temporaries in the pool").press("ArrowRight")
    page.keyboard.press("Escape")
    expect(trail).to_contain_text("then_branch")
    page.keyboard.press("Escape")
    expect(options(page, "Steps")).to_have_attribute("aria-selected", "true")
    expect(steps).to_be_focused()

    press(page, "then_branch: 3 steps")
    press(page, "Whole model")
    expect(steps).to_be_focused()


def test_in_a_narrow_window_nothing_covers_what_has_the_focus(page, server, visit):
    page.set_viewport_size({"width": 380, "height": 640})
    visit(server.plan(sandwich(), system=BOARD)["id"])
    steps, sheet = page.get_by_role("listbox", name="Steps"), details(page)
    steps.evaluate("(chart) => chart.scrollIntoView({ block: 'end' })")
    options(page, "Steps").first.click()
    page.wait_for_function(IN_SIGHT, arg=steps.element_handle())
    options(page, "Operations of step 0").click()
    press(page, "Pin to cpu")
    tray = region(page, "Re-planning").element_handle()
    page.wait_for_function(
        "([a, b]) => a.getBoundingClientRect().bottom <= b.getBoundingClientRect().top + 1",
        arg=[sheet.element_handle(), tray],
    )

    page.get_by_role("link", name="hetplan").focus()
    visited = []
    while "Re-plan" not in visited:
        page.keyboard.press("Tab")
        focused = page.evaluate_handle("document.activeElement")
        visited.append(focused.text_content())
        page.wait_for_function(IN_SIGHT, arg=focused)
    assert {"Delete", "Run whole", "Close", "Pinned", "Discard"} <= set(visited)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    last = region(page, "Latency and energy").bounding_box()
    assert last["y"] + last["height"] <= sheet.bounding_box()["y"]
    assert not overflows(page)

    press(page, "Discard")
    expect(page.get_by_role("button", name="Pin to cpu")).to_be_focused()
    press(page, "Close")
    expect(page.locator(".charts :focus")).to_be_in_viewport()
