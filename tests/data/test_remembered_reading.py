"""A model reads every later table as it read its training table, in Python and on the command line."""

import re
import shlex
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from command_line import run
from sklearn.metrics import get_scorer
from small_table import DAYS, MINUTES, NOISE, RNG, ROWS, WHICH, X, data_warnings, fast, fit, means

import likelynet as ln

pytestmark = pytest.mark.usefixtures("brief_training")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("zone", ["America/Denver", "Asia/Kolkata", "Australia/Sydney"])
def test_the_same_instants_in_any_zone_through_any_door(zone):
    hours = pd.Series(pd.date_range("2024-02-01", periods=ROWS, freq="7h", tz=zone))
    table = pd.DataFrame({"at": hours, "y": np.sin(hours.dt.hour / 4) + NOISE})
    model = fast().fit(table, "y")
    model.save("model")
    model.export_onnx("model.onnx")
    want, elsewhere = model.predict(table), table.assign(at=hours.dt.tz_convert("Asia/Tokyo"))
    elsewhere.to_parquet("rows.parquet")
    elsewhere.to_csv("rows.csv")
    days = ((hours - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()
    served = onnxruntime.InferenceSession("model.onnx").run(["mean"], {"at": days})[0]
    for got in (model.predict(elsewhere), means("rows.parquet"), means("rows.csv"), served):
        np.testing.assert_allclose(got, want, atol=1e-5)
    table.to_csv("table.csv", index=False)
    np.testing.assert_allclose(fast().fit("table.csv", "y").predict(table), want, atol=1e-5)
    plain = table.assign(at=hours.dt.tz_localize(None))
    assert "has no time zone" in data_warnings(model.predict, plain)[0]
    with pytest.raises(ValueError, match=r"column 'at', the row at position 0: .* has a time zone"):
        fast().fit(plain, "y").predict(table)


def test_every_reading_option_is_remembered():
    table = pd.DataFrame(
        {"x": np.where(WHICH, -200, X.round(3) + 5), "day": DAYS, "town": np.where(X > 0, "Łódź", "Řím")}
    )
    table["y"] = X + WHICH + NOISE

    def save(rows, name):
        text = rows.to_csv(sep="~", decimal=",", date_format="%m/%d/%Y", float_format="%.3f", index=False)
        Path(name).write_bytes(("a~b~c~d\n" + text).encode("cp1250"))

    save(table, "all.csv")
    save(table[:9], "few.csv")
    options = "--missing -200 --separator ~ --decimal , --date-order mdy --header-row 2 --encoding cp1250"
    fit("all.csv", *options.split())
    model, clean = ln.load("model"), table[:9].replace(-200, np.nan)
    clean.to_csv("clean.csv", index=False)
    for got in (means("few.csv"), model.predict("few.csv"), model.predict(table[:9]), means("clean.csv")):
        np.testing.assert_allclose(got, model.predict(clean), atol=1e-6)
    assert all(
        words in run("info", "model").out for words in ("'-200'", "mdy", "cp1250", "normal", "version 2")
    )
    model.export_onnx("model.onnx")
    feed = {
        "x": table["x"][:9],
        "day": (DAYS[:9] - pd.Timestamp(0)).dt.days * 1.0,
        "town": table["town"][:9].str.upper(),
    }
    served = onnxruntime.InferenceSession("model.onnx").run(
        ["mean"], {k: v.to_numpy() for k, v in feed.items()}
    )
    np.testing.assert_allclose(served[0], model.predict(clean), atol=1e-5)


def test_columns_named_by_numbers_are_matched_by_name():
    table = pd.DataFrame({"a": X, 1: WHICH * 1.0, "b": X[::-1], 2021: NOISE})[[1, "a", "b", 2021]]
    model = fast(categorical=[1]).fit(table, X + WHICH)
    assert (model.schema_[1].kind, model.schema_["a"].kind) == ("label", "number")
    assert np.array_equal(model.predict(table[[2021, "b", "a", 1]]), model.predict(table))
    numbered = pd.DataFrame(np.column_stack([X, NOISE]))
    model = fast().fit(numbered, X)
    assert np.array_equal(model.predict(numbered[[1, 0]]), model.predict(numbered.to_numpy()))


RISING = {
    "ISO text": (DAYS.astype(str), "date"),
    "date objects": (DAYS.dt.date, "date"),
    "periods": (pd.Series(pd.period_range("1990-01", periods=ROWS, freq="M")), "date"),
    "time objects": (pd.Series(MINUTES), "time"),
    "times with points": (pd.Series([own.strftime("%H.%M.%S") for own in MINUTES]), "time"),
    "durations": (DAYS - DAYS[0], "duration"),
    "numbers as text": (pd.Series(["?", *map(str, np.arange(1, ROWS) / 8)]), "number"),
    "whole numbers as text": (pd.Series(["?", *map(str, np.arange(1, ROWS) // 8)]), "number"),
}


@pytest.mark.parametrize(("cells", "kind"), RISING.values(), ids=RISING)
def test_a_frames_text_and_objects_are_read_as_a_files_are(cells, kind):
    table = pd.DataFrame({"v": cells, "y": np.linspace(0, 5, ROWS) + NOISE})
    model = fast().fit(table[["v"]], table["y"])
    assert model.schema_["v"].kind == kind
    assert model.score(table, table["y"]) > 0.9
    table.to_csv("table.csv", index=False)
    fit("table.csv")
    np.testing.assert_allclose(means("table.csv"), model.predict(table), atol=1e-5)


def test_declared_types_are_respected():
    table = pd.DataFrame(
        {
            "numbers": pd.Categorical(WHICH + 0.5),
            "dates": pd.Categorical(np.where(WHICH, "01/02/2024", "03/04/2024")),
            "made text": RNG.integers(30, size=ROWS).astype(str),
            "sizes": [f"{2**k} GB" for k in RNG.integers(6, size=ROWS)],
            "objects": RNG.choice(np.array([1, 2, "3b", "x"], object), ROWS),
        }
    )
    assert {own.kind for own in fast().fit(table, X).schema_.having("feature")} == {"label"}


def test_a_number_is_not_silently_a_date():
    model, day = fast().fit(DAYS.to_frame("day"), X), pd.DataFrame({"day": [pd.Timestamp("2021-04-30")]})
    for cell in (20210430, "20210430", "30 April 2021"):
        assert model.predict(pd.DataFrame({"day": [cell]})) == model.predict(day)
    for cell in (44681, "44681", 2021.5):
        with pytest.raises(ValueError, match=f"column 'day', the row at position 0: '{cell}' is not a date"):
            model.predict(pd.DataFrame({"day": [cell]}))


def test_numbers_that_look_like_dates_are_pointed_out():
    assert (
        "look like dates"
        in data_warnings(fast().fit, pd.DataFrame({"sale date": 44_681 + np.arange(ROWS)}), X)[0]
    )


def test_the_order_and_names_of_the_columns_do_not_change_a_fit():
    table = pd.DataFrame({"a": X, "b": np.where(WHICH, "p", "q"), "c": DAYS, "d": GRADES, "e": NOISE})
    other = table[table.columns[::-1]].set_axis(list("vwxyz"), axis=1)
    np.testing.assert_allclose(
        fast().fit(other, X).predict(other), fast().fit(table, X).predict(table), atol=1e-5
    )


def test_a_target_of_durations_is_in_seconds():
    table, wait = pd.DataFrame({"x": X}), pd.Series(pd.to_timedelta((600 + 60 * (X + NOISE)).round(), "s"))
    model = fast().fit(table, wait.astype("m8[ns]"))
    assert model.predict(table).mean() == pytest.approx(600, abs=20)
    assert "in seconds" in str(model.schema_)
    assert ln.evaluate(model, table, wait.astype("m8[s]"))["coverage"] > 0.8
    assert ln.evaluate(model, pl.DataFrame({"x": X, "w": wait}), "w") == ln.evaluate(model, table, wait)


@pytest.mark.parametrize(
    ("known", "arriving"),
    [
        (["01234", "09876"], [1234, 9876]),
        ([3, 4], ["3.0", "4.0"]),
        ([True, False], ["TRUE", "FALSE"]),
        ([True, False], [1, 0]),
        (["New York", "Köln"], [" NEW\u00a0YORK", unicodedata.normalize("NFD", "Köln")]),
    ],
)
@pytest.mark.parametrize(
    "model", [fast(categorical="v"), ln.GLM("y ~ v", "normal", categorical="v")], ids=["network", "GLM"]
)
def test_a_label_in_another_spelling_is_the_known_label(model, known, arriving):
    model.fit(pd.DataFrame({"v": np.array(known)[WHICH]}), WHICH + NOISE)
    assert model.predict(pd.DataFrame({"v": arriving})) == pytest.approx([0, 1], abs=0.1)


@pytest.fixture(scope="module")
def ordinary():
    def rows(seed, count=1000):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(
            {
                "weight": rng.normal(70, 9, count),
                "claim": rng.pareto(1.2, count),
                "gappy": np.where(rng.random(count) < 0.4, np.nan, rng.normal(size=count)),
                "colour": rng.choice(["red", "blue"], count),
                "town": [f"town {k}" for k in rng.zipf(1.3, count)],
                "day": pd.Timestamp(2020 + min(seed, 1), 1, 1)
                + pd.to_timedelta(rng.integers(365, size=count), "D"),
            }
        )

    return fast().fit(rows(0), rows(0)["weight"]), rows


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda rows: rows.assign(colour="mauve"),
            "'colour' has an unseen label in 50 of 50 rows, such as 'mauve'",
        ),
        (lambda rows: rows.assign(claim=np.nan), "'claim' is empty in 50 of 50 rows"),
        (lambda rows: rows.assign(colour=None), "'colour' is empty in 50 of 50 rows"),
        (
            lambda rows: rows.assign(weight=70_000.0),
            "'weight' is far outside .* in 50 of 50 rows, such as 70,000",
        ),
        (lambda rows: rows.assign(weight=rows["weight"] / 1000), "'weight' is far outside"),
        (
            lambda rows: rows.assign(gappy=[-999.0, *rows["gappy"][1:]]),
            "'gappy' is far outside .* in 1 of 50 rows",
        ),
        (lambda rows: rows.assign(day=pd.Timestamp(0)), "'day' is far outside .* such as 1970-01-01"),
    ],
)
def test_rows_unlike_the_training_rows_get_one_warning(ordinary, change, words):
    model, rows = ordinary[0], change(ordinary[1](1, 50))
    for call in (model.predict, lambda own: ln.evaluate(model, own, np.full(50, 70))):
        (message,) = data_warnings(call, rows)
        assert re.search(words, message)
    model.save("model")
    rows.to_csv("rows.csv")
    assert run("predict", "model", "rows.csv").err.count("Note:") == 1


@pytest.mark.parametrize("count", [1, 5, 100, 5000])
def test_ordinary_new_rows_get_none(ordinary, count):
    model, rows = ordinary
    assert [data_warnings(model.predict, rows(seed, count)) for seed in range(1, 21)] == [[]] * 20


def test_fit_names_what_it_ignores_and_later_tables_need_not_have_it():
    table = pd.DataFrame(
        {"x": X, "remark": [f"free text {k}" for k in range(ROWS)], "empty": None, "same": 1}
    )
    (message,) = data_warnings((model := fast()).fit, table, X)
    assert all(
        words in message
        for words in ("'remark': identifiers or free text", "'empty': empty", "'same': the same")
    )
    assert len(model.schema_.having("ignored")) == 3
    assert np.array_equal(model.predict(table.assign(empty="text")), model.predict(table[["x"]]))
    assert not data_warnings(fast(drop=["remark", "empty", "same"]).fit, table, X)
    model.export_onnx("model.onnx")
    assert [own.name for own in onnxruntime.InferenceSession("model.onnx").get_inputs()] == ["x"]


def test_no_rare_text_is_stored_unless_it_was_declared():
    table = pd.DataFrame({"mail": [f"person{k // 2}@example.com" for k in range(ROWS)], "x": X})
    table.loc[:99, "mail"] = "office@example.com"
    for model, rows, is_stored in (
        (fast(), table, False),
        (fast(categorical="mail"), table, True),
        (fast(), table.astype({"mail": "category"}), True),
    ):
        model.fit(rows, X).save("model")
        assert (b"person" in Path("model").read_bytes()) == is_stored


GRADES = np.array(["low", "medium", "high"])[np.digitize(2.3 * X + RNG.logistic(size=ROWS), [-1, 1])]


def test_text_classes_need_their_order():
    table, order = pd.DataFrame({"x": X, "y": GRADES}), ["low", "medium", "high"]
    assert ln.GLM("y ~ x", "ordinal", order=order).fit(table).coef_[0] == pytest.approx(2.3, abs=0.4)
    for model in (ln.GLM("y ~ x", "ordinal"), ln.Classifier("ordinal")):
        with pytest.raises(ValueError, match=r"order of the classes .* in order="):
            model.fit(table, "y")
    with pytest.raises(ValueError, match="has the class 'medium'; add it"):
        ln.Classifier(order=["low", "high"]).fit(table, "y")
    table.to_csv("table.csv", index=False)
    assert (
        "ordinal"
        in run(
            "fit", "table.csv", "--target", "y", "--order", *order, "--preset", "fast", "--out", "model"
        ).out
    )
    assert run("predict", "model", "table.csv").out.startswith("prediction,p_low,p_medium,p_high")


def test_scikit_learn_scores_ordered_classes_rightly():
    table, y = (
        pd.DataFrame({"x": X}),
        pd.Series(pd.Categorical(GRADES, ["low", "medium", "high"], ordered=True)),
    )
    model = ln.Classifier("ordinal", "fast").fit(table, y)
    assert get_scorer("neg_log_loss")(model, table, y) == pytest.approx(ln.nll_scorer(model, table, y))
    figure = ln.plots.reliability(model.predict_distribution(table), y, classes=model.classes_)
    for curve in figure.axes[0].containers:
        assert np.abs(np.subtract(*curve.lines[0].get_data())).mean() < 0.1


def test_a_class_that_is_only_in_the_validation_rows_is_named():
    with pytest.raises(
        ValueError, match="validation_data: y has the class 'extreme' in the row at position 1"
    ):
        ln.Classifier().fit(X[:, None], GRADES, validation_data=(X[:2, None], ["low", "extreme"]))


def test_the_example_table_has_some_missing_ages():
    assert (
        0 < ln.read_table(Path(__file__).parents[2] / "examples" / "households.csv")["age"].null_count() < 200
    )


TROUBLES = {
    "a word": ["unknown", *map(str, X[1:])],
    "a code": ["A 1", *map(str, np.arange(1, ROWS) % 40)],
    "a thousand": [f"1,{k:03}" for k in range(ROWS)],
    "a month": [f"0{1 + k % 9}/10/2024" for k in range(ROWS)],
    "a failed formula": ["#REF!", *np.array(["a", "b"])[WHICH[1:]]],
    "a unit": [f"{k} kg" for k in range(ROWS)],
    "an infinity": ["inf", *map(str, X[1:])],
}


@pytest.mark.parametrize("cells", TROUBLES.values(), ids=TROUBLES)
def test_every_piece_of_advice_works_when_it_is_followed(cells):
    table = pd.DataFrame({"the cells": cells, "z": WHICH, "y": WHICH + np.arange(ROWS) % 3})
    table.to_csv("table.csv", index=False)
    with pytest.raises(SystemExit, match="column 'the cells', row 2: ") as stop:
        fit("table.csv")
    advice = re.findall(r"--[a-z-]+ (?:'[^']*'|[^ ;]+)", str(stop.value))
    assert advice
    for option in advice:
        fit("table.csv", *shlex.split(option))
    with pytest.raises(ValueError, match="column 'the cells', the row at position 0: ") as stop:
        fast().fit(table, "y")
    calls = re.findall(r"likelynet\.open_table\(.*?\)|categorical=\[.*?\]", str(stop.value))
    assert len(calls) == len(advice)
    for call in calls:
        code = f"fast({call}).fit(table, 'y')" if call.startswith("cat") else f"fast().fit({call}, 'y')"
        eval(code, {"fast": fast, "table": table, "likelynet": ln}).predict(table)
