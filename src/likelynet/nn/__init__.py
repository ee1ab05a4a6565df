"""The PyTorch layer: a head for a family's raw outputs, and its loss."""

from likelynet.nn.head import Head
from likelynet.nn.loss import Loss, nll

__all__ = ["Head", "Loss", "nll"]
