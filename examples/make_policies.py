"""Write `policies.csv` and `new_policies.csv`: simulated insurance policies, with claims and lapses."""

from pathlib import Path

import numpy as np
import polars as pl

rng, rows = np.random.default_rng(0), 2500
age, value = rng.integers(18, 80, rows), (rng.lognormal(9.5, 0.5, rows) / 100).round() * 100
region, late_payments = rng.choice(["north", "south", "city"], rows), rng.poisson(0.4, rows)
has_claim = rng.random(rows) < 0.15 + 0.3 * (age < 26) + 0.15 * (region == "city")
lapse_odds = np.exp(-3.4 + 1.2 * late_payments - 0.03 * (age - 45))
columns = {
    "age": age,
    "value": value.astype(int),
    "region": region,
    "late_payments": late_payments,
    "claim": (has_claim * rng.gamma(2, value / 16)).round(2),
    "lapsed": np.where(rng.random(rows) < lapse_odds / (1 + lapse_odds), "yes", "no"),
}
table = pl.DataFrame(columns).with_row_index("policy", 1001)
table[:2000].write_csv(Path(__file__).with_name("policies.csv"))
table[2000:].write_csv(Path(__file__).with_name("new_policies.csv"))
