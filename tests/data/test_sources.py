"""Tables that come in pieces, from folders, workbooks, matrices and standard input."""

import datetime
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xlsxwriter
from small_table import MINUTES, NOISE, WHICH, X, fast

import likelynet as ln
from likelynet.data import sampling
from likelynet.data.files import file

pytestmark = pytest.mark.usefixtures("brief_training")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_streamed_column_may_be_empty_in_the_first_piece(monkeypatch):
    late = np.where(np.arange(4000) < 2000, None, np.tile(["a", "b"], 2000))
    pd.DataFrame(
        {
            "x": np.tile(X, 10),
            "late": late,
            "y": (late == "a") + np.random.default_rng(0).normal(0, 0.1, 4000),
        }
    ).to_csv("table.csv", index=False)
    for module, name, value in (
        (file, "LARGE_BYTES", 1),
        (file, "PIECE_BYTES", 9000),
        (sampling, "SAMPLE_CELLS", 1),
    ):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(sampling, "FEWEST_SAMPLE_ROWS", 1500)
    model = fast().fit("table.csv", "y")
    assert (model.schema_["late"].labels, model.schema_.rows) == (("a", "b"), 4000)
    assert ln.evaluate(model, "table.csv")["rmse"] < 0.15
    assert ln.report_on_held_out(model, "table.csv", None, "report.html").rows in range(290, 320)


def test_folder_names_become_columns():
    for folder in ("year=2024/town=S%C3%A3o", "year=2025/town=__HIVE_DEFAULT_PARTITION__"):
        Path("parts", folder).mkdir(parents=True)
        pl.DataFrame({"x": [1]}).write_parquet(Path("parts", folder, "0.parquet"))
    assert ln.read_table("parts/**/*.parquet").rows() == [(1, 2024, "São"), (1, 2025, None)]
    assert ln.read_table("parts/year=2024/*/*.parquet").columns == ["x", "year", "town"]


@pytest.mark.parametrize("name", ["x^2", "BZh", "PAR1", "^x$"])
def test_a_first_name_is_not_a_signature_or_a_pattern(name):
    pd.DataFrame({name: X, "y": X + NOISE}).to_csv("table.csv", index=False)
    table = ln.read_table("table.csv")
    assert table.columns == [name, "y"]
    assert fast().fit("table.csv", "y").score(table, X) > 0.9


@pytest.mark.parametrize(("error", "others"), [("#DIV/0!", [1, 2]), ("#REF!", ["a", "b"])])
def test_a_workbooks_failed_formulas_are_named(error, others):
    with xlsxwriter.Workbook("table.xlsx") as book:
        (sheet := book.add_worksheet()).write_column(1, 1, ["v", *others])
        sheet.write_formula(4, 1, "=1/0", None, error)
    with pytest.raises(ValueError, match=f"column 'v', row 5: '{error}'"):
        ln.read_table("table.xlsx")
    assert ln.read_table("table.xlsx", missing=[error])["v"].to_list() == [*others, None]


def test_a_workbook_keeps_long_identifiers_early_dates_and_times():
    kept = {
        "id": [1234567890123456789, 7],
        "born": [datetime.datetime(1850, 1, 2), datetime.datetime(1990, 1, 2)],
    }
    table = pl.DataFrame({"x": [0.0, 1.0], **kept, "at": MINUTES[100:102]})
    fast().fit(pl.DataFrame({"x": X}), X).write_predictions(table, "out.xlsx", keep=["id", "born", "at"])
    assert ln.read_table("out.xlsx")["id", "born", "at"].rows() == table.drop("x").rows()


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_sparse_matrix_is_its_dense_one(kind):
    dense = np.column_stack([X * WHICH, WHICH])
    assert np.array_equal(
        fast().fit(kind(dense), X).predict(kind(dense)), fast().fit(dense, X).predict(dense)
    )


def test_standard_input_is_closed_before_it_is_read_and_then_removed(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\n1\n")))
    handles, plain_open = [], Path.open

    def open_as_windows_would(path, *arguments, **options):
        assert all(own.closed for own in handles)
        handles.append(plain_open(path, *arguments, **options))
        return handles[-1]

    monkeypatch.setattr(Path, "open", open_as_windows_would)
    monkeypatch.delattr(tempfile, "NamedTemporaryFile")
    assert ln.read_table("-").rows() == [(1,)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("argument", ["validation_data", "more_rows"])
def test_a_checkpoint_of_other_rows_is_ignored(argument):
    def resumed_at(shift):
        rows, checkpoint = (X[:50, None], X[:50] + shift), ln.Checkpoint("progress", 0)
        fast().fit(
            X[:, None],
            X + NOISE,
            checkpoint=checkpoint,
            **{argument: rows if argument == "validation_data" else [rows]},
        )
        return checkpoint.resumed_at

    assert [resumed_at(shift) > 0 for shift in (0, 0, 1)] == [False, True, False]


def test_many_classes_are_predicted_in_small_blocks(monkeypatch):
    classes = np.arange(3000) % 1000
    model = ln.Classifier(preset="fast", time_limit=1e-3).fit(classes[:, None] + 0.0, classes)
    sizes, raw = [], type(model.fitted_).raw
    monkeypatch.setattr(
        type(model.fitted_), "raw", lambda own, rows: sizes.append(rows.rows) or raw(own, rows)
    )
    model.write_predictions(np.ones((5000, 1)), "out.parquet")
    assert sum(sizes) == 5000
    assert max(sizes) * 1000 * model.fitted_.members <= 4_000_000
