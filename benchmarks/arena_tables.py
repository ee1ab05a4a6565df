"""Tables with a fixed test set, from a folder of Parquet files and a tasks.json, and their measures of error."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

LEVELS, PINBALL_ROWS = np.arange(1, 20) / 20, 3000


@dataclass(frozen=True)
class Table:
    path: Path
    target: str
    kind: str
    exposure: str | None
    recorded: dict  # each rival's test error, by TabArena
    pinball: dict  # each rival's pinball loss

    @property
    def name(self):
        return self.path.stem

    @property
    def has_classes(self):
        return self.kind in ("binary", "multiclass")

    def split(self):
        """X and y to train on, then X and y to test on."""
        frame = pd.read_parquet(self.path)
        is_test, y = frame.pop("is_test").to_numpy(), frame.pop(self.target).to_numpy()
        return frame[~is_test], y[~is_test], frame[is_test], y[is_test]

    def error(self, predicted, classes=None):
        """1 − AUC for two classes, log loss for more, Poisson deviance with an exposure, and otherwise RMSE."""
        y = self.split()[3]
        if self.kind == "binary":
            return 1 - metrics.roc_auc_score(y == classes[1], predicted[:, 1])
        if self.kind == "multiclass":
            return -np.log(predicted[y[:, None] == np.asarray(classes)]).mean()
        if self.exposure:
            return metrics.mean_poisson_deviance(y, predicted)
        return metrics.root_mean_squared_error(y, predicted)


def pinball_loss(quantiles, y):
    """`quantiles` has a column for each of the LEVELS, and a row for each of the first test rows."""
    misses = y[: len(quantiles), None] - quantiles
    return np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean()


def read_tables(folder, only=None):
    for task in json.loads((Path(folder) / "tasks.json").read_text()):
        if not only or task["name"].startswith(tuple(only)):
            path, known = (
                Path(folder) / f"{task['name']}.parquet",
                (task.get(k, {}) for k in ("recorded", "pinball")),
            )
            yield Table(path, task["target"], task["kind"], task.get("exposure"), *known)
