"""See and check a fitted model: scores, explanations, plots and a report."""

from likelynet.diagnostics.scores import evaluate

__all__ = ["evaluate"]
