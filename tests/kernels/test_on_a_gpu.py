"""The contract, and the estimators, on a real GPU."""

import numpy as np
import pytest
import torch
from family_table import errors, is_scalar, loss_and_gradient, over_families, within_documented_limits
from tables import mixed_table

import likelynet as ln
from likelynet.kernels import routes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True, params=["0", "1"], ids=["tensors", "kernels"])
def route(request, monkeypatch):
    monkeypatch.setenv("LIKELYNET_GPU_KERNELS", request.param)
    monkeypatch.setenv("LIKELYNET_CUDA_GRAPHS", request.param)
    routes.triton_works.cache_clear()
    return request.param


@over_families()
def test_loss_and_gradient_match_the_cpus_double_precision(row):
    inputs = [
        row.inputs(kind, 1024 if row.family.has("needs double") else 16_384)
        for kind in ("typical", "sharp", "tails")
    ]
    raw, target = map(torch.cat, zip(*inputs, strict=True))
    want = loss_and_gradient(row.family, raw.double(), target.double())
    assert (
        errors(loss_and_gradient(row.family, raw.cuda(), target.cuda()).cpu(), want)[
            within_documented_limits(row.family, raw)
        ].max()
        < 2e-5
    )
    target[3] = -torch.inf
    losses = loss_and_gradient(row.family, raw.cuda(), target.cuda())[:64, 0]
    assert losses.isnan().nonzero().tolist() == [[3]]


@over_families(is_scalar)
def test_distributions_match_the_cpus(row):
    raw, target = row.inputs("typical", 16)
    here, there = (row.family.distribution(raw.to(device)) for device in ("cpu", "cuda"))
    value = here.median if not row.family.support.has_trials else target
    for result in (lambda d: d.mean, lambda d: d.icdf(0.3), lambda d: d.cdf(value), lambda d: d.crps(value)):
        torch.testing.assert_close(result(there), result(here).cuda())
    assert there.sample((2,)).is_cuda


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "width"), [("gamma", 2), ("categorical", 5000)])
def test_weights_and_masks_in_a_cuda_graph(name, width, dtype):
    raw = torch.randn(999, width, device="cuda").to(dtype).requires_grad_()
    data = [
        torch.randint(1, 9, (999,), device="cuda"),
        torch.rand(999, device="cuda"),
        torch.rand(999, device="cuda") < 0.8,
    ]

    def step(raw, *data):
        loss = ln.nll(name, raw, *data)
        return loss.detach(), torch.autograd.grad(64 * loss, raw)[0]

    graph = torch.cuda.CUDAGraph()
    step(raw.detach().requires_grad_(), *data)
    with torch.cuda.graph(graph):  # a capture fails if anything waits for the device
        captured = step(raw, *data)
    raw.detach().normal_()
    graph.replay()
    want = step(raw.detach().cpu().requires_grad_(), *(part.cpu() for part in data))
    torch.testing.assert_close(captured, want, check_device=False)


def test_second_derivatives():
    raw, target = torch.randn(5, 2, dtype=torch.float64, device="cuda"), torch.rand(5, device="cuda")
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda x: ln.nll("beta", x, target), raw.requires_grad_())


@pytest.mark.skipif(torch.cuda.is_available() and torch.cuda.mem_get_info()[0] < 24e9, reason="needs 24 GB")
def test_offsets_past_two_billion(route):
    if route == "0":
        pytest.skip("as float64 tensors, this would need hundreds of gigabytes")
    raw = torch.zeros(2**30 + 16, 2, dtype=torch.bfloat16, device="cuda")
    raw[-1, 0] = 3
    losses = ln.nll(
        "normal", raw, torch.zeros(len(raw), dtype=torch.bfloat16, device="cuda"), reduction="none"
    )
    torch.testing.assert_close(
        losses[-2:].cpu(), ln.nll("normal", raw[-2:].cpu(), torch.zeros(2), reduction="none")
    )


def test_a_model_from_the_gpu_is_as_good_and_opens_on_the_cpu(tmp_path):
    X, score, rng = mixed_table(6000)
    X["years"] = rng.uniform(1, 3, 6000)
    y = rng.poisson(X["years"] * np.exp(score))
    cpu, gpu = (
        ln.Regressor(exposure="years", device=device).fit(X[:3000], y[:3000]) for device in ("cpu", "cuda")
    )
    assert gpu.family_.name == "poisson"
    assert ln.nll_scorer(gpu, X[3000:], y[3000:]) == pytest.approx(
        ln.nll_scorer(cpu, X[3000:], y[3000:]), abs=0.01
    )
    assert gpu.fitted_.network.gates.is_cuda
    gpu.save(tmp_path / "model")
    np.testing.assert_allclose(ln.load(tmp_path / "model").predict(X), gpu.predict(X), rtol=1e-5)
