"""The commands and their options. Each calls the public Python API, which loads on first use, so --help is quick."""

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import likelynet as ln
from likelynet.cli.destinations import check_writable
from likelynet.cli.printing import print_json, print_lines, print_model, progress_bar, warnings_as_notes

app = typer.Typer(
    help="Assume a distribution for the target; get the activation, the loss and honest intervals.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_READING = ("separator", "decimal", "encoding", "date_order", "header_row", "sheet", "missing")


def _option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


Data = Annotated[
    str,
    typer.Argument(
        help="CSV, TSV, Parquet or Excel; a quoted pattern of Parquet parts; or - for standard input."
    ),
]
ModelFile = Annotated[Path, typer.Argument(help="A file that fit wrote.")]
Level = Annotated[float, typer.Option(help="The probability that an interval holds the target.")]
Separator = Annotated[str | None, _option("The character between cells, or 'tab'.", "CHARACTER")]
Decimal = Annotated[str | None, _option("The decimal mark: . or ,", "MARK")]
Encoding = Annotated[str | None, _option("The text encoding, such as cp1250.", "NAME")]
DateOrder = Annotated[str | None, _option("dmy, mdy or ymd.", "ORDER")]
HeaderRow = Annotated[int | None, _option("The row of the column names, counting from 1.", "ROW")]
Sheet = Annotated[str | None, _option("The workbook's sheet.", "NAME")]
Missing = Annotated[list[str] | None, _option("Another spelling of a missing cell.", "TEXT")]
Weight = Annotated[str | None, _option("How much each row counts.", "COLUMN")]
Event = Annotated[
    str | None, _option("1 where the target was observed, 0 where it is only a lower bound.", "COLUMN")
]
Trials = Annotated[str | None, _option("The number of trials, where the target counts successes.", "COLUMN")]


def _monotone(increasing: list[str], decreasing: list[str]) -> dict[str, int] | None:
    if both := [name for name in increasing if name in decreasing]:
        raise ValueError(
            f"{both[0]!r} is in both --increasing and --decreasing; keep one, or --drop the column"
        )
    return dict.fromkeys(increasing, 1) | dict.fromkeys(decreasing, -1) or None


def _names(given: list[str] | None) -> list[str]:
    """`a,b` is two names, and `Price, net` one."""
    return [name for text in given or () for name in ([text] if ", " in text else text.split(","))]


def _families(text: str) -> str | list[str]:
    """A comma inside brackets, as in `Mixture(gamma, 2)`, does not end a name."""
    names = [""]
    for part in text.split(","):
        is_open = names[-1].count("(") > names[-1].count(")")
        names += [f"{names.pop()},{part}" if is_open else part.strip()]
    names = [name if "(" in name else name.lower().replace("-", "_") for name in names[1:]]
    return names if len(names) > 1 else names[0]


@contextlib.contextmanager
def _opened(data: str, given: dict[str, Any]) -> Iterator[Any]:
    """The table, with the reading options among `given`. Meanwhile, messages speak of command-line options."""
    from likelynet.data.messages import called_from

    with called_from("command line"), warnings_as_notes(ln.DataWarning):
        yield ln.open_table(data, **{name: given[name] for name in _READING})


def _show_version(asked: bool) -> None:
    if asked:
        print(ln.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, _option("Where to write the model.", "MODEL")],
    target: Annotated[list[str] | None, _option("The column to predict, or several.", "COLUMN")] = None,
    family: Annotated[
        str, typer.Option(help="A family, or several with commas to compare.", metavar="NAME")
    ] = "auto",
    preset: Annotated[str, typer.Option(help="fast, default or best.", metavar="NAME")] = "default",
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="One seed gives one model.", metavar="N")
    ] = 0,
    report: Annotated[
        Path | None, _option("Also write an HTML report, on a fifth of the rows set aside.", "FILE")
    ] = None,
    formula: Annotated[
        str | None, _option("Fit a linear model with standard errors, such as 'y ~ a + b | c'.", "TEXT")
    ] = None,
    exposure: Annotated[
        str | None, _option("What the mean is proportional to, such as a population.", "COLUMN")
    ] = None,
    weight: Weight = None,
    event: Event = None,
    trials: Trials = None,
    bounds: Annotated[
        tuple[float, float] | None, _option("Limits that the target cannot pass.", "LOW HIGH")
    ] = None,
    order: Annotated[
        list[str] | None, _option("The classes of the target, from the lowest.", "LOW ... HIGH")
    ] = None,
    group: Annotated[
        str | None,
        _option("Rows with one value here are held out together, or are one cluster in a formula.", "COLUMN"),
    ] = None,
    categorical: Annotated[
        list[str] | None, _option("Columns whose numbers are only codes.", "COLUMN ...")
    ] = None,
    drop: Annotated[list[str] | None, _option("Columns to leave out.", "COLUMN ...")] = None,
    increasing: Annotated[
        list[str] | None, _option("Numeric columns in which the prediction may never fall.", "COLUMN ...")
    ] = None,
    decreasing: Annotated[
        list[str] | None, _option("Numeric columns in which the prediction may never rise.", "COLUMN ...")
    ] = None,
    validation: Annotated[
        str | None, _option("A table on which to choose the family, stop training and calibrate.", "FILE")
    ] = None,
    time_limit: Annotated[float | None, _option("Stop training after this long.", "SECONDS")] = None,
    device: Annotated[str, typer.Option(help="Where to train, such as cuda.", metavar="NAME")] = "cpu",
    checkpoint_every: Annotated[
        float, typer.Option(min=0, help="How often to save progress to MODEL.checkpoint.", metavar="SECONDS")
    ] = 30,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Choose a family, train a model and save it."""
    given, started, lines = dict(locals()), time.monotonic(), {}
    with _opened(data, given) as table, ln.Team.joined(device) as team:
        if team.leads:
            check_writable("--out", out, data, validation)
            check_writable("--report", report, data, validation, out)
        checkpoint = ln.Checkpoint(f"{out}.checkpoint", checkpoint_every)
        with progress_bar(shown=team.leads) as progress:
            model = ln.fit_table(
                table,
                target or (),
                family=_families(family),
                random_state=seed,
                sample_weight=weight,
                groups=group,
                categorical=_names(categorical) or None,
                drop=_names(drop) or None,
                monotone=_monotone(_names(increasing), _names(decreasing)),
                order=_names(order) if order and len(order) == 1 else order or None,
                validation_data=validation,
                checkpoint=checkpoint,
                progress=progress,
                team=team,
                **{
                    name: given[name]
                    for name in (
                        "formula",
                        "preset",
                        "exposure",
                        "event",
                        "trials",
                        "bounds",
                        "time_limit",
                        "device",
                    )
                },
            )
            if team.leads:
                model.save(out)
                checkpoint.remove()
            if report is not None:
                verdict = ln.report_on_held_out(
                    model, table, None, report, groups=group, progress=progress, team=team
                )
                lines["Report"] = f"{report}, from a copy of the model, on a fifth of the rows\n{verdict}"
        if checkpoint.resumed_at:
            lines["Resumed"] = f"from step {checkpoint.resumed_at:,} of an earlier run"
        if team.leads:
            print_model(model, lines | {"Saved": f"{out}, after {time.monotonic() - started:.1f} s"})


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[
        Path | None, _option("A .csv, .tsv, .parquet or .xlsx file. [default: CSV on stdout]", "FILE")
    ] = None,
    level: Level = 0.9,
    keep: Annotated[
        list[str] | None, _option("Columns to copy to the output, such as an identifier.", "COLUMN ...")
    ] = None,
    quantiles: Annotated[list[float] | None, _option("Also write these quantiles.", "LEVEL ...")] = None,
    above: Annotated[
        list[float] | None, _option("Also write the chance of a target above each value.", "VALUE ...")
    ] = None,
    samples: Annotated[
        int, _option("Also write so many random draws, and print the range of the rows' total.", "N")
    ] = 0,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also write each column's contribution.")
    ] = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Write each row's mean, median and interval, or its class and probabilities."""
    given, fitted = dict(locals()), ln.load(model)
    check_writable("--out", out, data, model)
    more = {"quantiles": quantiles or (), "above": above or (), "samples": samples, "explain": explain}
    with _opened(data, given) as table:
        totals = fitted.write_predictions(table, out, level, keep=_names(keep), **more)
    if totals is not None and totals.ndim == 1:
        print(ln.diagnostics.range_in_words(totals, level), file=sys.stderr if out is None else sys.stdout)


