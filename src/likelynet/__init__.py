"""Assume a distribution for the target; the output activation and the loss follow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from likelynet import diagnostics, families
    from likelynet.diagnostics import evaluate, plots, report
    from likelynet.families import family
    from likelynet.families.advice import explain, recommend
    from likelynet.nn import Head, Loss, nll
    from likelynet.tabular import Classifier, Regressor, crps_scorer, load, nll_scorer
    from likelynet.tabular.linear.glm import GLM

__version__ = "0.1.0"
__all__ = [
    "GLM",
    "Classifier",
    "Head",
    "Loss",
    "Regressor",
    "crps_scorer",
    "diagnostics",
    "evaluate",
    "explain",
    "families",
    "family",
    "load",
    "nll",
    "nll_scorer",
    "plots",
    "recommend",
    "report",
]

# Imported on first use: `likelynet --help` needs no PyTorch, and the PyTorch layer no scikit-learn.
_HOMES = {
    "diagnostics": ("evaluate", "report"),
    "diagnostics.plots": (),
    "families": ("family",),
    "families.advice": ("explain", "recommend"),
    "nn": ("Head", "Loss", "nll"),
    "tabular": ("Classifier", "Regressor", "crps_scorer", "load", "nll_scorer"),
    "tabular.linear.glm": ("GLM",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        is_module = name in __all__ and name == home.rpartition(".")[2]
        if is_module or name in names:
            module = import_module(f"likelynet.{home}")
            globals()[name] = module if is_module else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'likelynet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
