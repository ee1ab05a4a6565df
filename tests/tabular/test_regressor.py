import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import special, stats
from sklearn.model_selection import cross_validate
from tables import mixed_table, numeric_table

import likelynet as ln


@pytest.fixture(scope="module")
def fitted():
    X, score, rng = mixed_table(3000)
    y = rng.gamma(8, np.exp(score) / 8)
    return ln.Regressor("gamma").fit(X[:1500], y[:1500]), X[1500:], y[1500:], score[1500:]


def fast(family="normal", **options):
    return ln.Regressor(family, "fast", **options)


@pytest.mark.parametrize("family", ["student_t", "gumbel"])
def test_predict_is_the_mean_of_the_distribution(family):
    X, y = numeric_table()
    model = fast(family).fit(X, 40 + 7 * y)
    np.testing.assert_allclose(model.predict(X), model.predict_distribution(X).mean, rtol=1e-12)


def test_it_comes_close_to_the_true_distribution(fitted):
    model, X, y, score = fitted
    truth = stats.gamma(8, scale=np.exp(score) / 8).logpdf(y).mean()
    assert truth - 0.07 < ln.nll_scorer(model, X, y) < truth + 0.01
    lower, upper = model.predict_interval(X, 0.9).T
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.03)


def test_scores_are_scipys_mixed_over_the_members(fitted):
    model, X, y, _ = fitted
    predictions = model.predict_distribution(X)
    mean, shape = predictions.parameters["mean"], predictions.parameters["shape"]
    members = stats.gamma(shape, scale=mean / shape)
    np.testing.assert_allclose(
        predictions.log_prob(y), special.logsumexp(members.logpdf(y[:, None]), 1) - np.log(mean.shape[1])
    )
    np.testing.assert_allclose(
        members.cdf(model.predict_quantiles(X, [0.1, 0.5])[:, :1]).mean(1), 0.1, rtol=1e-6
    )
    np.testing.assert_allclose(predictions.noise_variance, members.var().mean(1))
    np.testing.assert_allclose(predictions.noise_variance + predictions.model_variance, predictions.variance)


def test_a_prediction_depends_on_its_own_row_alone(fitted):
    model, X, *_ = fitted
    whole = model.predict(X)
    for rows in (slice(7, 8), slice(100, 777)):
        np.testing.assert_allclose(model.predict(X[rows]), whole[rows], rtol=1e-6)
    assert np.array_equal(model.predict(X[X.columns[::-1]].assign(extra=1)), whole)
    assert np.array_equal(model.predict(pl.from_pandas(X)), whole)
    assert model.predict(X[:0]).shape == (0,)


def test_interpolating_the_first_layer_equals_multiplying_by_it():
    X, score, rng = mixed_table(8000)
    model = fast().fit(X[["size", "age", "colour"]], score + rng.normal(size=8000))
    channels = torch.randn(500, model.fitted_.encoder.n_channels) * torch.logspace(-2, 2, 500).unsqueeze(-1)
    network = model.fitted_.network
    assert network._for_the_cpu[1] is not None
    torch.testing.assert_close(network.predict(channels), network(channels).transpose(0, 1))


def test_unseen_categories_and_wild_values_give_finite_predictions(fitted):
    model, X, *_ = fitted
    odd = X[:3].assign(colour="mauve", size=[1e300, -1e300, np.nan], day=pd.NaT)
    assert np.isfinite(model.predict_interval(odd)).all()


def test_a_missing_or_mistyped_column_is_named(fitted):
    model, X, *_ = fitted
    with pytest.raises(ValueError, match=r"'size'.*did you mean 'sizes'"):
        model.predict(X.rename(columns={"size": "sizes"}))
    with pytest.raises(ValueError, match=r"column 'age', the row at position 0: 'old'.* is not a number"):
        model.predict(X.assign(age="old"))


