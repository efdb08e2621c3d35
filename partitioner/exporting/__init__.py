"""Writes a plan in a form that runs without planning."""

from typing import TYPE_CHECKING

from partitioner.lazy import on_first_use

if TYPE_CHECKING:
    from partitioner.exporting.annotated_model import check_annotated, write_annotated
    from partitioner.exporting.bundle.checksums import bundle_folder
    from partitioner.exporting.bundle.preparing import compile_bundle
    from partitioner.exporting.bundle.reading import Bundle, read_bundle
    from partitioner.exporting.bundle.writing import check_destination, write_bundle
    from partitioner.exporting.deployable import (
        check_deployable,
        deployment_in,
        export_deployable,
        what_loads,
        why_not_deployable,
        write_deployable,
    )
    from partitioner.exporting.deployment import Deployment, overlap_note, session_file
    from partitioner.exporting.vendor import (
        VendorBaseline,
        must_ask_vendor,
        no_vendor,
        vendor_baseline,
        vendor_baseline_in,
        vendor_name,
    )
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".annotated_model": "check_annotated write_annotated",
            ".bundle.checksums": "bundle_folder",
            ".bundle.preparing": "compile_bundle",
            ".bundle.reading": "Bundle read_bundle",
            ".bundle.writing": "check_destination write_bundle",
            ".deployable": "check_deployable deployment_in export_deployable "
            "what_loads why_not_deployable write_deployable",
            ".deployment": "Deployment overlap_note session_file",
            ".vendor": "VendorBaseline must_ask_vendor no_vendor vendor_baseline "
            "vendor_baseline_in vendor_name",
        },
    )

__all__ = [
    "Bundle",
    "Deployment",
    "VendorBaseline",
    "bundle_folder",
    "check_annotated",
    "check_deployable",
    "check_destination",
    "compile_bundle",
    "deployment_in",
    "export_deployable",
    "must_ask_vendor",
    "no_vendor",
    "overlap_note",
    "read_bundle",
    "session_file",
    "vendor_baseline",
    "vendor_baseline_in",
    "vendor_name",
    "what_loads",
    "why_not_deployable",
    "write_annotated",
    "write_bundle",
    "write_deployable",
]
