"""Running a plan from the live page, against a real service."""

import os
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.service.serving import eventually
from tests.app.web.cases import BOARD, NPU, options, overflows, press, region, sandwich
from tests.partitioner.runtime.test_sessions import RNN
from tests.support import HOST, branching, chain, device, parse_onnx

RAMP = np.linspace(-2, 3, 256, dtype=np.float32).reshape(4, 64)


@pytest.fixture
def choose(page, tmp_path):
    """Saves arrays as in.npz, and chooses that."""

    def save_and_choose(**arrays):
        np.savez(tmp_path / "in.npz", **arrays)
        page.get_by_label("Inputs file").set_input_files(tmp_path / "in.npz")

    return save_and_choose


def tensor(page, name):
    return region(page, "Run").get_by_role("group", name=name, exact=True)


def status(page):
    return region(page, "Run").locator(".status")


def step(page, words):
    press(page, "Next")
    expect(status(page)).to_contain_text(words)


def saved(page):
    with page.expect_download() as download:
        press(page, "Save as .npz")
    return download.value.suggested_filename, dict(np.load(download.value.path()))


def test_the_stepper_shows_values_and_falls_back_only_where_it_can(page, server, visit, choose):
    visit(server.plan(sandwich(), system=BOARD)["id"])
    run, fall_back = region(page, "Run"), page.get_by_role("button", name="Fall back")
    choose(x=RAMP)
    press(page, "Start an execution")
    expect(fall_back).to_be_disabled()
    press(page, "Next")
    expect(tensor(page, "t1").locator("summary")).to_have_text("t1float32 [4, 64]0 to 3")
    expect(status(page)).to_have_text(re.compile("0 ran onnpu.*measuredsimulated"))
    press(page, "Fall back")
    expect(run).to_contain_text("Step 0 fell back from npu to the host")
    expect(status(page)).not_to_contain_text("simulated")
    expect(fall_back).to_be_disabled()
    press(page, "Next")
    expect(tensor(page, "t2").locator("summary")).to_have_text("t2float32 [4, 64]-3 to 0")
    expect(options(page, "Steps").nth(1)).to_have_attribute("aria-selected", "true")
    expect(fall_back).to_be_disabled()
    expect(fall_back).to_have_attribute("title", "Not now: step 1 has run on the host already")
    press(page, "Next")
    expect(tensor(page, "y").locator("summary")).to_have_text("yfloat32 [4, 64]-0.99505 to 0")
    expect(tensor(page, "y")).to_contain_text("32 of 256 values")
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    name, outputs = saved(page)
    assert name == "sandwich-in-outputs.npz"
    np.testing.assert_allclose(outputs["y"], np.tanh(-RAMP.clip(0)), atol=1e-6)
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


def test_outputs_of_every_kind_are_shown_and_saved_as_shown(page, server, visit, choose):
    given = {
        "odd": np.array([1.5, np.nan, np.inf, -np.inf, 7], np.float32),
        "wide": np.array([3, 2**63 - 1]),
        "flags": np.array([True, False]),
        "words": np.array(["<b>é</b>", ""]),
        "one": np.array(0.25, np.float32),
        "none": np.zeros((0, 3), np.float32),
    }
    types = "float[5]", "int64[2]", "bool[2]", "string[2]", "float", "float[0,3]"
    inputs, outputs = (
        ", ".join(f"{kind} {name}{end}" for kind, name in zip(types, given, strict=True))
        for end in ("", "_out")
    )
    model = parse_onnx(
        f"""g ({inputs}) => (float[900,1000] drawn, {outputs}, seq(float[5]) both) {{
            drawn = RandomNormal <shape = [900, 1000]> ()
            both = SequenceConstruct(odd, odd)
            {" ".join(f"{name}_out = Identity({name})" for name in given)}
        }}"""
    )
    visit(server.plan(model, system="cpu")["id"])
    choose(**given)
    press(page, "Run whole")
    press(page, "Show 3 more")
    for name, words in {
        "odd_out": "3 NaN or ∞1.5 to 7Values1.5NaN∞-∞7Largest[2]∞[4]7[0]1.5[3]-∞",
        "wide_out": "Largest[1]9223372036854775807[0]3",
        "flags_out": "Valuestruefalse",
        "words_out": 'Values"<b>é</b>"""',
        "one_out": "Value0.25",
        "none_out": "It has no values.",
        "both": "2 tensorsboth/0float32 [5]",
    }.items():
        expect(tensor(page, name)).to_contain_text(words)
    outputs = saved(page)[1]
    for name, array in given.items():
        np.testing.assert_array_equal(outputs[f"{name}_out"], array, strict=True)
    # Another run would have drawn other numbers.
    drawn, best = outputs["drawn"], tensor(page, "drawn").get_by_role("listitem").first
    expect(best).to_contain_text(str(list(divmod(int(drawn.argmax()), 1000))))
    assert np.float32(best.locator("[title]").get_attribute("title")) == drawn.max()