@pytest.mark.parametrize("family", ["normal", "gamma", "lognormal", "student_t", "fixed_normal"])
def test_units_do_not_matter(family):
    X, y = numeric_table()
    y = np.exp(y / 2)
    plain, scaled = fast(family).fit(X, y), fast(family).fit(X * [1e-9, 7, 1e12] + [0, 300, 0], 1e6 * y)
    moved = X * [1e-9, 7, 1e12] + [0, 300, 0]
    np.testing.assert_allclose(scaled.predict(moved), 1e6 * plain.predict(X), rtol=1e-4)
    assert ln.nll_scorer(plain, X, y) - ln.nll_scorer(scaled, moved, 1e6 * y) == pytest.approx(
        np.log(1e6), abs=1e-4
    )


def test_a_fixed_scale_is_estimated_unless_it_is_given():
    X, y = numeric_table(2000)
    assert fast("fixed_normal").fit(X, 100 * y).family_.scale == pytest.approx(30, rel=0.2)
    assert fast(ln.family("fixed_normal", scale=50.0)).fit(X, 100 * y).family_.scale == 50


def test_a_row_of_weight_zero_affects_nothing():
    X, score, rng = mixed_table(400)
    y, weight = score + rng.normal(size=400), np.arange(400) % 4
    y[weight == 0], X.loc[weight == 0, "size"] = np.nan, np.inf
    kept = weight > 0
    models = [fast("auto").fit(X, y, weight), fast("auto").fit(X[kept], y[kept], weight[kept])]
    assert np.array_equal(*(model.predict(X[kept]) for model in models))


def test_weights_shift_the_fit():
    X, y = np.zeros((400, 1)), np.tile([0.0, 1.0], 200) + np.linspace(0, 0.01, 400)
    assert fast().fit(X, y, np.tile([1, 3], 200)).predict(X[:1]) == pytest.approx(0.755, abs=0.02)


def test_one_seed_gives_one_model_and_global_state_is_left_alone():
    X, y = numeric_table()
    state = torch.get_rng_state()
    first, again, other = (fast(random_state=seed).fit(X, y).predict(X) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_callers_pytorch_settings_change_nothing():
    X, y = numeric_table()
    want = fast().fit(X, y).predict(X)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            got = fast().fit(X, y).predict(X)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.array_equal(got, want)


@pytest.mark.parametrize("row", range(4))
def test_one_wild_target_does_not_spoil_the_rest(row):
    X, y = numeric_table()
    model = ln.Regressor().fit(X, np.where(np.arange(600) == row, 1e9, y))
    assert np.median(np.abs(model.predict_quantiles(X, 0.5) - y)) < 0.3


def test_the_users_validation_set_is_the_one_recorded():
    X, y = numeric_table()
    plain, shifted = (fast().fit(X, y, validation_data=(X[:100], y[:100] + by)) for by in (0, 100))
    assert min(plain.history_["validation_nll"]) < 1
    assert min(shifted.history_["validation_nll"]) > 100


def test_groups_are_held_out_together():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 10)
    X, y = rng.normal(size=(60, 4))[groups], rng.normal(size=60)[groups] + 0.05 * rng.normal(size=600)
    assert fast().fit(X, y).held_out_["nll"] < 0.8 < fast().fit(X, y, groups=groups).held_out_["nll"]


def test_exposure_is_a_column_that_multiplies_the_mean():
    X, score, rng = mixed_table(1000)
    X["years"] = rng.uniform(0.1, 20, 1000)
    y, model = rng.poisson(X["years"] * np.exp(score)), fast("auto", exposure="years")
    truth = stats.poisson(X["years"] * np.exp(score)).logpmf(y).mean()
    assert cross_validate(model, X, y, cv=2, scoring=ln.nll_scorer)["test_score"].mean() > truth - 0.3
    np.testing.assert_allclose(model.fit(X, y).predict(X.assign(years=2 * X["years"])), 2 * model.predict(X))


def test_many_rare_categories_are_learnt_without_reading_the_target():
    rng = np.random.default_rng(0)
    level, effect = rng.integers(600, size=6000), rng.normal(size=600)
    X = pd.DataFrame({"shop": level, "noise": rng.integers(2000, size=6000)})
    y = effect[level] + 0.5 * rng.normal(size=6000)
    model = ln.Regressor("normal", categorical=["shop", "noise"]).fit(X[:5000], y[:5000])
    assert -ln.nll_scorer(model, X[5000:], y[5000:]) < 0.9  # the truth has 0.73, and a constant 1.53


