import numpy as np
import pytest
from onnx import numpy_helper

from partitioner.formats.bit_packing import from_bytes, to_bytes
from partitioner.formats.onnx.type_protos import ELEMENT_TYPES
from partitioner.graph.dtypes import BITS, numpy_dtype


@pytest.mark.parametrize("dtype", [dtype for dtype in ELEMENT_TYPES if BITS[dtype] < 8])
def test_narrow_types_are_packed_as_onnx_packs_them(dtype):
    for count in range(14):
        codes = np.random.default_rng(count).integers(0, 2 ** BITS[dtype], count, np.uint8)
        values = codes.view(numpy_dtype(dtype))
        content = numpy_helper.from_array(values).raw_data
        assert bytes(to_bytes(values)) == content
        assert from_bytes(content, dtype, (count,)).tobytes() == codes.tobytes()