def test_a_result_names_its_inputs_and_outlasts_bad_ones(page, server, visit, choose, tmp_path):
    visit(server.plan(sandwich(), system=BOARD)["id"])
    run, path = region(page, "Run"), tmp_path / "in.npz"
    origin, alert = run.locator(".origin"), run.get_by_role("alert")
    press(page, "Start an execution")
    step(page, "Step 0 ran")
    choose(x=RAMP)
    step(page, "Step 1 ran")
    step(page, "Done")
    expect(origin).to_have_text("From random inputs (seed 0)Start again to use in.npz")
    assert saved(page)[0] == "sandwich-random-outputs.npz"
    press(page, "Run whole")
    expect(origin).to_have_text("From in.npz")

    np.savez(path, x=-np.abs(RAMP))
    os.utime(path, (1e9, 1e9))
    press(page, "Run whole")
    expect(alert).to_contain_text("in.npz has changed or moved since you chose it: choose it again")
    with page.expect_file_chooser() as chooser:
        press(page, "Choose it again")
    chooser.value.set_files(path)
    expect(alert).to_have_count(0)
    expect(origin).to_have_text("From the earlier in.npzRun it again to use the new in.npz")
    press(page, "Run whole")
    expect(origin).to_have_text("From in.npz")
    assert not saved(page)[1]["y"].any()

    choose(x=RAMP.astype(np.float64))
    press(page, "Start an execution")
    expect(alert).to_have_text("in.npz: input 'x' must be float32, not float64")
    picture = {"name": "cat.png", "mimeType": "image/png", "buffer": b"\x89PNG"}
    page.get_by_label("Inputs file").set_input_files(picture)
    press(page, "Run whole")
    expect(alert).to_contain_text("cat.png is not an .npz archive")
    expect(tensor(page, "y")).to_be_visible()


def test_nested_steps_on_a_simulated_device_are_marked(page, server, visit, choose):
    model, system = branching()
    visit(server.plan(model, system=system)["id"])
    press(page, "Start an execution")
    step(page, re.compile("0 ran oncpuwithnpu.*measuredsimulated"))
    expect(page.locator(".hollow")).to_have_count(1)
    press(page, "Fall back")
    expect(region(page, "Run")).to_contain_text("Step 0 was redone on the host alone")
    expect(page.locator(".hollow")).to_have_count(0)
    press(page, "Run whole")
    expect(status(page)).to_have_text(re.compile("Ran 1 step.*measuredsimulated"))
    choose(x=np.ones((512, 512), np.float32), c=np.array(False))
    press(page, "Run whole")
    expect(status(page)).to_have_text(re.compile("Ran 1 step.*measuredestimated"))


@pytest.mark.parametrize(("rows", "word"), [("4", "planned"), ("4/8000", "assumed")])
def test_other_shapes_get_a_note_and_their_own_estimates(page, server, visit, choose, rows, word):
    model = chain(["Relu", "Neg", "Abs"], ("n", 64))
    asked = {"system": BOARD, "strategy": "nnapi"}
    exact = server.plan(model, shape="x=8000,64", **asked)["estimate"]["latency_us"]
    visit(server.plan(model, shape=f"x={rows},64", **asked)["id"])
    choose(x=np.ones((8000, 64), np.float32))
    press(page, "Run whole")
    expect(region(page, "Run")).to_contain_text(f"'x' is [8000, 64], not the {word} [4, 64]")
    expect(status(page)).to_contain_text(f"estimated {exact / 1e6:.2f} s")
    reshaped = options(page, "Timeline at the last run’s shapes")
    expect(reshaped).to_have_count(2)
    press(page, "use random inputs")
    press(page, "Run whole")
    expect(reshaped).to_have_count(0)
    expect(page.locator(".reshaped")).to_have_count(0)


def test_a_plan_with_ranges_and_state_runs_or_says_why_not(page, server, visit, choose):
    visit(server.plan(RNN, shape="x=1..4,8", state="h=next")["id"])
    run = region(page, "Run")
    choose(x=np.ones((2, 8), np.float32))
    press(page, "Run whole")
    expect(tensor(page, "next")).to_contain_text("float32 [2, 8]")
    expect(run).to_contain_text("No state is carried between runs here")
    choose(x=np.ones((5, 8), np.float32))
    press(page, "Run whole")
    expect(run.get_by_role("alert")).to_contain_text("is [5, 8], and the plan is for [1..4, 8]")


def test_a_bad_input_keeps_its_error_and_offers_no_fallback(page, server, visit, choose):
    model = parse_onnx("g (float[4] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    system = BOARD | {"devices": [HOST, device(ops=["Gather"])]}
    visit(server.plan(model, system=system, strategy="nnapi")["id"])
    choose(x=np.ones(4, np.float32), at=np.array([9]))
    press(page, "Start an execution")
    step(page, "Step 0 failed")
    fall_back = page.get_by_role("button", name="Fall back")
    expect(fall_back).to_be_disabled()
    fall_back.click(force=True)
    expect(region(page, "Run").get_by_role("alert")).to_contain_text("out of data bounds")


@pytest.mark.parametrize("width", [1360, 380])
def test_controls_focus_and_result_stay_in_view(page, server, visit, width):
    page.set_viewport_size({"width": width, "height": 700})
    visit(server.plan(sandwich(), system=BOARD)["id"])
    uncovered = """(element) => {
        const { left, top, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
    }"""

    def press_at_the_foot(name):
        button = page.get_by_role("button", name=name)
        button.evaluate("(button) => button.scrollIntoView({ block: 'end' })")
        button.press("Enter")

    def check_in_view(*parts):
        for part in (page.locator(":focus"), status(page), *parts):
            expect(part).to_be_in_viewport(ratio=1)
            assert part.evaluate(uncovered)

    press_at_the_foot("Start an execution")
    next_step = page.get_by_role("button", name="Next")
    expect(next_step).to_be_focused()
    place = next_step.bounding_box()
    for index in (0, 1):
        page.keyboard.press("Enter")
        check_in_view(tensor(page, f"t{index + 1}"))
        assert next_step.bounding_box() == pytest.approx(place, abs=1)
    press_at_the_foot("Run whole")
    check_in_view(tensor(page, "y").get_by_role("listitem").first)
    assert not overflows(page)
