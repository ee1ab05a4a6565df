import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run
from tables import mixed_table

import likelynet as ln

pytestmark = pytest.mark.usefixtures("brief_training")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, score, rng = mixed_table(500)
    mean, time = 1 / (1 + np.exp(-score)), rng.weibull(2, 500) * np.exp(score)
    X["trials"], X["years"] = rng.integers(1, 20, 500), rng.uniform(1, 5, 500)
    return X, {
        "share": rng.beta(20 * mean, 20 - 20 * mean),
        "label": np.where(score + 0.3 * rng.normal(size=500) > 0, "=yes", "no"),
        "grade": np.digitize(score, [-0.5, 0.5]) * 5 + 5,
        "count": rng.poisson(X["years"] * np.exp(score)),
        "successes": rng.binomial(X["trials"], mean),
        "percent": (100 * rng.beta(3 * mean, 1)).round(),
        "time": time.clip(max=1.5),
        "seen": np.where(time < 1.5, "yes", "no"),
    }


def save(table, *names):
    X, targets = table
    X.assign(**{name: targets[name] for name in names}).to_csv("data.csv", index=False)


def fit(*options):
    return run("fit", "data.csv", "--out", "model", "--preset", "fast", *options)


def predicted(*options):
    return pd.read_csv(io.StringIO(run("predict", "model", "data.csv", *options).out))


def test_fit_predict_and_evaluate_agree_with_python(table):
    save(table, "share")
    summary = fit("--target", "SHARE", "--family", "beta").out
    assert all(
        words in summary for words in ("beta, as asked", "constant prediction", "90% intervals covered")
    )
    model, result, (X, targets) = ln.load("model"), predicted("--level", "0.5"), table
    assert list(result) == ["mean", "median", "lower", "upper"]
    np.testing.assert_allclose(result["mean"], model.predict(X), rtol=1e-5)
    np.testing.assert_allclose(result[["lower", "upper"]], model.predict_interval(X, 0.5), rtol=1e-5)
    scores = json.loads(run("evaluate", "model", "data.csv", "--json").out)
    assert scores["nll"] == pytest.approx(-ln.nll_scorer(model, X, targets["share"]), abs=1e-5)
    assert scores["skill"] > 0.3


@pytest.mark.parametrize(
    ("columns", "options", "family"),
    [
        (["count"], ["--exposure", "years"], "poisson"),
        (["count"], ["--family", "Zero-Inflated-Poisson", "--weight", "years"], "zero_inflated_poisson"),
        (["successes"], ["--trials", "trials"], "binomial"),
        (
            ["percent"],
            ["--bounds", "0", "100", "--family", "inflated_beta"],
            "Bounded(inflated_beta, 0, 100)",
        ),
        (["time", "seen"], ["--event", "seen", "--group", "trials"], "Censored(weibull)"),
        (["share"], ["--family", "log_student_t"], "log_student_t"),
        (["share"], ["--family", "gumbel,beta", "--drop", "id", "day"], "beta"),
    ],
)
def test_options_reach_the_family(table, columns, options, family):
    save(table, *columns)
    fit("--target", columns[0], *options)
    assert ln.load("model").family_.name == family
    result = predicted()
    assert ((result["lower"] <= result["median"]) & (result["median"] <= result["upper"])).sum() == 500
    assert json.loads(run("evaluate", "model", "data.csv", "--json").out)["skill"] > 0.05


def test_the_report_is_on_the_family_that_is_saved(table):
    # Zeros decide the family, and they are all among the rows that the report sets aside.
    table[1]["share"][np.random.default_rng(0).permutation(500) % 5 == 0] = 0
    save(table, "share")
    fit("--target", "share", "--report", "report.html")
    page, family = Path("report.html").read_text("utf-8"), ln.load("model").family_
    assert family.derivation.loss_name in page
    assert "The family of both" in page


def test_kept_columns_are_untouched_and_may_be_features_too(table):
    table[0]["code"] = ["007", " 1.50"] * 250
    save(table, "share")
    fit("--target", "share", "--family", "beta", "--categorical", "code")
    lines = run("predict", "model", "data.csv", "--keep", "CODE", "id").out.splitlines()
    assert [line.split(",")[0] for line in lines[:3]] == ["CODE", "007", " 1.50"]


def test_several_targets(table):
    save(table, "share", "count")
    fit("--target", "share", "count")
    assert {"share_mean", "count_upper"} <= set(predicted())
    assert "Coverage" in run("evaluate", "model", "data.csv").out


def test_classes_and_their_labels_stay_text(table):
    save(table, "label")
    fit("--target", "label")
    result = predicted()
    assert list(result) == ["prediction", "p_=yes", "p_no"]
    assert np.mean((result["prediction"] == "'=yes") == (table[1]["label"] == "=yes")) > 0.8


def test_numbered_classes_keep_their_order(table):
    save(table, "grade")
    fit("--target", "grade", "--family", "ordinal")
    assert list(predicted()) == ["prediction", "p_5", "p_10", "p_15"]
    assert json.loads(run("evaluate", "model", "data.csv", "--json").out)["accuracy"] > 0.8


def test_rows_with_an_empty_target_are_counted(table):
    table[1]["share"][:7] = np.nan
    save(table, "share")
    result = fit("--target", "share", "--family", "beta")
    assert "Left out 7 rows with an empty target" in result.err
    assert "493 rows" in result.out
    assert len(predicted()) == 500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "shar"], "did you mean 'share'"),
        (["--target", "share", "--family", "betta"], "Did you mean 'beta'"),
        (["--target", "count", "--family", "gamma"], "outside the support of gamma.*'zero_inflated_gamma'"),
        (["--target", "colour", "--family", "normal"], "holds labels"),
        (["--target", "day"], "holds dates"),
        (["--target", "share", "--weight", "age"], "--weight age has .* empty cells"),
        (["--target", "count", "--family", "binomial"], "--trials"),
        (["--target", "share", "--event", "trials"], "--event trials holds"),
        (["--target", "share", "--out", "data.csv"], "also an input"),
        (["--target", "share", "--out", "nowhere/model"], "cannot be written"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(table, tmp_path, options, message):
    save(table, "share", "count")
    before = (tmp_path / "data.csv").read_bytes()
    with pytest.raises(SystemExit, match=message):
        fit(*options)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_recommend_and_explain(table):
    save(table, "share")
    assert "Family:     beta" in run("recommend", "data.csv", "--target", "share").out
    assert "No term is constant" in run("explain", "beta").out


def test_as_a_process_help_loads_no_torch_and_an_error_has_no_traceback():
    def process(*arguments):
        return subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "likelynet", *arguments],
            capture_output=True,
            text=True,
        )

    assert " torch" not in process("--help").stderr
    failed = process("predict", "no such model", "data.csv")
    assert failed.returncode == 1
    assert [line for line in failed.stderr.splitlines() if not line.startswith("import time")] == [
        "Error: no such model: No such file or directory"
    ]
