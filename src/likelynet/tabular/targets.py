"""Check a target and its weights, and work out which families to try on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array, column_or_1d
from torch import Tensor

from likelynet.families import Family, candidates, registry
from likelynet.families.candidates import Candidates
from likelynet.families.core.validation import check_data, refuse_rows
from likelynet.tabular.fitting.procedure import Choice
from likelynet.tabular.inputs.table import is_missing


def as_array(y: Any, rows: int | None) -> np.ndarray:
    """One or two axes. A single column becomes one axis."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    values = np.asarray(y)
    if values.dtype.kind == "c":
        check_array(values)
    if values.ndim not in (1, 2) or rows not in (None, len(values)):
        raise ValueError(
            f"y has shape {values.shape}, but needs one value, or one row of values, for each of X's {rows} rows"
        )
    return column_or_1d(values) if values.shape[1:] == (1,) else values


def as_numbers(y: Any, rows: int | None) -> Tensor:
    """(rows, columns), in double precision."""
    values = as_array(y, rows)
    if values.dtype.kind not in "biuf":
        cells = [np.nan if is_missing(value) else value for value in values.flat]
        try:
            values = np.array(cells, dtype=object).astype(float).reshape(values.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers ({error}); for labels, use Classifier") from None
    return torch.from_numpy(np.array(values, dtype=float, order="C")).reshape(
        len(values), -1 if len(values) else 1
    )


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weight = np.array(sample_weight, dtype=float)
    weight = np.full(rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weight.shape}, but needs one value for each of the {rows} rows"
        )
    bad = torch.from_numpy(~((weight >= 0) & (weight < np.inf)))
    refuse_rows(
        bad, torch.from_numpy(weight), "weights are negative, infinite or NaN", "Use 0 to leave a row out."
    )
    if not weight.any():
        raise ValueError(
            "every sample_weight is zero, so there is nothing to fit; give some rows a positive weight"
        )
    return weight


def check_target(family: Family, target: Tensor, weight: np.ndarray) -> None:
    if target.shape[1] not in family.support.widths(family.n_outputs):
        raise ValueError(f"y has {target.shape[1]} column(s), but {family.name} takes {family.support}")
    check_data(family, family.n_outputs, target, torch.from_numpy(weight))


def choice_for(wanted: Any, y: Any, target: Tensor, weight: np.ndarray, *, exposed: bool) -> Choice:
    """`wanted` is "auto", a family, a list of families to compare, or a dict with one of those for each column."""
    kept, columns = target[torch.from_numpy(weight > 0)], target.shape[1]
    names = tuple(map(str, getattr(y, "columns", range(columns))))
    fit_options = not isinstance(wanted, Family)
    if isinstance(wanted, Mapping):
        if hasattr(y, "columns") and set(map(str, wanted)) == set(names):
            wanted = {name: {str(key): value for key, value in wanted.items()}[name] for name in names}
        elif hasattr(y, "columns") or len(wanted) != columns:
            raise ValueError(f"family names the targets {list(wanted)}, but y has the columns {list(names)}")
        names, each = tuple(map(str, wanted)), list(wanted.values())
    elif columns > 1 and _is_for_each_column(wanted, kept):
        each = [wanted] * columns
    else:
        names, each = (), [wanted]
    found = []
    for k, own in enumerate(each):
        part = target[:, k : k + 1] if len(each) > 1 else target
        present = weight * ~part[:, 0].isnan().numpy() if len(each) > 1 else weight
        try:
            found.append(_candidates(own, part, present, exposed))
        except ValueError as error:
            raise ValueError(f"target {names[k]!r}: {error}" if len(each) > 1 else str(error)) from None
    return Choice(found, names if len(each) > 1 else (), fit_options)


def _is_for_each_column(wanted: Any, target: Tensor) -> bool:
    if isinstance(wanted, str) and wanted == "auto":
        return not (target.shape[1] == 2 and target.isinf().any())
    family = registry.family(wanted[0] if isinstance(wanted, list | tuple) and wanted else wanted)
    if family.has_unit("location") and family.cellwise:
        return isinstance(wanted, str)  # so that each column gets units of its own
    return not family.cellwise and not family.needs_size and family.support.widths(family.n_outputs) == (1,)


def _candidates(wanted: Any, target: Tensor, weight: np.ndarray, exposed: bool) -> Candidates:
    kept = target[torch.from_numpy(weight > 0)]
    if not len(kept):
        raise ValueError("it is missing on every row; leave it out")
    if isinstance(wanted, str) and wanted == "auto":
        if target.shape[1] == 2:
            found = candidates.for_bounds(kept.numpy())
        else:
            check_target(registry.family("normal"), target, weight)
            return candidates.for_target(kept[:, 0].numpy(), exposure=exposed)
    else:
        listed = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
        if not listed:
            raise ValueError("family is an empty list; name at least one, or use 'auto'")
        families = [registry.family(one).sized_for(kept.squeeze(-1)) for one in listed]
        found = Candidates(families, [], plainest_first=False)
    for family in found.families:
        check_target(family, target, weight)
    return found
