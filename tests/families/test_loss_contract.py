"""What every family's loss must do."""

import json
import math
import pickle

import oracles
import pytest
import torch
from family_table import ROWS, draw, errors, loss_and_gradient, over_families, within_documented_limits

import likelynet as ln
from likelynet.families import registry
from likelynet.families.core.constant import best_constant
from likelynet.kernels import Call
from likelynet.kernels.tensors import run_on_tensors

KINDS = pytest.mark.parametrize("kind", ["typical", "sharp", "tails"])


def test_every_registered_family_has_an_oracle():
    assert set(ln.families.available()) <= {row.family.name for row in ROWS}


@KINDS
@over_families()
def test_loss_and_gradient_match_mpmath(row, kind):
    summed = row.oracle_reach < 5
    raw, target = row.inputs(kind, 4 if summed else 40, seed=1, reach=row.oracle_reach)
    double = loss_and_gradient(row.family, raw.double(), target.double())
    want = [
        oracles.loss_and_gradient(row.oracle, *pair)
        for pair in zip(raw.tolist(), target.tolist(), strict=True)
    ]
    want = torch.tensor(want, dtype=torch.float64)
    # Where the last digit of a raw output moves the answer by more than the tolerance, no formula can do better.
    signs = (-1) ** torch.arange(raw.shape[-1]).double()
    nudged = [
        loss_and_gradient(row.family, raw * (1 + 2**-50 * s), target.double()) for s in (signs, signs.abs())
    ]
    noise = sum(errors(values, double) for values in nudged).amax(-1, keepdim=True)
    representable = within_documented_limits(row.family, raw)
    assert representable.float().mean() > 0.4
    assert errors(loss_and_gradient(row.family, raw, target), want)[representable].max() < 2e-5
    assert (errors(double, want) - 4 * noise)[representable].max() < (
        1e-6 if isinstance(row.family, ln.families.Censored | ln.families.Truncated) else 1e-10
    )


@KINDS
@over_families()
def test_single_precision_matches_double_on_many_rows(row, kind):
    raw, target = row.inputs(kind, 1000 if row.family.has("needs double") else 20_000)
    double = loss_and_gradient(row.family, raw.double(), target.double())
    assert not double[:, 0].isnan().any()
    assert errors(loss_and_gradient(row.family, raw, target), double).max() < 2e-5


@pytest.mark.parametrize("kind", ["typical", "sharp"])
@over_families()
def test_kernel_equals_autograd_of_the_tensor_route(row, kind):
    raw, target = (values.double() for values in row.inputs(kind, 200))
    leaf = raw.clone().requires_grad_()
    loss = run_on_tensors(leaf, Call(row.family, target, reduction="none"))
    want = torch.cat([loss.detach().unsqueeze(-1), *torch.autograd.grad(loss.sum(), leaf)], -1)
    found = errors(loss_and_gradient(row.family, raw, target), want)
    assert found[within_documented_limits(row.family, raw)].max() < 1e-6


@over_families()
def test_first_and_second_derivatives(row):
    raw, target = (values.double() for values in row.inputs("typical", 3))
    inputs = (raw.requires_grad_(),)
    assert torch.autograd.gradcheck(lambda x: ln.nll(row.family, x, target), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: ln.nll(row.family, x, target), inputs, fast_mode=True)


def check_weights_and_masks(row, reduction):
    raw, target = row.inputs("typical", 40)
    weight, kept = torch.arange(40.0) % 3, torch.arange(40) % 5 > 0
    repeats = (weight * kept).long()
    each = loss_and_gradient(row.family, raw, target).float() * repeats.unsqueeze(-1)
    want = each / repeats.sum() if reduction == "mean" else each
    raw[~kept], target[~kept] = math.nan, -math.inf
    for route in (ln.nll, lambda family, raw, *data: run_on_tensors(raw, Call(family, *data))):
        leaf = raw.clone().requires_grad_()
        loss = route(row.family, leaf, target, weight, kept, reduction)
        (gradient,) = torch.autograd.grad(loss, leaf)
        torch.testing.assert_close([loss, gradient], [want[:, 0].sum(), want[:, 1:]], atol=1e-4, rtol=2e-5)
        assert not gradient[repeats == 0].any()


@over_families()
def test_weights_count_rows_and_masked_rows_may_hold_anything(row):
    check_weights_and_masks(row, "sum")


