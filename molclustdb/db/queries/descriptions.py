"""Update the values of `molclust.compound` that depend on the standardisation."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from psycopg.types.json import Jsonb

from molclustdb.db.session import BigintArray, Session


def update_descriptions(
    session: Session,
    keys: NDArray[np.int64],
    parent_smiles_by_key: Mapping[int, str],
    heavy_atom_counts: NDArray[np.int32],
    flags: NDArray[np.bool_],
) -> None:
    """Write the rows of `keys` whose values differ. The caller holds the library's lock.

    `flags` is (3, len(keys)): `is_peptide`, `is_inorganic` and `is_mixture`. A compound that `parent_smiles_by_key`
    omits is its own parent.
    """
    columns = "parent_smiles, heavy_atoms, is_peptide, is_inorganic, is_mixture"
    values = "%(parents)s ->> key::text, atom_count::int, peptide = 1, inorganic = 1, mixture = 1"
    session.execute(
        f"""UPDATE molclust.compound SET ({columns}) = ({values})
            FROM unnest(%(keys)s, %(atom_counts)s, %(peptide)s, %(inorganic)s, %(mixture)s)
                AS new (key, atom_count, peptide, inorganic, mixture)
            WHERE compound_key = key AND compound_key BETWEEN %(first_key)s AND %(last_key)s
              AND ({columns}) IS DISTINCT FROM ({values})""",
        keys=BigintArray(keys),
        first_key=int(keys.min()),
        last_key=int(keys.max()),
        parents=Jsonb(parent_smiles_by_key),
        atom_counts=BigintArray(heavy_atom_counts),
        peptide=BigintArray(flags[0]),
        inorganic=BigintArray(flags[1]),
        mixture=BigintArray(flags[2]),
    )
