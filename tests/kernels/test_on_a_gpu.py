"""The contract, and the estimators, on a real GPU."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from family_table import (
    errors,
    is_scalar,
    kumaraswamy,
    loss_and_gradient,
    over_families,
    within_documented_limits,
)
from tables import mixed_table, numeric_table
from torch.distributions import kl_divergence

import likelynet as ln
from likelynet.kernels import routes

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    # Otherwise a broken kernel would pass, by falling back on tensor operations.
    pytest.mark.filterwarnings("error:A fused GPU kernel failed"),
]


@pytest.fixture(autouse=True, params=["0", "1"], ids=["tensors", "kernels"])
def route(request, monkeypatch):
    monkeypatch.setenv("LIKELYNET_GPU_KERNELS", request.param)
    monkeypatch.setenv("LIKELYNET_CUDA_GRAPHS", request.param)
    routes.triton_works.cache_clear()
    return request.param


once = pytest.mark.parametrize("route", ["1"], ids=["kernels"], indirect=True)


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


@once
@over_families(is_scalar)
def test_distributions_match_the_cpus(row):
    raw, target = row.inputs("typical", 16)
    here, there = (row.family.distribution(raw.to(device)) for device in ("cpu", "cuda"))
    value = here.median if not row.family.support.has_trials else target
    for result in (lambda d: d.mean, lambda d: d.icdf(0.3), lambda d: d.cdf(value), lambda d: d.crps(value)):
        torch.testing.assert_close(result(there), result(here).cuda())
    assert there.sample((2,)).is_cuda


@once
@over_families()
def test_draws_and_summaries_stay_on_the_gpu(row):
    raw, _ = row.inputs("typical", 4)

    def summaries(raw):
        own = row.family.distribution(raw, trials=5 if row.family.support.has_trials else None)
        torch.manual_seed(0)
        draws = own.rsample((3,)) if own.has_rsample else own.sample((3,))
        assert draws.device == raw.device
        assert own.log_prob(draws).isfinite().all()
        found = []
        for ask in (
            own.entropy,
            lambda: own.mode,
            lambda: own.variance,
            lambda: kl_divergence(own[:2], own[2:]),
        ):
            with contextlib.suppress(NotImplementedError):
                found.append(ask())
        assert all(result.device == raw.device for result in found)
        return found

    torch.testing.assert_close(
        summaries(raw.cuda()), summaries(raw), check_device=False, equal_nan=True, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(3, 2, 33, 35), (3, 21, 33, 35), (3, 150, 9, 11), (300, 5000)], ids=str)
def test_cross_entropy_with_every_option(shape, compiled):
    raw = torch.randn(shape, device="cuda", requires_grad=True)
    labels, weight = torch.randint_like(raw[:, 0], shape[1]).long(), torch.rand(shape[1], device="cuda")
    labels[1] = -100
    options = {"ignore_index": -100, "label_smoothing": 0.1, "reduction": "mean"}
    torch.compiler.reset()
    ours = ln.Loss("categorical", dim=1, class_weight=weight, **options)
    losses = [
        (torch.compile(ours, fullgraph=True) if compiled else ours)(raw, labels),
        F.cross_entropy(raw, labels, weight, **options),
    ]
    torch.testing.assert_close(*([loss, torch.autograd.grad(1000 * loss, raw)] for loss in losses))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize(
    "family", ["beta", ln.families.Custom("own", {"a": "exp", "b": "exp"}, kumaraswamy, (0, 1))], ids=str
)
def test_a_compiled_training_step_under_autocast(family, mode):
    head = ln.Head(8, family).cuda()

    def loss(features, target):
        with torch.autocast("cuda", torch.bfloat16):
            return ln.nll(family, head(features), target)

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, mode=mode)
    for _ in range(4):  # the compiler records its CUDA graph after a warm-up
        batch = torch.randn(999, 8, device="cuda"), 0.05 + 0.9 * torch.rand(999, device="cuda")
        got, want = (
            [own.clone() for own in (value, *torch.autograd.grad(value, head.weight))]
            for value in (step(*batch) for step in (compiled, loss))
        )
        torch.testing.assert_close(got, want, atol=0.02, rtol=0.02)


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


@once
@pytest.mark.parametrize("job", ["classes", "monotone", "censored", "amounts", "several targets"])
def test_other_jobs_are_done_as_well_as_on_the_cpu(job):
    X, y = numeric_table(6000)
    model, y = {
        "classes": (ln.Classifier(), np.digitize(y, [-1, 0, 1])),
        "monotone": (ln.Regressor("normal", monotone={0: 1}), y),
        "censored": (
            ln.Regressor(ln.families.Censored("weibull")),
            np.stack([np.exp(y.clip(max=1)), np.where(y > 1, np.inf, np.exp(y))], -1),
        ),
        "amounts": (ln.Regressor(), np.exp(y) * (X[:, 2] < 0.5 + np.sin(1e4 * y))),
        "several targets": (ln.Regressor(), np.stack([y, np.exp(y + X[::-1, 0])], -1)),
    }[job]
    scores = [
        ln.nll_scorer(model.set_params(device=device).fit(X[:3000], y[:3000]), X[3000:], y[3000:])
        for device in ("cpu", "cuda")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.03)
    if job != "several targets":
        assert np.abs(model.explain(X[:20]).values).mean(0).argmax() == 0
