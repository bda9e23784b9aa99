"""The scikit-learn estimators, inside scikit-learn's own tools."""

import inspect
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem, RDConfig
from rdkit.Chem import rdFingerprintGenerator
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import molclustdb
from molclustdb.config.method_options import BitBirchOptions, ButinaOptions
from molclustdb.errors import InputError
from molclustdb.estimators import BitBirch, Butina, ClusterKFold, FingerprintTransformer, Leiden

with Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").open() as lines:
    SMILES = [line.split()[0] for line in islice(lines, 200)]
CARBON_COUNTS = np.array([smiles.count("C") for smiles in SMILES])
FUNCTION_BY_CLUSTERER = {BitBirch: molclustdb.bitbirch, Butina: molclustdb.butina, Leiden: molclustdb.leiden}


@pytest.mark.parametrize("estimator_type", [*FUNCTION_BY_CLUSTERER, FingerprintTransformer])
def test_estimator_passes_the_checks_that_need_no_real_valued_data(estimator_type):
    for check in (
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_mixin_order,
    ):
        check(estimator_type.__name__, estimator_type())


@pytest.mark.parametrize(("clusterer_type", "options_type"), [(BitBirch, BitBirchOptions), (Butina, ButinaOptions)])
def test_clusterer_takes_every_option_of_its_method(clusterer_type, options_type):
    assert options_type.__annotations__.keys() <= inspect.signature(clusterer_type).parameters.keys()


@pytest.mark.parametrize(("clusterer_type", "function"), FUNCTION_BY_CLUSTERER.items())
def test_clusterer_equals_array_function_for_each_form_of_input(clusterer_type, function):
    expected = function(SMILES, 0.4)
    bits = FingerprintTransformer().transform(SMILES)
    clusterer = clusterer_type(0.4)
    for X in SMILES, pd.Series(SMILES), pd.DataFrame({"smiles": SMILES}), bits.astype(float), csr_array(bits):
        assert (clone(clusterer).fit_predict(X) == expected).all()
    pipeline = make_pipeline(FingerprintTransformer(packed=True), clusterer)
    assert (pipeline.fit_predict(SMILES) == expected).all()
    assert (expected[clusterer.representative_indices_] == np.arange(clusterer.n_clusters_)).all()
    assert (pickle.loads(pickle.dumps(pipeline)).predict(SMILES) == pipeline.predict(SMILES)).all()
    assert clusterer.predict(["F[Xe]F"]).tolist() == [-1]
    assert np.isfinite(cross_val_score(clusterer, SMILES, expected, scoring="adjusted_rand_score", cv=2)).all()


def test_clusterer_refuses_invalid_use():
    with pytest.raises(NotFittedError):
        Leiden().predict(SMILES)
    with pytest.raises(ValueError, match="resolution"):
        Leiden(resolution=-1).fit(SMILES)
    with pytest.raises(ValueError, match="X is empty"):
        Leiden().fit([])
    with pytest.raises(ValueError, match="21 bytes"):
        Leiden().fit(SMILES).predict(molclustdb.compute_fingerprints(SMILES[:2], "maccs"))


def test_transformer_gives_rdkit_bits_and_feature_names():
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=100)
    expected = [generator.GetFingerprintAsNumPy(Chem.MolFromSmiles(smiles)) for smiles in SMILES]
    frame = FingerprintTransformer(bits=100, as_drawn=True).set_output(transform="pandas").fit_transform(SMILES)
    assert (frame.to_numpy() == expected).all() and frame.columns[-1] == "ecfp4_99"
    assert not FingerprintTransformer(on_error="zero").transform(["C1CC", None]).any()
    with pytest.raises(InputError, match="row 1"):
        FingerprintTransformer().transform(["CCO", "C1CC"])


def test_model_is_tuned_and_scored_on_cluster_folds():
    frame = pd.DataFrame({"smiles": SMILES})
    model = make_pipeline(make_column_transformer((FingerprintTransformer(bits=256), ["smiles"])), Ridge())
    splitter = pickle.loads(pickle.dumps(ClusterKFold(3, clusterer=Butina(0.4))))
    assert cross_val_score(model, frame, CARBON_COUNTS, cv=splitter).mean() > 0
    model = make_pipeline(FingerprintTransformer(), Ridge())
    search = GridSearchCV(model, {"fingerprinttransformer__bits": [2, 256]}, cv=ClusterKFold(3))
    assert search.fit(SMILES, CARBON_COUNTS).best_params_ == {"fingerprinttransformer__bits": 256}


def test_folds_are_balanced_repeatable_and_divide_no_cluster():
    labels = molclustdb.leiden(SMILES)
    splits = list(ClusterKFold(4).split(SMILES))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(SMILES)))
    for train, test in splits:
        assert len(train) + len(test) == len(SMILES) and abs(len(test) - 50) <= 5
        assert not set(labels[train]) & set(labels[test])
    assert (next(ClusterKFold(4).split(CARBON_COUNTS, groups=labels))[1] == splits[0][1]).all()
    assert next(ClusterKFold(4, random_state=1).split(SMILES))[1].tolist() != splits[0][1].tolist()


def test_splitter_separates_noise_and_needs_enough_clusters():
    assert [len(test) for _, test in ClusterKFold(3, clusterer=DBSCAN()).split(np.eye(6))] == [2, 2, 2]
    with pytest.raises(ValueError, match="n_splits=3 needs at least as many clusters, got 2"):
        next(ClusterKFold(3).split(["CCO", "OCC", "c1ccccc1"]))
