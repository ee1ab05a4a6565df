"""Open a model file."""

import os
from collections.abc import Sequence
from typing import Any

from likelynet.data.options import ReadOptions
from likelynet.data.schema import Column, Schema, Spelling, Target
from likelynet.families import Family
from likelynet.families.core.units import Units
from likelynet.linear.design import Design, Grouping
from likelynet.linear.fitted import FittedLinear, RandomEffect
from likelynet.linear.glm import GLM
from likelynet.linear.smooths import Smooth
from likelynet.models.container import MissingFamilyError, read_file
from likelynet.models.settings import plain_torch
from likelynet.storage import version_1
from likelynet.tabular.adjustments.balance import Balance
from likelynet.tabular.adjustments.extrapolation import Extrapolation
from likelynet.tabular.adjustments.fallback import Fallback, Unknowns
from likelynet.tabular.classifier import Classifier
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.inputs.categories import Levels
from likelynet.tabular.inputs.contrasts import Contrasts
from likelynet.tabular.inputs.encoder import Encoder
from likelynet.tabular.inputs.pairs import Pairs
from likelynet.tabular.network import Ensemble, Shape
from likelynet.tabular.regressor import Regressor

# A file can make these and nothing else. Their names and those of their fields are part of the format.
_RECORDS = (Schema, Column, Spelling, Target, ReadOptions, FittedNetwork, Shape, Units)
_INPUTS = (Encoder, Levels, Pairs, Contrasts)
_ADJUSTMENTS = (Fallback, Unknowns, Extrapolation, Balance)
_LINEAR = (FittedLinear, Design, Smooth, Grouping, RandomEffect)
BUILDERS: dict[str, Any] = {kind.__name__: kind for kind in (*_RECORDS, *_INPUTS, *_ADJUSTMENTS, *_LINEAR)}
BUILDERS["Ensemble"] = Ensemble.restored
_MODELS = {"Regressor": Regressor, "Classifier": Classifier, "GLM": GLM}


@plain_torch()
def load(path: str | os.PathLike[str], *, families: Sequence[Family] = ()) -> Any:
    """Open a file that `save` wrote, on the CPU. A file holds no code, so pass any `Custom` family that it uses.

    Examples:
        >>> model.save("households.model")
        >>> ln.load("households.model").family_.name
        'beta'
    """
    file = read_file(path)
    try:
        content = (
            version_1.migrated(file, families) if file.version == 1 else file.content(BUILDERS, families)
        )
        content["fitted"].check_consistency()
        return _MODELS[content["model"]](**content["options"]).adopt(content["fitted"], file.version)
    except MissingFamilyError as error:
        raise ValueError(
            f"{path} uses your own family {error}; open it with load(path, families=[that_family])"
        ) from None
    except Exception as error:
        raise ValueError(f"{path} does not describe a valid model ({error!r}); refit it") from error
