"""The loss under PyTorch's transforms, threads and processes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from family_table import loss_and_gradient, over_families
from in_a_new_process import run

import likelynet as ln


@over_families()
def test_function_transforms(row):
    raw, target = row.inputs("typical", 6)
    want = loss_and_gradient(row.family, raw, target).float()

    def loss(outputs, values):
        return ln.nll(row.family, outputs, values, reduction="sum")

    gradient, losses = torch.func.vmap(torch.func.grad_and_value(loss))(raw, target)
    torch.testing.assert_close([losses, gradient], [want[:, 0], want[:, 1:]], atol=2e-5, rtol=2e-5)
    slope = torch.func.jvp(lambda outputs: loss(outputs, target), (raw,), (torch.ones_like(raw),))[1]
    torch.testing.assert_close(slope, want[:, 1:].sum(), atol=1e-4, rtol=1e-4)


@over_families()
def test_it_compiles_as_one_graph(row):
    torch.compiler.reset()
    raw, target = row.inputs("typical", 6)
    compiled = torch.compile(ln.Loss(row.family, "none"), fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(raw, target), ln.nll(row.family, raw, target, reduction="none"))
    assert compiled(raw, torch.full_like(target, -torch.inf)).isnan().all()


def test_compiled_gradient_by_name_with_weights_mask_and_exposure():
    raw, target = torch.randn(9, 2, requires_grad=True), torch.rand(9) + 0.1

    def loss(outputs):
        return ln.nll("gamma", outputs, target, target, target > 0.3, exposure=target + 1)

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(f(raw), raw) for f in (compiled, loss)))


def test_gradients_reach_the_target_and_the_weights():
    inputs = [
        (torch.rand(shape, dtype=torch.float64) * 0.8 + 0.1).requires_grad_() for shape in ((4, 2), 4, 4)
    ]
    assert torch.autograd.gradcheck(lambda *data: ln.nll("beta", *data), inputs)


def test_autocast():
    head, features, target = ln.Head(4, "beta"), torch.randn(8, 4), torch.full((8,), 0.9999)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        raw = head(features)
        loss = ln.nll("beta", raw, target)
    torch.testing.assert_close(loss, ln.nll("beta", raw.float(), target))
    loss.backward()
    assert head.weight.grad.isfinite().all()


def large_loss(_=None):
    # NumPy fills the inputs: PyTorch's own threaded operations are not safe in every forked worker.
    return ln.nll(
        "gamma",
        *(torch.from_numpy(torch.ones(1).numpy().repeat(n)).view(100_000, -1) for n in (200_000, 100_000)),
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_data_loader_worker():
    want = large_loss()
    loader = torch.utils.data.DataLoader(
        [0, 1], num_workers=1, collate_fn=large_loss, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == [want, want]


def test_two_threads_at_once():
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: large_loss().item(), range(20))) == {large_loss().item()}


FIRST_CALL = """
import random, sys, numpy, torch, likelynet as ln
torch.set_num_threads(3)
def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(), str(numpy.random.get_state())
before = state()
ln.Head(2, "gamma")
torch.set_rng_state(torch.tensor(before[1], dtype=torch.uint8))
loss = ln.nll("normal", torch.zeros(100_000, 2), torch.ones(100_000))
assert state() == before
assert not {"sklearn", "polars", "pandas", "matplotlib"} & set(sys.modules)
print(f"{loss:.4f}", "numba" in sys.modules)
"""


def test_the_cache_is_used_and_may_be_damaged_or_unwritable(tmp_path):
    assert run(FIRST_CALL, LIKELYNET_CACHE_DIR=str(tmp_path)) == "1.5931 True"
    assert run(FIRST_CALL, LIKELYNET_CACHE_DIR=str(tmp_path)) == "1.5931 False"
    (kernel,) = tmp_path.iterdir()
    kernel.write_bytes(kernel.read_bytes()[:-100])
    assert run(FIRST_CALL, LIKELYNET_CACHE_DIR=str(tmp_path)) == "1.5931 True"
    assert run(FIRST_CALL, LIKELYNET_CACHE_DIR=str(kernel / "under a file")) == "1.5931 True"
