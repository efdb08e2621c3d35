"""Adds each extra that has wheels for this platform: optional_extras.py [--editable] FOLDER."""

import subprocess
import sys

*flags, project = sys.argv[1:]
for extra in ("tflite", "ethos-u"):
    wheels_only = ["--only-binary", "ai-edge-litert,ethos-u-vela"]
    install = ["install", "--quiet", *wheels_only, *flags, f"{project}[{extra}]"]
    if subprocess.run([sys.executable, "-m", "pip", *install]).returncode:
        print(f"Going on without hetplan[{extra}], which could not be installed here.")
        break
