"""The few functions outside a kernel that LLVM may call from it, and where each system keeps them."""

import ctypes
import functools
import sys

import llvmlite.binding as llvm

_C_LIBRARY = ("floor", "floorf", "memcpy", "memmove", "memset")  # older processors cannot round by themselves

OUTSIDE_SYMBOLS: dict[str, dict[str | None, tuple[str, ...]]] = {
    "linux": {None: _C_LIBRARY},
    "darwin": {None: (*_C_LIBRARY, "bzero", "memset_pattern16")},
    "win32": {"ucrtbase": _C_LIBRARY, "ntdll": ("__chkstk",)},  # the last one grows the stack
}
"""By platform, then by library. None stands for the libraries that Python itself has loaded."""


@functools.cache
def supply_outside_symbols() -> None:
    for library, names in OUTSIDE_SYMBOLS.get(sys.platform, OUTSIDE_SYMBOLS["linux"]).items():
        loaded = ctypes.CDLL(library)
        for name in names:
            llvm.add_symbol(name, ctypes.cast(loaded[name], ctypes.c_void_p).value)
