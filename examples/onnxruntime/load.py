"""Run a deployed model in stock ONNX Runtime, without hetplan.

python load.py out.onnx inputs.npz outputs.npz [PROVIDER=LIBRARY]...
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort


def open_deployed(model: Path, plugins: dict[str, str]) -> ort.InferenceSession:
    """`plugins` has the library of each provider that is not built in."""
    for name, library in plugins.items():
        ort.register_execution_provider_library(name, library)
    settings = json.loads(model.with_suffix(".session.json").read_bytes())
    options = ort.SessionOptions()
    for key, value in settings["session_options"].items():
        options.add_session_config_entry(key, value)
    # The last is the CPU's, which every session has.
    for provider in settings["providers"][:-1]:
        if provider["name"] in plugins:
            found = [each for each in ort.get_ep_devices() if each.ep_name == provider["name"]]
            chosen = found[provider.get("device_index", 0)]
            options.add_provider_for_devices([chosen], provider["options"])
        else:
            options.add_provider(provider["name"], provider["options"])
    return ort.InferenceSession(model, options, enable_fallback=False)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    session = open_deployed(Path(sys.argv[1]), dict(each.split("=", 1) for each in sys.argv[4:]))
    results = session.run(None, dict(np.load(sys.argv[2])))
    names = [each.name for each in session.get_outputs()]
    np.savez(sys.argv[3], **dict(zip(names, results, strict=True)))
