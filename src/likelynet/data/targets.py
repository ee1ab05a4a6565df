"""Decide what a target's values mean, and turn them into the numbers that a family takes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from likelynet.data.cells.labels import Vocabulary, in_natural_order, label_of
from likelynet.data.cells.missing import is_missing
from likelynet.data.messages import listed, option, quoted
from likelynet.data.observations import Observations, numeric_target
from likelynet.data.schema import Target, TargetForm

MOST_CLASSES = 10_000
_MOST_FRACTIONAL_CLASSES = 20  # a column of more different fractions is a measurement


def numeric_form(observed: Observations, form: TargetForm = "numbers") -> Target:
    """An event or trials decide the form; otherwise two columns are bounds if one is infinite, or else `form`."""
    y = observed.y
    if y.ndim == 2 and y.shape[1] == 2 and y.dtype.kind == "f" and np.isinf(y).any() and form == "numbers":
        form = "bounds"
    width = y.shape[1] if y.ndim == 2 else 1
    return Target(observed.pair_form or form, observed.target_names, width, in_seconds=observed.in_seconds)


def class_form(observed: Observations, order: Sequence[Any] | None, *, needs_order: bool) -> Target:
    """Learn the classes. If they `needs_order`, it is `order`, that of y's type, or that of their values."""
    y, names = observed.y, observed.target_names
    if y.ndim == 2:
        return Target("flags", names, y.shape[1], np.arange(y.shape[1]), tuple(range(y.shape[1])))
    distinct = list(dict.fromkeys(y.tolist())) if y.dtype == object else np.unique(y).tolist()
    if any(is_missing(label) or label in (math.inf, -math.inf) for label in distinct):
        missing = np.array([is_missing(label) or label in (math.inf, -math.inf) for label in y.tolist()])
        raise ValueError(
            f"{missing.sum()} of {len(y)} labels in {observed.subject} are NaN, missing or infinite, "
            f"such as the one in {observed.table.describe_row(int(missing.argmax()))}; drop those rows"
        )
    from_column = any(column.role == "target" for column in observed.columns)
    fractions = [label for label in distinct if isinstance(label, float | np.floating) and label % 1]
    if fractions and (not from_column or len(distinct) > _MOST_FRACTIONAL_CLASSES):
        raise ValueError(
            f"{observed.subject} holds continuous values such as {fractions[0]:g}, not labels "
            "(Unknown label type); use Regressor"
        )
    if not 2 <= len(distinct) <= MOST_CLASSES:
        problem = f"only one class, {distinct[0]!r}" if len(distinct) < 2 else f"{len(distinct):,} classes"
        raise ValueError(
            f"{observed.subject} has {problem}; a classifier takes from 2 to {MOST_CLASSES:,} classes"
        )
    classes = np.array(sorted(distinct, key=lambda label: (isinstance(label, str), label)), dtype=y.dtype)
    if from_column and y.dtype.kind == "f" and not fractions:
        classes = classes.astype(np.int64)
    labels = [str(label_of(label)) for label in classes.tolist()]
    ranked = _ranked(labels, observed, order) if needs_order else labels
    rank_of = {label: rank for rank, label in enumerate(ranked)}
    return Target("classes", names, 1, classes, tuple(rank_of[label] for label in labels))


def _ranked(labels: list[str], observed: Observations, order: Sequence[Any] | None) -> list[str]:
    if order is None and observed.is_ordered:
        order = observed.categories
    if order is None:
        if not isinstance(observed.y[0], str) or len(labels) == 2:
            return labels
        try:
            return sorted(labels, key=float)
        except ValueError:
            raise ValueError(
                f"the order of the classes of {observed.subject} ({listed(in_natural_order(labels))}) is not known; "
                f"list them from the lowest to the highest in {option('order')}"
            ) from None
    given = Vocabulary([str(label_of(label)) for label in order])
    if len(given.exact) < len(given.labels):
        raise ValueError(f"{option('order', list(order))} names a class twice; list each once")
    ranks = {label: given.find(label) for label in labels}
    if absent := [label for label, rank in ranks.items() if rank is None]:
        raise ValueError(f"{observed.subject} has the class {quoted(absent[0])}; add it to {option('order')}")
    return sorted(labels, key=lambda label: ranks[label] or 0)


def encode_target(target: Target, observed: Observations) -> np.ndarray:
    """(rows, columns). A label that is not one of the classes becomes −1, which no family takes."""
    y, names = observed.y, observed.target_names
    if target.form == "classes":
        if y.ndim == 2:
            raise ValueError(f"y has shape {y.shape}, but the model takes one label for each row")
        labels = y.tolist()
        index = {label: _class_index(target, label) for label in dict.fromkeys(labels)}
        return np.fromiter(map(index.__getitem__, labels), float, len(labels))[:, None]
    columns = list(y.T) if y.ndim == 2 else [y]
    own = names if len(names) == len(columns) else ["y"] * len(columns)
    values = [numeric_target(column, observed.table, name) for column, name in zip(columns, own, strict=True)]
    if len(values) == len(names) > 1 and set(names) == set(target.names):
        values = [values[names.index(name)] for name in target.names]
    return np.column_stack(values)


def _class_index(target: Target, label: Any) -> int:
    found = None if (text := label_of(label)) is None else target.vocabulary.find(text)
    return -1 if found is None else found