def test_a_few_features_are_found_among_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 200))
    y = 2 * X[:, 5] + np.abs(X[:, 70]) + 0.5 * rng.normal(size=2000)
    assert ln.Regressor("normal").fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.88


def test_a_time_limit_ends_training_with_a_usable_model():
    X, y = numeric_table()
    model = ln.Regressor("normal", "best", time_limit=1e-6).fit(X, y, progress=lambda *_: time.sleep(0.001))
    assert model.history_["step"] == [0, 1]
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("rows", [3, 5, 12])
def test_a_handful_of_rows(rows):
    X, y = numeric_table(rows)
    assert np.isfinite(ln.nll_scorer(ln.Regressor().fit(X, y), *numeric_table(50, seed=1)))


@pytest.mark.parametrize("value", [0.0, 0.5, 7.0, -1e9])
def test_a_constant_target(value):
    X, _ = numeric_table(100)
    interval = ln.Regressor().fit(X, np.full(100, value)).predict_interval(X)
    np.testing.assert_allclose(interval, value, rtol=1e-3, atol=1e-3)


X10, Y10 = numeric_table(10)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, (X10[:2], Y10[:2]), "2 sample"),
        ({}, (X10, Y10, np.zeros(10)), "every sample_weight is zero"),
        ({}, (X10, Y10, -np.ones(10)), "10 of 10 weights are negative"),
        (
            {},
            (np.where(X10 > 1.3, np.inf, X10), Y10),
            "column 0, the row at position 2: 'inf'.*2 such",
        ),
        ({}, (X10, np.append(Y10[1:], np.nan)), "1 of 10 targets are NaN"),
        ({}, (X10, np.append(Y10[1:], np.inf)), "1 of 10 targets are outside"),
        ({}, (X10, Y10[1:]), r"y has shape \(9,\)"),
        ({}, (X10, list("abcdefghij")), "use Classifier"),
        ({"family": "beta"}, (X10[:4], [0, 0.2, 0.7, 1]), "2 of 4 targets.*'inflated_beta'"),
        ({"family": "normal", "exposure": 0}, (abs(X10), Y10), "normal takes no exposure"),
        ({"exposure": "years"}, (X10, abs(Y10)), "exposure.*no column 'years'"),
        ({"preset": "quick"}, (X10, Y10), "not 'quick'"),
        ({"device": "gpu"}, (X10, Y10), "device='gpu'"),
    ],
)
def test_bad_input(options, data, message):
    with pytest.raises(ValueError, match=message):
        ln.Regressor(**options).fit(*data)


def test_a_mean_that_does_not_exist_points_to_the_median():
    model = fast("log_student_t").fit(X10, np.exp(Y10))
    with pytest.raises(ValueError, match="median"):
        model.predict(X10)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_conformal_intervals_cover_under_a_wrong_family(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = rng.negative_binomial(1, 1 / (1 + np.exp(1.5 + 0.3 * X[:, 0])))
    model = fast(family).fit(X[:1000], y[:1000]).calibrate(X[1000:3000], y[1000:3000])
    for level in (0.5, 0.95):
        lower, upper = model.predict_interval(X[3000:], level).T
        assert level - 0.03 < np.mean((lower <= y[3000:]) & (y[3000:] <= upper)) < level + 0.08
    assert np.isinf(model.calibrate(X[:5], y[:5]).predict_interval(X[:1])[0, 1])


def test_several_targets_with_missing_cells():
    X, score, rng = mixed_table(1000)
    y = pd.DataFrame(
        {"visits": rng.poisson(np.exp(1 + score)), "weight": 70 + 10 * score + rng.normal(size=1000)}
    )
    y = y.mask(rng.random(y.shape) < 0.2)
    model = fast({"weight": "normal", "visits": "auto"}).fit(X, y)
    assert model.family_.name == "Joint(poisson, normal)"
    assert model.predict_interval(X).shape == (1000, 2, 2)
    assert np.corrcoef(model.predict_distribution(X)["weight"].mean, score)[0, 1] > 0.97
