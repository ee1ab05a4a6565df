"""Turn --family, --bounds and --event into what an estimator takes."""

from typing import Any

import numpy as np
import polars as pl

from likelynet.cli.files.names import quoted
from likelynet.cli.roles import Roles
from likelynet.families import Bounded, Censored, Family, candidates, registry
from likelynet.tabular.classifier import takes_classes


def named_families(text: str) -> list[Family]:
    """None for "auto"."""
    names = [name.strip().lower().replace("-", "_") for name in text.split(",")]
    return [] if names == ["auto"] else [registry.family(name) for name in names]


def is_classification(named: list[Family], roles: Roles, bounds: Any, table: pl.DataFrame) -> bool:
    target = table[roles.targets[0]]
    labelled = [name for name in roles.targets if table[name].dtype == pl.String]
    numeric_only = len(roles.targets) > 1 or bounds or roles.event or roles.trials or roles.exposure
    if labelled and (numeric_only or not all(map(takes_classes, named))):
        raise ValueError(
            f"the target {quoted(labelled[0])} holds labels such as {quoted(table[labelled[0]].drop_nulls()[0])}, but "
            "the options given are for numbers; correct the column, or give it alone with --family auto"
        )
    if numeric_only or labelled:
        return bool(labelled)
    two_values = target.n_unique() == 2
    return takes_classes(named[0]) and (named[0].needs_size or two_values) if named else two_values


def class_labels(target: pl.Series) -> pl.Series:
    """Whole numbers keep their order; other numbers become text."""
    if target.dtype == pl.String:
        return target
    return target.cast(pl.Int64 if (target == target.floor()).all() else pl.String)


def regression_family(named: list[Family], roles: Roles, bounds: tuple[float, float] | None, y: Any) -> Any:
    if roles.trials:
        named = named or [registry.family(name) for name in ("binomial", "beta_binomial")]
    if not roles.trials and any(family.support.has_trials for family in named):
        raise ValueError(f"{named[0].name} needs the number of trials; name its column with --trials")
    if bounds:
        named = [Bounded(family, *bounds) for family in named] or candidates.between(
            np.asarray(y), *bounds
        ).families
    # Left to itself, an estimator recognises censoring by an infinite bound.
    if roles.event and (named or np.isfinite(y).all()):
        named = [Censored(family) for family in named] or candidates.for_bounds(y).families
    if len(named) == 1:
        # By name, options such as a fixed scale are estimated.
        return named[0].name if named[0].name in registry.available() else named[0]
    return named or "auto"
