"""The Triton kernels' results without a GPU. TRITON_INTERPRET=1 must be set before Triton is imported."""

import math
import warnings

import pytest
import torch
from family_table import errors, loss_and_gradient, over_families, within_documented_limits

import likelynet as ln
from likelynet.kernels import Call
from likelynet.kernels.gpu import guard
from likelynet.kernels.gpu import kernel as gpu
from likelynet.nn.classes import relabelled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, from branches that are not taken


@over_families(lambda family: family.traceable)
def test_results(row):
    inputs = [row.inputs(kind, 20) for kind in ("typical", "sharp", "tails")]
    raw, target = map(torch.cat, zip(*inputs, strict=True))
    losses, gradient, _ = gpu.run(raw, Call(row.family, target, reduction="none"), True)
    want = loss_and_gradient(row.family, raw.double(), target.double())
    assert (
        errors(torch.cat([losses.unsqueeze(-1), gradient], -1), want)[
            within_documented_limits(row.family, raw)
        ].max()
        < 2e-5
    )


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize(("name", "width"), [("gamma", 2), ("categorical", 3000)])
def test_weights_masks_and_reductions(name, width, reduction):
    rows = 300 if name == "gamma" else 5
    raw, target = torch.randn(rows, width).half().requires_grad_(), torch.randint(1, 9, (rows,))
    weight, mask = torch.rand(rows), torch.arange(rows) % 3 > 0
    target[0] = -1
    family, single = ln.family(name), raw.detach().float().requires_grad_()
    loss, gradient, weight_sum = gpu.run(raw.detach(), Call(family, target, weight, mask, reduction), True)
    want = ln.nll(family, single, target, weight, mask, reduction)
    got = gpu.rescale(gradient, torch.tensor(3.0), weight_sum)
    torch.testing.assert_close([loss, got], [want, *torch.autograd.grad(3 * want, single)])
    assert math.isnan(gpu.run(raw.detach(), Call(family, target, reduction=reduction), False)[0])


@pytest.mark.parametrize("classes", [3, 40])
def test_class_weights_and_smoothing_channel_first(classes):
    raw, labels, weights = (
        torch.randn(2, classes, 70, requires_grad=True),
        torch.randint(classes, (2, 70)),
        torch.rand(classes),
    )
    family, rows = ln.family("categorical"), raw.detach().movedim(1, -1)
    loss, gradient, weight_sum = gpu.run(
        rows, relabelled(family, rows, Call(family, labels), weights, 0.1), True
    )
    want = torch.nn.functional.cross_entropy(raw, labels, weights, label_smoothing=0.1)
    got = gpu.rescale(gradient, torch.tensor(1.0), weight_sum).movedim(-1, 1)
    torch.testing.assert_close([loss, got], [want, *torch.autograd.grad(want, raw)])


@pytest.mark.parametrize("fault", [None, "wrong", "raises"])
def test_the_guard_falls_back_with_one_warning(fault, monkeypatch):
    def faulty(*arguments, run=gpu.run, **options):
        if fault == "raises":
            raise RuntimeError("no assembler")
        loss, gradient, weight_sum = run(*arguments, **options)
        return loss, gradient * (1.01 if fault else 1), weight_sum

    monkeypatch.setattr(gpu, "run", faulty)
    monkeypatch.setattr(guard, "_trusted", {})
    monkeypatch.setattr(guard, "_warned", False)
    raw, target = torch.randn(50, 2, requires_grad=True), torch.rand(50) + 0.1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name in ("gamma", "normal", "gamma"):
            loss, gradient, weight_sum = guard.run(raw.detach(), Call(ln.family(name), target), True)
            guard.rescale(gradient, torch.tensor(1.0), weight_sum)
            want = ln.nll(name, raw, target)
            torch.testing.assert_close([loss, gradient], [want, *torch.autograd.grad(want, raw)])
    assert sum("GPU kernel failed" in str(own.message) for own in caught) == bool(fault)
    assert set(guard._trusted.values()) == {not fault}
