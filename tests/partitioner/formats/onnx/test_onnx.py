import hashlib
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from partitioner import compile_model, export_bundle, load_bundle, load_model, plan_model
from partitioner.errors import InvalidModel, TooLarge
from partitioner.formats import specialise
from partitioner.formats.limits import ModelLimits
from partitioner.formats.onnx import model_file
from partitioner.formats.onnx.writer import write_onnx
from partitioner.formats.onnx_whole import write_whole_onnx
from tests.support import assert_same, chain, device, loaded, noise, parse_onnx, system_of, unsplit

PRODUCT = "g (float[1, {0}] x) => (float[1, {0}] y) {{ t = MatMul(x, w) y = Relu(t) }}"


def product(width, seed=0):
    return parse_onnx(PRODUCT.format(width), w=noise(width, width, seed=seed))


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def test_real_files_are_normalised():
    model = chain(["Relu", "Neg", "Abs", "Relu"], shape=[-1, "?", "n"])
    for node, name in zip(model.graph.node, ["", "same", "same", "Relu_0"], strict=True):
        node.name = name
    model.graph.initializer.append(numpy_helper.from_array(noise(1), "w"))
    model.graph.input.append(helper.make_tensor_value_info("w", 1, [1]))
    graph = loaded(model)
    assert list(graph.by_name) == ["Relu_0#2", "same", "same#2", "Relu_0"]
    assert (graph.inputs, graph.operands["x"].shape) == (("x",), (None, None, "n"))


def test_a_stale_declared_shape_is_not_believed():
    model = chain(["Relu", "Neg"], shape=["n", 8])
    model.graph.value_info.append(helper.make_tensor_value_info("t1", 1, [1, 8]))
    compiled = compile_model(
        loaded(model), system_of(device(ops=["Relu"])), strategy="nnapi", shapes={"x": (3, 8)}
    )
    assert compiled.plan.pool.temporaries[0].shape == [3, 8]


def test_the_plan_lists_what_was_folded_and_dropped():
    model = parse_onnx("""g (float[2] x) => (float[2] y) { [c] one = Constant<value_float=1.0>()
        [double] two = Add(one, one)  [use] y = Mul(x, two)  [dead] z = Neg(x) }""")
    plan = plan_model(loaded(model), system_of())
    assert (plan.folded, plan.dropped, plan.steps[0].operations) == (
        ["c", "double"],
        ["dead"],
        ["use"],
    )


def test_past_the_folding_limit_an_operation_runs_with_the_model():
    model = parse_onnx(
        "g (float[1] x) => (float[999] y) { [fill] z = ConstantOfShape(n) y = Add(x, z) }", n=[999]
    )
    assert specialise(loaded(model)).folded == ("fill",)
    assert specialise(loaded(model), limits=ModelLimits(max_folded_bytes=100)).folded == ()


@pytest.mark.parametrize("width", [4, 100])
def test_external_data(tmp_path, width):
    hashes = set()
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        save_external(product(width, seed), tmp_path / str(seed) / "model.onnx")
        graph, inputs = load_model(tmp_path / str(seed) / "model.onnx"), {"x": noise(1, width)}
        assert_same(
            compile_model(graph, system_of()).run(inputs), unsplit(product(width, seed), inputs)
        )
        hashes.add(graph.sha256)
    assert len(hashes) == 2


@pytest.mark.parametrize("at_once", [0, 64 << 20])
def test_a_large_file_has_the_hash_of_its_bytes(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(model_file, "_MOST_HASHED_AT_ONCE", at_once)
    content = product(1100, 0).SerializeToString()
    (path := tmp_path / "model.onnx").write_bytes(content)
    assert len(content) > 4 << 20
    assert load_model(path).sha256 == hashlib.sha256(content).hexdigest()
    path.write_bytes(content[:-9])
    with pytest.raises(InvalidModel, match="truncated"):
        load_model(path)


def test_external_data_that_is_truncated_or_missing(tmp_path):
    save_external(product(8), tmp_path / "model.onnx")
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(InvalidModel, match=r"weights\.bin is truncated"):
        load_model(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InvalidModel, match=r"cannot read 'weights\.bin', the external data of 'w'"):
        load_model(tmp_path / "model.onnx")


def hiding_places(location):
    tensor = onnx.TensorProto(name="secret", data_type=2, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value=location)
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.array([0])), [1])
    holder = helper.make_graph([], "body", [], [], [tensor])
    nodes = [
        helper.make_node("Constant", [], ["k"], value=tensor),
        helper.make_node("Constant", [], ["k"], sparse_value=sparse),
        helper.make_node("ConstantOfShape", ["x"], ["k"], value=tensor),
        helper.make_node("If", ["x"], ["k"], then_branch=holder),
        helper.make_node("Odd", [], ["k"], tensors=[tensor]),
        helper.make_node("Odd", [], ["k"], graphs=[holder]),
    ]
    for node in nodes:
        yield onnx.ModelProto(graph=onnx.GraphProto(node=[node]))
        yield onnx.ModelProto(functions=[onnx.FunctionProto(name="F", node=[node])])
    default = helper.make_attribute("a", tensor)
    yield onnx.ModelProto(functions=[onnx.FunctionProto(name="F", attribute_proto=[default])])
    yield onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor]))
    yield onnx.ModelProto(graph=onnx.GraphProto(sparse_initializer=[sparse]))


