"""Scores in words, for the terminal and the report."""

from typing import Any

_NAMES = {
    "crps": "CRPS",
    "pinball": "Pinball loss",
    "rmse": "RMSE",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}


def score_lines(scores: dict[str, Any]) -> dict[str, str]:
    """What `evaluate` returned, as a label and a sentence for each score."""
    lines = {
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
    if scores["outside_support"]:
        examples = ", ".join(
            f"row {one['row']} ({one['value']!r})" for one in scores["outside_support_examples"]
        )
        lines["Outside support"] = (
            f"{scores['outside_support']:,} rows are impossible under this model, such as {examples}; "
            f"without them the NLL is {scores['nll_inside_support']:.4f}"
        )
    return lines
