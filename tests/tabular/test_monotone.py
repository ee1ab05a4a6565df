"""A mean that is declared monotone in a column is so for every row, wherever that row lies."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from command_line import run

import likelynet as ln

pytestmark = pytest.mark.filterwarnings("ignore::likelynet.DataWarning")
DIRECTIONS = {"up": 1, "down": -1}
GRID = np.concatenate([[-1e6, -100], np.linspace(-8, 8, 49), [100, 1e6]])


def features(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["up", "down", "free"])
    return X.assign(
        twin=X.free + 0.3 * X.up + 0.1 * rng.normal(size=rows), kind=rng.choice(list("abc"), rows)
    )


def contrary_signal(X):
    """It goes against both directions in places, so only the constraint can keep a fit monotone."""
    return (0.5 * X.up + np.sin(3 * X.up) - X.down * X.free + 0.3 * (X.kind == "a")).to_numpy() / 2


def worst_violation(predict):
    """Over rows that are ordinary, far out, partly empty or of an unseen kind, as a share of the prediction."""
    rows = features(40, seed=1)
    rows.loc[:9, ["up", "down", "free"]] *= 20
    rows.loc[10:14, "free"], rows.loc[15:19, "kind"], rows.loc[20:22, ["up", "down"]] = np.nan, "new", np.nan
    worst = 0.0
    for name, direction in DIRECTIONS.items():
        swept = rows.loc[rows.index.repeat(len(GRID))].assign(**{name: np.tile(GRID, len(rows))})
        curves = predict(swept).reshape(len(rows), -1)
        worst = max(worst, (-direction * np.diff(curves) / (1 + np.abs(curves[:, 1:]))).max())
    return worst


TARGETS = {
    "auto": lambda signal, rng: signal + 0.2 * rng.normal(size=len(signal)),
    "lognormal": lambda signal, rng: rng.lognormal(signal, np.exp(-signal / 2) / 3),
    "poisson": lambda signal, rng: rng.poisson(np.exp(signal + 1)),
    "zero_inflated_gamma": lambda signal, rng: rng.gamma(4, np.exp(signal)) * (rng.random(len(signal)) < 0.7),
    "beta_shapes": lambda signal, rng: rng.beta(5 * np.exp(signal), 5),
    "Rescaled(weibull, 9, -1)": lambda signal, rng: 9 - rng.weibull(3, len(signal)) * np.exp(-signal),
    "Mixture(normal, 2)": lambda signal, rng: rng.normal(signal * rng.choice([0.5, 2], len(signal)), 0.2),
    "Grades(1, 2, 3)": lambda signal, rng: (
        (2 + signal + 0.3 * rng.normal(size=len(signal))).round().clip(1, 3)
    ),
}


@pytest.mark.parametrize("family", TARGETS)
def test_the_mean_never_goes_the_wrong_way(family):
    X = features(700)
    y = TARGETS[family](contrary_signal(X), np.random.default_rng(2))
    assert worst_violation(ln.Regressor(family, "fast", monotone=DIRECTIONS).fit(X, y).predict) < 1e-6


def test_without_the_constraint_it_would():
    X = features(700)
    assert worst_violation(ln.Regressor("normal", "fast").fit(X, contrary_signal(X)).predict) > 0.01


@pytest.mark.parametrize("order", [None, ["yes", "no"]])
def test_the_direction_is_that_of_the_second_class(order):
    X = features(700)
    y = np.where(np.random.default_rng(2).logistic(size=len(X)) < 4 * contrary_signal(X), "yes", "no")
    model = ln.Classifier(preset="fast", order=order, monotone=DIRECTIONS).fit(X, y)
    assert worst_violation(lambda rows: model.predict_proba(rows)[:, 1]) < 1e-6


def test_a_true_constraint_keeps_interactions_and_a_changing_spread():
    def truth(X):
        return (np.tanh(X.up) + 1) * (1 - np.tanh(X.down)) + np.sin(2 * X.free), 0.3 * np.exp(-0.4 * X.up)

    X, new, rng = features(3000), features(4000, seed=3), np.random.default_rng(2)
    y, new_y = (rng.normal(*truth(own)) for own in (X, new))
    free, kept = (ln.Regressor("normal", monotone=own).fit(X, y) for own in (None, DIRECTIONS))
    assert ln.nll_scorer(free, new, new_y) - ln.nll_scorer(kept, new, new_y) < 0.005


def test_the_command_line_the_saved_model_and_onnx_keep_to_it(tmp_path):
    X = features(500)
    X.assign(y=contrary_signal(X)).to_csv(table := tmp_path / "table.csv", index=False)
    options = ["--target", "y", "--family", "normal", "--preset", "fast", "--out", tmp_path / "model"]
    run("fit", table, *options, "--increasing", "UP", "--decreasing", "down")
    model = ln.load(tmp_path / "model")
    assert worst_violation(model.predict) < 1e-6
    model.export_onnx(tmp_path / "model.onnx")
    inputs = {name: X[name].to_numpy(object if name == "kind" else float) for name in X}
    (mean,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["mean"], inputs)
    np.testing.assert_allclose(mean, model.predict(X), atol=1e-4)


def test_a_checkpoint_with_other_directions_is_not_resumed(tmp_path):
    X, checkpoint = features(300)[["up", "down"]], ln.Checkpoint(tmp_path / "checkpoint", seconds=0)
    for directions, resumes in [({"up": -1}, False), ({"up": 1}, False), ({"up": 1}, True)]:
        ln.Regressor("normal", "fast", monotone=directions).fit(X, X.sum(axis=1), checkpoint=checkpoint)
        assert bool(checkpoint.resumed_at) == resumes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"upp": 1}}, "no column 'upp'; did you mean 'up'"),
        ({"monotone": {"up": 2}}, "the direction 2"),
        ({"monotone": [1, 0, -1]}, "must be a dict"),
        ({"monotone": {"kind": 1}}, "'kind', which holds labels"),
        ({"monotone": {0: 1}, "family": "von_mises"}, "cannot be guaranteed for the family von_mises"),
        ({"monotone": {"up": 1}, "family": ["normal", "Truncated(normal, -9, 9)"]}, "family Truncated"),
    ],
)
def test_what_cannot_be_kept_to_is_an_error(options, message):
    X = features(50)
    with pytest.raises(ValueError, match=message):
        ln.Regressor(**options).fit(X, contrary_signal(X).clip(-3, 3))


def test_several_targets_or_classes_and_formulas_are_refused():
    X = features(50)
    with pytest.raises(ValueError, match="single target"):
        ln.Regressor(monotone={"up": 1}).fit(X[["up"]], X[["down", "free"]])
    with pytest.raises(ValueError, match="two classes"):
        ln.Classifier(monotone={"up": 1}).fit(X, "kind")
    with pytest.raises(ValueError, match="only a network"):
        ln.fit_table(X, formula="free ~ up", monotone={"up": 1})
