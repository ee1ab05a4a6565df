"""The report: one HTML page that needs nothing else."""

import base64
import dataclasses
import io
import os
import warnings
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from likelynet.atomic import replacing
from likelynet.data.dataset import Dataset
from likelynet.data.table import Table
from likelynet.diagnostics import plots
from likelynet.diagnostics.explanations import Effect, Importance, feature_effect, importances
from likelynet.diagnostics.findings import findings
from likelynet.diagnostics.outcomes import Outcomes
from likelynet.diagnostics.plots.style import SIZE
from likelynet.diagnostics.scores import Tally
from likelynet.diagnostics.verdicts import Verdict, judge
from likelynet.diagnostics.wording import held_out_lines, score_lines
from likelynet.models.model import Model
from likelynet.models.scorers import unwrapped

_DETAILED_ROWS, _DETAILED_ROWS_OF_A_SERIES = 3000, 200
_EFFECTS = 4
_NO_SKILL = "The model has learnt nothing from the features: it does no better than a constant."


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def write_page(
    model: Any,
    table: Table,
    dataset: Dataset,
    path: str | os.PathLike[str],
    note: str = "",
    held_out: dict[str, Any] | None = None,
) -> Verdict:
    """`table` and `dataset` are the same rows, as `known_rows` gives them.

    If the model is a copy, `held_out` is that of the original.
    """
    inner = unwrapped(model, table.take(slice(1)).native)[0]
    with replacing(path) as partial:
        detailed = _DETAILED_ROWS_OF_A_SERIES if inner.family_.has("slow tails") else _DETAILED_ROWS
        tally = Tally(inner, detailed_rows=detailed)
        outcomes = tally.add(dataset)
        verdict, name = judge(outcomes), ", ".join(inner.schema_.target.names) or "the target"
        if len(outcomes) > detailed and not inner.predicts_classes:
            note += f" CRPS, pinball loss and RMSE are from {detailed:,} of the rows."
        scores, held_out = tally.scores(), getattr(inner, "held_out_", {}) if held_out is None else held_out
        fit = held_out_lines(held_out) if held_out else {}
        if scores["skill"] <= 0 or not held_out.get("beats_a_constant", True):
            verdict = dataclasses.replace(verdict, headline=f"{verdict.headline} {_NO_SKILL}")
        ranked = importances(model, table, dataset, 2000, 0)
        drivers = [one for one in ranked if one.nll_increase > 2 * one.standard_error]
        effects = _effects(model, table, outcomes, drivers)
        # The verdict gives the one coverage figure and the totals, from all the rows.
        lines = {
            key: text
            for key, text in score_lines(scores).items()
            if key not in ("Family", "Coverage", "Total")
        }
        template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        page = (
            jinja2.Environment(autoescape=True, trim_blocks=True)
            .from_string(template)
            .render(
                name=name,
                verdict=verdict,
                note=note,
                findings=findings(scores, drivers, effects)
                | {key: fit[key] for key in ("Backtest", "Left out") if key in fit},
                overview=list(_overview(inner, dataset, outcomes, name)),
                drivers=list(_explanations(ranked, effects, name)),
                family=inner.family_,
                scores=lines,
                summary=str(inner.summary()) if hasattr(inner, "summary") else "",
                checks=list(_checks(inner, outcomes, name)),
                fitting=list(_fitting(inner)),
            )
        )
        partial.write_text(page, "utf-8")
    return verdict


def _picture(caption: str, draw: Callable[..., Figure], *arguments: Any, **options: Any) -> Picture:
    figure, svg = Figure(SIZE, layout="constrained"), io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "likelynet", "text.usetex": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser, with its own fonts, draws the text
        draw(*arguments, ax=(ax := figure.subplots()), **options)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(
        ax.get_title("left"),
        caption,
        "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(),
    )