@app.command()
def calibrate(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, _option("Where to write the calibrated model.", "MODEL")],
    target: Annotated[
        str | None, _option("The true values. [default: the column that was fitted]", "COLUMN")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Guarantee the coverage of intervals, or of sets of classes, from rows that the model has not seen."""
    given, fitted = dict(locals()), ln.load(model)
    check_writable("--out", out, data)
    with _opened(data, given) as table:
        fitted.calibrate(table, target).save(out)
    print(f"Wrote {out}, calibrated on {len(fitted.fitted_.conformal_scores):,} rows.")


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[
        list[str] | None, _option("The true values. [default: the column that was fitted]", "COLUMN")
    ] = None,
    weight: Weight = None,
    event: Event = None,
    trials: Trials = None,
    level: Level = 0.9,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    by: Annotated[str | None, _option("Also give coverage and totals for each value here.", "COLUMN")] = None,
    report: Annotated[Path | None, _option("Also write an HTML report on these rows.", "FILE")] = None,
    rows: Annotated[
        Path | None, _option("Also write each row's surprise, with the oddest first.", "FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, _option("Columns to copy to --rows, such as an identifier.", "COLUMN ...")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Score a model on rows whose targets are known."""
    given, fitted = dict(locals()), ln.load(model)
    check_writable("--report", report, data, model)
    check_writable("--rows", rows, data, model, report)
    y, pairs = target or None, {"event": event, "trials": trials}
    with _opened(data, given) as table:
        scores = ln.evaluate(fitted, table, y, weight, level=level, by=by, **pairs)
        with warnings.catch_warnings(action="ignore", category=ln.DataWarning):  # each has just been given
            if rows is not None:
                ln.write_table(ln.diagnostics.surprises(fitted, table, y, keep=_names(keep), **pairs), rows)
            if report is not None:
                ln.report(fitted, table, y, report, weight, **pairs)
    print_json(scores) if as_json else print_lines(ln.diagnostics.score_lines(scores))


@app.command()
def info(model: ModelFile) -> None:
    """Show a model's family and scores, and how it reads each column."""
    fitted = ln.load(model)
    print_model(
        fitted, {"Model file": f"a {type(fitted).__name__}, in format version {fitted.format_version_}"}
    )
    print(f"\n{fitted.schema_}")


@app.command()
def export(model: ModelFile, out: Annotated[Path, _option("Where to write the graph.", "FILE.onnx")]) -> None:
    """Write a model as an ONNX graph, for serving without PyTorch."""
    check_writable("--out", out, model)
    if not hasattr(fitted := ln.load(model), "export_onnx"):
        raise ValueError(
            f"{model} is a GLM, and only networks are exported; `likelynet info` lists its coefficients"
        )
    outputs = fitted.export_onnx(out)
    print(f"Wrote {out}, with the outputs {', '.join(outputs)}.")
    if outputs[0].startswith("member_"):
        print(f"The mean of {fitted.family_.name} has no closed form, so it is left out.", file=sys.stderr)


@app.command()
def recommend(
    data: Data,
    target: Annotated[list[str], _option("The column to predict, or several.", "COLUMN")],
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Guess the family, activation and loss from a target's values."""
    with _opened(data, dict(locals())) as table:
        print(ln.recommend(ln.read_target(table, target)))


@app.command()
def explain(
    family: Annotated[str | None, typer.Argument(help="A family's name. Without one, list them all.")] = None,
) -> None:
    """Derive a family's activation and loss from its distribution, step by step."""
    if family is not None:
        print(ln.explain(family))
        return
    for name in ln.families.available():
        print(f"{name:33}{ln.family(name).derivation.suits}")
