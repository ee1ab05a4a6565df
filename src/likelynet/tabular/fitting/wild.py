"""Keep one wild target, such as 999999 typed for a missing value, from moving every prediction."""

import numpy as np

from likelynet.data.dataset import Dataset
from likelynet.families.shape import wild_rows


def without_wild_targets(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The other rows, and a sentence about each that was left out."""
    observed, exposure, findings, wild = dataset.observed, dataset.features.exposure, [], list[int]()
    if dataset.schema.target.form != "numbers" or np.isinf(dataset.target).any():
        return dataset, []
    names = observed.target_names if len(observed.target_names) == dataset.target.shape[1] else ()
    for k, y in enumerate(dataset.target.T):
        present = np.flatnonzero(~np.isnan(y))
        rows = wild_rows(y[present]) if len(present) else present
        # A large exposure explains a large target.
        for row in present[
            rows if exposure is None else np.intersect1d(rows, wild_rows((y / exposure)[present]))
        ]:
            others = y[np.delete(present, rows)]
            wild.append(row)
            which = f" {names[k]!r}" if names else ""
            findings.append(
                f"The target{which} is {y[row]:.10g} in {observed.table.describe_row(row)}, "
                f"while the other rows run from {others.min():.4g} to {others.max():.4g}. That row is left out of "
                f"the fit. Correct it if it is a mistake. If it is real, such rows add about "
                f"{(y[row] - others.mean()) * dataset.weight[row] / dataset.weight.sum():.3g} to the average target, "
                "which the predictions lack."
            )
    return dataset.take(np.delete(np.arange(dataset.rows), wild)) if wild else dataset, findings
