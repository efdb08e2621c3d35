"""Running a plan from the live page, against a real service."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.service.serving import eventually
from tests.app.web.cases import (
    BOARD,
    NPU,
    options,
    press,
    region,
    sandwich,
)
from tests.support import HOST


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
