"""Runs a bundle by docs/reference/formats.md alone, with nothing of hetplan's."""

import hashlib
import json

import numpy as np
import onnxruntime


def run_bundle(folder, inputs, *, enter_bodies=False):
    manifest = json.loads((folder / "bundle.json").read_bytes())
    assert (manifest["format"], manifest["format_version"]) == ("hetplan-bundle", 1)
    listed = dict(
        line.split("  ")[::-1] for line in (folder / "SHA256SUMS").read_text().splitlines()
    )
    assert {*listed, "SHA256SUMS"} == {path.name for path in folder.iterdir()}
    for name, digest in listed.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
    graph, plan = manifest["graph"], json.loads((folder / "plan.json").read_bytes())
    return dict(zip(graph["outputs"], _run(folder, graph, plan, inputs, enter_bodies), strict=True))


def _run(folder, graph, plan, given, enter_bodies):
    values = dict(given)
    if "constants" in graph:
        values |= _run_file(folder / graph["constants"], [])
    pool = np.zeros(plan["pool"]["size"], np.uint8)
    slots = {slot["name"]: slot for slot in plan["pool"]["temporaries"]}
    for entry, step in zip(graph["steps"], plan["steps"], strict=True):
        names = step["model_inputs"] + step["temps_as_inputs"] + step["outputs_as_inputs"]
        outputs = step["model_outputs"] + step["temps_as_outputs"]
        if enter_bodies and "bodies" in entry:
            results = _run_control_flow(folder, entry, step, values)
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


def _run_control_flow(folder, entry, step, values):
    def run_body(attribute, parameters):
        body = entry["bodies"][attribute]
        given = dict(zip(body["inputs"], parameters, strict=True))
        given |= {name: values[name] for name in body["captured"]}
        return _run(folder, body, step["bodies"][attribute], given, True)

    operation = entry["operation"]
    arguments = [values[name] if name else None for name in operation["inputs"]]
    if operation["type"] == "If":
        results = run_body("then_branch" if arguments[0] else "else_branch", [])
    else:
        (limit, going, *carried), rows = arguments, []
        while (limit is None or len(rows) < limit) and (going is None or going):
            going, *results = run_body("body", [np.array(len(rows)), np.array(True), *carried])
            rows.append(results[len(carried) :])
            carried = results[: len(carried)]
        results = carried + [np.stack(column) for column in zip(*rows, strict=True)]
    return dict(zip(operation["outputs"], results, strict=True))


def _run_file(path, arguments):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    feeds = dict(zip([value.name for value in session.get_inputs()], arguments, strict=True))
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))
