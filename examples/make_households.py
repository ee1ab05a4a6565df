"""Write households.csv, a simulated table: the share of a household's spending that goes on food."""

from pathlib import Path

import numpy as np
import polars as pl

ROWS = 2000
rng = np.random.default_rng(1)
people = 1 + rng.poisson(1.5, ROWS)
age = rng.integers(20, 85, ROWS)
area = rng.choice(["city", "town", "country"], ROWS, p=[0.45, 0.35, 0.2])
income = np.round(np.exp(rng.normal(9.9, 0.55, ROWS)) * np.sqrt(people), -2)

# Engel's law: the share falls as income per person rises. Small and poor households vary the most.
wealth = np.log(income / people / 14_000)
logit = -1 - 0.75 * wealth + 0.25 * (area == "country") + 0.3 * (age > 65)
mean, precision = 1 / (1 + np.exp(-logit)), 12 * np.sqrt(people) * np.exp(0.5 * wealth)
share = rng.beta(mean * precision, (1 - mean) * precision).round(4)

table = pl.DataFrame(
    {"income": income.astype(int), "people": people, "age": age, "area": area, "food_share": share}
)
table.with_columns(age=pl.when(pl.Series(rng.random(ROWS) > 0.03)).then(pl.col("age"))).write_csv(
    Path(__file__).with_name("households.csv")
)
