"""Run any formula: as a fused kernel where one can serve, and on tensors everywhere else."""

from likelynet.kernels.dispatch import can_inspect, compiling, evaluate, loss_and_gradient, runs_fused
from likelynet.kernels.formula import Formula, Reduction
from likelynet.kernels.tensors import widest_dtype

__all__ = [
    "Formula",
    "Reduction",
    "can_inspect",
    "compiling",
    "evaluate",
    "loss_and_gradient",
    "runs_fused",
    "widest_dtype",
]
