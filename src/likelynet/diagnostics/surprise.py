"""Which rows a model finds oddest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from likelynet.data.dataset import Dataset
from likelynet.data.messages import option
from likelynet.data.observations import Roles
from likelynet.diagnostics.outcomes import Outcomes
from likelynet.models.fitted import Fitted
from likelynet.models.scorers import unwrapped


def surprises(
    model: Any, X: Any, y: Any = None, *, keep: Sequence[str] = (), event: Any = None, trials: Any = None
) -> pl.DataFrame:
    """Each row's surprise, with the oddest first. The arguments are those of `evaluate`; `keep` copies columns.

    Returns:
        `row` is its place in X, `actual` its target, and `predicted` what `predict` gives. `chance` is the
        probability of a target at least as far out, on either side; for a class, it is that class's probability.
        `surprise` is −ln chance.

    Examples:
        >>> ln.diagnostics.surprises(model, table).columns
        ['row', 'actual', 'predicted', 'chance', 'surprise']
    """
    model, X = unwrapped(model, X)
    parts = []
    for dataset in model.read_pieces(X, Roles(y, None, None, event, trials)):
        for rows in model.fitted_.blocks(dataset.rows):
            own = dataset.take(np.arange(dataset.rows)[rows])
            table, columns = own.observed.table, _judged(model.fitted_, own)
            kept = {name: table.cells(table.position(name, option("keep"))) for name in keep}
            if taken := set(kept) & {"row", "surprise", *columns}:
                raise ValueError(
                    f"the kept column {taken.pop()!r} would share a name with a result; rename it"
                )
            parts.append(pl.DataFrame({"row": np.asarray(table.row_numbers), **kept, **columns}))
    result = pl.concat(parts).with_columns(surprise=pl.col("chance").log().abs())
    return result.sort("surprise", descending=True, maintain_order=True)


def _judged(fitted: Fitted, dataset: Dataset) -> dict[str, Any]:
    outcomes, target = Outcomes.of(fitted.predictions(dataset.features), dataset.target), dataset.target
    predictions = outcomes.predictions
    if fitted.schema.target.form == "classes":
        labels, codes = fitted.schema.target.vocabulary.labels, target.astype(int)
        chances = fitted.probabilities(predictions)
        return {
            "actual": [str(own) for own in dataset.observed.y.tolist()],
            "predicted": pl.Series(labels).gather(chances.argmax(1)),
            "chance": np.where(codes >= 0, np.take_along_axis(chances, codes, 1), 0)[:, 0],
        }
    if predictions.distribution.event_shape:
        raise ValueError(
            "surprises are for one target; for several, sort by predict_distribution(X).log_prob(y)"
        )
    low, high = target.T if fitted.family.support.is_censored else (outcomes.value, outcomes.value)
    at_least = (
        predictions.sf(low)
        + (low == high) * predictions.distribution.law.mass(torch.from_numpy(low.copy())).numpy()
    )
    chance = np.minimum(2 * np.minimum(predictions.cdf(high), at_least), 1)
    return {
        "actual": np.where(np.isfinite(low), low, high),
        "predicted": predictions.mean,
        "chance": chance,
    }
