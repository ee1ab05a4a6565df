"""Textbook losses in mpmath. Each takes raw outputs and a target, and shares no code with the library."""

import itertools

import mpmath as mp
from mpmath import exp, log, loggamma, pi

mp.mp.dps = 110  # enough for central differences of losses near 1e38


def softplus(x):
    return mp.log1p(exp(x))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def log_sum_exp(values):
    return max(values) + log(mp.fsum(exp(value - max(values)) for value in values))


def location_scale(standard):
    return lambda raw, t: standard((t - raw[0]) / softplus(raw[1]), *raw[2:]) + log(softplus(raw[1]))


def _student(z, raw_df):
    df = 2 + softplus(raw_df)
    return (df + 1) / 2 * mp.log1p(z * z / df) + loggamma(df / 2) - loggamma((df + 1) / 2) + log(df * pi) / 2


def _sinh_arcsinh(z, skew, raw_lightness):
    w = softplus(raw_lightness) * mp.asinh(z) - skew
    return mp.sinh(w) ** 2 / 2 - log(softplus(raw_lightness) * mp.cosh(w) / mp.sqrt(2 * pi * (1 + z * z)))


def _spline(z, *logits):
    gap = mp.mpf(4) / (len(logits) - 2)
    bumps = [*((k * gap - 2, mp.mpf(0.55) * gap) for k in range(len(logits) - 1)), (0, 3)]
    terms = [logit - ((z - c) / h) ** 2 / 2 - log(h) for logit, (c, h) in zip(logits, bumps, strict=True)]
    return log_sum_exp(logits) - log_sum_exp(terms) + log(2 * pi) / 2


spline = location_scale(_spline)
normal = location_scale(lambda z: z * z / 2 + log(2 * pi) / 2)
laplace = location_scale(lambda z: abs(z) + log(2))
logistic = location_scale(lambda z: abs(z) + 2 * softplus(-abs(z)))
gumbel = location_scale(lambda z: z + exp(-z))
student_t = location_scale(_student)
sinh_arcsinh = location_scale(_sinh_arcsinh)


def _reduced(z, shape):
    return mp.log1p(shape * z) / shape if shape * z > -1 else mp.sign(z) * mp.inf


def _extreme_value(z, shape):
    reduced = _reduced(z, shape)
    return (1 + shape) * reduced + exp(min(-reduced, 300)) if mp.isfinite(reduced) else mp.inf


extreme_value = location_scale(_extreme_value)


def pareto(raw, t):
    reduced = _reduced(t / exp(raw[0]), raw[1])
    return (1 + raw[1]) * reduced + raw[0] if mp.isfinite(reduced) else mp.inf


def of_log(base):
    return lambda raw, t: base(raw, log(t)) + log(t)


def of_asinh(base):
    return lambda raw, t: base(raw, mp.asinh(t)) + mp.log1p(t * t) / 2


def rescaled(base, origin, scale):
    return lambda raw, t: base(raw, (t - origin) / scale) + log(abs(scale))


def graded(base, values):
    return lambda raw, t: base(raw, values.index(t))


def of_logit(base):
    return lambda raw, t: base(raw, log(t / (1 - t))) + log(t * (1 - t))


def bounded(base, low, high):
    return lambda raw, t: base(raw, (t - low) / (high - low)) + (log(high - low) if low < t < high else 0)


def fixed_normal(raw, *targets):
    return sum((y - t) ** 2 / 2 + log(2 * pi) / 2 for y, t in zip(raw, targets, strict=True))


def bernoulli(raw, *labels):
    return sum(-t * log(sigmoid(x)) - (1 - t) * log(sigmoid(-x)) for x, t in zip(raw, labels, strict=True))


def categorical(raw, index):
    return log_sum_exp(raw) - raw[int(index)]


def ordinal(raw, index):
    cuts = [-mp.inf, *itertools.accumulate([raw[1], *map(softplus, raw[2:])]), mp.inf]
    low, high = cuts[int(index)] - raw[0], cuts[int(index) + 1] - raw[0]
    return -log(sigmoid(high) - sigmoid(low) if low < 0 else sigmoid(-low) - sigmoid(-high))


def _beta(a, b, t):
    return log_beta(a, b) - (a - 1) * log(t) - (b - 1) * log(1 - t)


def _shapes(raw):
    return sigmoid(raw[0]) * exp(raw[1]), sigmoid(-raw[0]) * exp(raw[1])


def beta(raw, t):
    return _beta(*_shapes(raw), t)


def beta_shapes(raw, t):
    return _beta(*map(softplus, raw), t)


