"""Written tables read back the same, and their text never becomes a formula."""

import zipfile
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from likelynet import read_table
from likelynet.data.files.writing import write_table

FORMULAS = pl.DataFrame({"=head": ["=1+1", "-1", "@x", "{=1}", None], "n": [-1.5, 0.0, 1.0, 2.0, 3.0]})


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".parquet", ".xlsx"])
def test_round_trip(tmp_path, suffix):
    frame = pl.DataFrame(
        {"p_a": [1e-12, None], "p_A": ['Zoë, "x"', "y"], "when": [datetime(2024, 1, 2, 3, 4), None]}
    )
    path = tmp_path / f"out{suffix}"
    write_table(frame, path)
    assert_frame_equal(read_table(str(path)), frame, check_exact=True)
    assert list(tmp_path.iterdir()) == [path]


def test_csv_on_standard_output_has_no_formulas(capsys):
    write_table(FORMULAS, None)
    assert capsys.readouterr().out == "'=head,n\n'=1+1,-1.5\n-1,0.0\n'@x,1.0\n{=1},2.0\n,3.0\n"


def test_workbook_has_no_formulas(tmp_path):
    path = tmp_path / "out.xlsx"
    write_table(FORMULAS, path)
    with zipfile.ZipFile(path) as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")
    assert_frame_equal(read_table(str(path)), FORMULAS)


@pytest.mark.parametrize(("name", "message"), [("out.json", r"use \.csv"), ("out.xlsx", "32,767 characters")])
def test_a_refusal_keeps_the_old_file(tmp_path, name, message):
    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        write_table(pl.DataFrame({"a": ["x" * 40_000]}), path)
    assert path.read_text() == "old"
