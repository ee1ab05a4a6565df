"""Explanations, sets of classes, ranking scores, surprises and groups, against independent answers."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import run
from scipy import special, stats
from sklearn import metrics

import likelynet as ln
from likelynet.diagnostics.ranking import concordance

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(3000, 7)), columns=list("abcdefg")).assign(
    kind=rng.choice(["p", "q", "r"], 3000)
)
SCORE = X.a + X.b * X.c + np.sin(X.d) * X.a * (X.kind == "q")
Y = SCORE + np.exp(0.5 * X.e) * 0.3 * rng.normal(size=3000)


@pytest.fixture(scope="module")
def model():
    return ln.Regressor("normal", "fast").fit(X, Y)


def shapley_by_definition(predict, row, background):
    columns = len(row)
    subsets = list(itertools.product([False, True], repeat=columns))
    mixed = pd.concat([background.assign(**row[list(subset)].to_dict()) for subset in subsets])
    worth = dict(zip(subsets, predict(mixed).reshape(len(subsets), -1).mean(1), strict=True))
    return [
        sum(
            (worth[(*own[:k], True, *own[k + 1 :])] - worth[own])
            / (columns * math.comb(columns - 1, sum(own)))
            for own in subsets
            if not own[k]
        )
        for k in range(columns)
    ]


def test_contributions_of_eight_columns_are_exact(model):
    parts = model.explain(X[:2], background=X[100:164])
    for row in range(2):
        exact = shapley_by_definition(model.predict, X.iloc[row], X[100:164])
        np.testing.assert_allclose(parts.values[row], exact, atol=1e-5)


def test_contributions_of_more_columns_are_close_to_exact():
    wide = X.assign(h=X.a.to_numpy()[::-1])
    model = ln.GLM("y ~ a * b * c + d * e * f * h + g + kind", "normal")
    model.fit(wide.assign(y=Y + wide.a * wide.b * wide.c + wide.d * wide.e * wide.f * wide.h))
    parts = model.explain(wide[:2], background=wide[100:132])
    for row in range(2):
        exact = shapley_by_definition(model.predict, wide.iloc[row], wide[100:132])
        got = pd.Series(parts.values[row], parts.feature_names)[wide.columns]
        np.testing.assert_allclose(got, exact, atol=0.02 * model.predict(wide).std())


def test_contributions_add_up_after_loading_too(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, rows = ln.load(tmp_path / "model"), X[:5].assign(a=[np.nan, 0, 1, 2, 3])[X.columns[::-1]]
    predictions = model.predict_distribution(rows)
    for options, want in (
        ({}, predictions.mean),
        ({"quantile": 0.9}, predictions.icdf(0.9)),
        ({"spread": True}, predictions.stddev),
    ):
        parts = loaded.explain(rows, **options)
        np.testing.assert_allclose(parts.base_values + parts.values.sum(1), want, atol=1e-5)
    assert parts.feature_names == list(X)
    assert abs(model.explain(X[:30], spread=True).values).mean(0).argmax() == 4


def test_a_linear_models_contributions_are_its_terms():
    model = ln.GLM("y ~ a + b", "normal").fit(X.assign(y=Y))
    np.testing.assert_allclose(
        model.explain(X[:5]).values, (X[["a", "b"]] - X[["a", "b"]].mean())[:5] * model.coef_[1:3], atol=0.01
    )


def test_sets_reach_their_level_though_the_model_is_wrong():
    labels = np.array(["low", "mid", "top", "zenith"])[np.digitize(Y, [-1, 0, 1])]
    model = ln.GLM("y ~ a").fit(
        X[:500].assign(
            y=np.array(["low", "mid", "top", "zenith"])[np.digitize(X.a + 0.2 * X.f, [-1, 0, 1])][:500]
        )
    )

    def coverage():
        return model.predict_set(X[1500:], 0.9)[labels[1500:, None] == model.classes_].mean()

    assert coverage() < 0.8
    model.calibrate(X[500:1500], labels[500:1500])
    assert coverage() == pytest.approx(0.9, abs=0.03)
    parts = model.explain(X[:3], label="top")
    np.testing.assert_allclose(parts.base_values + parts.values.sum(1), model.predict_proba(X[:3])[:, 2])


def test_a_rare_event_gets_ranking_scores_and_a_verdict_in_cases():
    table = X.assign(y=1 * (rng.random(3000) < special.expit(X.a - 3.5)), w=rng.integers(1, 4, 3000))
    model = ln.GLM("y ~ a").fit(table)
    scores, chances = ln.evaluate(model, table, sample_weight="w"), model.predict(table)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(table.y, chances, sample_weight=table.w))
    assert scores["average_precision"] == pytest.approx(
        metrics.average_precision_score(table.y, chances, sample_weight=table.w)
    )
    assert scores["verdict_ok"]
    assert "cases in all" in ln.evaluate(model, table.assign(a=table.a - 0.6))["verdict"]


def test_concordance_counts_pairs_as_harrell_does():
    time, seen, predicted = rng.integers(1, 15, 200), rng.random(200) < 0.6, rng.integers(9, size=200)
    known = seen[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~seen))
    want = (np.sign(predicted - predicted[:, None])[known].mean() + 1) / 2
    assert concordance(
        predicted, np.column_stack([time, np.where(seen, time, np.inf)]), np.ones(200)
    ) == pytest.approx(want)


def test_survival_curves_mark_what_lies_beyond_the_follow_up():
    time = np.exp(0.5 * X.a) * rng.weibull(2, 3000)
    model = ln.GLM("time ~ a", "weibull").fit(
        table := X.assign(time=time.clip(upper=1.5), seen=time < 1.5), event="seen"
    )
    curve = model.predict_survival(X[:1].assign(a=0), [1, 2])
    assert curve["survival"].to_list() == pytest.approx(stats.weibull_min(2).sf([1, 2]), abs=0.02)
    assert curve["beyond_follow_up"].to_list() == [False, True]
    assert len(ln.plots.survival(model, X[:2]).axes[0].lines) == 4
    assert ln.evaluate(model, table)["concordance"] > 0.65


def test_the_command_line_finds_the_odd_row_and_the_worst_group_and_a_total(model, tmp_path):
    model.save(saved := tmp_path / "model")
    table = X[:900].assign(y=(Y + 0.4 * (X.kind == "r"))[:900].where(X.index[:900] != 7, 40), id=range(900))
    table.to_csv(data := tmp_path / "new.csv", index=False)
    output = run(
        "evaluate",
        saved,
        data,
        "--target",
        "y",
        "--by",
        "kind",
        "--rows",
        tmp_path / "odd.csv",
        "--keep",
        "id",
        "--json",
    )
    assert json.loads(output.out)["groups"][0]["group"] == "r"
    assert pd.read_csv(tmp_path / "odd.csv").loc[0, ["id", "actual"]].tolist() == [7, 40]
    output = run(
        "predict",
        saved,
        data,
        "--above",
        -1,
        2,
        "--quantiles",
        0.2,
        "--samples",
        200,
        "--out",
        tmp_path / "out.csv",
    )
    result, predictions = pd.read_csv(tmp_path / "out.csv"), model.predict_distribution(X[:900])
    np.testing.assert_allclose(
        [result["p_above_-1"], result["quantile_0.2"]], [predictions.sf(-1), predictions.icdf(0.2)], atol=1e-5
    )
    totals = result.filter(like="sample_").sum()
    assert totals.mean() == pytest.approx(predictions.mean.sum(), abs=totals.std() / 2)
    assert f"to {totals.quantile(0.95):.4g}" in output.out


def test_averages_by_period_show_a_change_that_the_model_missed():
    days = np.datetime64("2024-01-01") + np.arange(400)
    y = np.where(np.arange(400) < 200, 1.0, 4.0)
    distribution = ln.family("poisson").distribution(torch.zeros(400, 1))
    predicted, actual = ln.plots.averages(distribution, y[::-1].copy(), dates=days[::-1]).axes[0].lines
    np.testing.assert_allclose(predicted.get_ydata(), 1)
    np.testing.assert_allclose(actual.get_ydata().astype(float), [1] * 20 + [4] * 20)


def test_the_effect_of_a_date_is_not_that_of_the_weekdays_it_happens_to_fall_on():
    days = pd.date_range("2020-01-01", periods=1000)
    table = pd.DataFrame({"day": days, "y": 10.0 * (days.day_of_week > 4) + rng.normal(size=1000)})
    model = ln.Regressor("normal", "fast").fit(table, "y")
    assert np.ptp(model.predict(table)) > 8
    assert np.ptp(ln.diagnostics.feature_effect(model, table, "day").mean) < 3


def test_the_effect_on_the_chance_of_a_larger_target():
    model = ln.GLM("y ~ a", "normal").fit(X.assign(y=Y))
    effect = ln.diagnostics.feature_effect(model, X, "a", above=1)
    scale = model.predict_distribution(X[:1]).stddev
    want = stats.norm.sf(1, model.predict(pd.DataFrame({"a": effect.values})), scale)
    np.testing.assert_allclose(effect.mean[:, 1], want, rtol=1e-6)


def test_groups_that_differ_only_in_spelling_are_one(model):
    messy = X[:300].assign(shop=["North", "North", " north", "South", "South", "SOUTH"] * 50)
    messy.loc[:20, "kind"] = messy["kind"][:21].str.upper()
    for by, want in (("kind", X["kind"][:300].value_counts()), ("shop", {"North": 150, "South": 150})):
        groups = ln.evaluate(model, messy, Y[:300], by=by)["groups"]
        assert {own["group"]: own["rows"] for own in groups} == dict(want)
