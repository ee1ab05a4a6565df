"""However a table arrives at `fit`, and however at `predict`, the predictions are the same."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from command_line import run

import likelynet as ln

pytestmark = pytest.mark.usefixtures("brief_training")

ROWS = 150
ZONES = [None, None, "UTC", "America/New_York", "Europe/Berlin", "Asia/Tokyo", "Asia/Kolkata"]
WORDS = ["red", "São Paulo", "a, b", 'say "hi"', "x1", "007", "Zoë", "None", "10+", "=sum", "two words"]


def random_column(rng):
    kind = rng.choice(
        ["float", "whole", "label", "code", "flag", "date", "moment", "moment", "time", "duration"]
    )
    steps = rng.integers(0, 10**6, ROWS)
    if kind == "float":
        cells = pd.Series((rng.normal(size=ROWS) * 10.0 ** rng.integers(-3, 7)).round(rng.integers(5, 9)))
    elif kind == "whole":
        cells = pd.Series(steps % rng.choice([2, 9, 5000]) - rng.integers(3), dtype="Int64")
    elif kind == "label":
        cells = pd.Series(
            rng.choice(["blue", "green", *rng.choice(WORDS, 3)], ROWS), dtype=rng.choice(["str", "object"])
        )
    elif kind == "code":
        cells = pd.Series([f"{own % 7:04}" for own in steps])
    elif kind == "flag":
        cells = pd.Series(steps % 2 == 0, dtype="boolean")
    elif kind == "date":
        cells = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(steps % 2000, "D"))
    elif kind == "duration":
        cells = pd.Series(pd.to_timedelta(steps, "s"))
    else:
        cells = pd.Series(pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(steps, "m")).dt.tz_convert(
            rng.choice(ZONES)
        )
        cells = cells.dt.time if kind == "time" else cells
    return cells.mask(rng.random(ROWS) < rng.choice([0, 0.15]), None)


def as_workbook(table, path):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        formats = {"Timestamp": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm", "Timedelta": "[h]:mm:ss"}
        formats = {kind: book.add_format({"num_format": own}) for kind, own in formats.items()}
        sheet.write_row(0, 0, table.columns)
        for column, name in enumerate(table):
            for row, cell in enumerate(table[name].tolist(), start=1):
                if not pd.isna(cell):  # a sheet has no time zones, so they are written out
                    cell = cell.isoformat() if getattr(cell, "tzinfo", None) else cell
                    sheet.write(row, column, cell, formats.get(type(cell).__name__))


def doors(table, folder):
    folder.mkdir()
    csv, parquet, workbook = (folder / name for name in ("table.csv", "table.parquet", "table.xlsx"))
    table.to_csv(csv, index=False)
    table.to_parquet(parquet)
    as_workbook(table, workbook)
    return {
        "csv": csv,
        "parquet": parquet,
        "workbook": workbook,
        "pandas": table,
        "polars": pl.from_pandas(table),
    }


@pytest.mark.parametrize("seed", range(5))
def test_every_pairing_of_doors_gives_the_same_predictions(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({f"c {k}": random_column(rng) for k in range(5)})
    table["y"] = (
        (sum(own.rank(pct=True).fillna(1.5) for _, own in table.items()) + rng.normal(size=ROWS) / 9)
        .astype(float)
        .round(6)
    )
    new = table.sample(int(rng.choice([1, 8, 40])), random_state=seed)[rng.permutation(table.columns)]
    for name, cells in new.items():
        if getattr(cells.dtype, "tz", None):
            new[name] = cells.dt.tz_convert(rng.choice(ZONES[2:]))
    later, want = doors(new, tmp_path / "new"), None
    later |= {
        "read_csv": pd.read_csv(later["csv"], keep_default_na=False),
        "read_table": ln.read_table(later["workbook"]),
    }
    for name, training in doors(table, tmp_path / "training").items():
        if name in ("pandas", "polars"):
            ln.Regressor("normal", "fast").fit(training, "y").save(tmp_path / "model")
        else:
            run(
                "fit",
                training,
                "--target",
                "y",
                "--family",
                "normal",
                "--preset",
                "fast",
                "--out",
                tmp_path / "model",
            )
        model = ln.load(tmp_path / "model")
        assert model.held_out_["nll"] < model.held_out_["constant_nll"] - 0.2
        want = model.predict(new) if want is None else want
        for door, rows in later.items():
            np.testing.assert_allclose(model.predict(rows), want, atol=1e-5, err_msg=f"{name} to {door}")
            if door in ("csv", "parquet", "workbook"):
                printed = pd.read_csv(io.StringIO(run("predict", tmp_path / "model", rows).out))["mean"]
                np.testing.assert_allclose(printed, want, atol=1e-5, err_msg=f"{name} to {door}")
