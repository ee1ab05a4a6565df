"""Draw the README's picture from the BudgetFood table of the R package Ecdat: make_picture.py BudgetFood.csv"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import likelynet as ln

table = pd.read_csv(sys.argv[1]).query("wfood > 0").sample(frac=1, random_state=0)
X, y = (
    table[["totexp", "age", "size", "town", "sex"]].rename(columns={"totexp": "total spending"}),
    table["wfood"],
)
model = ln.Regressor().fit(X[5000:], y[5000:])
predictions, figure = model.predict_distribution(X[:5000]), Figure((12, 3.3), layout="constrained")
axes = figure.subplots(1, 3)
ln.plots.intervals(predictions, y[:5000], axes[0], name="share spent on food")
ln.plots.effect(
    ln.diagnostics.feature_effect(model, X, "total spending"), axes[1], name="share spent on food"
)
ln.plots.pit_histogram(predictions, y[:5000], axes[2])
figure.savefig(Path(__file__).with_name("food_share.png"), dpi=110)
print(model.family_)