def _overview(model: Model, dataset: Dataset, outcomes: Outcomes, name: str) -> Iterator[Picture]:
    if model.predicts_classes:
        caption = (
            "Points on the diagonal mean that the probabilities can be taken at their word. Bars show chance."
        )
        yield _picture(caption, plots.reliability, outcomes, classes=model.schema_.target.ranked_classes)
    elif outcomes.has_quantiles and outcomes.value.ndim == 1:
        lower, upper = outcomes.target[:, 0], outcomes.target[:, -1]
        if (
            model.family_.support.is_censored
            and (lower.isfinite() & ((lower == upper) | upper.isinf())).all()
        ):
            caption = "Smooth lines are predicted, and steps are what happened. Each pair should stay close."
            yield _picture(caption, plots.survival_by_risk, outcomes)
        if outcomes.totals:
            caption = "Rows in ten groups, from the lowest predictions to the highest. Dots should be near the line."
            yield _picture(caption, plots.averages, outcomes, name=name)
            for k in [k for k, own in enumerate(model.schema_.numeric) if own.kind == "date"][:1]:
                caption = (
                    "The same by period. A run of dots on one side is a change that the model has missed."
                )
                days = dataset.features.numbers[:, k]
                yield _picture(
                    caption,
                    plots.averages,
                    outcomes,
                    name=name,
                    dates=(days * 86_400).astype("datetime64[s]"),
                )
        caption = "A sample of rows. About one target in ten should fall outside."
        yield _picture(caption, plots.intervals, outcomes, name=name)


def _checks(model: Model, outcomes: Outcomes, name: str) -> Iterator[Picture]:
    if model.predicts_classes or not outcomes.has_quantiles:
        return
    yield _picture(
        "Flat is right. A U means that the intervals are too narrow, and a hump too wide.",
        plots.pit_histogram,
        outcomes,
    )
    yield _picture(
        "Points should stay in the grey band. Ends that bend away show tails of the wrong weight.",
        plots.worm,
        outcomes,
    )
    yield _picture(
        "Intervals of every level should cover that share of the targets.", plots.coverage, outcomes
    )
    if outcomes.value.ndim == 1:
        if outcomes.predictions[:1].distribution.law.domain.discrete:
            yield _picture(
                "Bars hang from the expected frequencies, and should end in the grey band.",
                plots.rootogram,
                outcomes,
            )
        yield _picture(
            "The first row's prediction in full.",
            plots.density,
            outcomes.predictions,
            target=outcomes.value[0],
            name=name,
        )


def _effects(model: Any, table: Table, outcomes: Outcomes, drivers: list[Importance]) -> list[Effect]:
    """Of the mean alone, as a band of single targets is so wide that it would flatten the curve."""
    family = outcomes.predictions.family
    if family.support.allows_missing:
        return []
    rows = 10 if family.has("slow tails") else 60
    options: dict[str, Any] = {"quantiles": (), "rows": rows}
    if family.support.is_censored:
        # A mean or a median may lie far beyond anything that was seen, but a typical bound does not.
        bounds = outcomes.target[outcomes.target.isfinite()]
        options["above"] = float(f"{bounds.median():.2g}")
    elif not np.isfinite(outcomes.sample(rows).predictions.mean).all():
        options["quantiles"] = (0.5,)
    effects = [feature_effect(model, table, one.feature, **options) for one in drivers[:_EFFECTS]]
    return [dataclasses.replace(own, mean=own.mean * np.nan) if own.quantiles else own for own in effects]


def _explanations(ranked: list[Importance], effects: list[Effect], name: str) -> Iterator[Picture]:
    yield _picture("How much worse the predictions get when a column is shuffled.", plots.importance, ranked)
    for effect in effects:
        caption = (
            "The prediction with this column set to each value, averaged over rows. It need not be a cause."
        )
        yield _picture(caption, plots.effect, effect, name=name.split(", ")[0])


def _fitting(model: Model) -> Iterator[Picture]:
    if len(getattr(model, "leaderboard_", ())) > 1:
        yield _picture("Shorter is better. A near tie goes to the simpler family.", plots.leaderboard, model)
    if hasattr(model, "history_"):
        yield _picture(
            "The weights kept are those with the best calibrated score on held-out rows.",
            plots.training_curve,
            model,
        )
