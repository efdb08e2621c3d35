"""Says what a file is, when it turns out to be no model."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

FORMATS = "ONNX, TFLite or a JSON description"
_EXPORT = "export the model to ONNX or TFLite"
_SYSTEM = "a system, not a model; give it as the system"

# By how the file starts. The first that matches holds.
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself; run `git lfs pull`",
    rb"\x89PNG": "a PNG image, not a model",
    rb"\xff\xd8\xff": "a JPEG image, not a model",
    rb"GIF8[79]a": "a GIF image, not a model",
    rb"RIFF....WEBP": "a WebP image, not a model",
    rb"RIFF....WAVE": "a sound recording, not a model",
    rb"%PDF": "a PDF document, not a model",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"PK\x03\x04.{26}[^\0]{1,200}\.npy": "a zip archive of NumPy arrays, not a model",
    rb"PK\x03\x04.{26}[^\0]{1,200}data\.pkl": f"a PyTorch checkpoint; {_EXPORT}",
    rb"PK\x03\x04": f"a zip archive; unpack it or, if it is a checkpoint, {_EXPORT}",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x89HDF": f"an HDF5 file, perhaps from Keras; {_EXPORT}",
    rb"\x80[\x02-\x05][\x8a\x95c}]": f"a Python pickle, perhaps from PyTorch; {_EXPORT}",
    rb"GGUF": f"in llama.cpp's GGUF format; {_EXPORT}",
    rb'.{4}\0{4}\{"': f"in the safetensors format, which has weights but no graph; {_EXPORT}",
    rb".{4}ORTM": "in ONNX Runtime's own format; use the ONNX file that it was made from",
    rb".{4}ET\d\d": f"an ExecuTorch program; {_EXPORT}",
}


def what_file_is(head: bytes) -> str:
    """From the start of a file that no format reads: the words that follow `the file is`."""
    for signature, what in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return what
    text = head.decode(json.detect_encoding(head), "replace")
    if re.search(r"[\0-\x08\x0e-\x1f]", text) or text.count("\ufffd") > len(text) / 10 + 1:
        return f"not {FORMATS}; if it holds a model's weights, give the model that refers to it"
    if text.lstrip().startswith("<"):
        return "a web page or XML, not a model; check the address that it came from"
    if re.search(r"^devices *:", text, re.MULTILINE):
        return _SYSTEM
    return f"plain text, not {FORMATS}"


def what_document_is(document: Any) -> str | None:
    """Likewise for JSON. None if it may be meant as a description."""
    if not isinstance(document, Mapping) or "operations" in document or "operands" in document:
        return None
    if "devices" in document and "host" in document:
        return _SYSTEM
    if "steps" in document or "plans" in document:
        return "a plan, not a model; give the model that it was made for"
    if any(key in document for key in ("architectures", "model_type", "search", "tokenizer_class")):
        return "a model's configuration, which has no graph; give its .onnx or .tflite file"
    return None
