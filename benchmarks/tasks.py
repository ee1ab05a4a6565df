"""Benchmark tables, from a folder with a tasks.json that lists each one's file, target, kind and splits."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

# The family that each peer is told, and so the one that "named" runs use.
NAMED = {
    "real": "normal",
    "proportion": "beta",
    "proportion01": "inflated_beta",
    "positive": "lognormal",
    "count": "negative_binomial",
}


@dataclass(frozen=True)
class Task:
    folder: Path
    name: str
    file: str
    target: str
    kind: str
    categorical: tuple
    exposure: str | None
    splits: str | None

    @property
    def is_classification(self):
        return self.kind in ("binary", "multiclass")

    @functools.cached_property
    def table(self):
        return pd.read_csv(self.folder / self.file).astype(dict.fromkeys(self.categorical, "category"))

    @functools.cached_property
    def standard_test_rows(self):
        return json.loads((self.folder / self.splits).read_text()) if self.splits else None

    def split(self, number):
        """X and y to train on, then X and y to test on. Without standard splits, a seeded fifth is the test."""
        rows = len(self.table)
        if self.splits:
            test = np.array(self.standard_test_rows[number])
            train = np.setdiff1d(np.arange(rows), test)
        else:
            train, test = np.split(np.random.default_rng(number).permutation(rows), [4 * rows // 5])
        X, y = self.table.drop(columns=self.target), self.table[self.target].to_numpy()
        return X.iloc[train], y[train], X.iloc[test], y[test]


def read_tasks(folder, only=None):
    for task in json.loads((Path(folder) / "tasks.json").read_text()):
        if task["kind"] != "censored" and (not only or task["name"].startswith(tuple(only))):
            basics = [task[key] for key in ("name", "file", "target", "kind")]
            yield Task(
                Path(folder), *basics, tuple(task["categorical"]), task.get("exposure"), task.get("splits")
            )
