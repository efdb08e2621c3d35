import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from devices import load_system
from partitioner import compile_model, export_bundle, load_bundle, load_model, plan_model
from partitioner.errors import InvalidInput, InvalidModel, InvalidSystem, NotRunnable
from tests.partitioner.exporting.foreign_runtime import run_bundle
from tests.support import (
    HOST,
    ROOT,
    assert_same,
    chain,
    device,
    hetplan,
    loaded,
    noise,
    parse_onnx,
    system_of,
    unsplit,
)

FIXTURE = ROOT / "tests/fixtures" / "bundle-v1"
NPU = device(ops=["MatMul", "Relu", "Gather", "QuantizeLinear", "DequantizeLinear"])
X, W = noise(64, 64), noise(64, 64, seed=1)
TWICE = "g (float[64,64] x) => (float[64,64] y) { a = MatMul(x, w) b = Sin(a) y = MatMul(b, w) }"
BRANCHES = """g (bool c, float[64,64] x) => (float[64,64] y, float[64,64] z) {
    t = Sin(x)
    u, z = If(c) <
        then_branch = a () => (float[64,64] p, float[64,64] k) {
            m = MatMul(t, w)  n = Cos(m)  p = MatMul(n, w)  k = Identity(w) },
        else_branch = b () => (float[64,64] q, float[64,64] r) { q = Neg(t)  r = Abs(x) }>
    y = Cos(u) }"""
LOOP = """g (float[64,64] x) => (float[64,64] y, float[?,64,64] rows) {
    y, rows = Loop(n, , x) <body = b (int64 i, bool go, float[64,64] s)
        => (bool more, float[64,64] next, float[64,64] row) {
        more = Identity(go)  row = MatMul(s, w)  next = Sin(row) }> }"""
# The model, its inputs, and how it is planned.
CASES = {
    "a shared weight": (parse_onnx(TWICE, w=W), {"x": X}, {}),
    "outputs that are inputs, constants or read again": (
        parse_onnx(
            """g (float[4] x, float[2] unused) => (float[4] t, float[4] x, float[64,64] w,
               string[1] s, float[4] y) { t = Relu(x)  y = Sin(t) }""",
            w=W,
            s=np.array(["é"], object),
        ),
        {"x": noise(4), "unused": noise(2)},
        {},
    ),
    "no steps": (parse_onnx("g (float[4] x) => (float[4] x) {}"), {"x": noise(4)}, {}),
    "overlapping steps": (
        parse_onnx(
            "g (float[64,64] x) => (float[64,64] y) { a = MatMul(x, w) b = Sin(x) y = Add(a, b) }",
            w=W,
        ),
        {"x": X},
        {"objective": "makespan"},
    ),
    "unbound dimensions": (chain(["Relu", "Sin", "Relu"], ("n", 8)), {"x": noise(5, 8)}, {}),
    "a hinted size": (
        parse_onnx(
            """g (float[8] x) => (float[1,?] y) {
               r = Relu(x)  i = NonZero(r)  g = Gather(x, i)  y = Sin(g) }"""
        ),
        {"x": noise(8)},
        {"hints": {"i": (1, 8)}},
    ),
    "sequences": (
        parse_onnx(
            """g (seq(float[2]) s, seq(int64[1]) unused) => (float[?] y) {
               j = ConcatFromSequence<axis = 0>(s)  y = Relu(j) }"""
        ),
        {"s": [noise(2), noise(2, seed=1)], "unused": [np.array([1])]},
        {"hints": {"j": (4,)}},
    ),
    "a quantised group": (
        parse_onnx(
            """g (uint8[4] x) => (float[4] y) { d = DequantizeLinear(x, s)  r = Relu(d)
               q = QuantizeLinear(r, s)  y = Cast<to = 1>(q) }""",
            s=np.float32(0.5),
        ),
        {"x": np.arange(4, dtype=np.uint8)},
        {},
    ),
    "then": (parse_onnx(BRANCHES, w=W), {"c": np.array(True), "x": X}, {"strategy": "search"}),
    "else": (parse_onnx(BRANCHES, w=W), {"c": np.array(False), "x": X}, {"strategy": "search"}),
    "loop": (parse_onnx(LOOP, w=W / 8, n=3), {"x": X}, {"strategy": "search"}),
}


def board():
    # With nothing to pay for a launch, splitting a body always wins.
    return system_of(NPU, host=HOST | {"launch_us": 0})


def exported(folder, model, system=None, **options):
    graph, system = loaded(model), system or board()
    plan = plan_model(graph, system, **{"strategy": "priority", **options})
    export_bundle(graph, system, plan, folder)
    return plan


@pytest.fixture
def bundle(tmp_path):
    exported(tmp_path / "bundle", parse_onnx(TWICE, w=W))
    return tmp_path / "bundle"


def rewrite(folder, name, change):
    """An edit by somebody who mends the checksums too."""
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    files = sorted(path for path in folder.iterdir() if path.name != "SHA256SUMS")
    lines = (f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in files)
    (folder / "SHA256SUMS").write_text("".join(lines))


