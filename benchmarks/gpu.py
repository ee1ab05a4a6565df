"""On a GPU: losses beside `torch.distributions`, their peak memory, and a million-row fit beside two CPU cores."""

import functools
import os
import time

import numpy as np
import torch
from losses import chosen_families, measure, simulate

import likelynet as ln


def peak_megabytes(loss, raw):
    raw.grad = None
    torch.cuda.reset_peak_memory_stats()
    loss(raw).backward()
    return torch.cuda.max_memory_allocated() / 1e6


def losses():
    for family, spellings in chosen_families(["beta", "gamma", "student_t", "negative_binomial", "normal"]):
        spellings = spellings[-1:]  # the one that uses torch.distributions
        for rows in (4096, 16_777_216):
            times = measure(family, spellings, rows, compiled=rows > 4096, device="cuda")
            ours, copy = times.pop("likelynet"), times.pop("copy")
            ratios = ", ".join(f"{seconds / ours:.1f}× {name}" for name, seconds in times.items())
            print(
                f"{family.name:18}{rows:11,} rows {ours * 1e6:6.0f} µs, {ours / copy:.1f} copies: {ratios}",
                flush=True,
            )
        raw, target = (values.cuda() for values in simulate(family, rows))
        rivals = [
            functools.partial(ln.nll, family, target=target),
            lambda raw, s=spellings[0], t=target: s(raw, t).mean(),
        ]
        print(
            "    peak memory, inputs included: {:.0f} MB against {:.0f} MB eager".format(
                *(peak_megabytes(loss, raw.requires_grad_()) for loss in rivals)
            )
        )
        del raw, target, rivals


def fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_100_000, 20))
    y = (
        X[:, 0]
        + np.sin(2 * X[:, 1])
        + X[:, 2] * X[:, 3]
        + np.exp(0.3 * X[:, 4] - 0.5) * rng.normal(size=len(X))
    )
    torch.set_num_threads(2)
    for family in ("normal", "auto"):
        for device in ("cuda", "cpu"):
            ln.Regressor(family, "fast", device=device).fit(X[:40_000], y[:40_000])  # compile the kernels
            started = time.perf_counter()
            model = ln.Regressor(family, device=device).fit(X[:1_000_000], y[:1_000_000])
            seconds, nll = time.perf_counter() - started, -ln.nll_scorer(model, X[1_000_000:], y[1_000_000:])
            print(f"million-row fit, {family}, {device}: {seconds:.1f} s, test NLL {nll:.4f}", flush=True)


if __name__ == "__main__":
    os.environ["LIKELYNET_CUDA_GRAPHS"] = "1"
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    losses()
    fit()
