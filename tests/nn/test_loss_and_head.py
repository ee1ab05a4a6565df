import math

import pytest
import torch
import torch.nn.functional as F
from family_table import over_families

import likelynet as ln


def beta_data(*rows):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(*rows, 2, generator=generator), torch.rand(rows, generator=generator) * 0.9 + 0.05


def plain_beta(raw, target):
    mean, precision = raw[..., 0].sigmoid(), raw[..., 1].exp()
    return -torch.distributions.Beta(mean * precision, (1 - mean) * precision).log_prob(target)


def gradient(loss, raw):
    return torch.autograd.grad(loss, raw)[0]


@pytest.mark.parametrize("rows", [(), (1,), (37,), (3, 5, 7), (40_001,)])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_any_leading_shape_and_reduction(rows, reduction):
    raw, target = beta_data(*rows)
    losses = plain_beta(raw.double(), target.double()).float()
    want = losses if reduction == "none" else getattr(losses, reduction)()
    torch.testing.assert_close(ln.Loss("beta", reduction)(raw, target), want, atol=2e-5, rtol=2e-5)


def test_strided_inputs():
    raw, target = beta_data(30, 20)
    strided = raw.permute(2, 1, 0).contiguous().permute(2, 1, 0)[::2].requires_grad_()
    got, want = ln.nll("beta", strided, target[::2]), plain_beta(strided, target[::2]).mean()
    torch.testing.assert_close([got, gradient(got, strided)], [want, gradient(want, strided)])


@pytest.mark.parametrize("rows", [0, 4])
def test_no_rows_or_every_row_masked_gives_zero(rows):
    raw = torch.zeros(rows, 2, requires_grad=True)
    loss = ln.nll("gamma", raw, torch.full((rows,), math.nan), mask=torch.zeros(rows, dtype=torch.bool))
    assert loss == 0
    assert not gradient(loss, raw).any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_outputs_do_not_narrow_the_target(dtype):
    logit = torch.tensor([[12.0]], dtype=dtype, requires_grad=True)
    loss = ln.nll("bernoulli", logit, torch.zeros(1))
    assert (loss.dtype, loss.item(), gradient(loss, logit).item()) == (
        torch.float32,
        pytest.approx(12, abs=1e-4),
        1,
    )
    raw, target = torch.ones(1, 2, dtype=dtype), torch.tensor([0.9999])
    torch.testing.assert_close(ln.nll("beta", raw, target), plain_beta(raw.float(), target)[0])


def test_a_double_target_is_not_rounded_for_single_outputs():
    target = torch.tensor([1 - 1e-12] * 32, dtype=torch.float64)
    want = plain_beta(torch.ones(2, dtype=torch.float64), target[0]).float()
    torch.testing.assert_close(ln.nll("beta", torch.ones(32, 2), target), want)


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_one_output_never_broadcasts_against_the_rows(shape):
    assert ln.nll("fixed_normal", torch.zeros(6, 1), torch.ones(shape), reduction="none").shape == (6,)
    assert ln.family("normal").distribution(torch.zeros(6, 2)).log_prob(torch.ones(shape)).shape == (6,)


