"""From a formula and a table to what is fitted: the rows, the families to try, and the terms."""

import dataclasses
from typing import Any

import torch

from likelynet.data.dataset import Dataset
from likelynet.data.learning import FeatureRules, learn_dataset, named_columns
from likelynet.data.messages import option
from likelynet.data.observations import (
    ColumnNames,
    Computed,
    Observations,
    Roles,
    observe,
    report_empty_targets,
)
from likelynet.data.source import as_source
from likelynet.data.table import Table
from likelynet.families import Family, candidates, for_formulas
from likelynet.linear.design import Design
from likelynet.linear.formula import Terms, columns_of, parse
from likelynet.models import choice


@dataclasses.dataclass(frozen=True)
class Specification:
    """The options of a `GLM` that decide how its table is read."""

    formula: str
    family: Any
    exposure: str | None
    categorical: Any
    drop: Any
    bounds: tuple[float, float] | None
    order: Any

    def applied_to(self, table: Any, roles: Roles) -> tuple[Dataset, list[Family], Terms, list[Terms]]:
        """The rows, the families to try, and the terms of the formula's left side and of each of its parts."""
        if isinstance(self.family, list | tuple):
            raise ValueError("a formula takes one family; fit each and compare their AIC")
        cells = as_source(table).whole
        if not cells.has_names or not cells.rows:
            raise ValueError("a formula needs a table with named columns and at least one row")
        left = parse(self.formula)[0]
        observed = observe(cells, dataclasses.replace(roles, y=target_of(left)) if roles.y is None else roles)
        report_empty_targets(
            observed.empty_targets, cells.rows - observed.empty_targets, observed.target_names
        )
        if not observed.table.rows:
            raise ValueError(
                "every sample_weight is zero, so there is nothing to fit; give some rows a positive weight"
            )
        parts = parse(self.formula, self._free_columns(cells, observed))[1]
        dataset, families = self._dataset_and_families(observed, [term for part in parts for term in part])
        if dataset.groups is not None and not dataset.groups.any():
            raise ValueError(f"{option('groups')} has one value in every row, and clustering needs several")
        return dataset, families, left, parts

    def _free_columns(self, table: Table, observed: Observations) -> tuple[str, ...]:
        """Those that a dot in the formula may stand for."""
        taken = table.positions_of(self.drop, option("drop")) | table.positions_of(
            self.exposure, option("exposure")
        )
        taken |= {table.position(column.name) for column in observed.columns}
        return tuple(table.names[k] for k in named_columns(table) if k not in taken)

    def _dataset_and_families(self, observed: Observations, terms: Terms) -> tuple[Dataset, list[Family]]:
        used, explanatory = columns_of(terms), columns_of(terms, grouping=False)
        # A column that only names groups holds labels, even if they are numbers.
        grouping, table = [name for name in used if name not in explanatory], observed.table
        labelled = [*table.positions_of(self.categorical, option("categorical")), *table.positions(grouping)]
        rules = FeatureRules(
            self.categorical if not grouping else [table.names[k] for k in labelled],
            self.drop,
            self.exposure,
            used,
        )
        wanted = self.family
        if self.order is not None or (self.bounds is None and choice.holds_classes(wanted, observed)):
            if choice.is_auto(wanted) and observed.is_ordered and len(set(observed.y.tolist())) > 2:
                wanted = "ordinal"
            dataset = learn_dataset(
                observed, choice.class_target(wanted, self.order, observed), rules, table.rows
            )
            families = [choice.class_family(wanted, self.order, dataset.schema.target)]
        else:
            dataset = learn_dataset(observed, choice.numeric_target(wanted, observed), rules, table.rows)
            families = self._numeric_families(dataset)
        for family in families:
            choice.check_target(family, dataset)
        if not isinstance(self.family, Family):
            families = [own.without_unseen(torch.from_numpy(dataset.target)) for own in families]
        # New groups are expected, and no cause for a warning.
        columns = [
            dataclasses.replace(own, other_share=1.0)
            if own.name in grouping and own.role == "feature"
            else own
            for own in dataset.schema.columns
        ]
        return dataclasses.replace(
            dataset, schema=dataclasses.replace(dataset.schema, columns=tuple(columns))
        ), families

    def _numeric_families(self, dataset: Dataset) -> list[Family]:
        families = choice.named_families(choice.adapted(self.family, dataset, self.bounds))
        if not families and dataset.schema.target.form == "bounds":
            families = candidates.for_bounds(dataset.target).families
        elif not families:
            families = for_formulas.candidates(dataset.target)
            if self.exposure is not None:
                families = [own for own in families if own.takes_exposure] or families
        return [own.sized_for(torch.from_numpy(dataset.target).squeeze(-1)) for own in families]


def target_of(left: Terms) -> ColumnNames | Computed:
    """The left side of a formula."""
    names = tuple(columns_of(left))
    if all(len(term) == 1 and term[0][1] == "lookup" for term in left):
        return ColumnNames(names)
    return Computed(names, lambda columns: Design(left).term_values(columns, len(columns[names[0]]), {})[1])
