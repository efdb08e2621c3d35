"""Inference by the Open Inference Protocol."""

from __future__ import annotations

import zlib

from ....errors import InvalidInput
from ...messages.oip import InferRequest, decode_inputs, decode_raw, encode_response
from ...messages.requests import read_request
from ...store.layout import Payload, content_of
from ..state import WorkerState

WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
# A raw request is answered with every output, as binary.
_RAW = InferRequest(inputs=[], parameters={"binary_data_output": True})


def infer(
    worker: WorkerState,
    plan_id: str,
    model_name: str,
    body: Payload,
    json_length: int | None,
    encoding: str | None,
) -> tuple[bytes, int | None]:
    """The response's body, and the length of its JSON if binary tensors follow that."""
    content = content_of(body)
    split = len(content) if json_length is None else json_length
    if split > len(content):
        raise InvalidInput(
            f"Inference-Header-Content-Length is {split}, and the body has {len(content)} bytes"
        )
    if json_length == 0:
        compiled = worker.compiled(plan_id)
        request, inputs = _RAW, decode_raw(compiled.model, compiled.graph, content)
    else:
        request = read_request(InferRequest, content[:split])
        inputs = decode_inputs(request, memoryview(content)[split:])
        compiled = worker.compiled(plan_id)
    wanted = [output.name for output in request.outputs or ()] or None
    result = compiled.execute(inputs, outputs=wanted, fresh_state=True)
    for step in result.report.steps:
        worker.note_step(step)
    response, length = encode_response(model_name, request, result.outputs)
    # Tensors hardly compress, so a higher level would only cost time.
    return zlib.compress(response, 1, WINDOW_BITS[encoding]) if encoding else response, length