@pytest.mark.parametrize(
    ("unit", "dtype"),
    [(2.0**-140, torch.float32), (2.0**120, torch.float32), (1e-80, torch.float64), (1e80, torch.float64)],
)
def test_a_weighted_mean_ignores_the_unit_of_the_weights(unit, dtype):
    generator = torch.Generator().manual_seed(0)
    raw = torch.randn(20_000, 2, generator=generator, requires_grad=True)
    target = 0.1 + 0.8 * torch.rand(20_000, generator=generator)
    weight = torch.randint(4, (20_000,), generator=generator).to(dtype)
    got, want = ln.nll("beta", raw, target, weight * unit), plain_beta(raw, target) @ weight.float()
    torch.testing.assert_close(got * weight.sum().item(), want, rtol=1e-4, atol=0)
    torch.testing.assert_close(
        gradient(got, raw) * weight.sum().item(), gradient(want, raw), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(("family", "width", "lowest"), [("poisson", 1, 2**25), ("bernoulli", 40, 0)])
def test_integer_targets_keep_every_digit(family, width, lowest):
    generator = torch.Generator().manual_seed(0)
    raw = 1e-4 * torch.randn(200, width, generator=generator) + torch.tensor(lowest + 1.0).log()
    target = lowest + torch.randint(2, (200, width), generator=generator)
    got, want = (ln.nll(family, raw.requires_grad_(), t, reduction="sum") for t in (target, target.double()))
    assert got == want
    assert torch.equal(gradient(got, raw), gradient(want, raw))


def test_a_weighted_mean_is_the_same_on_any_number_of_threads():
    generator = torch.Generator().manual_seed(0)
    raw = torch.randn(50_000, 2, generator=generator, requires_grad=True)
    target, weight = 0.1 + 0.8 * torch.rand(2, 50_000, generator=generator)
    results = []
    for threads in (3, torch.get_num_threads()):
        torch.set_num_threads(threads)
        loss = ln.nll("beta", raw, target, weight, weight < 0.7)
        results.append((loss, gradient(loss, raw)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_gradient_of_millions_of_cells():
    raw = torch.randn(4200, 1001, generator=torch.Generator().manual_seed(0), requires_grad=True)
    target = torch.arange(4200) % 1001
    for _ in range(2):
        ln.nll("categorical", raw, target, reduction="sum").backward()
    want = gradient(torch.nn.functional.cross_entropy(raw, target, reduction="sum"), raw)
    torch.testing.assert_close(raw.grad, 2 * want)


def test_weighting_after_the_loss_and_a_reused_input():
    source, target = beta_data(3)
    source.requires_grad_()
    raw, weight = source.tanh(), torch.tensor([0, 2, 0.5])
    got = ln.nll("beta", raw, target, reduction="none") @ weight
    want = gradient(plain_beta(source.tanh(), target) @ weight, source)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(got, source, retain_graph=True)[0], want)
    assert torch.equal(raw, source.tanh())


@pytest.mark.parametrize("classes", [2, 3, 16, 17, 100, 5000])
def test_cross_entropy_with_indices_and_soft_rows(classes):
    generator = torch.Generator().manual_seed(0)
    raw = (3 * torch.randn(50, classes, generator=generator)).requires_grad_()
    soft = torch.randn(50, classes, generator=generator).softmax(-1)
    for target in (soft, soft.argmax(-1), F.one_hot(soft.argmax(-1), classes).float()):
        got, want = ln.nll("categorical", raw, target), F.cross_entropy(raw, target)
        torch.testing.assert_close([got, gradient(got, raw)], [want, gradient(want, raw)])


@pytest.mark.parametrize("width", [1, 3, 40])
def test_labels_and_targets_sum_within_a_row(width):
    generator = torch.Generator().manual_seed(0)
    raw, target = torch.randn(50, width, generator=generator), torch.rand(50, width, generator=generator)
    want = F.binary_cross_entropy_with_logits(raw, target, reduction="none").sum(-1)
    torch.testing.assert_close(ln.nll("bernoulli", raw, target, reduction="none"), want)
    want = -torch.distributions.Normal(raw, 0.3).log_prob(target).sum(-1)
    torch.testing.assert_close(
        ln.nll(ln.family("fixed_normal", scale=0.3), raw, target, reduction="none"), want
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": torch.tensor([1.0, math.nan, 3])}, "1 of 3 targets are NaN"),
        ({"target": torch.tensor([1.0, 0, 0])}, "2 of 3 targets are outside.*'zero_inflated_gamma'"),
        ({"target": torch.tensor([1.0, -2, 3])}, "such as -2 at position 1.*'normal'"),
        ({"target": torch.ones(4)}, r"shape \(4,\).*takes \(3,\)"),
        ({"raw": torch.zeros(3, 3)}, r"raw has shape \(3, 3\).*2 outputs"),
        ({"weight": torch.tensor([1.0, -1, 1])}, "1 of 3 weights are negative.*-1"),
        ({"weight": torch.ones(2)}, "weight has shape"),
        ({"exposure": torch.zeros(3)}, "3 of 3 exposures"),
        ({"family": "normal", "exposure": 2.0}, "normal takes no exposure"),
        ({"family": "gama"}, "Did you mean 'gamma'"),
        ({"reduction": "avg"}, "not 'avg'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ln.nll(**{"family": "gamma", "raw": torch.zeros(3, 2), "target": torch.ones(3), **arguments})


@over_families()
def test_an_initialised_head_is_at_a_stationary_point(row):
    target = row.inputs("typical", 400)[1]
    head = ln.Head(5, row.family, dtype=torch.float64).initialize(target)
    loss = ln.Loss(row.family)(head(torch.ones(400, 5, dtype=torch.float64)), target)
    assert gradient(loss, head.bias).abs().max() < 5e-3


def test_initialize_handles_large_units_and_a_constant_target():
    head = ln.Head(2, "student_t", dtype=torch.float64).initialize(1e9 + 1e6 * torch.linspace(-1, 1, 99))
    assert head.bias[0].item() == pytest.approx(1e9, rel=1e-5)
    for name in ("normal", "gamma", "beta"):
        assert ln.Head(2, name).initialize(torch.full((5,), 0.5)).bias.isfinite().all()


def test_a_head_needs_its_number_of_classes():
    with pytest.raises(ValueError, match="n_outputs=K"):
        ln.Head(4, "categorical")
