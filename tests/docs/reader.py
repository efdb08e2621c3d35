"""Follows a page as its reader would: saves its files, and runs its commands and its code.

Nothing is installed or downloaded. A small generated model stands in for a public one, and what
is printed must then match the page but for its figures. With THOROUGH=1 the real one is fetched.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from partitioner.errors import EXTRAS
from tests.app.service.serving import THOROUGH
from tests.devices import plugins
from tests.partitioner.formats.tflite.models import segmenter
from tests.partitioner.runtime.decoders import write_folder
from tests.support import ROOT, parse_onnx

_FIGURE = r"\d[\d.,]*(?: (?:µs|ms|s|B|KiB|MiB)\b)?"


def blocks(page):
    """Each one's language and text, and the paragraph's last line before it."""
    found = re.findall(r"([^\n]*)\n\n```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [(language, code, before) for before, language, code in found]


def _write_segmenter(path):
    path.write_bytes(segmenter().content())


def _write_encoder(folder):
    rng = np.random.default_rng(0)
    model = parse_onnx(
        """g (int64[b,n] input_ids, int64[b,n] attention_mask, int64[b,n] token_type_ids)
        => (float[b,n,384] y) { e = Gather(table, input_ids)  y = MatMul(e, w) }""",
        table=rng.normal(0, 0.1, (16, 4096)).astype(np.float32),
        w=rng.normal(0, 0.1, (4096, 384)).astype(np.float32),
    )
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, folder / "onnx/model.onnx")


# By the line that fetches a model, whose group is where it goes.
_STAND_INS = {
    r"curl -fL -o (\S+\.tflite) https://\S+": _write_segmenter,
    r"hf download \S+ onnx/model.onnx --local-dir (\S+)": _write_encoder,
    r"python -m onnxruntime_genai.models.builder .* -o (\S+) .*": write_folder,
}


class Reader:
    def __init__(self, folder):
        shutil.copytree(ROOT / "examples", folder / "examples")
        self.folder, self.program, self.printed, self.has_stand_in = folder, "", "", False
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = os.environ | {"PATH": path}

    def follow(self, page_blocks):
        for language, code, before in page_blocks:
            if language == "sh":
                self.shell(code)
            elif language == "python":
                self.program += code
                self._run([sys.executable, "-c", self.program])
            elif language == "text":
                self._expect(code)
            else:
                (self.folder / re.search(r"as `(\S+)`:$", before)[1]).write_text(code)

    def shell(self, script):
        lines = [line for line in script.splitlines() if not self._stands_in(line)]
        return self._run(["bash", "-euo", "pipefail", "-c", "\n".join(lines)])

    def _stands_in(self, line):
        if line == "pip install ./examples/acme_driver":
            self.environment["PYTHONPATH"] = os.pathsep.join(map(str, plugins.install(self.folder)))
        if line.startswith(("pip install", "python3 -m venv")):
            extras = re.search(r"'\.\[(.*)\]'", line)
            assert not extras or set(extras[1].split(",")) <= set(EXTRAS), line
            return True
        for pattern, write in _STAND_INS.items():
            if not THOROUGH and (fetch := re.fullmatch(pattern, line)):
                write(self.folder / fetch[1])
                self.has_stand_in = True
                return True
        return False

    def _run(self, command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, (command, done.stderr)
        self.printed = done.stdout
        return done.stdout

    def _expect(self, text):
        """Its lines are among those printed, in their order."""
        printed = iter(map(self._comparable, self.printed.splitlines()))
        for line in text.splitlines():
            assert line == "…" or self._comparable(line) in printed, (line, self.printed)

    def _comparable(self, line):
        if not self.has_stand_in:
            return line
        return re.sub(r"(# \w+)s\b", r"\1", " ".join(re.sub(_FIGURE, "#", line).split()))
