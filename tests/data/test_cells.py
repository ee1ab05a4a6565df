"""Numbers, dates, labels and missing cells, as people spell them."""

import csv
from datetime import UTC, datetime, time, timedelta

import pytest

from likelynet import open_table, read_table
from likelynet.data.cells.labels import Vocabulary
from likelynet.data.columns import read_values
from likelynet.data.messages import called_from
from likelynet.data.schema import Column


@pytest.fixture
def column(tmp_path):
    def column(cells, *, kind=None, separated_by=",", beside="x", **options):
        path = tmp_path / "table.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separated_by).writerows(
                [["v", "w"], *([cell, beside] for cell in cells)]
            )
        with called_from("command line"):
            if kind in (None, "category"):
                return read_table(path, categorical=kind and "v", drop="w", **options)["v"].to_list()
            table = open_table(path, **options).whole
            return read_values(table.cells(0), Column("v", kind=kind), table)[1].to_list()

    return column


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1.234", "2.345"], {}, [1.234, 2.345]),
        (["1,234.5", "2,345", "12,34,567"], {}, [1234.5, 2345, 1234567]),
        (["1.234,5", "2.345", "1\u00a0000"], {}, [1234.5, 2345, 1000]),
        (["1,234", "12"], {"beside": "0.5"}, [1234, 12]),
        (["1,234", "12"], {"decimal": ","}, [1.234, 12]),
        (["1.234", "12"], {"decimal": ","}, [1234, 12]),
        (["1.234", "12"], {"separated_by": ";", "beside": "0,5"}, [1234, 12]),
        (["45%", "7.1 %", "0"], {}, [0.45, 0.071, 0]),
        (["$1,200.50", "($3)", "-$4", "5-", "１２"], {}, [1200.5, -3, -4, -5, 12]),
        (["1", "NA", "n/a", "None", "-", "NaN", " "], {}, [1, *[None] * 6]),
        (["1", "-999.0", "skip"], {"missing": ["-999", "skip"]}, [1, None, None]),
        (["007", "12"], {"kind": "number"}, [7, 12]),
        (["NA", ""], {}, [None, None]),
        (["007", "012", "345"], {}, ["007", "012", "345"]),
        (["3.0", "3", "2.5"], {"kind": "category"}, ["3", "3", "2.5"]),
        (["1", "2", "3+"] * 5, {}, ["1", "2", "3+"] * 5),
        *(
            (codes, {}, codes)
            for codes in (
                [*map(str, range(113_800, 113_850)), "PC 17599", "A/5 21171", "STON/O2. 3101282"],
                [*map(str, range(1, 23)), "X", "Y"],
                ["250.01", "428", "401.9", "414", "V45", "E888.9"],
                ["2009-10", "2010-11", "2011-12"],
            )
        ),
        (["18.00.00", "6:30 PM", "07:15"], {}, [time(18), time(18, 30), time(7, 15)]),
        (["1 days 02:00:00", "36:00:00"], {}, [timedelta(hours=26), timedelta(hours=36)]),
        (["2024-01", "2024-11"], {}, [datetime(2024, 1, 1), datetime(2024, 11, 1)]),
        (["2024Q1", "2024Q3"], {}, [datetime(2024, 1, 1), datetime(2024, 7, 1)]),
        (["20240131"], {"kind": "date"}, [datetime(2024, 1, 31)]),
        (["12345678901234567", "2"], {}, [12345678901234567, 2]),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
        (["None", "Big", "NA", "N/A"], {}, ["None", "Big", None, None]),
        (["DE", "NA", "FR", ""], {}, ["DE", "NA", "FR", None]),
        (["YES", "NA", "NO"], {}, ["YES", None, "NO"]),
        (["RED", " red ", "red", "Blue"], {}, ["red", "red", "red", "Blue"]),
        (["TRUE", "False"], {}, ["true", "false"]),
        (["Y", "y", "Y", "N"], {}, ["Y", "Y", "Y", "N"]),
        (["AA", "Aa", "aa", "Aa"], {}, ["AA", "Aa", "aa", "Aa"]),
        (["US"] * 9 + ["us"], {}, ["US"] * 10),
        (["a"] * 9 + ["A"], {"kind": "category"}, ["a"] * 9 + ["A"]),
    ],
)
def test_values(column, cells, settings, expected):
    assert column(cells, **settings) == expected


