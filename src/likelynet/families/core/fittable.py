"""What the estimators ask of a family. The defaults follow from its outputs, and suit most families."""

from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor

from likelynet.families.core.outputs import Output
from likelynet.families.core.quirks import Quirk, quirks_of
from likelynet.families.core.units import Units

if TYPE_CHECKING:
    from likelynet.families.core.family import Family

Directions = tuple[int | None, ...]


class Predictor(NamedTuple):
    """A raw output in a linear model: which part of the formula it takes. −1 is a constant, and None is 0."""

    name: str  # "{}" stands for the label of class `cell`
    activation: str
    part: int | None
    intercept: bool = True
    cell: int = 0

    def label(self, classes: list[str]) -> str:
        return self.name.replace("{}", classes[self.cell] if classes else str(self.cell))


class Fittable:
    if TYPE_CHECKING:

        @property
        def outputs(self) -> tuple[Output, ...]: ...

    quirks = quirks_of()
    # A combinator does not take these two over from its parts.
    guess_is_best = False  # whether `guess` is the best constant prediction already
    is_symmetric = False  # about its first raw output, which is then its mean
    first_output_is_mean = False  # once activated

    def has(self, quirk: Quirk) -> bool:
        """Whether it has this quirk."""
        return quirk in self.quirks

    @property
    def n_outputs(self) -> int:
        """The number of raw outputs for each row."""
        return len(self.outputs)

    @property
    def mean_directions(self) -> Directions:
        """For each raw output: 1 if the mean rises with it, −1 if it falls, 0 if it stays, None if that depends.

        Empty unless the mean is one finite number that is known to follow some output.
        """
        first, *others = self.outputs
        is_mean = self.is_symmetric or first.name in ("mean", "rate", "probability")
        return (
            (1, *(0 for _ in others))
            if is_mean and not self.has("user code") and self.n_outputs == len(self.outputs)
            else ()
        )

    def has_unit(self, *units: str) -> bool:
        """Whether some parameter follows the target's units in one of these ways."""
        return any(output.unit in units for output in self.outputs)

    def natural_units(self, target: Tensor, weight: Tensor) -> Units:
        """A shift and scale that bring the target to order 1, as far as the family can follow them."""
        if not self.has_unit("location", "scale", "log scale"):
            return Units()
        return Units.of(target, weight, shifted=self.has_unit("location"))

    def standardised(self, units: Units) -> Family:
        """The family for `units.standardise(target)`. It differs where an option is in the target's units."""
        return cast("Family", self)

    def in_units(self, raw: Tensor, units: Units) -> Tensor:
        """Raw outputs for the target itself, from those of the `standardised` family."""
        return torch.stack([out.in_units(raw[..., k], units) for k, out in enumerate(self.outputs)], -1)

    def highest_outputs(self, target: Tensor, weight: Tensor, *, guarded: bool = False) -> Tensor:
        """Limits for a network's raw outputs. If `guarded`, they keep the mean near the targets."""
        return torch.full((self.n_outputs,), torch.inf)

    def widened(self, raw: Tensor, variance: Tensor) -> Tensor:
        """Raw outputs (rows, members, n_outputs) once the first is uncertain, with this variance (rows, 1).

        A family with a parameter for its spread raises that. Any other moves its members apart.
        """
        members = raw.shape[1]
        scores = torch.special.ndtri((torch.arange(members, dtype=raw.dtype) + 0.5) / members)
        first = raw[..., 0] + variance.sqrt() * (scores / scores.square().mean().sqrt().clamp(min=1e-9))
        return torch.stack([first, *raw.unbind(-1)[1:]], -1)

    def _with_more_spread(self, raw: Tensor, variance: Tensor, power: float) -> Tensor:
        """For `widened`, where the second parameter to this power is a variance."""
        first, second, *others = raw.unbind(-1)
        output = self.outputs[1]
        return torch.stack(
            [first, output.to_raw((output.activate(second) ** power + variance) ** (1 / power)), *others], -1
        )

    @property
    def predictors(self) -> list[Predictor]:
        """Raw outputs with one name share a part of the formula."""
        names = [output.name for output in self.outputs]
        return [
            Predictor(
                out.name + f"[{names[:k].count(out.name)}]" * (names.count(out.name) > 1),
                out.activation,
                list(dict.fromkeys(names)).index(out.name),
            )
            for k, out in enumerate(self.outputs)
        ]

    def identified(self, raw: Tensor) -> Tensor:
        """Raw outputs of the same distribution, with 0 wherever `predictors` leaves no constant."""
        return raw

    def without_unseen(self, target: Tensor) -> Family:
        """The family less any point mass that the target never takes, whose estimate would be infinite."""
        return cast("Family", self)

    def with_fitted_options(self, raw: Tensor, target: Tensor, weight: Tensor) -> Family:
        """The family with any option that is really a parameter estimated. `target` is (rows, columns)."""
        return cast("Family", self)