# A mean compiles two more kernels, which differ only in whether they add up weights.
@over_families(lambda family: family.name in ("gamma", "bernoulli", "categorical", "binomial"))
def test_a_mean_is_over_the_weights(row):
    check_weights_and_masks(row, "mean")
    raw, target = row.inputs("typical", 200)
    loss = ln.nll(row.family, leaf := raw.clone().requires_grad_(), target)
    want = loss_and_gradient(row.family, raw, target).float() / 200
    torch.testing.assert_close([loss, *torch.autograd.grad(loss, leaf)], [want[:, 0].sum(), want[:, 1:]])


@over_families()
def test_a_bad_target_is_an_error_and_a_nan_output_a_nan_loss(row):
    raw, target = row.inputs("typical", 20)
    target = torch.where(target.isnan(), row.inputs("typical", 20)[1].nanmedian(0).values, target)
    broken = target.clone()
    broken[[3, 7]] = -math.inf
    with pytest.raises(ValueError, match=r"2 of 20 targets are outside the support.*position 3"):
        ln.nll(row.family, raw, broken, reduction="none")
    assert torch.func.vmap(lambda x, t: ln.nll(row.family, x, t))(raw, broken).isnan().sum() == 2
    raw[4] = math.nan
    assert ln.nll(row.family, raw, target, reduction="none").isnan().nonzero().tolist() == [[4]]


@over_families()
def test_to_raw_inverts_the_activation(row):
    parameters = row.family.parameters(row.inputs("typical", 20)[0].double())
    torch.testing.assert_close(row.family.parameters(row.family.to_raw(**parameters)), parameters)


@over_families()
def test_parameters_are_recovered_from_simulated_data(row):
    rows = 4000 if row.family.has("needs double") else 30_000
    truth = row.typical.expand(rows, -1)
    target = draw(row.family, truth, torch.Generator().manual_seed(2))
    fitted = best_constant(row.family, target)
    # Twice the gain in log-likelihood is chi-squared, whatever the order of a mixture's components.
    gain = rows * (ln.nll(row.family, truth, target) - ln.nll(row.family, fitted.expand(rows, -1), target))
    assert -1e-3 < gain < 8 + len(fitted)
    for name, want in row.family.parameters(row.typical).items():
        got = row.family.parameters(fitted)[name]
        if name not in ("score", "thresholds"):  # only their difference is determined
            torch.testing.assert_close(got.flatten().sort()[0], want.flatten().sort()[0], rtol=0.2, atol=0.06)


@over_families()
def test_a_change_of_units_changes_only_the_jacobian(row):
    raw, target = (values.double() for values in row.inputs("typical", 200))
    units = row.family.natural_units(target.squeeze(-1), torch.full((200,), 1 / 200, dtype=torch.float64))
    standard = row.family.standardised(units)
    gaps = [
        ln.nll(row.family, row.family.in_units(outputs, units), target, reduction="none")
        - ln.nll(standard, outputs, units.standardise(target), reduction="none")
        for outputs in (raw, row.typical.expand(200, -1))
    ]
    torch.testing.assert_close(*gaps, atol=1e-5, rtol=1e-5)


@over_families(lambda family: family.takes_exposure)
def test_exposure_multiplies_the_mean(row):
    raw = row.inputs("typical", 5)[0].double()
    plain, exposed = (row.family.distribution(raw, exposure) for exposure in (None, 3.0))
    torch.testing.assert_close(exposed.mean.reshape(5, -1)[:, 0], 3 * plain.mean.reshape(5, -1)[:, 0])
    target = exposed.sample()
    if row.family.support.is_censored:
        target = torch.stack([target, target], -1)
    torch.testing.assert_close(
        ln.nll(row.family, raw, target, exposure=3.0), -exposed.log_prob(target).mean()
    )


@over_families()
def test_pickling_and_description_round_trip(row):
    raw, target = row.inputs("typical", 5)
    described = registry.rebuild(json.loads(json.dumps(registry.describe(row.family))), {})
    assert pickle.loads(pickle.dumps(row.family)) == described == row.family
    distribution = row.family.distribution(raw)
    assert torch.equal(
        pickle.loads(pickle.dumps(distribution)).log_prob(target), distribution.log_prob(target)
    )
