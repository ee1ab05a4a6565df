"""Ordinary formulas and tables that a solver or a parser can get wrong."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from command_line import run
from scipy import special
from sklearn.metrics import get_scorer

import likelynet as ln

rng = np.random.default_rng(1)
ROWS = 400
TABLE = pd.DataFrame({"x": rng.normal(size=ROWS), "z": rng.normal(size=ROWS), "flag": rng.random(ROWS) < 0.4})
TABLE["g"], TABLE["u"] = rng.integers(3, size=ROWS), rng.random(ROWS)
TABLE["y"] = TABLE.x + TABLE.flag + np.exp(0.4 * TABLE.z) * rng.normal(size=ROWS)


def assert_least_squares(formula, table, *columns):
    design = np.column_stack([np.ones(len(table)), *columns]).astype(float)
    want = sm.OLS(table["y"], design).fit()
    model = ln.GLM(formula, "normal").fit(table)
    assert len(model.coef_) == design.shape[1] + 1
    np.testing.assert_allclose(model.predict(table), want.fittedvalues, atol=1e-5)
    return model


def test_large_counts_that_scatter_widely():
    table = pd.DataFrame({"x": range(6), "y": np.array([9, 30, 2, 14, 52, 0.8]) * 1e5})
    assert ln.GLM("y ~ x", "poisson").fit(table).coef_ == pytest.approx([14.248966, 0.058965], abs=1e-6)
    for trials in (1e6, 1e9):
        table = table.assign(k=(np.array([0.1, 0.5, 0.02, 0.3, 0.9, 0.01]) * trials).round(), n=trials)
        want = sm.GLM(table.k / trials, sm.add_constant(table.x), sm.families.Binomial()).fit().params
        assert ln.GLM("k + n ~ x", "binomial").fit(table).coef_ == pytest.approx(want.to_numpy(), abs=1e-6)


def test_a_column_far_from_zero():
    assert_least_squares("y ~ t", TABLE.assign(t=1.7e9 + 3600 * TABLE.u), TABLE.u)
    years = 2001 + np.arange(ROWS) % 20
    table = TABLE.assign(year=years)
    model = assert_least_squares(
        "y ~ year + I(year^2) + I(year^3)", table, *((years - 2010) ** k for k in (1, 2, 3))
    )
    np.testing.assert_allclose(
        model.predict_interval(table),
        ln.GLM("y ~ poly(year, 3)", "normal").fit(table).predict_interval(table),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x | z", "normal"), ("y ~ s(x) + (1 + z | k) | s(z)", "student_t"), ("g ~ x + z", "ordinal")],
)
def test_the_fit_does_not_depend_on_origins_or_units(formula, family):
    table = TABLE.assign(
        k=np.arange(ROWS) % 12, y=TABLE.y + (np.arange(ROWS) % 12) / 5 + rng.standard_t(3, ROWS)
    )
    moved = table.assign(x=1e9 + 50 * table.x, z=1e-8 * (table.z - 300), y=7e6 + 1e4 * table.y)
    first, second = (ln.GLM(formula, family).fit(own).log_likelihood_ for own in (table, moved))
    assert second + (family != "ordinal") * ROWS * math.log(1e4) == pytest.approx(first, abs=2e-3)


def test_names_that_could_clash(tmp_path):
    table = TABLE.assign(**{"change ($)": 100 * TABLE.x + 5, "change (%)": TABLE.z})
    model = assert_least_squares("y ~ scale(`change ($)`) + scale(`change (%)`)", table, TABLE.x, TABLE.z)
    assert model.coef_[0] == pytest.approx(TABLE.y.mean())
    for name in ("C", "Treatment", "offset", "yield", "class", "s", "log", "Sepal.Length"):
        assert_least_squares(
            f"y ~ {name} + exp({name}) + C(g, Treatment)",
            TABLE.assign(**{name: TABLE.x}),
            TABLE.x,
            np.exp(TABLE.x),
            TABLE.g == 1,
            TABLE.g == 2,
        )


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I((flag == True) | (x > 0))", [TABLE.flag | (TABLE.x > 0)]),
        (
            "I(flag == TRUE & x > 0 | !flag & z > 1)",
            [(TABLE.flag & (TABLE.x > 0)) | (~TABLE.flag & (TABLE.z > 1))],
        ),
        ("I((x > 0) + (z > 0))", [1 * (TABLE.x > 0) + (TABLE.z > 0)]),
        ("I(flag * x)", [TABLE.flag * TABLE.x]),
        ("I(-x^2 + z)", [TABLE.z - TABLE.x**2]),
        ("factor(g)", [TABLE.g == 1, TABLE.g == 2]),
        ("(x + z)^2", [TABLE.x, TABLE.z, TABLE.x * TABLE.z]),
    ],
)
def test_expressions_mean_what_they_do_in_r(term, values):
    assert_least_squares(f"y ~ {term}", TABLE, *values)


@pytest.mark.parametrize("spline", ["cr", "cc", "bs"])
def test_a_spline_beside_an_intercept_and_just_past_its_range(spline):
    model = ln.GLM(f"y ~ {spline}(x, df=4)", "normal").fit(TABLE)
    at_the_end, past_it = model.predict(pd.DataFrame({"x": TABLE.x.max() + np.array([0, 1e-3])}))
    assert (len(model.coef_), past_it) == (6, pytest.approx(at_the_end, abs=0.02))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ offset(x):z", "normal", "cannot be part of the interaction"),
        ("y ~ s(x):flag", "normal", r"s\(x, by=g\)"),
        ("g ~ 0 + flag + x", "ordinal", r"thresholds, flag.*not identified"),
        ("y ~ s(flag)", "normal", "only 2 different values"),
        ("y ~ s(x, z)", "normal", "takes one column"),
        ("y ~ s(x) + I(2 * x)", "normal", r"I\(2 \* x\), s\(x\).linear are collinear"),
        ("y ~ (1 | u)", "normal", r"not identified: \(1 \| u\) has as many effects as there are rows"),
        ("y ~ C(g) + (1 | g)", "normal", "fixed coefficient for each of its levels"),
        ("y ~ (1 | g) + (1 | twin)", "normal", r"\(1 \| g\) and \(1 \| twin\) make the same groups"),
        ("y ~ (1 | log(u))", "normal", "columns after it"),
        ("y ~ s(open('x'))", "normal", "not allowed"),
        ("y ~ (exec('x') | g)", "normal", "not allowed"),
    ],
)
def test_what_is_refused(formula, family, message):
    with pytest.raises(ValueError, match=message):
        ln.GLM(formula, family).fit(TABLE.assign(twin=10 - TABLE.g))


def test_the_family_is_chosen_by_its_likelihood():
    for seed in range(20):
        counts = np.random.default_rng(seed).poisson(np.exp(seed % 4 + 0.7 * TABLE.x))
        assert ln.GLM("c ~ x").fit(TABLE.assign(c=counts)).family_.name == "poisson"
    mean = np.exp(1 + 0.5 * TABLE.x)
    for name, y in (
        ("negative_binomial", rng.negative_binomial(2, 2 / (2 + mean))),
        ("lognormal", mean * rng.lognormal(size=ROWS)),
    ):
        model = ln.GLM("c ~ x").fit(TABLE.assign(c=y))
        assert (model.family_.name, "chosen by BIC" in str(model.summary())) == (name, True)


def test_an_infinite_upper_bound_means_censoring():
    times = np.exp(TABLE.x) * rng.weibull(1.5, ROWS)
    model = ln.GLM("lo + hi ~ x").fit(TABLE.assign(lo=times.clip(upper=2), hi=times.where(times < 2, np.inf)))
    assert model.family_.support.is_censored
    assert model.coef_[1] == pytest.approx(1, abs=0.15)


def test_bounds_and_groups_on_the_command_line(tmp_path, capsys):
    score = np.minimum(110 * special.expit(1 + TABLE.y), 100)
    TABLE.assign(score=score, district=np.arange(ROWS) % 25).to_csv(
        path := tmp_path / "table.csv", index=False
    )
    run(
        "fit",
        path,
        "--formula",
        "score ~ x",
        "--bounds",
        0,
        100,
        "--group",
        "district",
        "--out",
        tmp_path / "model",
    )
    summary = ln.load(tmp_path / "model").summary()
    assert "clustered by 25 groups" in str(summary)
    assert summary.table.index.unique("parameter").tolist() == ["mean", "precision", "mass_at_1"]


def test_a_likelihood_ratio_needs_nested_models():
    table = TABLE.assign(c=rng.negative_binomial(3, 3 / (3 + np.exp(1 + TABLE.x))), total=TABLE.x + TABLE.z)
    large = ln.GLM("c ~ x + z + u", "poisson").fit(table)
    for formula, family, reason in (("c ~ z", "normal", "special case"), ("c ~ flag", "poisson", "flag")):
        with pytest.raises(ValueError, match=f"not nested.*{reason}"):
            large.likelihood_ratio_test(ln.GLM(formula, family).fit(table))
    assert large.likelihood_ratio_test(ln.GLM("c ~ total", "poisson").fit(table)).df == 2
    assert large.likelihood_ratio_test(ln.GLM("c ~ x + z + u", "negative_binomial").fit(table)).p_value < 1e-6


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
def test_scores_for_two_classes_and_no_probabilities_for_numbers(labels):
    y = np.array(labels)[1 * (TABLE.y > 0.4)]
    model = ln.GLM("c ~ x").fit(TABLE.assign(c=y))
    assert 0.7 < model.score(TABLE, y) < get_scorer("roc_auc")(model, TABLE, y)
    with pytest.raises(ValueError, match="predicts numbers"):
        ln.GLM("y ~ x", "normal").fit(TABLE).predict_proba(TABLE)
