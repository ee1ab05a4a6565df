"""On simulated tables: `auto` beside the model told the true family, and small tables beside a linear model."""

import argparse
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["families", "small"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        if options.part == "families":
            print(*pool.starmap(against_true_family, [(name, options.seed) for name in CENTRES], 1), sep="\n")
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
