"""Forward plus backward through `ln.nll`, beside the fastest way to write the same loss in PyTorch.

python benchmarks/losses.py --rows 256 65536 --threads 1 2 --only beta gamma
"""

import argparse
import functools
import math
import os
import subprocess
import sys
import tempfile

import torch
from timing import race
from torch_losses import BUILT_IN, SPELLINGS

import likelynet as ln

FIRST_CALL = """
import time, torch, likelynet as ln
family = ln.family({name!r}, n_outputs={width})
raw = torch.zeros(256, {width}, requires_grad=True)
raw.sum().backward()
target = family.distribution(raw).sample().float()
target = torch.stack([target, torch.ones(256)], -1) if family.support.has_trials else target
started = time.perf_counter()
ln.nll(family, raw, target).backward()
print(time.perf_counter() - started)
"""


def simulate(family, rows):
    """Raw outputs as a partly trained network gives them, and targets drawn near their distribution."""
    generator = torch.Generator().manual_seed(rows)
    distinct = min(rows, 65_536)
    raw = 0.5 + 0.7 * torch.randn(distinct, family.n_outputs, generator=generator)
    truth = raw + 0.3 * torch.randn(raw.shape, generator=generator)
    if family.has("moving bounds"):
        raw[:, -1], truth[:, -1] = 0.2 * raw[:, -1], 0.2 * truth[:, -1]  # shapes as data have them
    trials = torch.randint(1, 30, (distinct,), generator=generator) if family.support.has_trials else None
    target = family.distribution(truth, trials=trials).sample(generator=generator)
    if trials is not None:
        target = torch.stack([target, trials.float()], -1)
    if family.support.is_censored:
        seen = torch.rand(distinct, generator=generator) < 0.6
        target = torch.stack([target, torch.where(seen, target, math.inf)], -1)
    if target.is_floating_point() and getattr(family.support, "upper", None) == 1 and not family.cellwise:
        target = torch.where((target == 0) | (target == 1), target, target.clamp(1e-6, 1 - 1e-6))
    if family.has("moving bounds"):
        target = torch.where(
            family.distribution(raw).log_prob(target).isfinite(), target, family.distribution(raw).median
        )
    again = torch.arange(rows) % distinct
    return raw[again], target[again].long() if family.name == "ordinal" else target[again]


def contestants(family, spellings, raw, target, weight, mask, compiled, inside_compile):
    def reduced(spelling, raw, weight=weight, mask=mask):
        if weight is None:
            return spelling(raw, target).mean()
        kept = weight * mask
        return (spelling(raw, target) * kept).sum() / kept.sum()

    losses = {"likelynet": lambda raw: ln.nll(family, raw, target, weight, mask)}
    losses |= {f"eager {k + 1}": functools.partial(reduced, spelling) for k, spelling in enumerate(spellings)}
    if compiled and spellings:
        torch.compiler.reset()
        losses["compiled"] = torch.compile(losses["eager 1"], dynamic=False)
        if weight is None:
            # The compiler leaves a short loop over strided columns unvectorised. Weights of 1 tip the balance.
            ones = torch.ones(len(raw), device=raw.device)
            padded = functools.partial(reduced, spellings[0], weight=ones, mask=ones > 0)
            losses["compiled with unit weights"] = torch.compile(padded, dynamic=False)
    if inside_compile:
        losses["likelynet"] = torch.compile(losses["likelynet"], dynamic=False, fullgraph=True)
    want = losses["likelynet"](raw)
    for name, loss in losses.items():
        if not torch.isclose(loss(raw), want, rtol=2e-3):
            raise AssertionError(f"{family.name}: {name} gives {loss(raw)}, not {want}")
    if family.name in BUILT_IN and weight is None:
        losses["built-in"] = lambda raw: BUILT_IN[family.name](raw, target)
    return losses


def measure(
    family,
    spellings,
    rows,
    *,
    weighted=False,
    gradient=True,
    compiled=True,
    inside_compile=False,
    device="cpu",
):
    """Seconds per call for each contestant, and for a plain copy of the raw outputs."""
    raw, target = (values.to(device) for values in simulate(family, rows))
    weight, mask = (
        (torch.rand(rows, device=device), torch.rand(rows, device=device) < 0.9) if weighted else (None, None)
    )
    raw.requires_grad_(gradient)

    def step(loss):
        raw.grad = None
        value = loss(raw)
        if gradient:
            value.backward()
        if raw.is_cuda:
            torch.cuda.synchronize()

    losses = contestants(family, spellings, raw, target, weight, mask, compiled, inside_compile)
    steps = {name: functools.partial(step, loss) for name, loss in losses.items()}
    return race({**steps, "copy": lambda: (raw.detach().clone(), raw.is_cuda and torch.cuda.synchronize())})


def first_call_seconds(family):
    """On an empty kernel cache, then on a full one."""
    command = [sys.executable, "-c", FIRST_CALL.format(name=family.name, width=family.n_outputs)]
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "LIKELYNET_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def chosen_families(only):
    for name, *spellings in SPELLINGS:
        family = ln.family(name)
        if not only or family.name in only or family.name.partition("(")[0] in only:
            yield family, spellings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 65_536, 1_048_576])
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+", help="names of families or combinators")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--weighted", action="store_true", help="with weights and a mask")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out, which is quicker")
    parser.add_argument(
        "--inside-compile", action="store_true", help="call our loss inside torch.compile too"
    )
    parser.add_argument("--first-call", action="store_true", help="time each family's first call instead")
    options = parser.parse_args()
    for family, spellings in chosen_families(options.only):
        label = f"{family.name}{f' ({family.n_outputs})' if family.n_outputs > 1 and family.cellwise else ''}"
        if options.first_call:
            if family.name in ln.families.available():
                print(
                    "{:32} cold {:.2f} s, warm {:.2f} s".format(label, *first_call_seconds(family)),
                    flush=True,
                )
            continue
        for threads in options.threads:
            torch.set_num_threads(threads)
            for rows in options.rows:
                how = {
                    "weighted": options.weighted,
                    "compiled": not options.no_compile,
                    "inside_compile": options.inside_compile,
                    "device": options.device,
                }
                times = measure(family, spellings, rows, **how)
                ours, copy = times.pop("likelynet"), times.pop("copy")
                rivals = ", ".join(
                    f"{seconds / ours:.2f}× {name}"
                    for name, seconds in sorted(times.items(), key=lambda item: item[1])
                )
                print(
                    f"{label:32} {threads} thr {rows:9,} rows {ours * 1e6:9.0f} µs {ours / copy:5.1f} copies  {rivals}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
