import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
from family_table import ROWS, draw, loss_and_gradient, over_families
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelynet as ln
from likelynet.kernels import compiling
from likelynet.models.container import read_file, write_file
from likelynet.storage.loading import BUILDERS

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": rng.normal(size=800), "b": rng.uniform(1, 3, 800), "g": rng.choice(list("xyz"), 800)}
)
SCORE = (0.5 * TABLE.a - 0.3 * TABLE.b + 0.4 * (TABLE.g == "y")).to_numpy()
MEAN, PRECISION = special.expit(SCORE), np.exp(1.5 + 0.5 * TABLE.b)
TABLE["share"] = rng.beta(MEAN * PRECISION, (1 - MEAN) * PRECISION)
TABLE["n"] = rng.negative_binomial(3, 3 / (3 + TABLE.b * np.exp(1 + SCORE)))
TABLE["yes"] = (rng.random(800) < MEAN).astype(int)
TABLE["kind"] = np.digitize(SCORE + rng.logistic(size=800), [-1, 0.3])
TABLE["real"] = 1e7 + 1e5 * (SCORE + rng.normal(size=800))
TIGHT = {"disp": 0, "method": "newton", "maxiter": 200}


def assert_same(ours, estimates, errors, log_likelihood, rtol=1e-5):
    order = np.argsort(ours.coef_[: len(estimates)]), np.argsort(np.asarray(estimates))
    np.testing.assert_allclose(ours.coef_[order[0]], np.asarray(estimates)[order[1]], rtol=rtol)
    np.testing.assert_allclose(ours.standard_errors_[order[0]], np.asarray(errors)[order[1]], rtol=rtol)
    assert ours.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-6)


def test_beta_with_a_precision_part_matches_statsmodels():
    theirs = BetaModel.from_formula("share ~ a + g", TABLE, exog_precision_formula="b").fit(**TIGHT)
    ours = ln.GLM("share ~ a + g | b", "beta").fit(TABLE)
    assert_same(ours, theirs.params, theirs.bse, theirs.llf)
    assert (ours.aic_, ours.bic_) == pytest.approx((theirs.aic, theirs.bic))
    np.testing.assert_allclose(ours.predict(TABLE), theirs.predict(), rtol=1e-6)
    table = ours.summary().table
    np.testing.assert_allclose(table.iloc[-1, -2:], theirs.conf_int().iloc[-1], rtol=1e-5)
    np.testing.assert_allclose(np.sort(table.p_value), np.sort(theirs.pvalues), rtol=1e-2, atol=1e-100)


def test_expected_information_is_ferrari_and_cribari_netos():
    model = ln.GLM("share ~ a", "beta", information="expected").fit(TABLE)
    X = sm.add_constant(TABLE.a).to_numpy()
    mean, precision = special.expit(X @ model.coef_[:2]), np.exp(model.coef_[2])
    first, second = special.polygamma(1, mean * precision), special.polygamma(1, (1 - mean) * precision)
    slope = precision * mean * (1 - mean)
    cross = X.T @ (slope * precision * (first * mean - second * (1 - mean)))
    corner = precision**2 * np.sum(
        first * mean**2 + second * (1 - mean) ** 2 - special.polygamma(1, precision)
    )
    fisher = np.block([[X.T @ (X * (slope**2 * (first + second))[:, None]), cross[:, None]], [cross, corner]])
    np.testing.assert_allclose(model.covariance_, np.linalg.inv(fisher), rtol=1e-5)
    assert "expected (Fisher)" in str(model.summary())


@pytest.mark.parametrize("information", ["observed", "expected", "robust"])
def test_poisson_with_exposure_or_offset_matches_statsmodels(information):
    theirs = smf.poisson("n ~ a * g", TABLE, exposure=TABLE.b).fit(
        disp=0, cov_type="HC0" if information == "robust" else "nonrobust"
    )
    for formula, exposure in (("n ~ a * g", "b"), ("n ~ a * g + offset(log(b))", None)):
        ours = ln.GLM(formula, "poisson", exposure, information).fit(TABLE)
        assert_same(ours, theirs.params, theirs.bse, theirs.llf)
        np.testing.assert_allclose(ours.predict(TABLE), theirs.predict(), rtol=1e-6)


