"""Register compounds from Python objects."""

from collections.abc import Sized
from functools import partial
from typing import Any

from molclustdb.chem.batch_fingerprints import retry_without_kernel
from molclustdb.chem.python_source import create_python_source
from molclustdb.db.store import Store
from molclustdb.formats.property_table import PropertySource
from molclustdb.operations.compounds.import_files import import_sources
from molclustdb.operations.compounds.import_summary import ImportSummary
from molclustdb.operations.compounds.known_ids import find_known_ids, select_known_ids


def register_compounds(
    store: Store,
    compounds: Any,
    *,
    library: str,
    id_column: str | None = None,
    smiles_column: str | None = None,
    replace: bool = False,
    strict: bool = False,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    threads: int | None = None,
) -> ImportSummary:
    """Add `compounds` to `library` in one transaction.

    `compounds` is a pandas or polars DataFrame, (id, SMILES) pairs, a dict of them, plain SMILES or RDKit molecules.
    The other columns of a DataFrame, and the properties of a molecule, become compound properties. The id of a
    molecule is its name, or the property that `id_column` names. A table with ids and no structures adds properties to
    known compounds. The other parameters are those of `import_files`.
    """

    def register_all() -> ImportSummary:
        callbacks = partial(select_known_ids, store, library), partial(find_known_ids, store, library)
        source = create_python_source(compounds, id_column, smiles_column, *callbacks)
        if isinstance(source, PropertySource):
            source.name += " results"
        return import_sources(
            store,
            source,
            library=library,
            fingerprint_options=(fingerprint, bits, as_drawn),
            replace=replace,
            strict=strict,
            threads=threads,
            require_valid_record=False,
        )

    can_read_again = isinstance(compounds, Sized)
    return retry_without_kernel(register_all) if can_read_again else register_all()
