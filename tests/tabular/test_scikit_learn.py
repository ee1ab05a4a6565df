import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import numeric_table

import likelynet as ln

pytestmark = pytest.mark.usefixtures("brief_training")

EXPECTED_FAILURES = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "a repeated row is dealt into batches and held-out blocks twice, so the fits agree only statistically",
)


@parametrize_with_checks(
    [ln.Regressor("normal", "fast"), ln.Classifier(preset="fast")],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_with_two_jobs():
    X, y = numeric_table()
    pipeline = make_pipeline(StandardScaler(), ln.Regressor(preset="fast"))
    scoring = {"nll": ln.nll_scorer, "crps": ln.crps_scorer}
    grid = {"regressor__family": ["normal", "lognormal"]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="nll", cv=2, n_jobs=2).fit(X, np.exp(y))
    assert search.best_params_ == {"regressor__family": "lognormal"}
    assert (search.cv_results_["mean_test_crps"] < 0).all()
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    assert ln.nll_scorer(copy, X, np.exp(y)) == pytest.approx(ln.nll_scorer(search, X, np.exp(y)))
