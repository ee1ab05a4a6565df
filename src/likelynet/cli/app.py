"""The commands and their options. Each imports its libraries when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

import likelynet

app = typer.Typer(
    help="Assume a distribution for the target; get the activation, the loss and honest intervals.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


def _names(given: list[str] | None) -> list[str]:
    """`a,b` is two names, and `Price, net` one."""
    return [name for text in given or () for name in ([text] if ", " in text else text.split(","))]


def _show_version(asked: bool) -> None:
    if asked:
        print(likelynet.__version__)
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
    group: Annotated[str | None, _option("Rows with one value here are held out together.", "COLUMN")] = None,
    categorical: Annotated[
        list[str] | None, _option("Columns whose numbers are only codes.", "COLUMN ...")
    ] = None,
    drop: Annotated[list[str] | None, _option("Columns to leave out.", "COLUMN ...")] = None,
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
    from likelynet.cli.files import ReadOptions
    from likelynet.cli.fitting import FitRequest, run_fit
    from likelynet.cli.roles import Roles

    options = ReadOptions(separator, decimal, encoding, date_order, header_row, sheet, missing)
    roles = Roles(target or [], weight, event, trials, exposure, group)
    settings = {"preset": preset, "random_state": seed, "time_limit": time_limit, "device": device}
    run_fit(
        FitRequest(
            data,
            options,
            out,
            roles,
            family,
            bounds,
            _names(categorical),
            _names(drop),
            settings,
            report,
            formula,
            checkpoint_every,
        )
    )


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
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Write each row's mean, median and interval, or its class and probabilities."""
    from likelynet.cli.files import ReadOptions
    from likelynet.cli.predicting import run_predict

    options = ReadOptions(separator, decimal, encoding, date_order, header_row, sheet, missing)
    run_predict(model, data, options, out, level, _names(keep))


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
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    date_order: DateOrder = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    missing: Missing = None,
) -> None:
    """Score a model on rows whose targets are known."""
    from likelynet.cli.evaluating import run_evaluate
    from likelynet.cli.files import ReadOptions
    from likelynet.cli.roles import Roles

    options = ReadOptions(separator, decimal, encoding, date_order, header_row, sheet, missing)
    run_evaluate(model, data, options, Roles(target or [], weight, event, trials), level, as_json)


@app.command()
def export(model: ModelFile, out: Annotated[Path, _option("Where to write the graph.", "FILE.onnx")]) -> None:
    """Write a model as an ONNX graph, for serving without PyTorch."""
    from likelynet.cli.predicting import run_export

    run_export(model, out)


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
    from likelynet.cli.files import ReadOptions, read_table
    from likelynet.cli.roles import Roles, note_empty_targets

    options = ReadOptions(separator, decimal, encoding, date_order, header_row, sheet, missing)
    table = read_table(data, options, only=target)
    present = Roles(target).with_target(table)
    note_empty_targets(table.height - present.height, present.height, target)
    print(likelynet.recommend(present.to_numpy()))


@app.command()
def explain(
    family: Annotated[str | None, typer.Argument(help="A family's name. Without one, list them all.")] = None,
) -> None:
    """Derive a family's activation and loss from its distribution, step by step."""
    if family is not None:
        print(likelynet.explain(family))
        return
    for name in likelynet.families.available():
        print(f"{name:33}{likelynet.family(name).derivation.suits}")
