"""Per-operation times, as other tools write them."""

from __future__ import annotations

import re

from partitioner.tuning.importing.profile import Profile

from ... import Graph
from ..spreadsheet import text_of
from .litert_csv import read_litert_csv
from .onnxruntime_nodes import read_onnxruntime_profile
from .plain_table import read_plain_table


def read_profile(data: bytes, source: str, model: Graph, graph: Graph) -> Profile:
    """Told apart by content. `graph` is `model` as specialised."""
    text = text_of(data, source)
    if re.match(r'\s*(?:\[\s*(?:[{\]]|$)|\{\s*")', text):
        return read_onnxruntime_profile(text, source, model, graph)
    if re.search(r"node type\W.*\bavg[_ ]ms", text[:100_000], re.IGNORECASE):
        return read_litert_csv(data, source, model)
    return read_plain_table(data, source, model, graph)