def test_external_data_is_refused_wherever_it_hides(tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(b"s")
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path)
    for location in ("secret", "../secret", "..\\secret", str(tmp_path / "secret")):
        for addition in hiding_places(location):
            content = chain(["Relu"]).SerializeToString() + addition.SerializeToString()
            with pytest.raises(InvalidModel, match="did not come with the model"):
                load_model(content)
            (tmp_path / "inner/model.onnx").write_bytes(content)
            with pytest.raises(InvalidModel, match=r"not inside the model's folder|no such file"):
                load_model(tmp_path / "inner/model.onnx")


def test_large_weights_stay_in_the_file_and_overwriting_it_is_noticed(tmp_path):
    onnx.save(product(1100), tmp_path / "model.onnx")
    weights = load_model(tmp_path / "model.onnx").operands["w"].data
    assert np.array_equal(pickle.loads(pickle.dumps(weights)).array(), noise(1100, 1100))
    onnx.save(product(1101), tmp_path / "model.onnx")
    with pytest.raises(InvalidModel, match="overwritten after it was loaded"):
        weights.array()


def test_a_file_cut_anywhere_is_refused():
    content = product(4).SerializeToString()
    graph_end = content.index(b"\x42\x04\x0a\x00")
    for length in range(1, graph_end + 1):
        with pytest.raises(InvalidModel, match="truncated"):
            load_model(content[:length])


