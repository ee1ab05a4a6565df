"""Channel-first cross-entropy, small distributions and Custom families, beside the fastest plain PyTorch.

python benchmarks/in_pytorch.py [--parts segmentation distributions custom] [--threads 2]
"""

import argparse
import functools
import math

import torch
import torch.distributions as D
import torch.nn.functional as F
from timing import race
from torch_losses import shapes

import likelynet as ln


def race_backward(raw, losses):
    def step(loss):
        raw.grad = None
        loss(raw).backward()

    want = losses["likelynet"](raw)
    for name, loss in losses.items():
        if not torch.isclose(loss(raw), want, rtol=1e-3):
            raise AssertionError(f"{name} gives {loss(raw)}, not {want}")
    return race({name: functools.partial(step, loss) for name, loss in losses.items()})


def segmentation():
    for classes in (2, 21, 150):
        raw = torch.randn(4, classes, 128, 128, requires_grad=True)
        labels, weight = torch.randint(classes, (4, 128, 128)), torch.rand(classes) + 0.5
        ignored = labels.masked_fill(torch.rand(labels.shape) < 0.1, 255)
        for how, target, weights, options in (
            ("plain", labels, None, {}),
            ("every option", ignored, weight, {"ignore_index": 255, "label_smoothing": 0.1}),
        ):
            torch.compiler.reset()
            theirs = functools.partial(F.cross_entropy, target=target, weight=weights, **options)
            ours = functools.partial(
                ln.nll, "categorical", target=target, dim=1, class_weight=weights, **options
            )
            losses = {"likelynet": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}
            yield f"{classes} classes, {how}", race_backward(raw, losses)


TWINS = {
    "normal": lambda loc, scale: D.Normal(loc, F.softplus(scale)),
    "beta": lambda *raw: D.Beta(*shapes(*raw)),
    "student_t": lambda loc, scale, df: D.StudentT(2 + F.softplus(df), loc, F.softplus(scale)),
    "negative_binomial": lambda mean, size: D.NegativeBinomial(size.exp(), logits=mean - size),
}


def distributions():
    """From raw outputs to the answer, with PyTorch's validation off."""
    for name, twin in TWINS.items():
        for rows in (1, 4096):
            family = ln.family(name)
            raw = 1 + 0.5 * torch.randn(rows, family.n_outputs)
            value = family.distribution(raw).sample()
            builders = {
                "likelynet": family.distribution,
                "eager": lambda raw, twin=twin: twin(*raw.unbind(-1)),
            }
            asked = {
                "sample": lambda d: d.sample(),
                "log_prob": lambda d, x=value: d.log_prob(x),
                "mean": lambda d: d.mean,
            }
            for method, ask in asked.items():
                calls = {
                    who: lambda build=build, ask=ask, raw=raw: ask(build(raw))
                    for who, build in builders.items()
                }
                yield f"{name} {method}, {rows:,} rows", race(calls, seconds=0.3, rounds=15)


def skew_normal(target, loc, scale, skew):
    z = (target - loc) / scale
    return 0.5 * math.log(2 / math.pi) - scale.log() - 0.5 * z**2 + torch.special.log_ndtr(skew * z)


def kumaraswamy(target, a, b):
    return (a * b).log() + (a - 1) * target.log() + (b - 1) * torch.log1p(-(target**a))


def custom(rows=65_536):
    for log_density, activations, support, target in (
        (
            skew_normal,
            {"loc": "identity", "scale": "softplus", "skew": "identity"},
            (-math.inf, math.inf),
            torch.randn(rows),
        ),
        (kumaraswamy, {"a": "exp", "b": "exp"}, (0, 1), 0.01 + 0.98 * torch.rand(rows)),
    ):
        family = ln.families.Custom(log_density.__name__, activations, log_density, support)

        def theirs(raw, family=family, target=target):
            return -family.log_density(target, **family.parameters(raw)).mean()

        torch.compiler.reset()
        ours = functools.partial(ln.nll, family, target=target)
        losses = {"likelynet": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}
        yield (
            family.name,
            race_backward((0.5 + 0.7 * torch.randn(rows, len(activations))).requires_grad_(), losses),
        )


PARTS = {part.__name__: part for part in (segmentation, distributions, custom)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    for part in options.parts:
        for label, times in PARTS[part]():
            ours = times.pop("likelynet")
            rivals = ", ".join(f"{seconds / ours:.2f}× {name}" for name, seconds in times.items())
            print(f"{label:40} {ours * 1e6:8.0f} µs  {rivals}", flush=True)
