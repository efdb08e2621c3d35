"""Writes a plan in a form that runs without planning."""

from partitioner.exporting.annotated_model import check_annotated, write_annotated
from partitioner.exporting.bundle.checksums import bundle_folder
from partitioner.exporting.bundle.preparing import compile_bundle
from partitioner.exporting.bundle.reading import Bundle, read_bundle
from partitioner.exporting.bundle.writing import check_destination, write_bundle
from partitioner.exporting.deployable import (
    check_deployable,
    deployable_file,
    export_deployable,
    write_deployable,
)

__all__ = [
    "Bundle",
    "bundle_folder",
    "check_annotated",
    "check_deployable",
    "check_destination",
    "compile_bundle",
    "deployable_file",
    "export_deployable",
    "read_bundle",
    "write_annotated",
    "write_bundle",
    "write_deployable",
]
