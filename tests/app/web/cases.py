"""Models whose plans can be worked out by hand, and ways to find things on the page."""

import re

from playwright.sync_api import expect

from app.web.view import view_in
from partitioner.planning import PlanningContext
from tests.app.service.serving import ok
from tests.support import HOST, device

TOKEN = "open-sesame"
NPU = device(ops=["Relu", "Tanh", "MatMul"], launch_us=100, transfer_gb_s=0.004096)
BOARD = {"name": "board", "host": "cpu", "devices": [HOST, NPU]}
HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<!--<script>\"'><img src=x onerror=window.hacked=1>",
    "__proto__",
    "\u202e${window.hacked=1}&amp;" + "W" * 3000,
]


def chain(*operations, name="chain", shape=(4, 64), tensors=None):
    """Each operation is a name, a type and a time on the host. A tensor takes 250 µs to cross."""
    tensors = tensors or ["x", *(f"t{i}" for i in range(1, len(operations))), "y"]
    return {
        "name": name,
        "operands": [{"name": tensors[0], "dtype": "float32", "shape": list(shape)}],
        "operations": [
            {"name": op, "type": kind, "inputs": [source], "outputs": [target], "cost_us": cost}
            for (op, kind, cost), source, target in zip(
                operations, tensors, tensors[1:], strict=False
            )
        ],
        "inputs": tensors[:1],
        "outputs": tensors[-1:],
    }


def sandwich(**fields):
    """On BOARD: npu 1,600 µs, cpu 60 µs, npu 2,600 µs. On the host alone: 30,060 µs."""
    operations = ("first", "Relu", 10_000), ("middle", "Neg", 50), ("last", "Tanh", 20_000)
    return chain(*operations, name="sandwich", **fields)


def hostile():
    """A model and a system with such names for everything."""
    kinds = ["Relu", "Neg", "Tanh", "Neg"]
    operations = [(name, kind, 10_000) for name, kind in zip(HOSTILE, kinds, strict=True)]
    model = chain(*operations, name=f"</title>{HOSTILE[0]}", tensors=[*HOSTILE[::-1], "y"])
    return model, BOARD | {"name": HOSTILE[1], "devices": [HOST, NPU | {"name": HOSTILE[0]}]}


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def options(page, name):
    return page.get_by_role("listbox", name=name, exact=True).get_by_role("option")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def details(page):
    return page.get_by_role("complementary", name="Details")


def device_row(page, name):
    rows = page.get_by_role("table", name="Devices").get_by_role("row")
    return rows.filter(has=page.get_by_title(name, exact=True))


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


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


def replanned(page, server, action="Re-plan"):
    before = shown_plan(page, server)["id"]
    page.get_by_role("button", name=action, exact=True).last.click()
    earlier = page.get_by_role("link", name="Open the earlier plan")
    expect(earlier).to_have_attribute("href", f"#/plans/{before}")
    return shown_plan(page, server)


def open_operation(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


def view_of(model, system, plan):
    return view_in(PlanningContext.reopen(plan, model, system), plan)