def gamma(raw, t):
    k, r = exp(raw[1]), exp(raw[1] - raw[0])
    return loggamma(k) - k * log(r) - (k - 1) * log(t) + r * t


def weibull(raw, t):
    w = exp(raw[1]) * (log(t) - raw[0])
    return exp(w) - w - raw[1] + log(t)


def inverse_gaussian(raw, t):
    mean, shape = map(exp, raw)
    return shape * (t - mean) ** 2 / (2 * mean**2 * t) - log(shape / (2 * pi * t**3)) / 2


def poisson(raw, t):
    return exp(raw[0]) - t * raw[0] + loggamma(t + 1)


def negative_binomial(raw, t):
    mean, size = map(exp, raw)
    return -log_choose(t + size - 1, t) + size * mp.log1p(mean / size) + t * mp.log1p(size / mean)


def binomial(raw, successes, trials):
    return (
        successes * softplus(-raw[0])
        + (trials - successes) * softplus(raw[0])
        - log_choose(trials, successes)
    )


def beta_binomial(raw, successes, trials):
    a, b = _shapes(raw)
    return log_beta(a, b) - log_beta(successes + a, trials - successes + b) - log_choose(trials, successes)


def _bell(centre, first):
    """The whole numbers that matter in a sum whose terms are no wider than Poisson's around `centre`."""
    reach = int(14 * mp.sqrt(centre)) + 40
    return range(max(first, int(centre) - reach), int(centre) + reach)


def com_poisson(raw, t):
    mean, regularity = exp(raw[0]), 1 + softplus(raw[1])
    factorials = {k: regularity * loggamma(k + 1) for k in _bell(mean, 0)}
    log_rate = regularity * log(mean + 0.5) if mean > 0.5 else raw[0]
    for _ in range(200):
        normaliser = log_sum_exp([k * log_rate - value for k, value in factorials.items()])
        masses = {k: exp(k * log_rate - value - normaliser) for k, value in factorials.items()}
        first = mp.fsum(k * p for k, p in masses.items())
        step = (mean - first) / mp.fsum((k - first) ** 2 * p for k, p in masses.items())
        if abs(step) < 1e-70:
            return regularity * loggamma(t + 1) - t * log_rate + normaliser
        log_rate += max(-2, min(2, step))
    raise ArithmeticError("no convergence")


def tweedie(raw, t):
    mean, dispersion, power = exp(raw[0]), exp(raw[1]), 1 + sigmoid(raw[2])
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    if t == 0:
        return rate
    shape, scale = (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)
    counts = _bell(t ** (2 - power) / (dispersion * (2 - power)), 1)
    return -log_sum_exp(
        [-poisson([log(rate)], n) - gamma([log(n * shape * scale), log(n * shape)], t) for n in counts]
    )


def von_mises(raw, t):
    kappa = mp.sinh(mp.hypot(*raw))
    return log(2 * pi * mp.besseli(0, kappa)) - kappa * mp.cos(t - mp.atan2(raw[1], raw[0]))


def dirichlet(raw, *shares):
    alphas = [exp(x) for x in raw]
    return sum(loggamma(a) - (a - 1) * log(t) for a, t in zip(alphas, shares, strict=True)) - loggamma(
        sum(alphas)
    )


def multivariate_normal(raw, *target):
    d = len(target)
    factor, entries = mp.eye(d), iter(raw[2 * d :])
    for row in range(d):
        for column in range(row + 1):
            factor[row, column] = softplus(raw[d + row]) * (1 if column == row else next(entries))
    covariance, residual = factor * factor.T, mp.matrix(target) - mp.matrix(raw[:d])
    return ((residual.T * mp.lu_solve(covariance, residual))[0] + log(mp.det(2 * pi * covariance))) / 2


def inflated(base, points, *, discrete=False):
    def loss(raw, t):
        own, logits = raw[: -len(points)], raw[-len(points) :]
        terms = [logit for logit, point in zip(logits, points, strict=True) if t == point]
        if discrete or not terms:
            terms.append(-base(own, t))
        return log_sum_exp([0, *logits]) - log_sum_exp(terms)

    return loss


def mixture(base, count):
    def loss(raw, t):
        width, logits = len(raw) // count - 1, raw[-count:]
        terms = [logits[k] - base(raw[k * width : (k + 1) * width], t) for k in range(count)]
        return log_sum_exp(logits) - log_sum_exp(terms)

    return loss


