"""Coverage and totals for each value of a column."""

from typing import Any

import numpy as np
import polars as pl

from likelynet.data.cells.labels import usual_spellings
from likelynet.data.schema import Column
from likelynet.diagnostics.outcomes import Outcomes

MOST_GROUPS = 10_000


class GroupTally:
    def __init__(self, level: float, known: Column | None) -> None:
        """`known` is the column, if the model has it as labels."""
        self.level, self.known, self.sums = level, known, pl.DataFrame()

    def add(self, labels: pl.Series, outcomes: Outcomes, has_classes: bool) -> None:
        weight, columns = outcomes.weight, {}
        if has_classes:
            chances, occurred = outcomes.class_chances
            if chances.shape[1] > 1:  # count the rows whose likeliest class is right
                chances, occurred = (
                    chances.max(1, keepdims=True),
                    np.take_along_axis(occurred, chances.argmax(1)[:, None], 1),
                )
            mean, value, variance = chances[:, 0], occurred[:, 0], chances[:, 0] * (1 - chances[:, 0])
        elif not outcomes.has_quantiles or outcomes.value.ndim > 1:
            raise ValueError("scores by group are for one target; evaluate a model of several without by=")
        else:
            columns["covered"] = weight * (abs(outcomes.pit - 0.5) <= self.level / 2)
            mean, value, variance = outcomes.mean, outcomes.value, outcomes.predictions.variance
        if has_classes or outcomes.totals:
            columns |= {
                "predicted_total": weight * mean,
                "actual_total": weight * value,
                "variance": weight**2 * variance,
            }
        names = labels.cast(pl.String).fill_null("(missing)")
        piece = pl.DataFrame({"group": names, "rows": 1, "weight": weight, "squares": weight**2, **columns})
        self.sums = pl.concat([self.sums, piece], how="diagonal").group_by("group").sum()
        if len(self.sums) > MOST_GROUPS:
            raise ValueError(
                f"the column {labels.name!r} has over {MOST_GROUPS:,} values; group by a coarser one"
            )

    def groups(self) -> list[dict[str, Any]]:
        """The worst first. `misfit` is the larger of the coverage's and the total's gaps, in standard errors."""
        found, uses = [], dict(self.sums.sort("group").select("group", "rows").iter_rows())
        names = usual_spellings(uses, merge_codes=True)
        if self.known is not None:
            codes = {label: self.known.vocabulary.find(label) for label in uses}
            names |= {label: self.known.labels[code] for label, code in codes.items() if code is not None}
        merged = self.sums.with_columns(pl.col("group").replace(names)).group_by("group").sum()
        for own in merged.sort("group").iter_rows(named=True):
            row, gaps = {"group": own["group"], "rows": own["rows"]}, [0.0]
            if "covered" in own:
                row["coverage"] = own["covered"] / own["weight"]
                gaps.append(
                    (own["covered"] - self.level * own["weight"])
                    / (self.level * (1 - self.level) * own["squares"]) ** 0.5
                )
            if "variance" in own:
                row |= {name: own[name] for name in ("predicted_total", "actual_total")}
                gaps.append(
                    (own["actual_total"] - own["predicted_total"]) / (own["variance"] + 1e-300) ** 0.5
                )
            found.append(row | {"misfit": max(map(abs, gaps))})
        return sorted(found, key=lambda row: -row["misfit"])
