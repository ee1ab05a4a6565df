"""Run a C function on several threads at once, without changing any thread count."""

import ctypes
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

# PyTorch's OpenMP threads spin after each operation. Borrowing them starts work in microseconds, where
# threads of our own would first have to wake and then compete with them for the cores.
_openmp_parallel: Any = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _openmp_parallel is not None:
    _openmp_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _openmp_parallel.restype = None


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="likelynet")


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and OpenMP would wait for them for ever."""
    global _openmp_parallel
    _openmp_parallel = None
    _pool.cache_clear()


def _is_forked() -> bool:
    """Whether this process was forked before this module was loaded, as Linux's flag PF_FORKNOEXEC tells."""
    status = Path("/proc/self/stat")
    return status.exists() and bool(int(status.read_bytes().rpartition(b")")[2].split()[6]) & 0x40)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
if _is_forked():
    _forget_threads()


def run_on_threads(function: Any, argument: int) -> None:
    threads = torch.get_num_threads()
    if threads == 1:
        function(argument)
        return
    if _openmp_parallel is not None:
        _openmp_parallel(function, argument, threads, 0)
        return
    helpers = [_pool().submit(function, argument) for _ in range(threads - 1)]
    try:
        function(argument)
    finally:
        # Even after an interrupt, the arrays must outlive the threads that write to them.
        for helper in helpers:
            helper.result()
