import numpy as np
import pytest

import likelynet as ln

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 3))
SCORE = 0.6 * X[:, 0]
MEAN = 1 / (1 + np.exp(-SCORE))
TIMES = rng.weibull(1.5, 3000) * np.exp(SCORE)
TARGETS = {
    "normal": 50 + SCORE + rng.normal(size=3000),  # positive, but only by chance
    "student_t": SCORE + rng.standard_t(2.5, 3000),
    "lognormal": np.exp(SCORE + rng.normal(size=3000)),
    "beta": rng.beta(2 * MEAN, 2 - 2 * MEAN),
    "poisson": rng.poisson(np.exp(SCORE)),
    "negative_binomial": rng.negative_binomial(1, 1 / (1 + np.exp(1 + SCORE))),
    "zero_inflated_lognormal": np.exp(SCORE + rng.normal(size=3000)) * (rng.random(3000) < 0.6),
    "inflated_beta": np.where(rng.random(3000) < 0.2, 1, rng.beta(2 * MEAN, 2 - 2 * MEAN)),
    "Mixture(normal, 2)": SCORE + rng.normal(size=3000) + 6 * rng.integers(2, size=3000) - 3,
    "Censored(weibull)": np.column_stack([TIMES.clip(max=1.5), np.where(TIMES < 1.5, TIMES, np.inf)]),
}


@pytest.mark.parametrize("name", TARGETS)
def test_auto_finds_the_true_family(name):
    model = ln.Regressor().fit(X, TARGETS[name])
    assert model.family_.name == name, model.leaderboard_
    assert [row["family"] for row in model.leaderboard_ if row["chosen"]] == [name]
    assert all(row["standard_error"] > 0 for row in model.leaderboard_[1:])


def test_no_family_wins_by_spiking_on_a_rounded_target():
    y = 0.5 + 1.5 * np.clip(np.round(SCORE + 0.7 * rng.normal(size=3000)), -3, 2)
    model = ln.Regressor().fit(X, y)
    assert min(row["nll"] for row in model.leaderboard_) > 1  # probabilities of cells
    assert 1 < -ln.nll_scorer(model, X, y) < 1.2
    densities = ln.Regressor(["normal", "Mixture(normal, 4)"]).fit(X, y)
    assert -ln.nll_scorer(densities, X, y) > 1 + np.log(1.5) - 0.1


def test_exact_ends_get_point_masses_even_in_a_tiny_table():
    assert ln.Regressor().fit(X[:4], [0, 0.2, 0.7, 1]).family_.name == "inflated_beta"


def test_a_list_of_families_is_compared():
    model = ln.Regressor(["normal", "gamma"], "fast").fit(X, TARGETS["lognormal"])
    assert [row["family"] for row in model.leaderboard_] == ["gamma", "normal"]


@pytest.mark.parametrize("families", [["lognormal", "gamma"], ["gamma", "lognormal"]])
def test_the_order_of_a_list_does_not_break_a_tie(families):
    board = ln.Regressor(families, "fast").fit(X[:200], TARGETS["normal"][:200]).leaderboard_
    assert 0 < board[1]["behind"] < 0.003  # so far from 0, both are all but normal
    assert board[0]["chosen"]


def test_evaluate_counts_and_names_rows_outside_a_guessed_support():
    y = TARGETS["lognormal"][:300].copy()
    model = ln.Regressor("lognormal", "fast").fit(X[:300], y)
    y[[4, 9]] = 0, -1
    scores = ln.evaluate(model, X[:300], y)
    assert (scores["nll"], scores["outside_support"]) == (np.inf, 2)
    assert scores["outside_support_examples"] == [{"row": 4, "value": 0}, {"row": 9, "value": -1}]
    assert np.isfinite(scores["nll_inside_support"])


def test_noise_that_no_named_family_fits_gets_a_spline():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = 0.1 * X[:, 0] + rng.integers(-3, 3, len(X)) + 0.17 * rng.normal(size=len(X))
    assert ln.Regressor(preset="fast").fit(X, y).family_.name == "spline"