@pytest.mark.parametrize("case", CASES)
def test_hetplan_and_a_foreign_runtime_both_match_the_unsplit_model(case, tmp_path):
    model, inputs, options = CASES[case]
    plan = exported(tmp_path, model, **options)
    assert any(step.bodies for step in plan.steps) == (case in ("then", "else", "loop"))
    expected = unsplit(model, inputs)
    with load_bundle(tmp_path, board()) as compiled:
        result = compiled.execute(inputs)
    assert (result.report.plan, result.report.fallbacks) == (plan, [])
    assert_same(result.outputs, expected)
    for enter_bodies in (False, True):
        assert_same(run_bundle(tmp_path, inputs, enter_bodies=enter_bodies), expected)
    # The rank of what a sequence's items make together is known only at run time.
    for path in tmp_path.glob("*.onnx") if case != "sequences" else ():
        onnx.checker.check_model(path, full_check=True)


def test_the_export_names_a_tensor_that_the_checker_will_object_to(tmp_path):
    onnx.save(CASES["sequences"][0], model := tmp_path / "model.onnx")
    (system := tmp_path / "system.json").write_text(json.dumps(board().document))
    done = hetplan("export", model, "--system", system, "--pin", "Relu_1=npu", "-o", tmp_path / "b")
    assert (done.status, "The rank of 'j'" in done.err) == (0, True)


def test_a_vendor_operation_is_exported_for_a_runtime_that_has_it(tmp_path):
    model = parse_onnx("g (float[4] x) => (float[4] y) { y = acme.Twist(x) }")
    system = system_of(device(ops=["acme:Twist"]))
    exported(tmp_path, model, system)
    onnx.checker.check_model(tmp_path / "step-0.onnx")
    with pytest.raises(NotRunnable, match="planned but not run"):
        load_bundle(tmp_path, system).run({"x": noise(4)})


def test_a_weight_that_steps_share_is_stored_once(bundle):
    assert (bundle / "weights.bin").read_bytes() == W.tobytes()
    assert [path.stat().st_size < 1000 for path in bundle.glob("*.onnx")] == [True] * 3


def test_exporting_twice_gives_the_same_bytes(bundle):
    before = (bundle / "SHA256SUMS").read_bytes()
    exported(bundle, parse_onnx(TWICE, w=W))
    assert (bundle / "SHA256SUMS").read_bytes() == before


def test_relaxed_results_are_those_of_the_compiled_model(tmp_path):
    system = system_of(device(performance={"relaxed": {"time": 0.1}}, ops=["MatMul"]))
    model = parse_onnx(TWICE, w=W)
    plan = exported(tmp_path, model, system, relaxed=True)
    expected = compile_model(loaded(model), system, plan=plan).run({"x": X})
    assert not np.allclose(expected["y"], unsplit(model, {"x": X})["y"], atol=1e-5)
    assert_same(load_bundle(tmp_path, system).run({"x": X}), expected, tolerance=0)


@pytest.mark.parametrize("npu", [{"fail": "prepare"}, {"fail": "execute"}, {"ops": ["Relu"]}])
def test_a_device_that_fails_or_refuses_falls_back(bundle, npu):
    result = load_bundle(bundle, system_of(NPU | npu)).execute({"x": X})
    assert [step.fell_back for step in result.report.steps] == [True, False, True]
    assert_same(result.outputs, unsplit(parse_onnx(TWICE, w=W), {"x": X}))


def test_a_system_must_have_the_devices_and_the_room(bundle):
    with pytest.raises(InvalidSystem, match=r"'npu'.*no such device"):
        load_bundle(bundle, system_of())
    with pytest.raises(InvalidModel, match="npu holds more than 10 bytes"):
        load_bundle(bundle, system_of(NPU | {"memory_bytes": 10}))


def test_bound_dimensions_are_fixed(tmp_path):
    exported(tmp_path, chain(["Relu"], ("n", 8)), shapes={"x": (2, 8)})
    with pytest.raises(InvalidInput, match=r"must have the shape \[2, 8\]"):
        load_bundle(tmp_path, board()).run({"x": noise(3, 8)})


