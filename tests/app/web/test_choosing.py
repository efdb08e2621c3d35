"""Bringing a model and a system to the start page, as files and folders on disk."""

import json

import onnx
import pytest
from playwright.sync_api import expect

from partitioner.errors import install_hint
from tests.app.service.serving import ok
from tests.app.web.cases import BOARD, NPU, open_operation, press, region, sandwich, shown_plan
from tests.partitioner.formats.tflite.models import float16_weights, two_signatures
from tests.partitioner.runtime.decoders import decoder
from tests.support import HOST, noise, parse_onnx


def drag_in(page, *paths):
    """As the desktop does it, since a script cannot make up a folder."""
    expect(page.get_by_text("Drop in a model")).to_be_visible()
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def product(seed):
    return parse_onnx(
        "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=noise(64, 64, seed=seed)
    )


def exported(folder, seed, name="model.onnx"):
    (folder / "data").mkdir(parents=True)
    onnx.save(product(seed), folder / name, save_as_external_data=True, location="data/w.bin")
    written(folder / "config.json", {"model_type": "bert"})
    return folder


@pytest.fixture
def model(page, visit):
    visit()
    return page.get_by_role("group", name="Model")


@pytest.fixture
def system(page):
    return page.get_by_role("combobox", name="System")


def loaded(model):
    return model.locator(".summary b")


def test_weights_come_in_a_folder_or_before_or_after_their_model(page, model, tmp_path):
    drag_in(page, exported(tmp_path / "dropped-net", 1))
    expect(loaded(model)).to_have_text("dropped-net")
    page.get_by_label("Model folder").set_input_files(exported(tmp_path / "chosen-net", 2))
    expect(loaded(model)).to_have_text("chosen-net")

    folder = exported(tmp_path / "a", 3, "later.onnx")
    drag_in(page, folder / "later.onnx")
    expect(model.get_by_role("alert")).to_contain_text("later.onnx keeps its weights in data/w.bin")
    page.get_by_label("Model file").set_input_files(folder / "data/w.bin")
    expect(loaded(model)).to_have_text("later")

    folder = exported(tmp_path / "b", 4, "sooner.onnx")
    drag_in(page, folder / "data/w.bin")
    expect(model.get_by_role("alert")).to_contain_text("w.bin: the file is not ONNX")
    drag_in(page, folder / "config.json", folder / "sooner.onnx")
    expect(loaded(model)).to_have_text("sooner")

    # The last model's w.bin is not this one's.
    drag_in(page, exported(tmp_path / "c", 5, "bare.onnx") / "bare.onnx")
    expect(model.get_by_role("alert")).to_contain_text("bare.onnx keeps its weights")


