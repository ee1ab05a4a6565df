"""Inside `torch.compile` and `torch.export`."""

import pytest
import torch
import torch.nn.functional as F
from family_table import kumaraswamy
from torch.distributions import kl_divergence

import likelynet as ln
from likelynet.families import Custom, Truncated

COMMON = [
    "normal",
    "beta",
    "gamma",
    "student_t",
    "negative_binomial",
    "poisson",
    "bernoulli",
    "categorical",
    "lognormal",
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def data(rows=9):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(rows, 2, generator=generator, requires_grad=True), 0.1 + 0.8 * torch.rand(
        rows, generator=generator
    )


def value_and_gradient(function, raw, *others):
    value = function(raw, *others)
    return value, torch.autograd.grad(value, raw)


@pytest.mark.parametrize(
    "family", ["beta", Custom("own", {"a": "exp", "b": "exp"}, kumaraswamy, (0, 1))], ids=str
)
def test_the_graph_holds_the_kernel(family):
    graphs, (raw, target) = [], data()

    def loss(raw):
        return ln.nll(family, 2 * raw, target)

    def recording(graph, _):
        graphs.append(graph.code)
        return graph

    got = value_and_gradient(torch.compile(loss, fullgraph=True, backend=recording), raw)
    torch.testing.assert_close(got, value_and_gradient(loss, raw))
    assert "likelynet.loss" in graphs[0]


def test_one_compiled_function_follows_changes_of_size_and_options():
    compiled = torch.compile(ln.nll, fullgraph=True, backend="aot_eager")
    for rows, family in ((9, Truncated("normal", low=0)), (20, Truncated("normal", low=-1)), (33, "gamma")):
        got, want = (
            value_and_gradient(lambda *own, f=f, family=family: f(family, *own), *data(rows))
            for f in (compiled, ln.nll)
        )
        torch.testing.assert_close(got, want)


def test_channel_first_cross_entropy_with_changing_smoothing():
    raw, labels, weight = (
        torch.randn(2, 3, 9, 11, requires_grad=True),
        torch.randint(4, (2, 9, 11)),
        torch.rand(3),
    )

    @torch.compile(fullgraph=True, backend="aot_eager")
    def ours(raw, smoothing):
        return ln.nll(
            "categorical", raw, labels, dim=1, class_weight=weight, ignore_index=3, label_smoothing=smoothing
        )

    def theirs(raw, smoothing):
        return F.cross_entropy(raw, labels, weight, ignore_index=3, label_smoothing=smoothing)

    for smoothing in (0.1, 0.2):
        torch.testing.assert_close(*(value_and_gradient(f, raw, smoothing) for f in (ours, theirs)))


def test_transforms_inside_a_compiled_function():
    raw, target = data()

    def transformed(raw):
        def loss(outputs):
            return ln.nll("beta", outputs, target)

        return torch.func.jvp(loss, (raw,), (torch.ones_like(raw),))[1], torch.func.grad(loss)(raw)

    slope, gradient = torch.compile(transformed, backend="aot_eager")(raw.detach())
    (want,) = torch.autograd.grad(ln.nll("beta", raw, target), raw)
    torch.testing.assert_close([slope, gradient], [want.sum(), want])


def test_second_derivatives_through_the_operator():
    raw, target = (own.detach().double() for own in data(3))
    compiled = torch.compile(lambda raw: ln.nll("beta", raw, target), fullgraph=True, backend="eager")
    assert torch.autograd.gradgradcheck(compiled, raw.requires_grad_())


class Policy(torch.nn.Module):
    def __init__(self, family):
        super().__init__()
        self.family = family

    def forward(self, raw):
        distribution = self.family.distribution(raw)
        draws = distribution.sample((2,))
        return draws, distribution.log_prob(draws), distribution.mean


@pytest.mark.parametrize("name", COMMON)
def test_draws_densities_and_means_compile_and_export(name):
    family = ln.family(name)
    policy, raw = Policy(family), torch.randn(5, family.n_outputs, generator=torch.Generator().manual_seed(0))
    exported = torch.export.export(policy, (raw,), strict=name == "beta")
    assert "likelynet" not in exported.graph_module.code
    for module in (torch.compile(policy, fullgraph=True, backend="aot_eager"), exported.module()):
        results = []
        for function in (module, policy):
            torch.manual_seed(0)
            results.append(function(raw))
        (draws, log_density, mean), (_, _, want) = results
        torch.testing.assert_close([log_density, mean], [family.distribution(raw).log_prob(draws), want])
        torch.manual_seed(0)
        assert torch.equal(module(raw)[0], draws)
        assert not torch.equal(module(raw)[0], draws) or name in ("bernoulli", "categorical")


@pytest.mark.parametrize("name", ["normal", "beta"])
def test_a_variational_objective_compiles(name):
    family, (raw, _) = ln.family(name), data()

    def objective(raw):
        own = family.distribution(raw)
        return (own.rsample() + own.entropy() + kl_divergence(own, family.distribution(0 * raw))).sum()

    results = []
    for function in (torch.compile(objective, fullgraph=True, backend="aot_eager"), objective):
        torch.manual_seed(0)
        results.append(value_and_gradient(function, raw))
    torch.testing.assert_close(*results)
