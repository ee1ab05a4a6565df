"""The Triton kernels' results in Triton's interpreter, and their compilation for real GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import likelynet as ln

triton = pytest.importorskip("triton")


def test_results_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-qn0", Path(__file__).with_name("in_the_interpreter.py")]
    result = subprocess.run(
        command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("name", "width"), [("beta", 2), ("tweedie", 3), ("categorical", 100)])
def test_it_compiles(name, width, capability, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from likelynet.kernels.gpu import kernel as gpu

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = gpu.gpu_kernel(ln.family(name), width, 1, False, False)
    types = [
        "*bf16",
        "*fp32",
        "*fp32",
        "*u1",
        *["*fp32"] * 3,
        "*fp64",
        "*fp64",
        *["i64"] * 3,
        *["constexpr"] * 3,
    ]
    signature = dict(zip(kernel.function.arg_names, types, strict=True))
    sizes = dict(zip(["width", "ROWS", "CELLS"], [width, *kernel.block(width, planar=False)], strict=True))
    source = ASTSource(kernel.function, signature, sizes)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=gpu.OPTIONS)
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
