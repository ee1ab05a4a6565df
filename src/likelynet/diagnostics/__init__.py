"""See and check a fitted model: scores, a verdict, explanations, plots and a report."""

import os
from typing import Any

from likelynet.diagnostics.explanations import feature_effect, permutation_importance
from likelynet.diagnostics.scores import evaluate
from likelynet.diagnostics.verdicts import Verdict, verdict

__all__ = ["Verdict", "evaluate", "feature_effect", "permutation_importance", "report", "verdict"]


def report(model: Any, X: Any, y: Any, path: str | os.PathLike[str], sample_weight: Any = None) -> Verdict:
    """Write one self-contained HTML page about a model on test rows, and return the verdict that opens it.

    For a `GLM`, `y` may be None: the formula finds the target in X.
    """
    from likelynet.diagnostics.page import write_page  # Matplotlib is slow to load

    return write_page(model, X, y, path, sample_weight)
