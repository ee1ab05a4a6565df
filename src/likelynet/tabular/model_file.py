"""Save and load fitted models."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from likelynet.families import Family
from likelynet.tabular.container import own_class, read_file, write_file
from likelynet.tabular.estimator import Model
from likelynet.tabular.settings import plain_torch

# Imported only for a file that names them, as formulas need pandas.
_MODELS = {"Regressor": "regressor", "Classifier": "classifier", "GLM": "linear.glm"}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    kind = next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _MODELS)
    options = model.get_params(deep=False)
    if "random_state" in options and not isinstance(options["random_state"], int | np.integer):
        options["random_state"] = None
    if "device" in options:
        options["device"] = "cpu"
    fitted = {name: value for name, value in vars(model).items() if name.endswith("_") and name[0] != "_"}
    write_file(path, {"model": kind, "options": options, "fitted": fitted})


@plain_torch()
def load(path: str | os.PathLike[str], *, families: Sequence[Family] = ()) -> Any:
    """Open a file that `save` wrote, on the CPU. A file holds no code, so pass any `Custom` family that it uses."""
    content = read_file(path, families)
    try:
        model = own_class(_MODELS[content["model"]], content["model"])(**content["options"])
        vars(model).update(
            {
                name: value
                for name, value in content["fitted"].items()
                if name.endswith("_") and name[0] != "_"
            }
        )
        model.check_consistency()
    except Exception as error:
        raise ValueError(f"{path} does not describe a valid model ({error!r}); refit it") from error
    return model
