"""A report for a model that was fitted to all the rows that there are."""

import os
from typing import Any

import numpy as np

from likelynet.data.dataset import Dataset
from likelynet.data.observations import Roles
from likelynet.data.repeats import with_copies_grouped
from likelynet.diagnostics.verdicts import Verdict
from likelynet.models.model import Model
from likelynet.models.settings import Progress
from likelynet.models.team import Team

_PARTS = 5


def report_on_held_out(
    model: Model,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    sample_weight: Any = None,
    *,
    groups: Any = None,
    event: Any = None,
    trials: Any = None,
    progress: Progress | None = None,
    team: Team | None = None,
) -> Verdict | None:
    """Write a report from the training rows, as `likelynet fit --report` does, and return its verdict.

    A fifth of the rows is set aside, a copy of the model is fitted to the rest with the same family, and the page
    describes that copy on the fifth. The model itself does not change.

    The other arguments are those that `fit` was given. With None for y, every column that `fit` was given by name
    is used again. In a team, the first process writes the page, and the others return None.

    Examples:
        >>> ln.report_on_held_out(model, table, None, "report.html").rows
        400
    """
    from likelynet.diagnostics.page import write_page  # Matplotlib is slow to load

    team = team or Team()
    dataset = with_copies_grouped(
        model.read_training_rows(X, Roles(y, sample_weight, groups, event, trials), team)
    )
    aside = _set_aside(dataset, model)
    copy, test = (
        model.refitted(dataset.take(np.flatnonzero(~aside)), team, progress),
        dataset.take(np.flatnonzero(aside)),
    )
    if not team.leads:
        return None
    note = (
        f"A fifth of {'the' if dataset.more is None else 'a sample of the'} rows ({test.rows:,}) was set aside, "
        "and this page describes a copy of the model that was fitted to the rest. The model itself was fitted "
        "to all the rows. The family of both was chosen on all the rows."
    )
    return write_page(copy, test.observed.table, test, path, note, getattr(model, "held_out_", None))


def _set_aside(dataset: Dataset, model: Model) -> np.ndarray:
    groups = np.arange(dataset.rows) if dataset.groups is None else dataset.groups
    random_state = getattr(model, "random_state", 0)
    seed = random_state if isinstance(random_state, int | np.integer) else 0
    aside = (np.random.default_rng(seed).permutation(groups.max() + 1) % _PARTS == 0)[groups]
    if hasattr(model, "formula"):
        # A linear model needs some row of each label and class to learn from.
        classes = dataset.target.T if dataset.schema.target.form == "classes" else ()
        for codes in (*dataset.features.codes.T, *classes):
            aside &= np.isin(codes, codes[~aside])
    return aside