def test_a_sparse_initializer():
    model = parse_onnx("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(noise(1), "w"),
        numpy_helper.from_array(np.array([[1, 0]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    inputs = {"x": noise(2, 2)}
    assert_same(compile_model(loaded(model), system_of()).run(inputs), unsplit(model, inputs))


def test_each_string_of_a_sparse_initializer_counts_though_it_is_empty():
    model = chain(["Relu"])
    values, indices = (
        helper.make_tensor("w", 8, [1], [b"a"]),
        numpy_helper.from_array(np.int64([0])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [15_000_000]))
    with pytest.raises(TooLarge, match="sparse constant 'w' expands past"):
        loaded(model)


def test_limits():
    content = chain(["Relu"] * 5).SerializeToString()
    with pytest.raises(TooLarge, match="more than 4 operations"):
        load_model(content, limits=ModelLimits(max_operations=4))


@pytest.mark.parametrize("link", ["weights.bin", "data"])
def test_a_link_does_not_lead_out_of_the_models_folder(tmp_path, link):
    outside, folder = tmp_path / "outside", tmp_path / "model"
    location = "weights.bin" if link == "weights.bin" else "data/weights.bin"
    (outside / "data").mkdir(parents=True)
    folder.mkdir()
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(product(8), outside / "model.onnx", **external)
    (outside / "model.onnx").rename(folder / "model.onnx")
    (folder / link).symlink_to(outside / link)
    with pytest.raises(InvalidModel, match="a link leads out of the model's folder"):
        load_model(folder / "model.onnx")


def test_a_hubs_cache_links_the_model_and_its_data(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save_external(product(8), snapshot / "model.onnx")
    for name, blob in [("model.onnx", "a1"), ("weights.bin", "b2")]:
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    compiled, inputs = compile_model(load_model(snapshot / "model.onnx"), system_of()), noise(1, 8)
    assert_same(compiled.run({"x": inputs}), unsplit(product(8), {"x": inputs}))


@pytest.mark.parametrize("shared", [["weights.bin"], ["model.onnx", "weights.bin"]])
def test_a_hubs_cache_shares_blobs_among_repositories(tmp_path, shared):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/main"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    save_external(product(8), snapshot / "model.onnx")
    for name, blob in [("model.onnx", "a1"), ("weights.bin", "b2")]:
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
        if name in shared:
            (tmp_path / "blobs" / blob).mkdir(parents=True)
            (blobs / blob).rename(tmp_path / "blobs" / blob / "hash")
            (blobs / blob).symlink_to(f"../../blobs/{blob}/hash")
    with pytest.raises(InvalidModel, match="a link leads out"):
        load_model(snapshot / "model.onnx")
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1")
    compiled, inputs = compile_model(load_model(snapshot / "model.onnx"), system_of()), noise(1, 8)
    assert_same(compiled.run({"x": inputs}), unsplit(product(8), {"x": inputs}))

    # The rest of the cache stays out of reach.
    (tmp_path / "blobs/b2/hash").rename(tmp_path / "other")
    (tmp_path / "blobs/b2/hash").symlink_to("../../other")
    with pytest.raises(InvalidModel, match="a link leads out"):
        load_model(snapshot / "model.onnx")


@pytest.mark.parametrize("element_type", [onnx.TensorProto.INT4, onnx.TensorProto.UINT4])
def test_sub_byte_weights_stay_out_of_the_protobuf(element_type, tmp_path):
    model = parse_onnx(
        "g (float[1,255] x) => (float[1,255] y) { d = DequantizeLinear(w, s) y = MatMul(x, d) }",
        21,
        s=np.float32(0.5),
    )
    packed = np.random.default_rng(0).bytes(-(-255 * 255 // 2))
    model.graph.initializer.add(name="w", data_type=element_type, dims=[255, 255], raw_data=packed)
    graph, system, inputs = loaded(model), system_of(), {"x": noise(1, 255)}
    assert len(write_onnx(specialise(graph)).content) < 1000
    export_bundle(graph, system, plan_model(graph, system), tmp_path / "b")
    # Half of the last byte is padding.
    assert (tmp_path / "b/weights.bin").read_bytes()[:-1] == packed[:-1]
    for compiled in (compile_model(graph, system), load_bundle(tmp_path / "b", system)):
        assert_same(compiled.run(inputs), unsplit(model, inputs))


def test_a_sparse_value_is_refused_for_what_it_is():
    model = chain(["Identity"])
    model.graph.output[0].CopyFrom(helper.make_sparse_tensor_value_info("y", 1, [2, 8]))
    with pytest.raises(InvalidModel, match="'y' is declared as a sparse tensor"):
        loaded(model)


def choice(condition, branch):
    return f"""ids = If({condition}) <then_branch = t () => {branch},
        else_branch = e () => (int32[?,?] other) {{ other = Neg(input_ids) }}>"""


# How the search gets its input. All but the first bring one of its body's names within its scope.
BEFORE_A_SEARCH = {
    "plain": "ids = Abs(input_ids)",
    "a branch's constant": "top = ReduceMax<keepdims = 0>(input_ids) c = Cast<to = 9>(top) "
    + choice("c", "(int32[?,?] a) <int32 logits = {1}> { a = Mul(input_ids, logits) }"),
    "an inlined branch": choice("yes", "(int32[?,?] logits) { logits = Abs(input_ids) }"),
    "an equal constant": "rows = Gather(past_0, input_ids)  top = ReduceMax<keepdims = 0>(rows) "
    "one = Cast<to = 6>(top)  ids = Mul(input_ids, one)",
}


@pytest.mark.parametrize("case", BEFORE_A_SEARCH)
def test_a_body_keeps_the_names_that_its_kernel_looks_for(case, tmp_path):
    search = """y = com.microsoft.GreedySearch <
        eos_token_id = 5, pad_token_id = 5, model_type = 0, decoder = step (
            int32[B,T] input_ids, int32[B,T] position_ids, int32[B,U] attention_mask,
            float[2,B,1,P,6] past_0) => (float[B,T,6] logits, float[2,B,1,U,6] present_0) {
            logits = Gather(table, input_ids)  head = Unsqueeze(logits, axes)
            both = Concat<axis = 0>(head, head)  present_0 = Concat<axis = 3>(past_0, both)
        }> (ids, length)"""
    table = np.roll(np.eye(6, dtype=np.float32), 1, axis=1)
    model = parse_onnx(
        f"g (int32[B,S] input_ids) => (int32[B,L] y) {{ {BEFORE_A_SEARCH[case]} {search} }}",
        past_0=table,
        table=table,
        axes=np.int64([0, 2]),
        length=np.int32([5]),
        yes=np.array(True),
    )
    graph, system, inputs = loaded(model), system_of(device()), {"input_ids": np.int32([[3, 0]])}
    export_bundle(graph, system, plan_model(graph, system), tmp_path / "b")
    for compiled in (compile_model(graph, system), load_bundle(tmp_path / "b", system)):
        result = compiled.execute(inputs)
        assert result.outputs["y"].tolist() == [[3, 0, 1, 2, 3]]
        assert not result.report.fallbacks


def test_a_step_as_one_message_holds_its_large_weights():
    model = parse_onnx("g (float[128] x) => (float[128] y) { y = MatMul(x, w) }", w=noise(128, 128))
    whole = onnx.load_from_string(write_whole_onnx(specialise(loaded(model))))
    assert_same(unsplit(whole, {"x": noise(128)}), unsplit(model, {"x": noise(128)}))
