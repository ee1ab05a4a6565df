"""The evaluate command."""

import json
import math
from pathlib import Path
from typing import Any

from likelynet.cli.files import ReadOptions, match_labels
from likelynet.cli.predicting import read_for, stored_roles
from likelynet.cli.roles import Roles, note_empty_targets
from likelynet.cli.terminal import print_lines
from likelynet.diagnostics.scores import Tally
from likelynet.diagnostics.wording import score_lines
from likelynet.tabular import load
from likelynet.tabular.inputs.table import label_of


def run_evaluate(
    model_file: Path, data: str, options: ReadOptions, given: Roles, level: float, as_json: bool
) -> None:
    model = load(model_file)
    stored = stored_roles(model)
    roles = Roles(
        given.targets or stored.targets,
        given.weight or stored.weight,
        given.event or stored.event,
        given.trials or stored.trials,
    )
    roles.check()
    has_labels = model.predicts_classes and not model.multilabel_
    kinds = roles.kinds
    kinds.update((name, "category" if has_labels else "number") for name in roles.targets)
    tally, empty = Tally(model, level), 0
    for whole, _, row_numbers in read_for(model, data, options, kinds):
        present = roles.has_target(whole)
        table, positions = whole.filter(present), row_numbers.filter(present).to_numpy()
        empty += whole.height - table.height
        is_computed = any(
            method != "lookup" for term in getattr(model, "target_terms_", ()) for _, method in term
        )
        y, weight = model.target_in(table) if is_computed else roles.target(table), roles.weights(table)
        if has_labels:
            y = match_labels(y, [str(label_of(label)) for label in model.classes_.tolist()])
        if table.height and (weight is None or weight.any()):
            tally.add(table, y, weight, positions)
    note_empty_targets(empty, tally.rows, roles.targets)
    scores = tally.scores()
    if as_json:
        print(json.dumps(_as_json(scores), indent=2))
    else:
        print_lines(score_lines(scores))


def _as_json(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
