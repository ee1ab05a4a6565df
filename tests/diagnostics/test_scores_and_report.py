import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import run
from family_table import draw, over_families
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from tables import mixed_table, numeric_table

import likelynet as ln
from likelynet.diagnostics import feature_effect, permutation_importance


def test_scores_of_numbers_match_scipy_and_scikit_learn():
    X, y = numeric_table()
    table, weight = pd.DataFrame({"a": X[:, 0], "y": y}), np.arange(600) % 3
    model = ln.GLM("y ~ a", "normal").fit(table)
    scores, theirs = (
        ln.evaluate(model, table, y, weight, level=0.8),
        stats.norm(model.predict(table), model.predict_distribution(table).stddev),
    )
    lower, upper = model.predict_interval(table, level=0.8).T  # wider, by the coefficients' uncertainty
    pinball = [
        metrics.mean_pinball_loss(y, theirs.ppf(q), alpha=q, sample_weight=weight)
        for q in (0.05, 0.25, 0.5, 0.75, 0.95)
    ]
    want = {
        "nll": np.average(-theirs.logpdf(y), weights=weight),
        "skill": np.average(theirs.logpdf(y) - stats.norm(y.mean(), y.std()).logpdf(y), weights=weight),
        "rmse": metrics.root_mean_squared_error(y, theirs.mean(), sample_weight=weight),
        "coverage": np.average((lower < y) & (y < upper), weights=weight),
        "width": np.average(upper - lower, weights=weight),
        "pinball": np.mean(pinball),
    }
    assert {key: scores[key] for key in want} == pytest.approx(want)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_scores_of_classes_match_scikit_learn(cuts):
    X, y = numeric_table()
    labels = np.array(list("abc"))[np.digitize(y, cuts)]
    model = ln.Classifier(preset="fast").fit(X, labels)
    scores, probabilities = ln.evaluate(model, X, labels), model.predict_proba(X)
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(labels, probabilities))
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(labels, probabilities, pos_label="b"))
    assert scores["accuracy"] == model.score(X, labels)
    assert scores["calibration_error"] < 0.06 < 0.3 < ln.evaluate(model, X, labels[::-1])["calibration_error"]


def test_explanations_recover_a_known_model():
    X, score, rng = mixed_table(3000)
    y = score + np.exp(-1.5 + X["member"]) * rng.normal(size=3000)
    model = ln.Regressor("normal").fit(X, y)
    assert {one.feature for one in permutation_importance(model, X, y)[:4]} == {
        "size",
        "age",
        "colour",
        "member",
    }
    effect = feature_effect(model, X, "member")
    assert effect.values == ["False", "True"]
    assert np.diff(effect.mean) == pytest.approx(-0.5, abs=0.07)
    assert effect.stddev == pytest.approx(np.exp([-1.5, -0.5]), rel=0.15)
    effect = feature_effect(model, X, "size")
    assert np.polyfit(np.log(effect.values), effect.quantiles[0.5], 1)[0] == pytest.approx(0.5, abs=0.05)
    assert ln.plots.effect(feature_effect(model, X, "day"), Figure().subplots()).axes[0].get_xlabel() == "day"


@pytest.mark.parametrize("plot", ["pit_histogram", "worm", "coverage", "intervals", "rootogram"])
def test_plots_take_a_pytorch_distribution_and_an_axis(plot):
    distribution = ln.family("poisson").distribution(torch.randn(300, 1, requires_grad=True))
    ax = Figure().subplots(1, 2)[1]
    assert getattr(ln.plots, plot)(distribution, distribution.sample(), ax=ax) is ax.figure
    assert ax.has_data()
    assert ax.get_xlabel()


def test_the_density_plot_is_the_density():
    family = ln.family("beta")
    figure = ln.plots.density(family.distribution(family.to_raw(alpha=[1.0, 2.0], beta=5.0)), row=1)
    x, height = figure.axes[0].lines[0].get_data()
    np.testing.assert_allclose(height, stats.beta(2, 5).pdf(x))


def pictures_text(page):
    drawings = [
        ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', page)
    ]
    return [text for drawing in drawings for text in drawing.itertext()]


def test_names_stay_text_and_the_page_needs_nothing_else(tmp_path):
    X, y = numeric_table()
    X, y = pd.DataFrame(X, columns=["<script>", "$x_1$", r"$\frac$"]), pd.Series(y, name="<b>y</b>")
    result = ln.report(ln.Regressor(preset="fast").fit(X, y), X, y, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert result.headline in page
    assert not re.search(r"<script|<b>|https?:", page)
    assert {"<script>", "$x_1$", r"$\frac$", "<b>y</b>"} <= set(pictures_text(page))


KINDS = (
    "beta_binomial",
    "bernoulli",
    "dirichlet",
    "inflated_beta",
    "log_student_t",
    "ordinal",
    "von_mises",
    "Censored(normal)",
)


@over_families(lambda family: family.name in KINDS or family.support.allows_missing)
def test_a_report_for_every_kind_of_target(row, tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 2))
    raw = row.typical + torch.tensor(X[:, :1]) * (torch.arange(len(row.typical)) == 0)
    y = draw(row.family, raw, torch.Generator().manual_seed(0)).numpy()
    assert ln.report(
        ln.Regressor(row.family, "fast").fit(X[:200], y[:200]), X[200:], y[200:], tmp_path / "report.html"
    ).rows in (0, 200)
    assert "Importance" in pictures_text((tmp_path / "report.html").read_text("utf-8"))


@pytest.mark.parametrize(
    "how",
    [
        ["--target", "y"],
        ["--formula", "I(y / 2) ~ log(size) + member"],
        ["--formula", "~ member", "--target", "label"],
    ],
)
def test_the_command_line_sets_a_fifth_aside_and_refits(how, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, score, rng = mixed_table(500)
    X.assign(y=score + rng.normal(size=500), label=np.where(score > 0, "up", "down")).to_csv("data.csv")
    assert (
        "on a fifth of the rows"
        in run("fit", "data.csv", *how, "--out", "model", "--report", "report.html", "--preset", "fast").out
    )
    assert "A fifth of the rows (100) was set aside" in (tmp_path / "report.html").read_text("utf-8")
    assert len(run("predict", "model", "data.csv").out.splitlines()) == 501
    assert "500" in run("evaluate", "model", "data.csv").out
