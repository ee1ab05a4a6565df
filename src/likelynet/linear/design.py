"""From an R-style formula and a table to design matrices, in a form that a model file can hold."""

import functools
import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from likelynet.data.cells.labels import TRUTH_VALUES
from likelynet.data.dataset import Features
from likelynet.data.messages import listed, quoted
from likelynet.data.schema import Schema
from likelynet.linear.allowed import CONTEXT, columns_in

INTERCEPT = "Intercept"
MOST_COEFFICIENTS = 5000

Terms = list[list[tuple[str, str]]]
"""Each term's factors, as an expression and how it is evaluated: "literal", "lookup" or "python"."""
_Evaluated = tuple[list[str], np.ndarray, dict[str, Any], dict[str, list[Any]]]
"""The columns' names and values, and the transforms and categories that gave them."""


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


def check_complete(schema: Schema, features: Features) -> None:
    """A linear model has no coefficient for a missing cell or an unseen label."""
    labelled = list(zip(schema.labelled, features.codes.T, strict=True))
    for column, codes in labelled:
        if (unseen := codes == column.other_code).any():
            raise ValueError(
                f"column {quoted(column.name)} has the category {quoted(features.unseen[column.name])} in "
                f"{features.describe_row(int(unseen.argmax()))}, which has no coefficient; it knows "
                f"{listed(column.labels)}. Correct it, or refit with such rows"
            )
    gaps = [(column, codes == column.missing_code) for column, codes in labelled]
    for column, missing in (*zip(schema.numeric, np.isnan(features.numbers).T, strict=True), *gaps):
        if missing.any():
            raise ValueError(
                f"column {quoted(column.name)} has {missing.sum():,} missing values, such as in "
                f"{features.describe_row(int(missing.argmax()))}; fill them in or drop those rows, "
                "or use Regressor, which takes them"
            )


def formula_columns(schema: Schema, features: Features) -> dict[str, Any]:
    """Each feature as numbers or as a categorical. In a formula, false and true are the levels 0 and 1."""
    columns: dict[str, Any] = {
        own.name: values for own, values in zip(schema.numeric, features.numbers.T, strict=True)
    }
    for column, codes in zip(schema.labelled, features.codes.T, strict=True):
        is_flag = set(column.labels) <= set(TRUTH_VALUES)
        levels = [TRUTH_VALUES[label] if is_flag else label for label in column.labels]
        columns[column.name] = pd.Categorical.from_codes(codes, levels)
    return columns


class Matrix(NamedTuple):
    design: "Design"  # with whatever these rows have taught it
    values: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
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
        columns_of(self.terms)

    def evaluate(self, columns: dict[str, Any], features: Features) -> Matrix:
        """The design matrix and the offset. A design that has no `names` yet learns from these rows."""
        names, values, *learnt = self.term_values(columns, features.rows)
        if (bad := ~np.isfinite(values)).any():
            row, k = np.argwhere(bad)[0]
            raise ValueError(
                f"the term {names[k]} is {values[row, k]} in {features.describe_row(row)}; "
                "change the term or drop such rows"
            )
        is_offset = np.array([name.startswith("offset(") for name in names], dtype=bool)
        kept = [name for name in names if not name.startswith("offset(")]
        if self.names and kept != self.names:
            raise ValueError(f"these rows give the terms {kept}, but the model has {self.names}")
        design = self if self.names else Design(self.terms, kept, *learnt)
        return Matrix(
            design, values[:, ~is_offset] if is_offset.any() else values, values[:, is_offset].sum(1)
        )

    def term_values(self, columns: dict[str, Any], rows: int) -> _Evaluated:
        if not all(len(term) == 1 and self._is_plain(*term[0], columns) for term in self.terms):
            return self._evaluated(pd.DataFrame(columns, index=range(rows), copy=False))
        # The usual formula of numeric columns needs none of formulaic's milliseconds.
        values = np.empty((rows, len(self.terms)), order="F")
        for k, ((name, method),) in enumerate(self.terms):
            values[:, k] = 1 if method == "literal" else columns[name]
        return (
            [INTERCEPT if method == "literal" else name for ((name, method),) in self.terms],
            values,
            {},
            {},
        )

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

    def _evaluated(self, frame: pd.DataFrame) -> _Evaluated:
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
            transform_state=dict(self.transforms),
            encoder_state=known,
        )
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                matrix: Any = spec.get_model_matrix(frame, context=CONTEXT)
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(f"the formula cannot be evaluated on this table: {error}") from None
        spec = matrix.model_spec
        categories = {
            name: list(state["categories"])
            for name, (_, state) in spec.encoder_state.items()
            if "categories" in state
        }
        return list(spec.column_names), np.asarray(matrix, dtype=float), spec.transform_state, categories
