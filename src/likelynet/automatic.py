"""Fit a table in one call, with whichever estimator suits its target."""

from collections.abc import Sequence
from typing import Any

from likelynet.data.messages import option
from likelynet.data.names import folded_name
from likelynet.data.observations import ColumnNames, Roles, observe
from likelynet.data.sampling import draw_sample
from likelynet.data.source import as_source
from likelynet.linear.formula import columns_of, parse
from likelynet.linear.glm import GLM
from likelynet.models.choice import holds_classes
from likelynet.models.settings import seed_of
from likelynet.models.team import Team
from likelynet.tabular.classifier import Classifier
from likelynet.tabular.regressor import Regressor

_FOR_NETWORKS = ("preset", "random_state", "time_limit", "device", "progress", "checkpoint", "team")
_FOR_FIT = ("sample_weight", "groups", "event", "trials", "validation_data", "progress", "checkpoint", "team")


def fit_table(table: Any, y: str | Sequence[str] = (), *, formula: str | None = None, **options: Any) -> Any:
    """Do what `likelynet fit` does, and return the fitted model.

    That is a `GLM` if there is a formula, a `Classifier` if the target holds labels or just two values, and
    otherwise a `Regressor`.

    Args:
        table: A data frame, the path of a file, or what `open_table` returns.
        y: The name of the target's column, or several. A formula may name the target itself.
        formula: For a linear model.
        options: The arguments of that estimator and of its `fit`, such as `family`, `bounds` or `sample_weight`.

    Examples:
        >>> type(ln.fit_table(table, formula="food_share ~ area")).__name__
        'GLM'
    """
    source, targets = as_source(table), ColumnNames([y] if isinstance(y, str) else y)
    options = {name: value for name, value in options.items() if value is not None}
    if formula is not None:
        options = {name: value for name, value in options.items() if name not in _FOR_NETWORKS}
        if "validation_data" in options:
            raise ValueError(
                f"a formula is fitted to all of its rows, so leave out {option('validation_data')}"
            )
        if "monotone" in options:
            raise ValueError(
                "only a network can be kept monotone; leave out the formula, or the columns' directions"
            )
    arguments = {name: options.pop(name) for name in _FOR_FIT if name in options}
    if formula is not None:
        return GLM(_with_target(formula, targets), **options).fit(source, **arguments)
    if not targets:
        raise ValueError(f"name the column to predict in {option('y')}")
    given = {name: arguments.get(name) for name in ("sample_weight", "groups", "event", "trials")}
    roles = Roles(targets, **given, categorical=options.get("categorical"))
    seed, team = seed_of(options.get("random_state", 0)), arguments.get("team", Team())
    observed = observe(draw_sample(source, roles, seed, team.share).table, roles)
    is_for_numbers = "bounds" in options or "exposure" in options
    if is_for_numbers and "order" in options:
        raise ValueError(f"{option('order')} is for classes, and bounds and an exposure are for numbers")
    is_classes = "order" in options or (
        not is_for_numbers and holds_classes(options.get("family", "auto"), observed)
    )
    return (Classifier if is_classes else Regressor)(**options).fit(source, targets, **arguments)


def _with_target(formula: str, targets: Sequence[str]) -> str:
    if targets and formula.lstrip().startswith("~"):
        formula = " + ".join(f"`{name}`" for name in targets) + " " + formula
    own = columns_of(parse(formula)[0])
    if targets and list(map(folded_name, targets)) != list(map(folded_name, own)):
        raise ValueError(f"the target is {list(targets)}, but the formula's is {own}; give just the formula")
    return formula
