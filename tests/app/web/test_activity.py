"""What every button that starts work has in common."""

import os

from playwright.sync_api import expect

from tests.app.web.cases import press, region, shown_plan


def test_a_double_click_makes_one_plan_and_a_lost_poll_is_tried_again(page, server, visit):
    posted = []
    page.on("request", lambda sent: sent.url.endswith("/plans?job=true") and posted.append(sent))
    page.route("**/jobs/*", lambda route: route.abort(), times=1)
    page.route("**/jobs/*/result", lambda route: route.fulfill(status=502), times=1)
    visit()
    press(page, "tiny")
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Plan", exact=True).dblclick()
    assert shown_plan(page, server)["model"]["name"] == "tiny"
    assert len(posted) == 1


def test_a_file_that_changed_after_it_was_chosen_must_be_chosen_again(page, visit, tmp_path):
    visit()
    expect(region(page, "New plan")).to_be_visible()
    page.evaluate("""document.body.append(
        Object.assign(document.createElement("input"), { type: "file", id: "kept" }))""")
    send = """async () => {
        const { call } = await import("./page/api.js");
        const body = document.getElementById("kept").files[0];
        return call("POST", "systems", { body }).catch((error) => error.message);
    }"""
    (file := tmp_path / "mine.yaml").write_text("host: 1")
    page.locator("#kept").set_input_files(file)
    assert "choose it again" not in page.evaluate(send)
    file.write_text("host: saved again")
    os.utime(file, (0, 1e9))
    assert page.evaluate(send) == (
        "mine.yaml has changed or moved since you chose it: choose it again."
    )
