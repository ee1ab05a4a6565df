"""Format version 1, of likelynet 0.1.0, which held a model's attributes and its records' fields in order."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from likelynet.data.schema import ANY_ZONE, Column, Role, Schema, Target, TargetForm
from likelynet.families import Family
from likelynet.families.core.units import Units
from likelynet.linear.design import Design
from likelynet.linear.expressions import expression
from likelynet.linear.fitted import FittedLinear
from likelynet.linear.formula import columns_of
from likelynet.models.container import Builders, Container
from likelynet.tabular.fitted import FittedNetwork
from likelynet.tabular.inputs.categories import Levels
from likelynet.tabular.inputs.encoder import Encoder
from likelynet.tabular.network import Ensemble, Shape

Attributes = dict[str, Any]

_BUILDERS: Builders = {
    "Shape": lambda fields: Shape(*fields),
    "Units": Units._make,
    "Design": lambda fields: Design(*fields),
    "network": lambda fields: Ensemble.restored(*fields),
    "Features": tuple,
    "Levels": tuple,
    "leaderboard": list,
}
_OTHER_ROLES: tuple[Role, ...] = ("weight", "event", "trials", "group")


def migrated(file: Container, families: Sequence[Family]) -> dict[str, Any]:
    """The content that a file of the current version would have."""
    content = file.content(_BUILDERS, families)
    old, options = content["fitted"], content["options"]
    shared = {
        "family": old["family_"],
        "constant": old["constant_"],
        "conformal_scores": old.get("conformal_scores_"),
    }
    fitted = _linear(old, options["exposure"], shared) if content["model"] == "GLM" else _network(old, shared)
    return content | {"fitted": fitted}


def _network(old: Attributes, shared: Attributes) -> FittedNetwork:
    kinds, centre, spread, flagged, ranked, summaries = old["features_"]
    has_names = "feature_names_in_" in old
    names = old["feature_names_in_"].tolist() if has_names else list(map(str, range(len(kinds))))
    known = iter(labels for labels, _ in ranked)
    columns = [
        _column(old, name, kind, next(known) if kind == "category" else [])
        for name, kind in zip(names, kinds, strict=True)
    ]
    schema, levels = _schema(old, columns, has_names), []
    for (labels, indicators), table in zip(ranked, summaries, strict=True):
        # A missing cell was the label None, and had no level of its own unless it repeated.
        missing = labels.index(None) if None in labels else len(labels)
        of_code = [*(level for level, label in enumerate(labels) if label is not None), len(labels), missing]
        levels.append(Levels(np.array(of_code), indicators, table))
    is_date = np.array([column.kind == "date" for column in schema.numeric], bool)
    return FittedNetwork(
        schema=schema,
        encoder=Encoder(is_date, centre, spread, flagged, levels),
        **{name: old[f"{name}_"] for name in ("network", "units", "leaderboard", "history", "held_out")},
        **shared,
    )


def _linear(old: Attributes, exposure: str | None, shared: Attributes) -> FittedLinear:
    read = {name for design in old["designs_"] for name in columns_of(design.terms)}
    columns = [
        _column(old, name, kind, old["levels_"].get(name, []))
        for name, kind in old["kinds_"].items()
        if name in read
    ]
    columns += [] if exposure is None else [_column(old, exposure, None, [])]
    same = ("target_terms", "links", "log_likelihood", "target_sum")
    return FittedLinear(
        schema=_schema(old, columns, has_names=True),
        designs=list(map(_with_new_keys, old["designs_"])),
        **_identified(old),
        total_weight=old["rows_"],
        **{name: old[f"{name}_"] for name in same},
        **shared,
    )


def _identified(old: Attributes) -> Attributes:
    """Version 1 gave coefficients to every weight of a mixture inside a combinator. The first is now the reference."""
    family, terms = old["family_"], old["terms_"]
    labels = list(map(str, old.get("classes_", ())))
    outputs = [own.label(labels) for own in family.predictors]
    held = {label for label, own in zip(outputs, family.predictors, strict=True) if own.part is None}
    change = np.eye(len(terms))
    for j, (reference, term) in enumerate(terms):
        if reference in held:
            moved = family.identified(torch.eye(len(outputs))[outputs.index(reference)]).tolist()
            change[:, j] = [moved[outputs.index(parameter)] * (own == term) for parameter, own in terms]
    kept = [k for k, (parameter, _) in enumerate(terms) if parameter not in held]
    change = change[kept]
    return {
        "terms": [terms[k] for k in kept],
        "coefficients": change @ old["coef_"],
        "covariances": {kind: change @ own @ change.T for kind, own in old["covariances_"].items()},
        "n_parameters": old["n_parameters_"] - len(terms) + len(kept),
    }


def _with_new_keys(design: Design) -> Design:
    """Version 1 kept a transform's state under its call, with an underscore for each odd character of a name."""

    def old_spelling(name: str) -> str:
        return "_" * name[0].isdigit() + re.sub(r"\W", "_", name)

    known = {"".join(key.split()): state for key, state in design.transforms.items()}
    parsed = [expression(text) for term in design.terms for text, kind in term if kind == "python"]
    states = {
        own.written(call): known["".join(own.written(call, old_spelling).split())]
        for own in parsed
        for call in own.calls()
    }
    return dataclasses.replace(design, transforms=states)


def _column(old: Attributes, name: str, kind: str | None, labels: list[str | None]) -> Column:
    if kind == "category":
        return Column(name, kind="label", labels=tuple(label for label in labels if label is not None))
    if kind == "date":
        # The command line converted times to UTC, and Python took each as its own clock showed it.
        return Column(name, kind="date", time_zone="UTC" if "roles_" in old else ANY_ZONE)
    return Column(name, "exposure" if kind is None else "feature", "number")


def _schema(old: Attributes, columns: list[Column], has_names: bool) -> Schema:
    roles, family, classes = old.get("roles_", {}), old["family_"], old.get("classes_")
    names, support = tuple(roles.get("targets", old.get("target_names_", ()))), family.support
    form: TargetForm = "successes" if support.has_trials else "bounds" if support.is_censored else "numbers"
    if classes is None:
        target = Target(form, names, support.widths(family.n_outputs)[0])
    else:
        # Classes were kept in the family's order, and stay so: `predict_proba` keeps its columns.
        form, width = ("flags", len(classes)) if old["multilabel_"] else ("classes", 1)
        target = Target(form, names, width, classes, tuple(range(len(classes))))
    others = [
        Column(roles[role], role, "label" if role in ("event", "group") else "number")
        for role in _OTHER_ROLES
        if roles.get(role)
    ]
    inputs = tuple(dict.fromkeys(column.name for column in columns))
    return Schema((*columns, *others), target, inputs, has_names, has_names)
