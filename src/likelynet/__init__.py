"""Assume a distribution for the target; the output activation and the loss follow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from likelynet.version import __version__ as __version__

if TYPE_CHECKING:
    from likelynet import diagnostics, families
    from likelynet.automatic import fit_table
    from likelynet.data.files.writing import write_table
    from likelynet.data.messages import DataWarning
    from likelynet.data.source import open_table
    from likelynet.data.tidy import read_table, read_target
    from likelynet.diagnostics import evaluate, plots, report, report_on_held_out
    from likelynet.families import family
    from likelynet.families.advice import explain, recommend
    from likelynet.linear.glm import GLM
    from likelynet.models.scorers import crps_scorer, nll_scorer
    from likelynet.models.team import Team
    from likelynet.nn import Head, Loss, nll
    from likelynet.storage.loading import load
    from likelynet.tabular.classifier import Classifier
    from likelynet.tabular.fitting.checkpoint import Checkpoint
    from likelynet.tabular.regressor import Regressor

__all__ = [
    "GLM",
    "Checkpoint",
    "Classifier",
    "DataWarning",
    "Head",
    "Loss",
    "Regressor",
    "Team",
    "crps_scorer",
    "diagnostics",
    "evaluate",
    "explain",
    "families",
    "family",
    "fit_table",
    "load",
    "nll",
    "nll_scorer",
    "open_table",
    "plots",
    "read_table",
    "read_target",
    "recommend",
    "report",
    "report_on_held_out",
    "write_table",
]

# Imported on first use: `likelynet --help` needs no PyTorch, and the PyTorch layer no scikit-learn.
_HOMES = {
    "automatic": ("fit_table",),
    "data.files.writing": ("write_table",),
    "data.messages": ("DataWarning",),
    "data.source": ("open_table",),
    "data.tidy": ("read_table", "read_target"),
    "diagnostics": ("evaluate", "report", "report_on_held_out"),
    "diagnostics.plots": (),
    "families": ("family",),
    "families.advice": ("explain", "recommend"),
    "linear.glm": ("GLM",),
    "models.scorers": ("crps_scorer", "nll_scorer"),
    "models.team": ("Team",),
    "nn": ("Head", "Loss", "nll"),
    "storage.loading": ("load",),
    "tabular.classifier": ("Classifier",),
    "tabular.fitting.checkpoint": ("Checkpoint",),
    "tabular.regressor": ("Regressor",),
}


def _load(name: str) -> Any:
    for home, names in _HOMES.items():
        is_module = name in __all__ and name == home.rpartition(".")[2]
        if is_module or name in names:
            module = import_module(f"likelynet.{home}")
            globals()[name] = module if is_module else getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'likelynet' has no attribute {name!r}")


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
