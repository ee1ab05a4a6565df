"""Scores in words, for the terminal and the report."""

from typing import Any

import numpy as np
from scipy import special

_SHOWN_GROUPS = 12
_BY_CHANCE = 0.01  # for all the groups together
_NAMES = {
    "crps": "CRPS",
    "pinball": "Pinball loss",
    "rmse": "RMSE",
    "concordance": "Concordance",
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def totals_in_words(predicted: float, actual: float) -> str:
    return f"predicted {_amount(predicted)} against an actual {_amount(actual)}"


def held_out_lines(held_out: dict[str, Any]) -> dict[str, str]:
    """A model's `held_out_`, as a label and a sentence for each figure."""
    lines = {
        "Held-out NLL": f"{held_out['nll']:.4f}, against {held_out['constant_nll']:.4f} for a constant prediction"
    }
    if not held_out.get("beats_a_constant", True):
        lines["Held-out NLL"] += "\nThe fit learnt nothing from the features: the difference may be chance."
    if "coverage_90" in held_out:
        lines["Coverage"] = f"90% intervals covered {held_out['coverage_90']:.1%} of held-out rows"
    if "actual_total" in held_out:
        lines["Total"] = (
            totals_in_words(held_out["predicted_total"], held_out["actual_total"]) + ", on held-out rows"
        )
    if test := held_out.get("backtest"):
        lines["Backtest"] = (
            f"on the {test['rows']:,} rows with {test['column']!r} from {test['from']} to {test['to']}, forecasts from "
            f"earlier rows covered {test['coverage_90_unwidened']:.0%}.\nSo 90% intervals after {test['to']} are "
            f"wider; those would have covered {test['coverage_90']:.0%}."
        )
    if held_out.get("wild_targets"):
        lines["Left out"] = "\n".join(held_out["wild_targets"])
    return lines


def score_lines(scores: dict[str, Any]) -> dict[str, str]:
    """What `evaluate` returned, as a label and a sentence for each score.

    Examples:
        >>> ln.diagnostics.score_lines(ln.evaluate(model, table))['Rows']
        '2,000'
    """
    lines = {"Verdict": scores["verdict"]} if "verdict" in scores else {}
    lines |= {
        "Family": scores["family"],
        "Rows": f"{scores['rows']:,}",
        "NLL (log-loss)" if "log_loss" in scores else "NLL": f"{scores['nll']:.4f}",
        "Skill": f"{scores['skill']:.4f} below a constant prediction's NLL of {scores['constant_nll']:.4f}",
    }
    lines |= {name: f"{scores[key]:.4g}" for key, name in _NAMES.items() if key in scores}
    if "level" in scores:
        coverage = scores.get("coverage", scores["pit_coverage"])
        lines["Coverage"] = (
            f"{100 * scores['level']:g}% intervals covered {coverage:.1%}, with a mean width of {scores['width']:.4g}"
        )
        if abs(coverage - scores["pit_coverage"]) > 0.02:
            lines["Coverage"] += f" ({scores['pit_coverage']:.1%} by randomised PIT)"
    if "actual_total" in scores:
        lines["Total"] = totals_in_words(scores["predicted_total"], scores["actual_total"])
    if scores["outside_support"]:
        examples = ", ".join(
            f"row {one['row']} ({one['value']!r})" for one in scores["outside_support_examples"]
        )
        lines["Outside support"] = (
            f"this model finds {scores['outside_support']:,} of the rows impossible, such as {examples}; "
            f"without them the NLL is {scores['nll_inside_support']:.4f}"
        )
    if groups := scores.get("groups"):
        is_chance = groups[0]["misfit"] < -special.ndtri(_BY_CHANCE / 2 / len(groups))
        lines["Worst group"] = (
            f"{scores['by']} = {groups[0]['group']}" + ", though chance could explain it" * bool(is_chance)
        )
        rest = [f"and {len(groups) - _SHOWN_GROUPS:,} that fit better"] * (len(groups) > _SHOWN_GROUPS)
        lines["Groups"] = "\n".join([*map(_group_in_words, groups[:_SHOWN_GROUPS]), *rest])
    return lines


def _group_in_words(group: dict[str, Any]) -> str:
    parts = [f"{group['rows']:,} rows"]
    parts += [f"coverage {group['coverage']:.0%}"] if "coverage" in group else []
    parts += (
        [totals_in_words(group["predicted_total"], group["actual_total"])] if "actual_total" in group else []
    )
    return f"{group['group']}: {', '.join(parts)}"


def range_in_words(totals: np.ndarray, level: float) -> str:
    """A sentence on the totals of samples that `write_predictions` returns, with their range at `level`."""
    low, high = np.quantile(totals, [(1 - level) / 2, (1 + level) / 2])
    shown = [_amount(own) for own in (totals.mean(), low, high)]
    return "The total of all rows is about {}; with {:g}% probability, it is from {} to {}.".format(
        shown[0], 100 * level, *shown[1:]
    )