def test_negative_binomial_matches_statsmodels():
    theirs, ours = (
        smf.negativebinomial("n ~ a + g", TABLE).fit(**TIGHT),
        ln.GLM("n ~ a + g", "negative_binomial").fit(TABLE),
    )
    assert_same(ours, theirs.params[:-1], theirs.bse[:-1], theirs.llf)
    assert np.exp(-ours.coef_[-1]) == pytest.approx(theirs.params.iloc[-1], rel=1e-6)


def test_logistic_multinomial_and_ordinal_match_statsmodels():
    theirs = smf.logit("yes ~ a + g", TABLE).fit(disp=0)
    assert_same(ln.GLM("yes ~ a + g").fit(TABLE), theirs.params, theirs.bse, theirs.llf)
    theirs, labelled = (
        smf.mnlogit("kind ~ a + g", TABLE).fit(disp=0),
        TABLE.assign(kind=TABLE.kind.map("abc".__getitem__)),
    )
    ours = ln.GLM("kind ~ a + g").fit(labelled)
    assert_same(ours, theirs.params.to_numpy().ravel(), theirs.bse.to_numpy().ravel(), theirs.llf)
    np.testing.assert_allclose(ours.predict_proba(TABLE), theirs.predict(), rtol=1e-6)
    assert set(ours.predict(TABLE)) <= set("abc")
    theirs = OrderedModel(TABLE.kind, TABLE[["a", "b"]], distr="logit").fit(**TIGHT)
    assert_same(
        ln.GLM("kind ~ a + b", "ordinal").fit(TABLE), theirs.params[:2], theirs.bse[:2], theirs.llf, rtol=1e-4
    )


@pytest.mark.parametrize("family", ["normal", "fixed_normal"])
def test_least_squares_in_large_units_with_awkward_columns(family):
    table = TABLE.assign(year=2000 + TABLE.b * 10)
    theirs = smf.ols("real ~ a + year + I(year ** 2)", table).fit()
    ours = ln.GLM("real ~ a + year + I(year ** 2)", family).fit(table)
    assert_same(ours, theirs.params, theirs.bse * np.sqrt(796 / 800), theirs.llf, rtol=1e-4)
    assert ours.n_parameters_ == 5


def test_a_weight_counts_a_row_that_many_times():
    table = TABLE.assign(w=np.arange(800) % 3)
    weighted = ln.GLM("share ~ a | b", "beta").fit(table, sample_weight="w")
    repeated = ln.GLM("share ~ a | b", "beta").fit(table.loc[table.index.repeat(table.w)])
    assert_same(weighted, repeated.coef_, repeated.standard_errors_, repeated.log_likelihood_)
    assert weighted.bic_ == pytest.approx(repeated.bic_)


def test_likelihood_ratio():
    small, large = (ln.GLM(formula, "beta").fit(TABLE) for formula in ("share ~ a", "share ~ a + g"))
    statistic = 2 * (large.log_likelihood_ - small.log_likelihood_)
    assert small.likelihood_ratio_test(large) == pytest.approx((statistic, 2, stats.chi2(2).sf(statistic)))
    with pytest.raises(ValueError, match="different rows"):
        large.likelihood_ratio_test(ln.GLM("share ~ a", "beta").fit(TABLE[:400]))


@over_families(lambda family: family.name != "Mixture(von_mises, 2)")
def test_every_family_recovers_a_slope(row):
    x = np.random.default_rng(0).normal(size=3000)
    first = next(k for k, predictor in enumerate(row.family.predictors) if predictor.part == 0)
    raw = row.typical + 0.4 * torch.tensor(x[:, None]) * (torch.arange(len(row.typical)) == first)
    y = draw(row.family, raw, torch.Generator().manual_seed(0)).numpy()
    model = ln.GLM("y ~ x", row.family).fit(pd.DataFrame({"x": x}), y)
    slope = model.summary().table.xs("x", level="term").iloc[0]
    assert abs(slope.estimate - 0.4) < 4 * slope.standard_error < 0.4


