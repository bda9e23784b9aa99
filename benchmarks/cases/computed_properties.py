"""Computed properties, compared with a bare RDKit loop on the same cores."""

import sys
from collections.abc import Iterator

from case_registry import Subject, register_case
from context import BenchmarkContext
from measurement import CORE_COUNT, BenchmarkError, measure_program
from results import Row, make_time_ratio_row

SET_NAMES = ("identifiers", "descriptors", "alerts")
MAX_TIME_RATIO = 1.2


@register_case("compute", Subject.IMPORT)
def measure_computed_properties(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `compute` of each property set with a bare RDKit loop."""
    compounds = context.sets["moses_100k"]
    path = context.inputs.get_smiles_file(compounds)
    with context.databases.open_temporary(compounds) as database:
        for set_name in SET_NAMES:
            measurement = database.run_command("compute", database.library, set_name)
            peer = measure_program(
                sys.executable, "with_rdkit_properties.run_property_loop", path, set_name, CORE_COUNT
            )
            if (computed_count := measurement.result["sets"][0]["computed"]) != peer.result:
                raise BenchmarkError(
                    f"`compute` gave {computed_count:,} rows of {set_name}, and RDKit {peer.result:,}."
                )
            yield make_time_ratio_row(
                f"`compute` of {set_name}, {compounds}", measurement, "a bare RDKit loop", peer, MAX_TIME_RATIO
            )