@pytest.mark.parametrize(
    "cell",
    ["2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024", "31-JAN-24", "January 31st, 2024"],
)
def test_date_spellings(column, cell):
    assert column([cell, "NA"]) == [datetime(2024, 1, 31), None]


@pytest.mark.parametrize(
    ("cells", "settings", "first"),
    [
        (["01/02/2024", "13/02/2024"], {}, datetime(2024, 2, 1)),
        (["01/02/2024", "02/13/2024"], {}, datetime(2024, 1, 2)),
        (["01/02/2024"], {"date_order": "mdy"}, datetime(2024, 1, 2)),
        (["24-01-13"], {"date_order": "ymd"}, datetime(2024, 1, 13)),
        (["01.02.2024"], {}, datetime(2024, 2, 1)),
        (["1/13/99 12:05 AM"], {}, datetime(1999, 1, 13, 0, 5)),
        (["1/13/2024 1:05 pm"], {}, datetime(2024, 1, 13, 13, 5)),
        (["2024-01-13T10:00:01.25"], {}, datetime(2024, 1, 13, 10, 0, 1, 250_000)),
        (["2024-01-13T10:00:00-05:30", "2024-01-14"], {}, datetime(2024, 1, 13, 15, 30, tzinfo=UTC)),
    ],
)
def test_date_orders_and_times(column, cells, settings, first):
    assert column(cells, **settings)[0] == first


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["1"] * 5000 + ["1O"], {}, "column 'v', row 5002: '1O' is not a number.*--categorical"),
        ([*map(str, range(30)), "07"], {}, "row 32: '07' alone has a leading zero"),
        ([*map(str, range(50)), "1O", "2O5"], {}, "row 52: '1O'.* is not a number"),
        ([*map(str, range(50)), *["UNKNOWN"] * 9], {}, "'UNKNOWN'.*--missing UNKNOWN"),
        (["a", "b", "#REF!"], {}, "row 4: '#REF!' is a spreadsheet's error"),
        (["x"], {"kind": "number"}, "'x' is not a number"),
        (["1", "inf"], {}, "row 3: 'inf' is not finite"),
        (["12", "1,234"], {}, "row 3: '1,234'.*--decimal"),
        (["12", "1.234"], {"separated_by": ";"}, "row 3: '1.234'.*--decimal"),
        (["1.5", "2.5", "3,5"], {}, "row 4: '3,5' is not a number"),
        (["45%", "45"], {}, "row 3: '45' has no % sign"),
        (["$1", "€2"], {}, "row 3: '€2'.*one currency"),
        ([f"{n} kg" for n in range(5)], {}, "remove 'kg'"),
        (["01/02/2024", "03/04/2024"], {}, "row 2: '01/02/2024'.*--date-order"),
        (["24-01-13"], {}, "--date-order"),
        (["13/01/2024", "01/14/2024"], {}, "row 3: '01/14/2024' is not a date"),
        (["2024-01-13", "2024-02-30"], {}, "row 3: '2024-02-30' is not a date"),
        (["45304"], {"kind": "date"}, "'45304' is not a date"),
    ],
)
def test_refusals(column, cells, settings, message):
    with pytest.raises(ValueError, match=message):
        column(cells, **settings)


@pytest.mark.parametrize("kind", ["number", "category", "date"])
def test_a_forced_column_may_be_empty(column, kind):
    assert column(["", "N/A"], kind=kind) == [None, None]


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        ([" RED", "red.", "blue"], ["Red"], ["Red", "Red", None]),
        (["a", "A ", "AB"], ["a", "A", "ab", "Ab"], ["a", "A", None]),
        (["3.0", "007", "7", "2.50"], ["3", "7", "2.5"], ["3", "7", "7", "2.5"]),
        (["7", "7.0"], ["007"], ["007", "007"]),
        (["07", "7"], ["007", "7"], [None, "7"]),
        (["12345678901234567"], ["12345678901234568"], [None]),
        (["TRUE", "0"], ["true", "false"], ["true", "false"]),
        (["Sa\u0303o\u00a0Paulo", "STRASSE"], ["São Paulo", "Straße"], ["São Paulo", "Straße"]),
        (["2024-01-02T00:00:00.000"], ["2024-01-02"], ["2024-01-02"]),
        (["x"], [], [None]),
    ],
)
def test_a_label_is_the_known_one_where_exactly_one_fits(labels, known, expected):
    found = map(Vocabulary(known).find, labels)
    assert [None if code is None else known[code] for code in found] == expected