@pytest.mark.parametrize(
    "family",
    [
        *(row.family for row in ROWS if row.family.inner),
        ln.families.Log(ln.families.Spline(5)),
        ln.families.Rescaled(ln.families.Mixture("normal", 2), 1, 2),
        ln.families.Mixture(ln.families.Spline(5), 2),
    ],
    ids=lambda family: family.name,
)
def test_a_combinator_frees_no_constant_that_the_others_could_replace(family):
    generator = torch.Generator().manual_seed(0)
    raw = 0.3 * torch.randn(family.n_outputs, generator=generator, dtype=torch.float64)
    target = draw(family, raw.expand(500, -1), generator)
    with compiling(False):
        before, after = (
            loss_and_gradient(family, own.expand(500, -1), target) for own in (raw, family.identified(raw))
        )
    torch.testing.assert_close(after[:, 0], before[:, 0])
    free = torch.tensor([own.part is not None and own.intercept for own in family.predictors])
    assert torch.linalg.matrix_rank(after[:, 1:][:, free], rtol=1e-10) == free.sum()


def test_transforms_and_categories_survive_saving_and_new_rows(tmp_path):
    table = TABLE.rename(columns={"a": "a rate"}).assign(code=TABLE.kind * 10)
    model = ln.GLM(
        "share ~ scale(`a rate`) + poly(b, 2) + C(code) + C(g, Treatment('y')) | bs(b, df=3)", "beta"
    ).fit(table)
    model.save(tmp_path / "model")
    loaded = ln.load(tmp_path / "model")
    np.testing.assert_allclose(
        loaded.predict_interval(pl.from_pandas(table[5:7])), model.predict_interval(table)[5:7]
    )
    assert str(loaded.summary()) == str(model.summary())
    for changed in ({"g": "new"}, {"code": 5}):
        with pytest.raises(ValueError, match="categor"):
            loaded.predict(table.assign(**changed))


@pytest.mark.parametrize(
    "code",
    [
        "open('ran', 'w')",
        "np.save('ran', a)",
        "a.to_csv('ran')",
        "I([open('ran', 'w') for _ in a])",
        "I(a + 9**9**9)",
        "poly(a, 10**9)",
    ],
)
def test_a_formula_cannot_run_code_even_from_a_file(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"not allowed|cannot be read"):
        ln.GLM(f"share ~ {{{code}}}", "beta").fit(TABLE)
    ln.GLM("share ~ log(b)", "beta").fit(TABLE).save("model")
    content = read_file("model").content(BUILDERS)
    content["fitted"].designs[0].terms[1] = [(code, "python")]
    write_file("model", content)
    with pytest.raises(ValueError, match="not allowed"):
        ln.load("model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("share ~ a + b + I(2 * a - b)", "beta", r"a, b, I\(2 \* a - b\) are collinear"),
        ("yes ~ a + copy", "bernoulli", "perfect separation.*copy"),
        ("yes ~ a + rare", "bernoulli", "perfect separation: rare"),
        ("regular ~ a", "negative_binomial", "does not converge: size runs to the edge"),
        ("b ~ I(2 * b)", "normal", "converge"),
        ("share ~ gap", "beta", "column 'gap' has 1 missing values"),
        ("share ~ log(a)", "beta", r"log\(a\) is nan in the row at position"),
        ("share ~ aa", "beta", "'aa'.*did you mean 'a'"),
        ("share ~ a | b | g", "beta", "3 parts"),
        ("a + b", "beta", "needs one target"),
    ],
)
def test_what_cannot_be_fitted_is_named(formula, family, message):
    extra = {
        "copy": TABLE.yes * 2.0,
        "rare": TABLE.yes * (TABLE.index < 20),
        "regular": TABLE.yes + 2,
        "gap": TABLE.a.shift(),
    }
    with pytest.raises(ValueError, match=message):
        ln.GLM(formula, family).fit(TABLE.assign(**extra))