def test_a_bad_file_is_named_with_its_cause_and_costs_nothing(page, model, tmp_path):
    whole = product(0).SerializeToString()
    drag_in(page, written(tmp_path / "good.onnx", whole))
    page.get_by_label("x: n").fill("0")
    press(page, "Plan")
    expect(model.get_by_role("alert")).to_contain_text("x: n cannot be 0")
    expect(page.get_by_label("x: n")).to_be_focused()
    page.get_by_label("x: n").fill("7")
    for name, content, cause in [
        ("cat.png", b"\x89PNG\r\n\x1a\n" + bytes(30), "a PNG image"),
        ("notes.txt", b"to do", "plain text"),
        ("half.onnx", whole[: len(whole) // 2], "truncated"),
        ("config.json", {"model_type": "bert"}, "a model's configuration"),
    ]:
        drag_in(page, written(tmp_path / name, content))
        expect(model.get_by_role("alert")).to_contain_text(f"{name}: the file is {cause}")
    expect(loaded(model)).to_have_text("good")
    expect(page.get_by_label("x: n")).to_have_value("7")
    expect(page.get_by_role("button", name="Plan", exact=True)).to_be_enabled()

    other = written(tmp_path / "other.onnx", product(9).SerializeToString())
    drag_in(page, tmp_path / "good.onnx", other)
    expect(model.get_by_role("alert")).to_contain_text("2 models")
    press(page, "other.onnx")
    expect(loaded(model)).to_have_text("other")

    earlier = page.get_by_label("Earlier models")
    earlier.select_option(index=2)
    expect(loaded(model)).to_have_text("good")
    press(page, "tiny")
    expect(loaded(model)).to_have_text("tiny")
    expect(earlier.locator(":checked")).to_contain_text("tiny")


def test_a_system_file_is_added_replaced_and_deleted(page, server, model, system, tmp_path):
    def board(launch_us, **name):
        return {"host": "cpu", "devices": [HOST, NPU | {"launch_us": launch_us}], **name}

    def launch_us(name):
        return ok(server.get(f"/systems/{name}"))["devices"][1]["launch_us"]

    described = written(tmp_path / "net.json", sandwich())
    drag_in(page, written(tmp_path / "left.json", board(1)), described)
    expect(system).to_have_value("left")
    expect(loaded(model)).to_have_text("sandwich")
    drag_in(page, written(tmp_path / "right.json", board(2)))
    expect(system).to_have_value("right")
    before = server.plan(sandwich(), system="right")

    page.get_by_label("System file").set_input_files(written(tmp_path / "right.json", board(3)))
    with page.expect_response(lambda answer: answer.request.method == "PUT"):
        press(page, "Replace it")
    assert (launch_us("left"), launch_us("right")) == (1, 3)
    drag_in(page, written(tmp_path / "phone.json", board(4, name="phone")))
    press(page, "Add as phone-2")
    expect(system).to_have_value("phone-2")
    drag_in(page, written(tmp_path / "slip.json", BOARD | {"host": "nobody"}))
    expect(page.get_by_role("alert")).to_contain_text("slip.json: ")

    system.select_option("right")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete the system")
    expect(system.locator("[value=right]")).to_have_count(0)
    assert server.get("/systems/right").status_code == 404
    page.get_by_role("link", name="Plans", exact=True).click()
    page.reload()
    region(page, "Earlier plans").get_by_role("link").first.click()
    assert shown_plan(page, server)["id"] == before["id"]


def test_the_form_leads_to_a_chip_that_takes_the_model(page, model, system, tmp_path):
    notices = page.get_by_role("group", name="System").get_by_role("status")
    float16 = page.get_by_label("Allow float32")
    expect(system.locator("optgroup").first).to_have_attribute("label", "Chips")
    expect(system.locator("[value=phone]")).to_contain_text("illustrative")
    drag_in(page, written(tmp_path / "floats.tflite", float16_weights().content()))
    expect(system).to_have_value("ethos-u55")
    expect(notices).to_contain_text("Quantise it")
    expect(float16).not_to_be_checked()

    system.select_option("snapdragon-8-elite")
    expect(notices).to_contain_text("takes only ONNX")
    expect(notices.get_by_role("button")).to_have_text("Use ethos-u55")
    drag_in(page, written(tmp_path / "floats.onnx", product(0).SerializeToString()))
    expect(notices).not_to_contain_text("takes only ONNX")
    expect(float16).to_be_checked()
    expect(notices).to_contain_text("compiled for fixed sizes")
    page.get_by_label("x: n").fill("1/2")
    expect(notices).not_to_contain_text("compiled for fixed sizes")
    float16.uncheck()
    expect(notices).to_contain_text("only quantised operations")

    def without_qnn(route):
        page_of_systems = route.fetch().json()
        for each in page_of_systems["items"]:
            each["install"] = install_hint("qnn") if each["format"] == "onnx" else None
        route.fulfill(json=page_of_systems)

    page.route("**/systems?*", without_qnn)
    page.reload()
    expect(system.locator(":checked")).to_contain_text("not installed")
    expect(notices).to_contain_text(install_hint("qnn"))


def test_a_signature_is_chosen_and_outlasts_a_pin(page, server, visit, tmp_path):
    visit()
    drag_in(page, written(tmp_path / "two.tflite", two_signatures().content()))
    page.get_by_label("Signature").select_option("decode")
    page.get_by_label("System", exact=True).select_option("phone")
    press(page, "Plan")
    assert shown_plan(page, server)["model"]["shapes"] == {"decode_x": [1, 64]}
    open_operation(page, "FULLY_CONNECTED_0")
    press(page, "Pin to gpu")
    press(page, "Re-plan")
    expect(region(page, "Difference from the earlier plan")).to_be_visible()
    assert shown_plan(page, server)["model"]["signature"] == "decode"


def test_the_form_heads_off_what_would_not_work(page, server, visit, tmp_path):
    visit()
    drag_in(page, written(tmp_path / "product.onnx", product(7).SerializeToString()))
    page.get_by_label("System", exact=True).select_option("snapdragon-8-gen-3")
    page.get_by_label("x: n").fill("0/192")
    expect(page.get_by_text("a file to deploy holds one size")).to_be_visible()
    press(page, "Plan")
    expect(page.get_by_role("alert")).to_contain_text("cannot be 0")

    page.get_by_label("x: n").fill("4")
    page.get_by_label("System", exact=True).select_option("cpu")
    page.get_by_text("State", exact=True).click()
    page.get_by_placeholder("past=present").fill("no=such")
    press(page, "Plan")
    expect(page.locator(".submit").get_by_role("alert")).to_be_visible()
    drag_in(page, written(tmp_path / "decoder.onnx", decoder(True).SerializeToString()))
    expect(page.get_by_label("up to this many tokens")).to_have_value("512")
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Plan")
    assert shown_plan(page, server)["generation"]["context"] == 512

    def as_the_first_release_stored_them(route):
        items = [each | {"format": None} for each in route.fetch().json()["items"]]
        route.fulfill(json={"items": items})

    page.route("**/models?limit=*", as_the_first_release_stored_them)
    page.evaluate("sessionStorage.removeItem('hetplanDraft')")
    visit()
    page.reload()
    page.get_by_label("Earlier models").select_option(index=1)
    expect(page.get_by_label("System", exact=True)).to_have_value("phone")
