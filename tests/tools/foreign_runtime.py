"""Runs a bundle by docs/bundles.md alone, with nothing of hetplan's."""

import hashlib
import json

import numpy as np
import onnxruntime


def run_bundle(folder, inputs, *, enter_ifs=False):
    manifest = json.loads((folder / "bundle.json").read_bytes())
    assert (manifest["format"], manifest["format_version"]) == ("hetplan-bundle", 1)
    listed = dict(
        line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines()
    )
    assert {*listed, "SHA256SUMS"} == {path.name for path in folder.iterdir()}
    for name, digest in listed.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    graph, plan = manifest["graph"], json.loads((folder / "plan.json").read_bytes())
    return dict(zip(graph["outputs"], _run(folder, graph, plan, inputs, enter_ifs), strict=True))


def _run(folder, graph, plan, given, enter_ifs):
    values = dict(given)
    if "constants" in graph:
        values |= _run_file(folder / graph["constants"], [])
    pool = np.zeros(plan["pool"]["size"], np.uint8)
    slots = {slot["name"]: slot for slot in plan["pool"]["temporaries"]}
    for entry, step in zip(graph["steps"], plan["steps"], strict=True):
        names = step["model_inputs"] + step["temps_as_inputs"] + step["outputs_as_inputs"]
        outputs = step["model_outputs"] + step["temps_as_outputs"]
        if enter_ifs and "then_branch" in entry.get("bodies", ()):
            # Reading the node would take protobuf. In these tests, its condition is the one bool.
            [condition] = [values[name] for name in names if values[name].dtype == bool]
            branch = "then_branch" if condition else "else_branch"
            body = entry["bodies"][branch]
            captured = {name: values[name] for name in body["captured"]}
            results = _run(folder, body, step["bodies"][branch], captured, enter_ifs)
            results = dict(zip(outputs, results, strict=True))
        else:
            results = _run_file(folder / entry["file"], [values[name] for name in names])
        assert list(results) == outputs
        for name, value in results.items():
            values[name], slot = value, slots.get(name)
            if slot and value.nbytes <= slot["size"]:
                span = pool[slot["offset"] : slot["offset"] + value.nbytes].view(slot["dtype"])
                values[name] = span.reshape(value.shape if slot["hinted"] else slot["shape"])
                values[name][...] = value
    return [values[name] for name in graph["outputs"]]


def _run_file(path, arguments):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    feeds = dict(zip([value.name for value in session.get_inputs()], arguments, strict=True))
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))
