"""The estimators predict in memory what `assign` predicts from the database."""

import numpy as np
import pytest

from molclustdb.estimators import BitBirch, Butina, Leiden
from tests.support.fingerprint_samples import generate_fingerprints


@pytest.mark.parametrize(
    ("clusterer", "method"),
    [
        (BitBirch(0.6), "bitbirch"),
        (BitBirch(0.6, classic=True), "bitbirch"),
        (Butina(distance=0.4, attach_singletons=True), "butina"),
        (Leiden(0.6, neighbours=4, resolution=0.03), "leiden"),
    ],
    ids=str,
)
def test_predict_equals_assign(db, write_fps, name, clusterer, method):
    bits, queries = np.split(generate_fingerprints(11, 200, 24, 0.35), [120])
    db.import_files(write_fps(bits), library=name)
    options = {key: value for key, value in clusterer.get_params().items() if key not in ("fingerprint", "threads")}
    db.cluster(name, method=method, **options)
    cluster_id_by_label = {-1: None}
    members = sorted(db.members(name), key=lambda row: row["compound"])
    for member, label in zip(members, clusterer.fit_predict(bits), strict=True):
        assert cluster_id_by_label.setdefault(label, member["cluster_id"]) == member["cluster_id"]
    expected = db.assign(name, file=write_fps(queries)).column("cluster_id")
    assert [cluster_id_by_label[label] for label in clusterer.predict(queries)] == expected
    assert None in expected and len(set(expected)) > 3
