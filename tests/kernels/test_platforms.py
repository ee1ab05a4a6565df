"""The CPU kernels on other processors and systems, and in processes that are set up oddly."""

import os
import re

import llvmlite.binding as llvm
import pytest
from in_a_new_process import run

import likelynet as ln
from likelynet.kernels.cache import cached
from likelynet.kernels.cpu.compiler import library_for
from likelynet.kernels.cpu.linking import OUTSIDE_SYMBOLS
from likelynet.kernels.cpu.plan import Plan
from likelynet.kernels.formula import trace_both

TARGETS = [
    ("win32", "x86_64-pc-windows-msvc", "x86-64"),
    ("win32", "x86_64-pc-windows-msvc", "haswell"),
    ("darwin", "x86_64-apple-darwin", "haswell"),
    ("darwin", "arm64-apple-darwin", "apple-m1"),
    ("linux", "aarch64-unknown-linux-gnu", "generic"),
]


def outside_symbols(ir_text, triple, processor):
    """The symbols that an object file for this target uses without defining."""
    ir_text = re.sub(r'^target .*$|"target-(cpu|features)"="[^"]*"', "", ir_text, flags=re.MULTILINE)
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=processor, opt=1)
    assembly = machine.emit_assembly(llvm.parse_assembly(ir_text))
    defined = set(re.findall(r'^"?([\w.$@]+)"?:', assembly, re.MULTILINE))
    used = re.findall(r'^\s+(?:callq?|jmp|bl?)\s+\*?"?([A-Za-z_][\w.$@]*)', assembly, re.MULTILINE)
    used += re.findall(r"movabsq\s+\$([A-Za-z_][\w.$@]*)", assembly)
    return {name.removeprefix("_") if "apple" in triple else name for name in set(used) - defined}


@pytest.mark.parametrize(
    ("name", "width", "planar"),
    [("negative_binomial", 2, False), ("von_mises", 2, False), ("categorical", 40, True)],
)
def test_kernels_for_other_systems_call_only_what_the_loader_supplies(name, width, planar):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    programs = trace_both(ln.family(name), width, 1, False, narrowed=False)
    ir_text = library_for(Plan(*programs, False, False, False, "summed", planar, 8))[1].get_llvm_str()
    found = set()
    for platform, triple, processor in TARGETS:
        symbols = outside_symbols(ir_text, triple, processor)
        assert symbols <= {own for names in OUTSIDE_SYMBOLS[platform].values() for own in names}, triple
        found |= symbols
    assert "__chkstk" in found  # which shows that the search can find one


POISSON = """
import sys, torch, likelynet as ln
print(f"{ln.nll('poisson', torch.zeros(100, 1), torch.full((100,), 2.0)):.4f}", "numba" in sys.modules)
"""


def test_a_kernel_for_a_generic_processor_is_cached_apart_and_loads_again(tmp_path):
    generic = {"LIKELYNET_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    assert [run(POISSON, **generic) for _ in range(2)] == ["1.6931 True", "1.6931 False"]
    assert run(POISSON, LIKELYNET_CACHE_DIR=str(tmp_path)) == "1.6931 True"


def test_without_numbas_compiler_the_loss_runs_on_tensors():
    assert run(POISSON, NUMBA_DISABLE_JIT="1") == "1.6931 False"


@pytest.mark.skipif(os.name == "nt", reason="needs Unix permissions")
def test_a_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("LIKELYNET_CACHE_DIR", str(tmp_path))
    assert [cached("key", lambda own=own: own) for own in (b"first", b"second")] == [b"first", b"first"]
    tmp_path.chmod(0o777)
    assert cached("key", lambda: b"third") == b"third"


FORK = """
import os, signal, torch, likelynet as ln
torch.set_num_threads(2)
raw, target = torch.ones(400_000, 2).exp(), torch.ones(400_000)
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int(not ln.nll("gamma", raw, target).item() > 0))
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_pytorchs_threads_have_run():
    assert run(FORK, OMP_NUM_THREADS="2") == "0"


def test_a_device_without_double_precision_is_refused_at_once():
    with pytest.raises(ValueError, match="mps"):
        ln.Regressor(device="mps").fit([[0], [1], [2], [3]], [0.5, 1, 2, 4])
