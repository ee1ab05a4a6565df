"""Models for tables, with scikit-learn's conventions."""

from likelynet.tabular.classifier import Classifier
from likelynet.tabular.model_file import load
from likelynet.tabular.regressor import Regressor
from likelynet.tabular.scorers import crps_scorer, nll_scorer

__all__ = ["Classifier", "Regressor", "crps_scorer", "load", "nll_scorer"]
