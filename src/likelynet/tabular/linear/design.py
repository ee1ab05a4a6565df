"""From an R-style formula and a table to design matrices, in a form that a model file can hold."""

import functools
import warnings
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from likelynet.tabular.inputs.table import Kind, Table
from likelynet.tabular.linear.allowed import CONTEXT, columns_in

INTERCEPT = "Intercept"
MOST_COEFFICIENTS = 5000

Terms = list[list[tuple[str, str]]]
"""Each term's factors, as an expression and how it is evaluated: "literal", "lookup" or "python"."""


@functools.lru_cache(maxsize=64)
def parse(formula: str, columns: tuple[str, ...] = (".",)) -> tuple[Terms, list[Terms]]:
    """The terms of the target, and those of each part between bars. A dot stands for all other columns."""
    try:
        parsed: Any = formulaic.Formula(
            formula, _context={"__formulaic_variables_available__": list(columns)}
        )
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula {formula!r} cannot be read: {str(error).splitlines()[0]}") from None
    if not hasattr(parsed, "lhs") or isinstance(parsed.lhs, tuple):
        raise ValueError(f"the formula {formula!r} needs one target and a ~, as in 'y ~ a + b | c'")
    parts = [parsed.lhs, *(parsed.rhs if isinstance(parsed.rhs, tuple) else [parsed.rhs])]
    target, *rest = [
        [[(f.expr, f.eval_method.value) for f in term.factors] for term in part] for part in parts
    ]
    return target, rest


def columns_of(terms: Terms) -> list[str]:
    found = []
    for expression, method in (factor for term in terms for factor in term):
        if method not in ("lookup", "python") and (expression, method) != ("1", "literal"):
            raise ValueError(
                f"the formula's term {expression!r} is neither a column nor a function of columns"
            )
        found += (
            [expression]
            if method == "lookup"
            else sorted(columns_in(expression))
            if method == "python"
            else []
        )
    return list(dict.fromkeys(found))


def read_columns(table: Table, kinds: dict[str, Kind], levels: dict[str, list[str]]) -> dict[str, Any]:
    """Columns as numbers or as categoricals. `levels` gains those of categories that it lacks."""
    positions = {name: table.position(name, "the formula") for name in kinds}
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    columns: dict[str, Any] = dict(
        zip(numeric, table.numbers([positions[name] for name in numeric]).T, strict=True)
    )
    for name, kind in kinds.items():
        position = positions[name]
        if kind == "category":
            labels, codes = table.categories(position)
            known = levels.setdefault(
                name, table.level_order(position, [label for label in labels if label is not None])
            )
            if unseen := [label for label in labels if label is not None and label not in set(known)]:
                raise ValueError(
                    f"column {name!r} has the category {unseen[0]!r}, which has no coefficient; "
                    f"it knows {known[:12]}"
                )
            index = {label: code for code, label in enumerate(known)}
            columns[name] = pd.Categorical.from_codes(
                np.array(
                    [index.get(label or "", -1) if label is not None else -1 for label in labels], dtype=int
                )[codes],
                known,
            )
        elif kind == "date":
            columns[name] = table.days(position)
        if (missing := pd.isna(columns[name])).any():
            raise ValueError(
                f"column {name!r} has {missing.sum():,} missing values, such as at position {missing.argmax()}; "
                "fill them in or drop those rows, or use Regressor, which takes them"
            )
    return columns


@dataclass
class Design:
    """One part of a formula, with what its transforms and categories learnt from the training rows."""

    terms: Terms
    names: list[str] = field(default_factory=list)
    transforms: dict[str, Any] = field(default_factory=dict)
    categories: dict[str, list[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.terms) > MOST_COEFFICIENTS:
            raise ValueError(
                f"the formula has {len(self.terms):,} terms, and the limit is {MOST_COEFFICIENTS:,}"
            )
        self.terms = [list(term) for term in self.terms]
        columns_of(self.terms)

    def matrix(self, columns: dict[str, Any], rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The design matrix and the offset. The first call fixes the columns."""
        if all(len(term) == 1 and self._is_plain(*term[0], columns) for term in self.terms):
            # The usual formula of numeric columns needs none of formulaic's milliseconds.
            names = [INTERCEPT if method == "literal" else name for ((name, method),) in self.terms]
            values = np.empty((rows, len(names)), order="F")
            for k, ((name, method),) in enumerate(self.terms):
                values[:, k] = 1 if method == "literal" else columns[name]
        else:
            names, values = self._evaluated(pd.DataFrame(columns, index=range(rows), copy=False))
        if (bad := ~np.isfinite(values)).any():
            row, k = np.argwhere(bad)[0]
            raise ValueError(
                f"the term {names[k]} is {values[row, k]} at position {row}; change the term or drop such rows"
            )
        is_offset = np.array([name.startswith("offset(") for name in names], dtype=bool)
        kept = [name for name in names if not name.startswith("offset(")]
        if self.names and kept != self.names:
            raise ValueError(f"these rows give the terms {kept}, but the model has {self.names}")
        self.names = kept
        return values[:, ~is_offset] if is_offset.any() else values, values[:, is_offset].sum(1)

    @staticmethod
    def _is_plain(name: str, method: str, columns: dict[str, Any]) -> bool:
        return method == "literal" or (method == "lookup" and isinstance(columns[name], np.ndarray))

    @functools.cached_property
    def _formula(self) -> Any:
        terms = [
            Term([Factor(expression, eval_method=method) for expression, method in term])
            for term in self.terms
        ]
        return formulaic.Formula(terms, _ordering="none")

    def _evaluated(self, frame: pd.DataFrame) -> tuple[list[str], np.ndarray]:
        widths = {name: len(frame[name].cat.categories) for name in frame.select_dtypes("category")}
        if (
            sum(np.prod([float(widths.get(name, 1)) for name, _ in term]) for term in self.terms)
            > MOST_COEFFICIENTS
        ):
            raise ValueError(
                f"the formula's categories ({widths}) give over {MOST_COEFFICIENTS:,} coefficients; leave out "
                "identifiers, or use Regressor"
            )
        known = {
            name: (Factor.Kind.CATEGORICAL, {"categories": levels})
            for name, levels in self.categories.items()
        }
        spec = formulaic.ModelSpec(
            self._formula,
            na_action="ignore",
            output="numpy",
            transform_state=self.transforms,
            encoder_state=known,
        )
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                matrix: Any = spec.get_model_matrix(frame, context=CONTEXT)
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(f"the formula cannot be evaluated on this table: {error}") from None
        spec = matrix.model_spec
        self.transforms = spec.transform_state
        self.categories = {
            name: list(state["categories"])
            for name, (_, state) in spec.encoder_state.items()
            if "categories" in state
        }
        return list(spec.column_names), np.asarray(matrix, dtype=float)
