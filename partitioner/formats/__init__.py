"""Model files in, sub-models out. Only a format's own folder knows its encoding and operators."""

from partitioner.formats.input_shapes import Shapes, fits
from partitioner.formats.limits import DEFAULT_LIMITS, MAX_RANK, ModelLimits
from partitioner.formats.loading import load_model
from partitioner.formats.lookup import format_of, registered_format
from partitioner.formats.protocol import Format, ModelFile, Quantisation, Workload
from partitioner.formats.recorded import Recorded
from partitioner.formats.specialising import specialise

__all__ = [
    "DEFAULT_LIMITS",
    "MAX_RANK",
    "Format",
    "ModelFile",
    "ModelLimits",
    "Quantisation",
    "Recorded",
    "Shapes",
    "Workload",
    "fits",
    "format_of",
    "load_model",
    "registered_format",
    "specialise",
]
