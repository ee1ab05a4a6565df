"""Clustered errors, marginal effects, bands, intervals and reference charts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import likelynet as ln

rng = np.random.default_rng(2)
TABLE = pd.DataFrame(
    {"a": rng.normal(size=600), "g": rng.choice(list("xyz"), 600), "site": rng.integers(25, size=600)}
)
SCORE = 0.5 * TABLE.a + 0.4 * (TABLE.g == "y") + rng.normal(0, 0.5, 25)[TABLE.site]
TABLE = TABLE.assign(
    n=rng.poisson(np.exp(SCORE)),
    yes=1 * (rng.random(600) < special.expit(SCORE)),
    real=SCORE + rng.normal(size=600),
)
TABLE["kind"] = np.digitize(TABLE.real, [-0.5, 0.7])


@pytest.mark.parametrize(
    ("target", "family", "theirs"),
    [("n", "poisson", smf.poisson), ("yes", "bernoulli", smf.logit), ("real", "normal", smf.ols)],
)
def test_clustered_errors_match_statsmodels(target, family, theirs):
    want = theirs(f"{target} ~ g + a", TABLE).fit(cov_type="cluster", cov_kwds={"groups": TABLE.site})
    model = ln.GLM(f"{target} ~ g + a", family).fit(TABLE, groups="site")
    np.testing.assert_allclose(model.standard_errors_[:4], want.bse, rtol=1e-6)
    straight = ln.GLM(f"{target} ~ g + s(a, k=3)", family).fit(TABLE, groups=TABLE.site)
    np.testing.assert_allclose(straight.standard_errors_[1:3], want.bse[1:3], rtol=0.03)


@pytest.mark.parametrize(
    ("target", "family", "theirs"),
    [("n", "poisson", smf.poisson), ("yes", "bernoulli", smf.logit), ("kind", "categorical", smf.mnlogit)],
)
def test_marginal_effects_match_statsmodels(target, family, theirs):
    table = TABLE.assign(y=1 * (TABLE.g == "y"), flag=TABLE.g == "y")
    fitted = theirs(f"{target} ~ a + y", table).fit(disp=0)
    got, want = ln.GLM(f"{target} ~ a + y", family).fit(table).marginal_effects(), fitted.get_margeff()
    np.testing.assert_allclose(
        [got.estimate, got.standard_error], [want.margeff.ravel(), want.margeff_se.ravel()], rtol=1e-3
    )
    if family != "categorical":
        got, want = (
            ln.GLM(f"{target} ~ a + flag", family).fit(table).marginal_effects(),
            fitted.get_margeff(dummy=True),
        )
        np.testing.assert_allclose(
            [got.estimate, got.standard_error], [want.margeff, want.margeff_se], rtol=1e-4
        )


def test_a_band_is_statsmodels_confidence_interval_for_the_mean():
    rows = pd.DataFrame({"a": [-2.0, 0, 3], "g": "z"})
    want = smf.poisson("n ~ I(a ** 2) + a * g", TABLE).fit(disp=0).get_prediction(rows)
    curve = ln.GLM("n ~ I(a ** 2) + a * g", "poisson").fit(TABLE).effect_curve("a", rows.a, at={"g": "z"})
    np.testing.assert_allclose(curve, np.column_stack([want.predicted, want.conf_int()]), rtol=1e-5)


def test_bands_cover_a_smooth_curve():
    generator, covered = np.random.default_rng(0), []
    for _ in range(60):
        x = generator.random(200)
        table = pd.DataFrame({"x": x, "y": generator.poisson(np.exp(1 + np.sin(6 * x)))})
        curve = ln.GLM("y ~ s(x)", "poisson").fit(table).effect_curve("x")
        covered.append(
            np.mean((curve.lower < (truth := np.exp(1 + np.sin(6 * curve.index)))) & (truth < curve.upper))
        )
    assert 0.92 < np.mean(covered) < 0.98


def test_intervals_for_new_rows_are_close_to_the_exact_ones_of_least_squares():
    table, rows = TABLE[:20], pd.DataFrame({"a": [0.0, 6], "g": "x"})
    want = smf.ols("real ~ a + g", table).fit().get_prediction(rows).conf_int(obs=True, alpha=0.1)
    model = ln.GLM("real ~ a + g", "normal").fit(table)
    np.testing.assert_allclose(np.diff(model.predict_interval(rows)), np.diff(want), rtol=0.07)
    np.testing.assert_allclose(model.predict_quantiles(rows, [0.05, 0.95]), model.predict_interval(rows))


def test_centiles_and_z_scores_of_a_reference_chart():
    age = rng.uniform(1, 18, 3000)
    table = pd.DataFrame({"age": age, "weight": rng.gamma(shape := 90 - 4 * age, (8 + age**1.4) / shape)})
    model = ln.GLM("weight ~ s(age) | s(age)", "gamma").fit(table)
    chart = model.centiles("age", [3, 15], levels=[0.03, 0.5, 0.97])
    want = [
        stats.gamma(90 - 4 * own, scale=(8 + own**1.4) / (90 - 4 * own)).ppf(chart.columns)
        for own in chart.index
    ]
    np.testing.assert_allclose(chart, want, rtol=0.03)
    assert model.z_scores(pd.DataFrame({"age": 15, "weight": chart.loc[15]})) == pytest.approx(
        special.ndtri(chart.columns)
    )
    assert len(ln.plots.centiles(model, "age").axes[0].lines) == 7
    assert ln.plots.effect_curve(model, "age").axes[0].get_ylabel() == "mean weight"
