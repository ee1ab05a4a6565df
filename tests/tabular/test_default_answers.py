"""Awkward tables, on which the default model's means, limits and intervals have to be right."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from command_line import run
from scipy import special, stats

import likelynet as ln
from likelynet.data.observations import Roles
from likelynet.data.repeats import with_copies_grouped
from likelynet.families import Censored, Inflated, Mixture, candidates
from likelynet.families.remedies import remedy_for
from likelynet.families.shape import Shape, wild_rows

ROWS = 800
RNG = np.random.default_rng(0)
X, NOISE, CHANCE = RNG.normal(size=(ROWS + 2000, 2)), RNG.normal(size=ROWS + 2000), RNG.random(ROWS + 2000)
SCORE, AMOUNT = X[:, 0], np.exp(4 + 0.5 * X[:, 0] + NOISE)
LOSSES = 100 + 5 * SCORE + 5 * NOISE - RNG.exponential(1000, len(X)) * (CHANCE < 0.05)


def fitted(y, rows=ROWS, family="auto"):
    return ln.Regressor(family).fit(X[:rows], y[:rows])


def coverage(model, rows, y):
    return ln.evaluate(model, rows, y)["pit_coverage"]


UNBALANCED = {
    "a refund among zeros": (np.where(np.arange(len(X)) == 0, -5, AMOUNT * (CHANCE < 0.2)), ROWS, "auto"),
    "rare losses": (LOSSES, ROWS, "auto"),
    "rare losses, rounded": (LOSSES.round(), ROWS, "auto"),
    "rare losses, a named mixture": (LOSSES, ROWS, Mixture("normal", 2)),
    "delays, few rows": (np.round(AMOUNT / 4 - 15), 250, "auto"),
    "a thinner tail than lognormal": (np.exp(3 + SCORE / 2 - np.exp(0.7 * NOISE)), ROWS, "lognormal"),
}


@pytest.mark.parametrize(("y", "rows", "family"), UNBALANCED.values(), ids=UNBALANCED)
def test_the_means_add_up_to_the_targets(y, rows, family):
    model, seen = fitted(y, rows, family), y[:rows]
    assert abs(model.predict(X[:rows]).mean() - seen.mean()) < max(
        0.03 * abs(seen.mean()), stats.sem(seen) / 2
    )
    assert np.std(model.predict(X[ROWS:]) - y[ROWS:]) < 1.1 * y[ROWS:].std()
    assert 0.84 < coverage(model, X[ROWS:], y[ROWS:]) < 0.96
    scores = ln.evaluate(model, X[:rows], seen)
    assert (scores["predicted_total"], scores["actual_total"]) == pytest.approx(
        (model.predict(X[:rows]).sum(), seen.sum())
    )


def test_the_means_balance_in_each_tenth_when_the_family_is_wrong():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 1))
    # Skewed to the left for low x and to the right for high x, so a median is off in opposite ways.
    y = 3 * x[:, 0] + np.tanh(x[:, 0]) * 0.5 * (rng.exponential(size=6000) - 1) + rng.normal(size=6000) / 2
    mean = ln.Regressor("laplace").fit(x, y).predict(x)
    residuals = (y - mean)[np.argsort(mean)].reshape(10, -1)
    assert np.abs(residuals.mean(1) / stats.sem(residuals, 1)).max() < 3


@pytest.mark.parametrize("value", [999_999, -999_999])
def test_one_wild_target_is_named_and_moves_nothing(value):
    y = np.where(np.arange(len(X)) == 7, value, 20 + 2 * SCORE + NOISE)
    with pytest.warns(ln.DataWarning, match=f"is {value} in the row at position 7"):
        model = fitted(y)
    assert np.abs(model.predict(X[:100]) - 20 - 2 * SCORE[:100]).max() < 1


def test_a_long_tail_is_not_wild():
    rng = np.random.default_rng(0)
    draws = [rng.pareto(1.1, 500) for _ in range(100)] + [rng.lognormal(0, 3, 500) for _ in range(100)]
    assert sum(len(wild_rows(y)) for y in draws) <= 2


LIMITED = {
    "near 0": (np.abs(6 + 2.5 * SCORE + NOISE), 0, np.inf),
    "negative": (-AMOUNT, -np.inf, 0),
    "percentages": (np.clip(85 + 9 * SCORE + 7 * NOISE, 0, 100).round(1), 0, 100),
    "shares": (special.expit(2 + SCORE + NOISE), 0, 1),
    "a cap": (np.minimum(20 + 2 * SCORE + NOISE, 21), -np.inf, 21),
}


@pytest.mark.parametrize(("y", "low", "high"), LIMITED.values(), ids=LIMITED)
def test_predictions_keep_to_a_limit_that_the_target_presses_on(y, low, high):
    model = fitted(y, 250)
    quantiles = model.predict_quantiles(3 * X[:300], [0.001, 0.999])
    assert low <= quantiles.min() < quantiles.max() <= high
    mass = model.predict_distribution(X[ROWS:]).sf(np.nextafter(high, 0) - 1e-9).mean()
    assert mass == pytest.approx(np.mean(y[ROWS:] == high), abs=0.06)


def test_a_few_whole_values_each_get_a_probability(tmp_path):
    y = np.clip(np.round(6 + SCORE + 0.7 * NOISE), 3, 9)
    predictions = fitted(y).predict_distribution(X[:50])
    chances = np.exp([predictions.log_prob(grade) for grade in range(2, 11)])
    np.testing.assert_allclose(chances.sum(0), 1)
    np.testing.assert_allclose(np.arange(2, 11) @ chances, predictions.mean)


def test_heaps_are_found_and_rounding_makes_none():
    assert Shape.of(np.where(CHANCE < 0.2, np.where(CHANCE < 0.1, 50, 120.25), AMOUNT)).heaps() == (
        50,
        120.25,
    )
    for y in (AMOUNT.round(), AMOUNT.round(-1), NOISE.round(1), stats.nbinom(1, 0.2).ppf(CHANCE)):
        assert Shape.of(y).heaps() == ()
    assert any("Mixture" in family.name for family in candidates.for_target(LOSSES.round()).families)


def test_times_of_zero_stay_times():
    time = np.where(np.arange(ROWS) < 3, 0, AMOUNT[:ROWS])
    model = ln.Regressor(preset="fast").fit(X[:ROWS], time.clip(max=150), event=time < 150)
    assert model.predict_quantiles(X, 0.001).min() >= 0
    assert np.isfinite(ln.evaluate(model, X[:ROWS], time.clip(max=150), event=time < 150)["nll"])


def test_a_censored_family_with_a_mass_at_zero_matches_scipy():
    family, mass, base = Censored(Inflated("weibull", 0)), 0.2, stats.weibull_min(1.5, scale=2)
    raw = family.to_raw(scale=2.0, shape=1.5, mass_at_0=mass).repeat(4, 1).requires_grad_()
    bounds = torch.tensor([[0, 0], [1, np.inf], [-np.inf, 1], [1, 3]], dtype=torch.float64)
    want = [
        mass,
        (1 - mass) * base.sf(1),
        mass + (1 - mass) * base.cdf(1),
        (1 - mass) * (base.cdf(3) - base.cdf(1)),
    ]
    np.testing.assert_allclose(ln.nll(family, raw, bounds, reduction="none").detach(), -np.log(want))
    assert torch.autograd.gradcheck(lambda own: ln.nll(family, own, bounds), raw)


def test_copies_are_held_out_together():
    y, twice = SCORE + NOISE, np.tile(np.arange(300), 2)
    model = ln.Regressor().fit(X[twice], y[twice])
    scores = ln.evaluate(model, X[ROWS:], y[ROWS:])
    assert scores["coverage"] > 0.86
    assert model.held_out_["nll"] == pytest.approx(
        scores["nll"], abs=2.5 * model.held_out_["nll_standard_error"]
    )


def test_a_table_of_frequencies_is_its_rows_written_out():
    chance = np.array([0.8, 0.6, 0.35, 0.3, 0.25, 0.06])
    table = pd.DataFrame({"unit": list("ABCDEF") * 2, "admitted": np.repeat([True, False], 6)})
    table["count"] = np.round(500 * np.append(chance, 1 - chance))
    written_out = table.loc[table.index.repeat(table["count"])].drop(columns="count")
    for model in (
        ln.Classifier().fit(table, "admitted", "count"),
        ln.Classifier().fit(written_out, "admitted"),
    ):
        np.testing.assert_allclose(model.predict_proba(table[:6])[:, 1], chance, atol=0.035)


@pytest.mark.parametrize("weight", [np.round(1000 + 500 * CHANCE[:300]), 0.5 + CHANCE[:300]])
def test_survey_weights_do_not_make_a_respondent_into_many(weight):
    model = ln.Regressor("normal", "fast").fit(X[:300], (SCORE + NOISE)[:300], weight)
    assert with_copies_grouped(model.read(X[:300], Roles(SCORE[:300], weight))).rows == 300
    assert coverage(model, X[ROWS:], (SCORE + NOISE)[ROWS:]) > 0.85


def test_a_group_that_is_also_a_feature_does_not_leak():
    school = np.arange(len(X)) // 4
    table, y = pd.DataFrame({"x": SCORE, "school": school}), SCORE + NOISE[school] + CHANCE / 2
    model = ln.Regressor("normal", categorical="school").fit(table[:ROWS], y[:ROWS], groups=school[:ROWS])
    assert model.held_out_["nll"] == pytest.approx(
        ln.evaluate(model, table[ROWS:], y[ROWS:])["nll"], abs=0.15
    )


def test_a_fast_wave_is_followed():
    t = np.linspace(0, 12, 500)[:, None]
    wave = 0.4 * np.sin(2 * np.pi * t[:, 0])
    assert np.std(ln.Regressor("normal").fit(t, wave + 0.1 * NOISE[:500]).predict(t) - wave) < 0.07


@pytest.fixture(scope="module")
def three_causes():
    table = pd.DataFrame({"a": SCORE, "b": X[:, 1], "kind": np.where(CHANCE < 0.5, "p", "q")})
    y = 2 * SCORE + X[:, 1] + 2 * (CHANCE < 0.5) + 0.2 * NOISE
    return ln.Regressor("normal").fit(table[:ROWS], y[:ROWS]), table[ROWS:], y[ROWS:]


@pytest.mark.parametrize(
    ("change", "spread"), [({"a": np.nan}, 2.01), ({"kind": "new"}, 1.02), ({"a": None, "b": None}, 2.25)]
)
def test_an_unknown_cell_gives_the_distribution_given_the_rest(three_causes, change, spread):
    model, table, y = three_causes
    assert coverage(model, table.assign(**change), y) > 0.85
    assert model.predict_distribution(table.assign(**change)).stddev.mean() == pytest.approx(spread, rel=0.2)


def test_beyond_the_range_a_trend_goes_on_and_intervals_widen(three_causes):
    model, rows = three_causes[0], pd.DataFrame({"a": [0.0, 5, 10, -10], "b": 0.0, "kind": "q"})
    lower, upper = model.predict_interval(rows).T
    np.testing.assert_allclose(model.predict(rows), 2 * rows["a"], rtol=0.2, atol=0.3)
    assert np.all((lower < 2 * rows["a"]) & (2 * rows["a"] < upper))
    assert np.all(np.diff(upper - lower)[:2] > 1)


def test_a_forecast_is_backtested_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = np.arange(6 * 365)
    level = np.cumsum(np.random.default_rng(1).normal(0, 0.1, len(days)))
    table = pd.DataFrame({"date": pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D")})
    table["y"] = 100 + days / 100 + level + 5 * np.sin(days / 365.25 * 2 * np.pi) + NOISE[: len(days)]
    table[:-365].to_csv("past.csv", index=False)
    summary = run(
        "fit", "past.csv", "--target", "y", "--family", "gamma", "--out", "model", "--report", "report.html"
    ).out
    model, future = ln.load("model"), table[-365:]
    assert all(
        "forecasts from earlier rows covered" in text
        for text in (summary, (tmp_path / "report.html").read_text("utf-8"))
    )
    assert ln.evaluate(model, future)["coverage"] > 0.8
    assert 0.86 < ln.evaluate(model, table[:-365])["coverage"] < 0.95
    model.export_onnx("model.onnx")
    feed = {"date": (future["date"] - pd.Timestamp(0)).dt.days.to_numpy(float)}
    served = onnxruntime.InferenceSession("model.onnx").run(["member_shape"], feed)[0]
    np.testing.assert_allclose(served, model.predict_distribution(future).parameters["shape"], rtol=1e-4)


def test_the_command_line_takes_a_validation_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": SCORE, "y": SCORE + NOISE})
    table[:300].to_csv("training.csv", index=False)
    table[300:377].to_csv("later.csv", index=False)
    run(
        "fit",
        "training.csv",
        "--target",
        "y",
        "--validation",
        "later.csv",
        "--preset",
        "fast",
        "--out",
        "model",
    )
    assert ln.load("model").held_out_["rows"] == 77


def test_a_handful_of_rows_cover_as_reported():
    y, samples = SCORE + NOISE, [slice(start, start + 6) for start in range(0, 120, 6)]
    models = [ln.Regressor("normal", "fast").fit(X[rows], y[rows]) for rows in samples]
    covered = np.mean([coverage(model, X[-300:], y[-300:]) for model in models])
    assert covered > 0.85
    assert np.mean([model.held_out_["coverage_90"] for model in models]) == pytest.approx(covered, abs=0.07)


def test_a_fit_that_learnt_nothing_says_so():
    with pytest.warns(ln.DataWarning, match="learnt nothing"):
        assert not fitted(NOISE, family="normal").held_out_["beats_a_constant"]
    assert fitted(SCORE / 3 + NOISE, family="normal").held_out_["beats_a_constant"]


def test_conformal_intervals_stay_finite_far_in_the_tails():
    y = stats.nbinom(2, 2 / (2 + 3000 * np.exp(SCORE / 5))).ppf(CHANCE)
    model = ln.Regressor("poisson", "fast").fit(X[:ROWS], y[:ROWS]).calibrate(X[ROWS:-1000], y[ROWS:-1000])
    scores = ln.evaluate(model, X[-1000:], y[-1000:])
    assert scores["width"] < 10_000
    assert 0.87 < scores["coverage"] < 0.94


def test_the_verdict_notices_a_wrong_total():
    family, mean = ln.family("gamma"), torch.tensor(np.exp(4.5 + 0.5 * SCORE))
    y = family.distribution(family.to_raw(mean=mean, shape=1.0)).sample(
        generator=torch.Generator().manual_seed(0)
    )
    for factor, is_noticed in ((1.0, False), (0.85, True)):
        verdict = ln.diagnostics.verdict(family.distribution(family.to_raw(mean=factor * mean, shape=1.0)), y)
        assert ("means are too low" in str(verdict)) == is_noticed


@pytest.mark.parametrize("name", [*ln.families.available(), "Censored(weibull)", "Censored(normal)"])
def test_every_family_that_a_verdict_advises_is_accepted(name):
    for symptom in ("narrow", "wide", "peaked", "flat", "upper tail", "lower tail", "skewed"):
        advice = remedy_for(ln.family(name), symptom)
        for advised in (
            ()
            if not advice or advice.startswith(("calibrate", "validation"))
            else advice.split(", or with an exposure ")
        ):
            assert ln.family(advised).support.widths(1) == ln.family(name).support.widths(1)


@pytest.mark.parametrize(
    "y",
    [LOSSES, np.minimum(20 + SCORE, 21), SCORE.round(), np.where(CHANCE < 0.2, 7.5, AMOUNT)],
    ids=range(4),
)
def test_every_candidates_name_builds_it(y):
    assert all(ln.family(family.name) == family for family in candidates.for_target(y).families)


def test_a_nearly_exact_target_is_not_blurred_by_dropout_or_rounding():
    X = np.random.default_rng(0).uniform(-1, 1, (2500, 2))
    y = X[:, 0] * X[:, 1] + X[:, 0]
    model = ln.Regressor("fixed_normal").fit(X[:2000], y[:2000])
    assert np.std(model.predict(X[2000:]) - y[2000:]) < 0.005 * y.std()
