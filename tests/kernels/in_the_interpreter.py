"""The Triton kernels' results without a GPU. TRITON_INTERPRET=1 must be set before Triton is imported."""

import math

import pytest
import torch
from family_table import errors, loss_and_gradient, over_families, within_documented_limits

import likelynet as ln
from likelynet.kernels.gpu import kernel as gpu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, from branches that are not taken


@over_families(lambda family: family.fused)
def test_results(row):
    inputs = [row.inputs(kind, 20) for kind in ("typical", "sharp", "tails")]
    raw, target = map(torch.cat, zip(*inputs, strict=True))
    losses, gradient, _ = gpu.run(row.family, raw, target, None, None, "none", True)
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
    loss, gradient, weight_sum = gpu.run(family, raw.detach(), target, weight, mask, reduction, True)
    want = ln.nll(family, single, target, weight, mask, reduction)
    got = gpu.rescale(gradient, torch.tensor(3.0), weight_sum)
    torch.testing.assert_close([loss, got], [want, *torch.autograd.grad(3 * want, single)])
    assert math.isnan(gpu.run(family, raw.detach(), target, None, None, reduction, False)[0])
