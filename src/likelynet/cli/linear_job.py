"""The fit command with --formula."""

from typing import Any

import polars as pl

from likelynet.cli import choosing
from likelynet.cli.jobs import FitRequest, Job
from likelynet.tabular.estimator import Model
from likelynet.tabular.fitting.team import Team
from likelynet.tabular.linear.design import columns_of, parse
from likelynet.tabular.linear.glm import GLM


class LinearJob(Job):
    def __init__(self, request: FitRequest, team: Team) -> None:
        self.formula = str(request.formula)
        if request.roles.targets and self.formula.lstrip().startswith("~"):
            self.formula = " + ".join(f"`{name}`" for name in request.roles.targets) + " " + self.formula
        left, parts = parse(self.formula)
        targets, features = columns_of(left), columns_of([term for part in parts for term in part])
        if request.roles.targets and [name.casefold() for name in request.roles.targets] != [
            name.casefold() for name in targets
        ]:
            raise ValueError(
                f"--target is {request.roles.targets}, but the formula's target is {targets}; give just the formula"
            )
        super().__init__(request, request.roles._replace(targets=targets), team)
        self.computed = any(method != "lookup" for term in left for _, method in term)
        self.read(
            None if "." in features else list(dict.fromkeys([*features, *self.roles.kinds])), may_stream=False
        )
        self.is_classification = not self.computed and choosing.is_classification(
            self.named, self.roles, request.bounds, self.table
        )

    def target(self, table: pl.DataFrame) -> Any:
        return GLM(self.formula).target_in(table) if self.computed else super().target(table)

    def fit(self, table: pl.DataFrame) -> Model:
        family, roles = self.family(), self.roles
        if isinstance(family, list):
            if len(self.named) > 1:
                raise ValueError("--formula takes one --family; fit each and compare their AIC")
            family = family[0]
        columns = pl.DataFrame(
            [column for column in table if column.name not in (roles.weight, roles.event, roles.trials)]
        )
        return GLM(self.formula, family, roles.exposure).fit(
            columns, self.target(table), roles.weights(table)
        )

    def summary(self, model: Any) -> dict[str, str]:
        print(model.summary(), end="\n\n")
        return {}
