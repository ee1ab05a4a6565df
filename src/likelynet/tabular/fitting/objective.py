"""A family as the target of some of a network's outputs, in units where everything is of order 1."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.families import Family, Grades, Joint, registry
from likelynet.families.core.constant import best_constant, row_gradients
from likelynet.families.core.loss import family_loss
from likelynet.families.core.units import Units
from likelynet.kernels import compiling, loss_and_gradient
from likelynet.numerics.columns import TensorColumns
from likelynet.tabular.fitting.rows import Rows

_START_ROWS, _OFFSET_ROWS = 4000, 1000
_SHAPE_PACE = 0.4  # a scale or shape that keeps pace with the mean overfits before the mean is learnt
_MOST_SCORES = 3
_REACH = 20.0  # from the start; a factor of e²⁰ is past what single precision can tell from a point
_REACHES = {"identity": (math.inf, math.inf)} | dict.fromkeys(
    ["exp", "sigmoid", "1 + sigmoid"], (_REACH, _REACH)
)
_REACHES["softmax"] = _REACHES["identity"]


@dataclass(frozen=True)
class Objective:
    """raw = start + gain × the network's outputs, for the `standard` family and a standardised target."""

    family: Family
    units: Units
    standard: Family
    start: Tensor
    gain: Tensor
    limits: Tensor  # the lowest and highest raw outputs
    exposed: Tensor | None  # 1 for the outputs that the log of the exposure is added to
    single: bool  # whether the standardised target can be rounded to single precision
    cell: float = 0.0  # the width over which a rounded target is spread while training, in its own units
    compiled: bool = True  # whether its loss is worth a kernel

    @staticmethod
    def of(
        family: Family,
        rows: Rows,
        *,
        exposed: bool,
        cell: float = 0.0,
        all_rows: bool = True,
        guarded: bool = False,
    ) -> Objective:
        """Unless these are `all_rows`, others may need more digits than they do.

        A family that was not named by the user is `guarded` against a runaway mean.
        """
        sample = rows.at_most(10 * _START_ROWS)
        weight = sample.weight.double() / sample.weight.sum()
        units = family.natural_units(sample.target.squeeze(-1), weight)
        standard, zeros = family.standardised(units), torch.zeros(family.n_outputs)
        moved = (
            torch.tensor([float(k in family.log_mean_outputs) for k in range(len(zeros))])
            if exposed
            else None
        )
        # Rounding is what makes a fit the same, to the last bit, in any units.
        rounded = units.standardise(rows.target).float()
        single = all_rows and bool(
            standard.accepts(TensorColumns(zeros), TensorColumns(rounded.double())).all()
        )
        single = single and (units != Units() or bool((rounded == rows.target).all()))
        if not family.guess_is_best:
            sample = sample.at_most(_START_ROWS)
        target, weight = units.standardise(sample.target), sample.weight.double()
        target, exposure = (
            target.float().double() if single else target,
            sample.exposure.double() if exposed else None,
        )
        compiled = not has_own_constants(standard)
        with compiling(compiled):
            start, gain = best_constant(standard, target, weight, exposure, tolerance=1e-3), _pace(family)
        # Where a target repeats exactly, the likelihood has no maximum, and a scale would shrink to nothing.
        reaches = [_REACHES.get(output.activation, (_REACH, math.inf)) for output in family.outputs]
        limits = start.float() + torch.tensor(reaches).T * torch.tensor([[-1], [1]])
        if not family.cellwise:
            limits[1] = limits[1].minimum(
                standard.highest_outputs(target.squeeze(-1), weight, guarded=guarded)
            )
            start = start.minimum(limits[1].double())
            # A user's family has no units, so an output may have far to go.
            reach = 1.0 if not family.has("user code") else 1 + start.abs().max().item()
            with compiling(compiled):
                gain = (
                    gain * _usual_steps(standard, start, target, weight, exposure).clamp(1e-6, reach).float()
                )
        return Objective(
            family,
            units,
            standard,
            start.float(),
            gain,
            limits,
            moved,
            single,
            0.0 if _is_discrete(family) else cell,
            compiled,
        )

    @property
    def pace(self) -> Tensor:
        return _pace(self.family)

    def to(self, device: torch.device) -> Objective:
        moved = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return dataclasses.replace(self, **moved)  # type: ignore[arg-type]

    def target(self, target: Tensor, noise: Tensor | None = None) -> Tensor:
        """The standardised target. `noise`, from −½ to ½, spreads each value over its cell."""
        if self.cell and noise is not None:
            spread, raw = target + self.cell * noise, TensorColumns(self.start)
            stays = ~self.family.accepts(raw, TensorColumns(spread)) | self._is_atom(target)
            target = torch.where(stays, target, spread)
        standard = self.units.standardise(target)
        return standard.float() if self.single else standard

    def raw(self, outputs: Tensor) -> Tensor:
        """The raw outputs of `standard`, without exposure."""
        return torch.addcmul(self.start, outputs, self.gain).clamp_(*self.limits)

    def losses_at(
        self, raw: Tensor, target: Tensor, exposure: Tensor, weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each row's weighted loss, and its gradient with respect to the raw outputs."""
        raw = raw if self.exposed is None else raw.addcmul(exposure.log().unsqueeze(-1), self.exposed)
        with compiling(self.compiled):
            return loss_and_gradient(self.standard, raw, target.expand(*raw.shape[:-1], -1), weight)

    def losses(
        self, outputs: Tensor, target: Tensor, exposure: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each row's weighted loss, and its gradient with respect to the network's outputs."""
        raw = self.raw(outputs)
        losses, gradient = self.losses_at(raw, target, exposure, weight)
        if not self.family.cellwise:
            # An output at its highest would be pushed on for ever, and would drag the hidden layers along.
            gradient.masked_fill_((raw >= self.limits[1]) & (gradient < 0), 0)
        return losses, gradient.mul_(self.gain)

    def parts(self) -> list[tuple[Objective, slice, int]]:
        """For each of several targets that is one column: its own objective, its outputs and that column."""
        if not isinstance(self.family, Joint):
            return [(self, slice(0, len(self.start)), 0)]
        found = []
        for part in self.family.parts:
            outputs, units = part.outputs, part.units(self.units)
            own = {name: getattr(self, name)[..., outputs] for name in ("start", "gain", "limits")}
            exposed = (
                None if self.exposed is None or not part.family.takes_exposure else self.exposed[outputs]
            )
            standard = part.family.standardised(units)
            objective = dataclasses.replace(
                self, family=part.family, units=units, standard=standard, exposed=exposed, **own
            )
            found.append((objective, outputs, part.columns.start))
        return found

    def in_units(self, outputs: Tensor) -> Tensor:
        """The raw outputs of `family`, without exposure."""
        return self.family.in_units(self.raw(outputs).double(), self.units)

    @compiling(allowed=False)
    def offsets(self, rows: Rows) -> tuple[float, float]:
        """What the change of units adds to the mean loss, and that plus what scoring cells in place of points adds."""
        rows = rows.take(slice(_OFFSET_ROWS))
        outputs, shares = torch.zeros(rows.size, len(self.start)), rows.weight.double() / rows.weight.sum()
        own = family_loss(self.family, self.in_units(outputs), rows.target, reduction="none")
        standard = family_loss(
            self.standard,
            self.start.double() + outputs,
            self.units.standardise(rows.target),
            reduction="none",
        )
        offset = (shares @ (own - standard).nan_to_num(0, 0, 0).clamp(-1e3, 1e3)).item()
        if not self.cell:
            return offset, offset
        return offset, offset - math.log(self.cell) * (
            shares @ (~self._is_atom(rows.target[:, 0])).double()
        ).item()

    def _is_atom(self, target: Tensor) -> Tensor:
        return torch.isin(target, target.new_tensor(getattr(self.family.support, "atoms", ())))

    def scores(self, rows: Rows) -> np.ndarray:
        """Which way each row pulls the constant prediction, with mean 0 and variance 1, for a few outputs."""
        outputs = torch.zeros(rows.size, len(self.start))
        gradient = (
            self.losses(outputs, self.target(rows.target), rows.exposure, None)[1].double().nan_to_num()
        )
        if self.family.cellwise:
            gradient = gradient[:, gradient.var(0).argsort(descending=True, stable=True)]
        pulls, weight = gradient[:, :_MOST_SCORES].numpy(), rows.weight.numpy()
        for limit in (4.0, np.inf):
            pulls = pulls - np.average(pulls, 0, weight)
            pulls = np.clip(pulls / (np.sqrt(np.average(pulls**2, 0, weight)) + 1e-12), -limit, limit)
        return pulls


def has_own_constants(family: Family) -> bool:
    """Whether it holds numbers from one table, such as the places of heaps, which a cached kernel would not."""

    def numbers(data: Any) -> list[float]:
        if isinstance(data, dict | list):
            return [
                own for item in (data.values() if isinstance(data, dict) else data) for own in numbers(item)
            ]
        return [data] if isinstance(data, float) else []

    return not set(numbers(registry.describe(family))) <= {0, 1}


def _is_discrete(family: Family) -> bool:
    return isinstance(family, Grades) or getattr(family.support, "discrete", True)


def _pace(family: Family) -> Tensor:
    first = family.outputs[0]
    pace = [1.0 if own == first or own.activation == "softmax" else _SHAPE_PACE for own in family.outputs]
    return torch.tensor(pace).expand(family.n_outputs)


def _usual_steps(
    family: Family, start: Tensor, target: Tensor, weight: Tensor, exposure: Tensor | None
) -> Tensor:
    """How far one row's Newton step would move each output. The log-mean of a narrow target, say, needs little."""
    shares, gradient = weight / weight.sum(), row_gradients(family, start, target, exposure)[1]
    size = (shares @ gradient.square()).sqrt()
    probes = torch.diag(0.2 / size.clamp(min=1))
    changes = [
        shares @ (row_gradients(family, start + probe, target, exposure)[1] - gradient) for probe in probes
    ]
    steps = size * probes.diag() / torch.stack(changes).diag()
    return torch.where(steps > 0, steps, 1.0)
