"""From a formula's terms and a table to design matrices, in a form that a model file can hold."""

import ast
import functools
import re
import warnings
from collections.abc import Collection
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
from likelynet.linear.expressions import expression
from likelynet.linear.formula import ONE, Terms, columns_of, random_effect
from likelynet.linear.smooths import Arguments, Smooth

INTERCEPT = "Intercept"
MOST_COEFFICIENTS = 5000


def check_complete(schema: Schema, features: Features, exempt: Collection[str] = ()) -> None:
    """A linear model has no coefficient for a missing cell or an unseen label, unless the column is `exempt`."""
    labelled = [
        pair for pair in zip(schema.labelled, features.codes.T, strict=True) if pair[0].name not in exempt
    ]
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
        columns[column.name] = pd.Categorical.from_codes(np.where(codes < len(levels), codes, -1), levels)
    return columns


class Matrix(NamedTuple):
    design: Design  # with whatever these rows have taught it
    values: np.ndarray
    offset: np.ndarray
    wiggles: list[np.ndarray]  # for each smooth
    groups: list[tuple[np.ndarray, np.ndarray]]  # for each grouping: each row's level or −1, and its terms


@dataclass(frozen=True, eq=False)
class Grouping:
    """A random effect: terms whose coefficients differ from one level of some columns to the next."""

    name: str
    varying: Design
    columns: list[str]
    levels: np.ndarray  # (levels, columns), of numbers or of labels' codes

    @staticmethod
    def learnt(text: str, columns: dict[str, Any], features: Features) -> Grouping:
        terms, names = random_effect(text)
        levels = pd.DataFrame(_keys(columns, names)).drop_duplicates()
        varying = Design(terms).evaluate(columns, features).design
        return Grouping(f"({text})", varying, names, levels.sort_values(list(levels)).to_numpy())

    def evaluate(self, columns: dict[str, Any], features: Features) -> tuple[np.ndarray, np.ndarray]:
        known, given = (
            pd.MultiIndex.from_arrays(own.T) for own in (self.levels, _keys(columns, self.columns))
        )
        return known.get_indexer(given), self.varying.evaluate(columns, features).values


def _keys(columns: dict[str, Any], names: list[str]) -> np.ndarray:
    return np.column_stack([getattr(columns[name], "codes", columns[name]) for name in names]).astype(float)


