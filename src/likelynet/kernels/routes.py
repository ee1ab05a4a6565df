"""Which kernels may serve a tensor, and the one door to them."""

import contextlib
import functools
import importlib
import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from likelynet.kernels.formula import Call, Formula

PLAIN = (Tensor, torch.nn.Parameter)
HAS_CPU_KERNELS = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")
may_compile = ContextVar("may_compile", default=True)


@contextlib.contextmanager
def compiling(allowed: bool) -> Iterator[None]:
    """Unless allowed, losses take the tensor route: a kernel that is used only briefly is not worth compiling."""
    token = may_compile.set(allowed)
    try:
        yield
    finally:
        may_compile.reset(token)


def is_eager(tensor: Tensor) -> bool:
    """Whether the tensor has real memory, with nothing recording or transforming what is done to it."""
    return not (
        torch.compiler.is_compiling()
        or type(tensor) not in PLAIN
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def can_inspect(tensor: Tensor) -> bool:
    """Whether values can be read at no cost."""
    return is_eager(tensor) and tensor.is_cpu


def has_kernels(tensor: Tensor) -> bool:
    if tensor.is_cpu:
        return HAS_CPU_KERNELS
    return tensor.is_cuda and tensor.numel() > 0 and triton_works(tensor.device)


def runs_fused(formula: Formula, raw: Tensor) -> bool:
    return is_eager(raw) and has_kernels(raw) and may_compile.get() and formula.traceable


@functools.cache
def triton_works(device: torch.device) -> bool:
    """Triton needs an NVIDIA GPU from Ampere on, and a C compiler for its launcher."""
    if os.environ.get("LIKELYNET_GPU_KERNELS") == "0":
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    recent = torch.version.cuda is not None and torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(compiler and recent and importlib.util.find_spec("triton"))


@functools.cache
def back_end(name: str) -> Any:
    """Imported on first use, as LLVM and Triton are slow to load."""
    return importlib.import_module(f"likelynet.kernels.{name}")


def run_kernel(
    raw: Tensor, call: Call, with_gradient: bool, checked: bool = True
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The loss, its gradient, and on a GPU any sum of weights that the gradient has yet to be divided by."""
    if raw.is_cpu:
        return back_end("cpu.launch").run(raw, call, with_gradient, checked)
    return back_end("gpu.guard").run(raw, call, with_gradient)