def blend(*parts):
    """`parts` are triples of a loss, its number of raw outputs and the lower end of its support."""

    def loss(raw, t):
        starts = itertools.accumulate((width for _, width, _ in parts), initial=0)
        logits = raw[-len(parts) :]
        pieces = zip(parts, starts, logits, strict=False)
        terms = [logit - part(raw[at : at + width], t) for (part, width, end), at, logit in pieces if t > end]
        return log_sum_exp(logits) - log_sum_exp(terms)

    return loss


def joint(*parts):
    """`parts` are pairs of a loss and its number of raw outputs."""

    def loss(raw, *targets):
        starts = itertools.accumulate((width for _, width in parts), initial=0)
        pieces = zip(parts, starts, targets, strict=False)
        return sum(part(raw[at : at + width], t) for (part, width), at, t in pieces if not mp.isnan(t))

    return loss


def _symmetric(lower):
    def tails(raw, x):
        z = (x - raw[0]) / softplus(raw[1])
        return lower(z), lower(-z)

    return tails


def _exponential_tails(log_hazard):
    hazard = exp(min(log_hazard, 300))
    return -mp.expm1(-hazard), exp(-hazard)


def _gamma_tails(raw, x):
    shape, point = exp(raw[1]), x * exp(raw[1] - raw[0])
    if point < shape + 1:
        lower = exp(shape * log(point) - point - loggamma(shape + 1)) * mp.hyp1f1(
            1, shape + 1, point, maxterms=10**6
        )
        return lower, 1 - lower
    upper = mp.gammainc(shape, point, regularized=True)
    return 1 - upper, upper


def _beta_tails(a, b, x, rest):
    """The series for whichever tail lies away from the mean."""
    if x * (a + b + 2) > a + 1:
        return _beta_tails(b, a, rest, x)[::-1]
    lower = (
        exp(a * log(x) + b * log(rest) - log_beta(a, b)) / a * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    )
    return lower, 1 - lower


def _student_tails(raw, x):
    z, df = (x - raw[0]) / softplus(raw[1]), 2 + softplus(raw[2])
    far = _beta_tails(df / 2, mp.mpf(0.5), df / (df + z * z), z * z / (df + z * z))[0] / 2
    return (far, 1 - far) if z < 0 else (1 - far, far)


def _extreme_value_tails(raw, x):
    reduced = _reduced((x - raw[0]) / softplus(raw[1]), raw[2])
    return _exponential_tails(-reduced)[::-1]


def _pareto_tails(raw, x):
    reduced = _reduced(x / exp(raw[0]), raw[1])
    return -mp.expm1(-reduced), exp(-reduced)


TAILS = {
    "student_t": _student_tails,
    "beta": lambda raw, x: _beta_tails(
        sigmoid(raw[0]) * exp(raw[1]), sigmoid(-raw[0]) * exp(raw[1]), x, 1 - x
    ),
    "generalised_extreme_value": _extreme_value_tails,
    "generalised_pareto": _pareto_tails,
    "normal": _symmetric(mp.ncdf),
    "logistic": _symmetric(sigmoid),
    "laplace": _symmetric(lambda z: exp(z) / 2 if z < 0 else 1 - exp(-z) / 2),
    "gumbel": lambda raw, x: _exponential_tails((raw[0] - x) / softplus(raw[1]))[::-1],
    "lognormal": lambda raw, x: TAILS["normal"](raw, log(x)),
    "weibull": lambda raw, x: _exponential_tails(exp(raw[1]) * (log(x) - raw[0])),
    "gamma": _gamma_tails,
}


def _log_between(name, raw, low, high):
    start = 0 if name in ("lognormal", "weibull", "gamma", "beta", "generalised_pareto") else -mp.inf
    below, above = TAILS[name](raw, low) if low > start else (0, 1)
    within, beyond = TAILS[name](raw, high) if high < (1 if name == "beta" else mp.inf) else (1, 0)
    return log(within - below if within < above else above - beyond)


def censored(name, base):
    return lambda raw, low, high: base(raw, low) if low == high else -_log_between(name, raw, low, high)


def truncated(name, base, low, high):
    return lambda raw, t: base(raw, t) + _log_between(name, raw, mp.mpf(low), mp.mpf(high))


def loss_and_gradient(oracle, raw, target):
    raw, target, step = [mp.mpf(x) for x in raw], [mp.mpf(t) for t in target], mp.mpf(10) ** -35

    def moved(k, by):
        return oracle([x + by * (j == k) for j, x in enumerate(raw)], *target)

    gradient = [(moved(k, step) - moved(k, -step)) / (2 * step) for k in range(len(raw))]
    return [float(value) for value in (oracle(raw, *target), *gradient)]