@dataclass(frozen=True)
class Design:
    """One part of a formula, with what its transforms, categories, smooths and groups learnt from the training rows."""

    terms: Terms
    names: list[str] = field(default_factory=list)
    transforms: dict[str, Any] = field(default_factory=dict)
    categories: dict[str, list[Any]] = field(default_factory=dict)
    smooths: list[Smooth] = field(default_factory=list)
    groupings: list[Grouping] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.terms) > MOST_COEFFICIENTS:
            raise ValueError(
                f"the formula has {len(self.terms):,} terms, and the limit is {MOST_COEFFICIENTS:,}"
            )
        columns_of(self.terms)

    def _of_kind(self, kind: str) -> list[str]:
        return [term[0][0] for term in self.terms if term[0][1] == kind]

    @functools.cached_property
    def _plain_terms(self) -> Terms:
        """A smooth brings its own straight line, and needs a level of its own in each of its categories."""
        terms = [term for term in self.terms if term[0][1] not in ("smooth", "random")]
        for text in self._of_kind("smooth"):
            arguments = Arguments.of(text)
            x, by = (own and _as_term(text, own) for own in (arguments.x, arguments.by))
            terms = [term for term in terms if term != x or by or arguments.cyclic]
            terms += [by] if by and by not in terms else []
        return terms

    def evaluate(self, columns: dict[str, Any], features: Features) -> Matrix:
        """The design matrices and the offset. A design that has learnt nothing yet learns from these rows."""
        is_new = not (self.names or self.smooths or self.groupings)
        states = {} if is_new else self.transforms
        names, values, categories = self.term_values(columns, features.rows, states)
        if not np.isfinite(values).all():
            row, k = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"the term {names[k]} is {values[row, k]} in {features.describe_row(row)}; "
                "change the term or drop such rows"
            )
        is_offset = np.array([name.startswith("offset(") for name in names], dtype=bool)
        offset, values = values[:, is_offset].sum(1), values[:, ~is_offset] if is_offset.any() else values

        def reader(text: str) -> Any:
            return functools.partial(expression(text).value, columns, states)

        smooths, groupings = self.smooths, self.groupings
        if is_new:
            smooths = [own for text in self._of_kind("smooth") for own in Smooth.learnt(text, reader(text))]
            groupings = [Grouping.learnt(text, columns, features) for text in self._of_kind("random")]
            if (count := sum(own.heights.shape[1] for own in smooths)) > MOST_COEFFICIENTS:
                raise ValueError(
                    f"the smooths have {count:,} coefficients, and the limit is {MOST_COEFFICIENTS:,}; lower k="
                )
        evaluated = [own.columns(reader(own.text)) for own in smooths]
        lines = {name: line for own, _ in evaluated for name, line in own.items()}
        names = [*(name for name in names if not name.startswith("offset(")), *lines]
        if not is_new and names != self.names:
            raise ValueError(f"these rows give the terms {names}, but the model has {self.names}")
        return Matrix(
            Design(self.terms, names, states, categories, smooths, groupings) if is_new else self,
            np.column_stack([values, *lines.values()]) if lines else values,
            offset,
            [wiggles for _, wiggles in evaluated],
            [own.evaluate(columns, features) for own in groupings],
        )

    def term_values(
        self, columns: dict[str, Any], rows: int, states: dict[str, Any]
    ) -> tuple[list[str], np.ndarray, dict[str, list[Any]]]:
        """The names and values of the columns that the plain terms give, and the categories that gave them."""
        terms, factors = self._plain_terms, dict[str, Any]()
        for term in terms:
            for text, kind in term:
                if kind == "lookup":
                    factors[text] = columns[text]
                elif kind == "python" and text not in factors:
                    factors[text] = expression(text).value(
                        columns, states, centred=len(term) == 1 and [ONE] in terms
                    )
        if any(type(own) is not np.ndarray or own.ndim > 1 for own in factors.values()):
            return self._coded(factors, rows)
        # The usual formula of numeric columns needs none of formulaic's milliseconds.
        values = np.ones((rows, len(terms)), order="F")
        for k, term in enumerate(terms):
            for text, kind in term:
                values[:, k] *= 1 if kind == "literal" else factors[text]
        return (
            [INTERCEPT if term == [ONE] else ":".join(text for text, _ in term) for term in terms],
            values,
            {},
        )

    def _coded(
        self, factors: dict[str, Any], rows: int
    ) -> tuple[list[str], np.ndarray, dict[str, list[Any]]]:
        """formulaic codes the categories and the interactions. It knows each factor by a stand-in."""
        bare = {text: getattr(own, "__wrapped__", own) for text, own in factors.items()}
        widths = {
            text: pd.Series(own).nunique()
            for text, own in bare.items()
            if isinstance(own, pd.Categorical | pd.Series)
        }
        if (
            sum(np.prod([float(widths.get(text, 1)) for text, _ in term]) for term in self._plain_terms)
            > MOST_COEFFICIENTS
        ):
            raise ValueError(
                f"the formula's categories ({widths}) give over {MOST_COEFFICIENTS:,} coefficients; leave out "
                "identifiers, or make them random effects, as in (1 | id)"
            )
        texts = {f"_factor_{k}_": text for k, text in enumerate(factors)}
        aliases = {text: alias for alias, text in texts.items()}
        terms = [
            Term(
                [
                    Factor(text, eval_method=kind)
                    if kind == "literal"
                    else Factor(aliases[text], eval_method="python")
                    for text, kind in term
                ]
            )
            for term in self._plain_terms
        ]
        known = {
            aliases[text]: (Factor.Kind.CATEGORICAL, {"categories": own})
            for text, own in self.categories.items()
        }
        spec = formulaic.ModelSpec(
            formulaic.Formula(terms, _ordering="none"),
            na_action="ignore",
            output="numpy",
            encoder_state=known,
        )
        context = {
            aliases[text]: pd.Series(own)
            if type(own) is pd.Categorical
            else np.full(rows, own)
            if np.isscalar(own)
            else own
            for text, own in factors.items()
        }

        def restored(message: Any) -> str:
            return re.sub(r"_factor_\d+_", lambda own: texts.get(own[0], own[0]), str(message))

        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                matrix: Any = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=context)
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(f"the formula cannot be evaluated on this table: {restored(error)}") from None
        states = matrix.model_spec.encoder_state.items()
        categories = {
            texts[alias]: list(own["categories"]) for alias, (_, own) in states if "categories" in own
        }
        return (
            list(map(restored, matrix.model_spec.column_names)),
            np.asarray(matrix, dtype=float),
            categories,
        )


def _as_term(text: str, node: ast.expr) -> Any:
    written = expression(text).written(node)
    return [(written.strip("`"), "lookup") if isinstance(node, ast.Name) else (written, "python")]
