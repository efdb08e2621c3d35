"""Makes drivers visible through entry points, as installing their packages would."""

import tomllib
from pathlib import Path

from devices.onnxruntime.ort_driver import OnnxRuntimeDriver
from partitioner.errors import DeviceFailed
from tests.devices.dask.cluster import eventually
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "acme_driver"


def install(folder, **drivers):
    """Declares the example's driver and these. Gives the folders to put on the path."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {to}" for name, to in (entries | drivers).items())]
    record = folder / "plugins-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("\n".join(lines))
    return [folder, EXAMPLE]


class Trapdoor(OnnxRuntimeDriver):
    """While the file that its description names exists, a run says that it began, and waits."""

    def prepare(self, sub_model, options):
        return _Waiting(super().prepare(sub_model, options), Path(self.spec.description))


class _Waiting:
    def __init__(self, inner, flag):
        self.inner, self.flag, self.close = inner, flag, inner.close

    def run(self, inputs, outputs):
        if self.flag.exists():
            if self.flag.read_text() == "fail":
                raise DeviceFailed("the chip is too hot")
            self.flag.write_text("running")
            eventually(lambda: not self.flag.exists())
        return self.inner.run(inputs, outputs)
