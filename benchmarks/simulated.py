"""On simulated tables: `auto` beside the true family, small tables beside a linear model, the cost of a true
monotone constraint, and noise of odd shapes."""

import argparse
import itertools
import multiprocessing

import numpy as np
import statsmodels.api as sm
import torch
from scipy import stats

import likelynet as ln

# The raw outputs around which each family's first two outputs vary with the features.
CENTRES = {
    "normal": [0, 0.5],
    "student_t": [0, 0.5, 1],
    "laplace": [0, 0.5],
    "gumbel": [0, 0.5],
    "gamma": [1, 1],
    "lognormal": [1, 0],
    "weibull": [1, 0.5],
    "beta": [0, 2],
    "poisson": [1],
    "negative_binomial": [1, 0.5],
    "zero_inflated_gamma": [1, 1, -1],
    "zero_inflated_poisson": [1.5, -1],
}


def against_true_family(name, seed):
    torch.set_num_threads(1)
    X = np.random.default_rng(seed).normal(size=(60_000, 8))
    effects = np.column_stack(
        [0.5 * X[:, 0] + 0.5 * np.sin(2 * X[:, 1]) + 0.2 * X[:, 2] * X[:, 3], 0.3 * X[:, 4], 0 * X[:, 0]]
    )
    raw = torch.tensor(CENTRES[name] + effects[:, : len(CENTRES[name])])
    y = ln.family(name).distribution(raw).sample(generator=torch.Generator().manual_seed(seed)).numpy()
    models = [ln.Regressor(family).fit(X[:10_000], y[:10_000]) for family in ("auto", name)]
    auto, told = (-ln.nll_scorer(model, X[10_000:], y[10_000:]) for model in models)
    truth = ln.nll(name, raw[10_000:], y[10_000:]).item()
    return (
        f"{name:24} auto − told {auto - told:+.4f}   told − truth {told - truth:+.4f}   {models[0].family_}"
    )


def against_linear_model(kind, rows, seed):
    """The linear model is the true one, which is the hardest case for a network."""
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows + 3000, 5))
    score, design = X @ [0.6, -0.4, 0.3, 0.1, 0], sm.add_constant(X)
    if kind == "normal":
        y = 1.5 * score + rng.normal(size=len(X))
        fit = sm.OLS(y[:rows], design[:rows]).fit()
        linear = stats.norm(fit.predict(design), np.sqrt(fit.ssr / rows)).logpdf(y)
    elif kind == "poisson":
        y = rng.poisson(np.exp(0.7 + 0.6 * score))
        linear = stats.poisson(sm.Poisson(y[:rows], design[:rows]).fit(disp=0).predict(design)).logpmf(y)
    else:
        y = (rng.logistic(size=len(X)) < 1.5 * score).astype(int)
        fit = sm.GLM(y[:rows], design[:rows], sm.families.Binomial()).fit()
        linear = stats.bernoulli(fit.predict(design).clip(1e-6, 1 - 1e-6)).logpmf(y)
    model = (ln.Classifier() if kind == "binary" else ln.Regressor()).fit(X[:rows], y[:rows])
    return linear[rows:].mean() - ln.nll_scorer(model, X[rows:], y[rows:])


# Each rises in the first column and falls in the second.
MONOTONE_EFFECTS = {
    "additive": lambda x: 0.5 * x[0] - np.tanh(2 * x[1]) + np.sin(2 * x[2]),
    "product": lambda x: (np.tanh(x[0]) + 1) * (1 - np.tanh(x[1])) / (1 + x[2] ** 2),
    "steps": lambda x: 1.0 * (x[0] > 0.5) * (x[2] > 0) - np.maximum(x[1], 0) + 0.3 * x[3],
}


def cost_of_monotone(kind, effect, seed):
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(45_000, 6))
    signal = MONOTONE_EFFECTS[effect](X.T)
    y = {
        "real": rng.normal(signal, 0.5 * np.exp(-0.3 * X[:, 0])),
        "amount": rng.gamma(3, np.exp(signal / 2)),
        "count": rng.poisson(np.exp(signal / 2)),
        "binary": rng.logistic(size=len(X)) < 2 * signal,
    }[kind]
    model = ln.Classifier if kind == "binary" else ln.Regressor
    free, kept = (
        -ln.nll_scorer(model(monotone=own).fit(X[:5000], y[:5000]), X[5000:], y[5000:])
        for own in (None, {0: 1, 1: -1})
    )
    return f"{kind:8}{effect:10} constrained − free {kept - free:+.4f}"


ODD_NOISES = {
    "uniform": lambda rng, rows: rng.uniform(-2, 2, rows),
    "six peaks": lambda rng, rows: rng.integers(-3, 3, rows) + 0.17 * rng.normal(size=rows),
    "sawtooth": lambda rng, rows: rng.integers(-2, 1, rows) + rng.triangular(0, 1, 1, rows),
}


def for_odd_noise(name, seed):
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(28_000, 4))
    y = 0.3 * X[:, 0] + ODD_NOISES[name](rng, len(X))
    models = [
        ln.Regressor(family).fit(X[:8000], y[:8000]) for family in ("auto", "spline", "Mixture(normal, 4)")
    ]
    scores = [f"{model.family_} {-ln.nll_scorer(model, X[8000:], y[8000:]):.3f}" for model in models]
    return f"{name:10} auto: {', '.join(scores)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["families", "small", "monotone", "shapes"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        if options.part != "small":
            measure, *choices = {
                "families": (against_true_family, CENTRES),
                "monotone": (cost_of_monotone, ["real", "amount", "count", "binary"], MONOTONE_EFFECTS),
                "shapes": (for_odd_noise, ODD_NOISES),
            }[options.part]
            print(*pool.starmap(measure, itertools.product(*choices, [options.seed]), 1), sep="\n")
            return
        means = []
        for kind in ("normal", "poisson", "binary"):
            for rows in (30, 100, 300):
                gaps = pool.starmap(
                    against_linear_model, [(kind, rows, options.seed + k) for k in range(8)], 1
                )
                print(
                    f"{kind:8}{rows:4} rows: ours − linear, mean {np.mean(gaps):+.3f}, median {np.median(gaps):+.3f}"
                )
                means.append(np.mean(gaps))
        print(f"over all: {np.mean(means):+.3f}")


if __name__ == "__main__":
    main()
