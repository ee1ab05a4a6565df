"""From the `family` that a user asked for and a dataset's target to the families that will be tried."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from likelynet.data.dataset import Dataset
from likelynet.data.messages import option
from likelynet.data.observations import Observations
from likelynet.data.schema import Target
from likelynet.data.targets import class_form, numeric_form
from likelynet.families import Bounded, Censored, Family, Joint, candidates, registry
from likelynet.families.candidates import Candidates
from likelynet.families.core.supports import Interval
from likelynet.families.core.validation import check_data

_LARGEST_SMALL_GROUP = 5  # rows, on average


class Choice(NamedTuple):
    """The candidates for the whole target or, if there are `names`, for each of its columns."""

    candidates: list[Candidates]
    names: tuple[str, ...] = ()
    fit_options: bool = False  # whether options such as a fixed scale are estimated too
    is_automatic: bool = False  # whether the user left the family open

    @property
    def first(self) -> Family:
        return self.joined([own.families[0] for own in self.candidates])

    def joined(self, families: list[Family]) -> Family:
        return Joint(families, self.names) if self.names else families[0]


def is_auto(wanted: Any) -> bool:
    return isinstance(wanted, str) and wanted == "auto"


def named_families(wanted: Any) -> list[Family]:
    """None for "auto", or for a family for each column."""
    if is_auto(wanted) or isinstance(wanted, Mapping):
        return []
    if isinstance(wanted, list | tuple) and not wanted:
        raise ValueError("family is an empty list; name at least one, or use 'auto'")
    return [registry.family(one) for one in (wanted if isinstance(wanted, list | tuple) else [wanted])]


def takes_classes(family: Family) -> bool:
    yes_or_no = isinstance(family.support, Interval)
    return (
        family.cellwise and not family.has_unit("location") and (yes_or_no or 1 in family.support.widths(3))
    )


def holds_classes(wanted: Any, observed: Observations) -> bool:
    """For a caller that takes either kind of target: labels are classes, and so are just two numbers."""
    named, y = named_families(wanted), observed.y
    if y.ndim > 1 or observed.pair_form or not all(map(takes_classes, named)):
        return False
    if y.dtype.kind not in "iuf" or observed.categories is not None:
        return (
            bool(named) or any(isinstance(label, str | bool) for label in y.tolist()) or y.dtype.kind in "iuf"
        )
    return any(own.needs_size or own.n_outputs > 1 for own in named) or len(np.unique(y)) == 2


def numeric_target(wanted: Any, observed: Observations) -> Target:
    """Two columns are a pair if the family says so."""
    named = named_families(wanted)
    if named and named[0].support.has_trials:
        if observed.y.ndim == 1:
            raise ValueError(f"{named[0].name} needs the number of trials; give {option('trials')}")
        return numeric_form(observed, "successes")
    return numeric_form(observed, "bounds" if named and named[0].support.is_censored else "numbers")


def class_target(wanted: Any, order: Sequence[Any] | None, observed: Observations) -> Target:
    if observed.pair_form:
        raise ValueError(
            f"{option('event')} and {option('trials')} are for a target of numbers, not of classes"
        )
    return class_form(
        observed,
        order,
        needs_order=order is not None or any(not own.has("unordered") for own in named_families(wanted)),
    )


def class_family(wanted: Any, order: Sequence[Any] | None, target: Target) -> Family:
    count, flags = len(target.ranks), target.form == "flags"
    if is_auto(wanted):
        wanted = "bernoulli" if flags or count == 2 else "categorical" if order is None else "ordinal"
    family = registry.family(wanted)
    yes_or_no = isinstance(family.support, Interval)
    if not takes_classes(family) or (not yes_or_no if flags else yes_or_no and count > 2):
        raise ValueError(
            f"{family.name} does not suit these {count} classes; use 'bernoulli' for two classes or several "
            "labels, and 'categorical' or 'ordinal' for more"
        )
    return family.resized(1 if yes_or_no and not flags else count)


def check_target(family: Family, dataset: Dataset, column: int | None = None) -> None:
    """With `column`, that one of several targets is checked, where it is not missing."""
    observed, target = dataset.observed, torch.from_numpy(dataset.target)
    if dataset.schema.target.form == "classes" and (unknown := dataset.target[:, 0] < 0).any():
        row = int(unknown.argmax())
        raise ValueError(
            f"{observed.subject} has the class {observed.y[[row]].tolist()[0]!r} in "
            f"{observed.table.describe_row(row)}, which no training row has; "
            "add such rows to the training rows, or leave them out"
        )
    target = target if column is None else target[:, column : column + 1]
    if target.shape[1] not in family.support.widths(family.n_outputs):
        raise ValueError(f"y has {target.shape[1]} column(s), but {family.name} takes {family.support}")
    present = None if column is None else ~target[:, 0].isnan()
    with observed.table.naming(observed.subject if observed.target_names and column is None else ""):
        check_data(
            family,
            family.n_outputs,
            target,
            None,
            present,
            lambda row: f"in {observed.table.describe_row(row)}",
        )


def adapted(wanted: Any, dataset: Dataset, bounds: Any) -> Any:
    """`wanted`, made to suit a target that has trials, known limits or censoring."""
    form, y, named = dataset.schema.target.form, dataset.target, named_families(wanted)
    if isinstance(wanted, Mapping):
        return {name: adapted(own, dataset, bounds) for name, own in wanted.items()}
    families = named
    if form == "successes":
        families = named or [registry.family(name) for name in ("binomial", "beta_binomial")]
    if bounds is not None:
        if np.shape(bounds) != (2,):
            raise ValueError(f"bounds must be a lower and an upper limit, such as (0, 100); got {bounds!r}")
        low, high = map(float, bounds)
        families = [Bounded(own, low, high) for own in families] or candidates.between(y, low, high).families
    if form == "bounds":
        families = [own if own.support.is_censored else Censored(own) for own in families]
    return wanted if families == named else families[0] if len(families) == 1 else families


def choice_for(wanted: Any, dataset: Dataset) -> Choice:
    """`wanted` is "auto", a family, a list of families to compare, or a dict with one of those for each column."""
    target, fit_options = dataset.schema.target, not isinstance(wanted, Family)
    has_names = len(target.names) == target.width > 1
    names = target.names if has_names else tuple(map(str, range(target.width)))
    if isinstance(wanted, Mapping):
        if target.names and set(map(str, wanted)) == set(target.names):
            wanted = {name: {str(key): value for key, value in wanted.items()}[name] for name in target.names}
        elif has_names or len(wanted) != target.width:
            raise ValueError(f"family names the targets {list(wanted)}, but y has the columns {list(names)}")
        names, each = tuple(map(str, wanted)), list(wanted.values())
    else:
        each = [wanted] * (target.width if target.form == "numbers" and _is_for_each_column(wanted) else 1)
    if len(each) == 1:
        return Choice([_candidates(each[0], dataset, None)], (), fit_options, is_auto(wanted))
    found = []
    for column, own in enumerate(each):
        try:
            found.append(_candidates(own, dataset, column))
        except ValueError as error:
            raise ValueError(f"target {names[column]!r}: {error}") from None
    return Choice(found, names, fit_options, is_auto(wanted))


def _is_for_each_column(wanted: Any) -> bool:
    if is_auto(wanted):
        return True
    family = named_families(wanted)[0]
    if family.has_unit("location") and family.cellwise:
        return isinstance(wanted, str)  # so that each column gets units of its own
    return not family.cellwise and not family.needs_size and family.support.widths(family.n_outputs) == (1,)


def _without_copies(y: np.ndarray, dataset: Dataset) -> np.ndarray:
    """A value that recurs within a small group is one observation, and no sign of a heap or of a large table."""
    groups = dataset.groups
    if groups is None or len(y) < dataset.rows or groups.max() < dataset.rows / _LARGEST_SMALL_GROUP:
        return y
    return y[np.unique(np.column_stack([groups, y]), axis=0, return_index=True)[1]]


def _candidates(wanted: Any, dataset: Dataset, column: int | None) -> Candidates:
    values = dataset.target
    if column is not None:
        values = values[~np.isnan(values[:, column]), column : column + 1]
        if not len(values):
            raise ValueError("it is missing on every row; leave it out")
    if not is_auto(wanted):
        families = [one.sized_for(torch.from_numpy(values).squeeze(-1)) for one in named_families(wanted)]
        found = Candidates(families, [], plainest_first=False)
    elif dataset.schema.target.form == "bounds":
        found = candidates.for_bounds(values)
    else:
        check_target(registry.family("normal"), dataset, column)
        return candidates.for_target(
            _without_copies(values[:, 0], dataset), exposure=dataset.features.exposure is not None
        )
    for family in found.families:
        check_target(family, dataset, column)
    return found
