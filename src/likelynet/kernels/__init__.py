"""Run any formula: as a fused kernel where one can serve, and on tensors everywhere else."""

from likelynet.kernels.dispatch import evaluate, loss_and_gradient
from likelynet.kernels.formula import Call, Formula, Reduction
from likelynet.kernels.routes import can_inspect, compiling, runs_fused
from likelynet.kernels.tensors import widest_dtype

__all__ = [
    "Call",
    "Formula",
    "Reduction",
    "can_inspect",
    "compiling",
    "evaluate",
    "loss_and_gradient",
    "runs_fused",
    "widest_dtype",
]
