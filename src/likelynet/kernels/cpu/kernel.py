"""Load a formula's CPU kernel and call it on tensors."""

import ctypes
import functools
import os
import struct
import threading
from array import array
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import llvmlite.binding as llvm
import torch

from likelynet.kernels.cache import cached
from likelynet.kernels.cpu.linking import supply_outside_symbols
from likelynet.kernels.cpu.plan import Job, Plan, Weights
from likelynet.kernels.cpu.threads import run_on_threads
from likelynet.kernels.formula import Formula, trace_both

# Chunks depend on the shape alone, so sums are the same on any number of threads.
_CHUNK_CELLS = 8192
_CHUNK_PLANAR_ROWS = 2048  # a long run in each plane, for the processor to fetch ahead
_RAW, _DIVISOR, _ROWS, _CHUNK_ROWS, _SUMS = map(
    int, (Job.RAW, Job.DIVISOR, Job.ROWS, Job.CHUNK_ROWS, Job.SUMS)
)
_pack = struct.Struct("".join("d" if slot in (Job.DIVISOR, Job.SUMS) else "q" for slot in Job)).pack
_loading = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


class CpuKernel:
    """Activation, loss and gradient in one pass over contiguous arrays."""

    def __init__(self, plan: Plan) -> None:
        def build() -> bytes:
            from likelynet.kernels.cpu.compiler import compile_plan

            name, object_code = compile_plan(plan)
            return name.encode() + b"\0" + object_code

        self._block_rows = plan.fast_rows
        # Loading object code takes milliseconds; importing Numba to read its own cache takes most of a second.
        with _loading:
            name, _, object_code = cached(_toolchain() + repr(plan), build).partition(b"\0")
            supply_outside_symbols()
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            self._engine.finalize_object()
            self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
                self._engine.get_function_address(name.decode())
            )

    def run(
        self,
        raw: torch.Tensor,
        target: torch.Tensor,
        weight: torch.Tensor | None,
        mask: torch.Tensor | None,
        losses: torch.Tensor | None,
        gradient: torch.Tensor | None,
        class_weight: torch.Tensor | None,
        width: int,
        plane: int,
        rows: int,
        divisor: float | None,
    ) -> float:
        """Fill `losses` and `gradient`, and return the losses' sum over `divisor`, or else over the weights."""
        chunk_rows = (_CHUNK_CELLS // width // self._block_rows + 1) * self._block_rows
        if plane > 1:
            chunk_rows = _CHUNK_PLANAR_ROWS
        slots = [
            0,
            target.data_ptr(),
            0 if weight is None else weight.data_ptr(),
            0 if mask is None else mask.data_ptr(),
            0 if losses is None else losses.data_ptr(),
            0 if gradient is None else gradient.data_ptr(),
            0 if class_weight is None else class_weight.data_ptr(),
            *(width, plane, 1.0, rows, chunk_rows, 0, 0.0),
        ]
        # Weights are added up first, which is quicker than a second pass over the gradient.
        if divisor is None:
            divisor = rows if weight is None and mask is None else self._total(slots)
        slots[_RAW], slots[_DIVISOR] = raw.data_ptr(), divisor or 1
        return self._total(slots) / (divisor or 1)

    def _total(self, slots: list[Any]) -> float:
        job, rows, chunk_rows = array("d", _pack(*slots)), slots[_ROWS], slots[_CHUNK_ROWS]
        if rows <= chunk_rows:
            self._function(job.buffer_info()[0])
            return job[_SUMS]
        job.frombytes(bytes(8 * (rows // chunk_rows)))
        run_on_threads(self._function, job.buffer_info()[0])
        return sum(job[_SUMS:])


# Rows of any width past the unrolled ones share a kernel, which is loaded once.
_loaded: WeakValueDictionary[str, CpuKernel] = WeakValueDictionary()


@functools.lru_cache(maxsize=1024)
def cpu_kernel(
    formula: Formula,
    raw_width: int,
    target_width: int,
    raw_is_double: bool,
    data_is_double: bool,
    target_is_long: bool,
    weights: Weights,
    planar: bool,
) -> CpuKernel:
    programs = trace_both(formula, raw_width, target_width, raw_is_double, narrowed=data_is_double)
    vector_floats = 16 if llvm.get_host_cpu_features().get("avx512f") else 8
    plan = Plan(*programs, raw_is_double, data_is_double, target_is_long, weights, planar, vector_floats)
    return _loaded.get(repr(plan)) or _loaded.setdefault(repr(plan), CpuKernel(plan))


@functools.cache
def _toolchain() -> str:
    """Everything but the plan that decides a kernel's machine code."""
    here = Path(__file__).parent
    sources = [path.read_text("utf-8") for path in [*sorted(here.glob("*.py")), here.parent / "emitter.py"]]
    processor = [llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]
    # Numba can be told to compile for another processor.
    settings = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("NUMBA_"))
    return "\n".join([version("numba"), version("llvmlite"), *processor, *settings, *sources])