@pytest.mark.parametrize(
    "name", ["bundle.json", "plan.json", "system.json", "step-1.onnx", "weights.bin"]
)
def test_a_changed_or_missing_file_is_named(bundle, name):
    (bundle / name).write_bytes((bundle / name).read_bytes() + b" ")
    done = hetplan("run", bundle)
    assert done.status == 2
    assert f"{name} does not match its checksum" in done.err
    (bundle / name).unlink()
    done = hetplan("run", bundle)
    assert (done.status, name in done.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("bundle.json", b'"format_version": 1', b'"format_version": 2', "version 1, not 2"),
        ("bundle.json", b'"step-0.onnx"', b'"../step-0.onnx"', r"steps\[0\].file"),
        ("bundle.json", b'"step-0.onnx"', b'"step-1.onnx"', "is not step 0"),
        ("bundle.json", b'"x": {', b'"q": {', "'x' without defining"),
        ("step-0.onnx", b"weights.bin", b"../else.bin", "a foreign file"),
        ("step-0.onnx", b"MatMul_0", b"", "not an ONNX model"),
        ("plan.json", b'"offset": 16384', b'"offset": 0', "overlaps"),
        ("plan.json", b'"outside": []', b'"outside": ["q"]', "'q' without defining"),
    ],
)
def test_a_consistent_forgery_is_refused_too(bundle, name, old, new, message):
    assert old in (bundle / name).read_bytes()
    rewrite(bundle, name, lambda content: content.replace(old, new))
    with pytest.raises(InvalidModel, match=message):
        load_bundle(bundle, board())


def test_links_are_not_followed(bundle, tmp_path):
    (bundle / "weights.bin").rename(tmp_path / "outside.bin")
    (bundle / "weights.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(InvalidModel, match="is a link"):
        load_bundle(bundle, board())


@pytest.mark.parametrize("change", [{"driver": "acme"}, {"options": {"provider": "CPU"}}])
def test_a_bundle_starts_real_drivers_only_at_the_user_s_word(bundle, tmp_path, change):
    def with_change(content):
        document = json.loads(content)
        document["devices"][0] |= change
        return json.dumps(document).encode()

    own = shutil.copy(bundle / "system.json", tmp_path)
    rewrite(bundle, "system.json", with_change)
    done = hetplan("run", bundle)
    assert (done.status, "needs your say" in done.err) == (2, True)
    assert hetplan("run", bundle, "--system", own).status == 0


def test_a_folder_of_other_files_is_left_alone(bundle):
    (bundle / "notes.txt").write_text("mine")
    with pytest.raises(InvalidInput, match=r"it holds 'notes\.txt'"):
        exported(bundle, chain(["Relu"]))
    assert (bundle / "notes.txt").read_text() == "mine"


def test_a_failed_export_keeps_the_old_bundle_and_leaves_no_new_one(bundle, tmp_path):
    operands = [{"name": n, "dtype": "float32", "shape": [2], "constant": n == "w"} for n in "xw"]
    add = {"type": "Add", "inputs": ["x", "w"], "outputs": ["y"]}
    sized = load_model(
        {"operands": operands, "operations": [add], "inputs": ["x"], "outputs": ["y"]}
    )
    before, system = sorted(bundle.iterdir()), system_of()
    for folder in (bundle, tmp_path / "new"):
        with pytest.raises(NotRunnable, match="'w' has a size but no data"):
            export_bundle(sized, system, plan_model(sized, system), folder)
    assert (sorted(bundle.iterdir()), (tmp_path / "new").exists()) == (before, False)


@pytest.mark.parametrize("flags", [["--strategy", "host"], ["--shape", "x=64,64"], ["--plan", "p"]])
def test_planning_flags_cannot_go_with_a_bundle(bundle, flags):
    done = hetplan("run", bundle, *flags)
    assert (done.status, f"{flags[0]} cannot go with a bundle" in done.err) == (2, True)


def test_an_output_cannot_replace_a_file_of_the_bundle(bundle):
    assert hetplan("run", bundle, "--report", bundle / "plan.json").status == 2
    assert hetplan("verify", bundle).status == hetplan("bench", bundle, "--runs", 1).status == 0


def test_a_new_process_runs_it_without_the_model_or_a_planner(tmp_path):
    model = parse_onnx(TWICE, w=W)
    onnx.save(model, tmp_path / "model.onnx")
    assert hetplan("export", tmp_path / "model.onnx", "-o", tmp_path / "bundle").status == 0
    (tmp_path / "model.onnx").unlink()
    np.savez(tmp_path / "in.npz", x=X)
    script = (
        "import partitioner.planning.planner as p; p.solve = None\n"
        "from app.cli.main import main; main()"
    )
    files = ["--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"]
    command = [sys.executable, "-c", script, "run", tmp_path / "bundle", *files]
    subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
    assert_same(dict(np.load(tmp_path / "out.npz")), unsplit(model, {"x": X}))


@pytest.mark.parametrize("condition", [True, False])
def test_a_bundle_of_version_1_still_opens(condition):
    """The fixture is never written again: it stands for the bundles that users keep."""
    x, w = noise(1, 16), (np.arange(256, dtype=np.float32).reshape(16, 16) % 7 - 3) / 8
    inputs = {"c": np.array(condition), "x": x}
    h = np.sin(x @ w)
    expected = {"y": np.cos(h @ w) if condition else -h, "x": x, "k": np.array([7])}
    result = load_bundle(FIXTURE, load_system(FIXTURE / "system.json")).execute(inputs)
    assert result.report.fallbacks == []
    assert_same(result.outputs, expected)
    assert_same(run_bundle(FIXTURE, inputs, enter_bodies=True), expected)
