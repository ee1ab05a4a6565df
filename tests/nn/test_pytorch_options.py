"""With PyTorch's options, the loss is PyTorch's."""

import math

import pytest
import torch
import torch.nn.functional as F

import likelynet as ln
from likelynet.families import Censored


def assert_same(ours, theirs, raw):
    upstream = torch.rand(theirs.shape, generator=torch.Generator().manual_seed(1))
    got, want = ([loss, *torch.autograd.grad(loss, raw, upstream)] for loss in (ours, theirs))
    torch.testing.assert_close(got, want, atol=2e-5, rtol=2e-5)


def segmentation(classes, *size):
    generator = torch.Generator().manual_seed(classes)
    raw = (2 * torch.randn(3, classes, *size, generator=generator)).requires_grad_()
    labels = torch.randint(classes, (3, *size), generator=generator)
    return raw, labels, torch.rand(classes, generator=generator).index_fill(0, torch.tensor(0), 0)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(2, 9, 11), (21, 21, 21), (21, 5), (21,)], ids=str)
def test_cross_entropy_with_every_option(shape, reduction):
    raw, labels, weights = segmentation(*shape)
    labels[1] = 255
    for weight, smoothing in ((None, 0.0), (weights, 0.0), (weights, 0.1)):
        options = {"ignore_index": 255, "label_smoothing": smoothing, "reduction": reduction}
        ours = ln.Loss("categorical", dim=1, class_weight=weight, **options)(raw, labels.byte())
        assert_same(ours, F.cross_entropy(raw, labels, weight, **options), raw)


@pytest.mark.parametrize("weighted", [False, True])
def test_soft_labels_channel_first(weighted):
    raw, _, weights = segmentation(3, 9, 11)
    soft, weights = raw.detach().flip(0).softmax(1), weights if weighted else None
    ours = ln.nll("categorical", raw, soft, dim=1, class_weight=weights, label_smoothing=0.2)
    assert_same(ours, F.cross_entropy(raw, soft, weights, label_smoothing=0.2), raw)


def test_binary_cross_entropy_flat_or_channel_first():
    raw, labels = segmentation(2, 9, 11)[0][:, :1], segmentation(2, 9, 11)[1].unsqueeze(1).float()
    want = F.binary_cross_entropy_with_logits(raw, labels)
    assert_same(ln.nll("bernoulli", raw.flatten(), labels.flatten()), want, raw)
    want = F.binary_cross_entropy_with_logits(raw, 0.9 * labels + 0.05, pos_weight=torch.tensor(3.0))
    assert_same(ln.nll("bernoulli", raw, labels, dim=1, class_weight=[3.0], label_smoothing=0.1), want, raw)
    assert ln.nll("fixed_normal", torch.zeros(1000), torch.ones(1000)) == pytest.approx(
        0.5 + 0.5 * math.log(2 * math.pi)
    )
    assert ln.family("bernoulli").distribution(torch.zeros(7)).log_prob(torch.ones(7)).shape == (7,)


def test_a_channel_first_head_and_its_loss_equal_the_channel_last_ones():
    generator = torch.Generator().manual_seed(0)
    features, target = (
        torch.randn(2, 5, 9, 11, generator=generator),
        torch.rand(2, 9, 11, generator=generator),
    )
    first, last, mask = ln.Head(5, "beta", dim=1), ln.Head(5, "beta"), target > 0.2
    last.load_state_dict(first.state_dict())
    ours = ln.nll("beta", first(features).contiguous(), target[:, None], mask=mask[:, None], dim=1)
    torch.testing.assert_close(ours, ln.nll("beta", last(features.movedim(1, -1)), target, mask=mask))
    torch.testing.assert_close(
        first.distribution(features).mean, last.distribution(features.movedim(1, -1)).mean
    )
    labels = segmentation(3, 3, 3)[1]
    shares = ln.Head(5, "categorical", 3, dim=1).initialize(labels).bias.softmax(0)
    torch.testing.assert_close(shares, labels.flatten().bincount() / 27)


@pytest.mark.parametrize(
    ("family", "raw", "target", "options", "message"),
    [
        ("bernoulli", (4, 1, 32, 32), torch.ones(4, 1, 32, 32), {}, "Pass dim=1"),
        ("fixed_normal", (4, 1, 32), torch.ones(4, 1, 32), {}, "Pass dim=1"),
        ("categorical", (4, 8, 8, 8), torch.ones(4, 8, 8), {}, "Pass dim=1"),
        ("categorical", (4, 3, 8, 8), torch.ones(4, 8, 8), {}, "pass dim=1"),
        ("beta", (4, 2, 8, 8), torch.ones(4, 8, 8), {}, "pass dim=1"),
        ("categorical", (3, 3), [0, 1, 2], {"weight": torch.ones(3)}, "class_weight=.*dim=-1"),
        ("categorical", (2, 3), [0, 1], {"weight": [1, 2, 3]}, "class_weight="),
        ("categorical", (2, 3), [0, -100], {}, "ignore_index=-100"),
        ("ordinal", (2, 3), [0, 255], {"class_weight": [0, 0, 0]}, "ignore_index=255"),
        ("categorical", (2, 3), [1, 3], {}, "count from 0, so the last is 2"),
        ("categorical", (2, 3), [0, 1], {"class_weight": [1, 2]}, "needs 3"),
        ("categorical", (2, 3), [0, 1], {"class_weight": [1, -2, 1]}, "class weights are negative"),
        ("categorical", (2, 3), [0, 1], {"dim": 2}, "dim=2 is not an axis"),
        ("gamma", (2, 2), [1, 1], {"label_smoothing": 0.1}, "label_smoothing"),
        ("log_student_t", (2, 3), [1, 1], {"variance_weighting": 0.5}, "not finite"),
        (Censored("normal"), (1, 2), [[1, math.nan]], {}, "as inf if it is the upper"),
    ],
)
def test_doubtful_or_bad_input_names_its_remedy(family, raw, target, options, message):
    with pytest.raises(ValueError, match=message):
        ln.nll(family, torch.zeros(raw), target, **options)


def test_variance_weighting_is_beta_nll():
    generator = torch.Generator().manual_seed(0)
    raw, target = (
        torch.randn(50, 2, generator=generator, requires_grad=True),
        torch.randn(50, generator=generator),
    )
    variance = F.softplus(raw[:, 1]).square()
    losses, weight = (
        F.gaussian_nll_loss(raw[:, 0], target, variance, full=True, reduction="none"),
        variance.detach() ** 0.5,
    )
    assert_same(ln.nll("normal", raw, target, variance_weighting=0.5), losses @ weight / weight.sum(), raw)


def test_a_target_with_the_negative_bit():
    target = torch.tensor([1 + 2j]).conj().imag
    assert target.is_neg()
    assert ln.nll("normal", torch.ones(1, 2), target) == ln.nll(
        "normal", torch.ones(1, 2), torch.tensor([-2.0])
    )
