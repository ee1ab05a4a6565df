"""See and check a fitted model: scores, a verdict, explanations, plots and a report."""

import os
from typing import Any

from likelynet.data.observations import Roles
from likelynet.diagnostics.explanations import feature_effect, known_rows, permutation_importance
from likelynet.diagnostics.scores import evaluate
from likelynet.diagnostics.set_aside import report_on_held_out
from likelynet.diagnostics.surprise import surprises
from likelynet.diagnostics.verdicts import Verdict, verdict
from likelynet.diagnostics.wording import held_out_lines, range_in_words, score_lines

__all__ = [
    "Verdict",
    "evaluate",
    "feature_effect",
    "held_out_lines",
    "permutation_importance",
    "range_in_words",
    "report",
    "report_on_held_out",
    "score_lines",
    "surprises",
    "verdict",
]


def report(
    model: Any,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    sample_weight: Any = None,
    *,
    event: Any = None,
    trials: Any = None,
) -> Verdict:
    """Write one self-contained HTML page about a model on test rows, and return the verdict that opens it.

    With None for y, the target is in the columns of X that it was fitted from.

    Examples:
        >>> ln.report(model, table[:300], None, "report.html").rows
        300
    """
    from likelynet.diagnostics.page import write_page  # Matplotlib is slow to load

    return write_page(model, *known_rows(model, X, Roles(y, sample_weight, None, event, trials)), path)
