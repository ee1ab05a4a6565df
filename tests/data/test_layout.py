"""However a table is saved, it gives the same frame or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from likelynet import open_table, read_table
from likelynet.data.messages import called_from
from likelynet.data.names import find_column

CLEAN = "town,price,sold\nSão Paulo,1.5,2024-01-13\nZürich,,2024-02-01\nKöln,-20.25,2024-03-25\n"
EXPECTED = pl.DataFrame(
    {
        "town": ["São Paulo", "Zürich", "Köln"],
        "price": [1.5, None, -20.25],
        "sold": [datetime(2024, 1, 13), datetime(2024, 2, 1), datetime(2024, 3, 25)],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(contents, options=None, **selection):
        path = tmp_path / "table [1].csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        with called_from("command line"):
            return read_table(path, **options or {}, **selection)

    return read


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", text)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


SAME = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported by,Ann\nRows,3\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\nZ", "\n\n  \nZ") + ",,\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after data rows": CLEAN.replace("\n", ",\n").replace("sold,", "sold"),
    "a rule under the header": CLEAN.replace("sold\n", "sold\n---,-,\n"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "typographic minus": CLEAN.replace("-20", "−20"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
    "zip": zipped(CLEAN),
    "parquet": parquet(EXPECTED),
    "workbook": workbook(data=[["Sales"], [], EXPECTED.columns, *EXPECTED.rows()], unused=[]),
}


@pytest.mark.parametrize("contents", SAME.values(), ids=SAME)
def test_gives_the_clean_frame(read, contents):
    assert_frame_equal(read(contents), EXPECTED)


REFUSED = {
    "short row": ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells"),
    "short row beside quoted comma": ('a,b,c\n"x,y",2,3\nz,5\nw,7,8\n', "row 3 has 2 cells"),
    "long row": ("a,b\n1,2\n3,4\n5,6,7\n", "row 4 has 3 cells"),
    "shifted into an empty cell": ("a,b,c\n1,2,\n3,4,5,\n6,7,\n", "row 3 has 4 cells"),
    "header lacks a name": ("a,b\nx,1,2\ny,3,4\n", "row 2 has 3 cells"),
    "open quote": ('a,b\n1,"x\n2,y\n', "row 2 has a quotation mark"),
    "repeated header": ("a,b,a\n1,2,3\n", "2 columns are called 'a'"),
    "no header": ("1.5,2\n3,4\n", "row 1 .* looks like data"),
    "totals": ("town,n\nx,1\ny,2\nTotal,3\n", "row 4 .* is the total of column 'n'"),
    "units": ("town,n\n,kg\nx,1\ny,2\n", "column 'n', row 2: 'kg'"),
    "row below a title": ("Title\n\na,b\n1,2\n\n3,x\n4,5\n", "column 'b', row 6: 'x'"),
    "empty": ("", "is empty"),
    "header only": ("a,b\n", "no rows"),
    "wide": (",".join(f"c{n}" for n in range(20_001)) + "\n", "limit is 20,000"),
    "long cell": ("a,b\n1," + "x" * 1_000_001, "row 2.*1,000,000 characters"),
    "late long cell": ("a,b\n" + "1,x\n" * 300 + "1," + "x" * 1_000_001, "row 302.*1,000,000 characters"),
    "other code page": ("город,n\nМосква,1\nКазань,2\n".encode("cp1251"), "--encoding"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "cut parquet": (parquet(EXPECTED)[:-9], "valid Parquet"),
    "lists": (parquet(pl.DataFrame({"a": [[1]]})), "column 'a'.*drop it"),
    "two sheets": (workbook(one=[["a"], [1]], two=[["a"], [2]]), "'one', 'two'.*--sheet"),
    "workbook cell": (workbook(one=[[], ["a"], [1], ["x"], [3]]), "column 'a', row 4: 'x'"),
}


@pytest.mark.parametrize(("contents", "message"), REFUSED.values(), ids=REFUSED)
def test_names_the_cause(read, contents, message):
    with pytest.raises(ValueError, match=rf"table \[1\].csv: .*{message}"):
        read(contents)


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("a b\n1 2\n", {"separator": " "}, {"a": [1], "b": [2]}),
        ("a\n1,5\n2,5\n", {"separator": ";"}, {"a": [1.5, 2.5]}),
        ("x,y\na,b\n1,2\n", {"header_row": 2}, {"a": [1], "b": [2]}),
        ("a\nМосква\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Москва"]}),
        (workbook(one=[["a"], [1]], two=[["a"], [2]]), {"sheet": "Two"}, {"a": [2]}),
        ('a,b\n5" nail,1\n"x, y",2\n', {}, {"a": ['5" nail', "x, y"], "b": [1, 2]}),
        ('a,b\n"x\ny",1\n', {}, {"a": ["x\ny"], "b": [1]}),
        ("a,b\nx°,½\ny°,¼\n", {}, {"a": ["x°", "y°"], "b": ["½", "¼"]}),
        (",a\nx,1\ny,2\n", {}, {"column_1": ["x", "y"], "a": [1, 2]}),
        ("^a.*$,*\n1,x\n", {}, {"^a.*$": [1], "*": ["x"]}),
        ("firm,n\nx,1\ny,2\nTotal,7\n", {}, {"firm": ["x", "y", "Total"], "n": [1, 2, 7]}),
    ],
    ids=range(11),
)
def test_options_and_odd_tables(read, contents, options, expected):
    assert read(contents, options).to_dict(as_series=False) == expected


def test_workbook_keeps_digits_codes_and_labels(read):
    rows = [
        (1.25e-12, "007", "None", "true"),
        (0.1234567890123, "012", "Big", "false"),
        (None, "1", "None", None),
    ]
    stored = [[*row[:3], flag] for row, flag in zip(rows, [True, False, None], strict=True)]
    assert read(workbook(data=[["a", "b", "c", "d"], *stored])).rows() == rows


def test_parquet_types(read):
    stored = {
        "flag": [True, None],
        "level": [3.0, 2.5],
        "count": [3, 4],
        "money": [Decimal("3.00"), Decimal("1.50")],
        "day": [date(2024, 1, 2), None],
        "gap": [float("nan"), 1.0],
        "zoned": pl.Series([datetime(2024, 1, 2, 12)] * 2).dt.replace_time_zone("Europe/Paris"),
    }
    table = read(parquet(pl.DataFrame(stored)), categorical=["level", "count"])
    assert table.rows() == [
        ("true", "3", "3", 3.0, datetime(2024, 1, 2), None, datetime(2024, 1, 2, 11, tzinfo=UTC)),
        (None, "2.5", "4", 1.5, None, 1.0, datetime(2024, 1, 2, 11, tzinfo=UTC)),
    ]


def test_parquet_parts(tmp_path):
    pattern = str(tmp_path / "*.parquet")
    pl.DataFrame({"b": ["y"], "a": [2.5]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"a": [1], "b": ["x"]}).write_parquet(tmp_path / "0.parquet")
    assert read_table(pattern).rows() == [(1.0, "x"), (2.5, "y")]
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet has 'b'"):
        read_table(pattern)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_frame_equal(read_table("-"), EXPECTED)


def test_sources_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_table(str(tmp_path / "absent.csv"))
    with pytest.raises(IsADirectoryError, match="folder"):
        read_table(str(tmp_path))
    with pytest.raises(ValueError, match="not fetched"):
        read_table((tmp_path / "table.csv").as_uri())


def test_selection(read):
    text = "ID,Size ,messy,messy\n 007,1,1,1\nNA,,x,x\n,,2,2\n"
    assert read(text, drop=["MESSY", "id"], categorical="SIZE")["Size"].to_list() == ["1", None, None]
    with pytest.raises(ValueError, match="no column 'sise'; did you mean 'Size'"):
        read(text, drop=["sise"])
    with pytest.raises(ValueError, match="both match"):
        open_table(pl.DataFrame({"Size": [1]})).whole.positions(["size", "SIZE"])


def test_find_column_prefers_the_exact_name():
    assert find_column("ab", ["AB", "ab"]) == "ab"
    with pytest.raises(ValueError, match="could be any of 'AB', 'ab'"):
        find_column("Ab", ["AB", "ab"])


@pytest.mark.parametrize(
    ("field", "value"),
    [("separator", ";;"), ("decimal", "'"), ("encoding", "x"), ("date_order", "us"), ("header_row", 0)],
)
def test_bad_options(field, value):
    with pytest.raises(ValueError, match=f"^{field} must"):
        open_table("data.csv", **{field: value})
    with called_from("command line"), pytest.raises(ValueError, match="--" + field.replace("_", "-")):
        open_table("data.csv", **{field: value})


def test_loads_no_heavy_library():
    script = "import sys; from likelynet import read_table; print({'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
