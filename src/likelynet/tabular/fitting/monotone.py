"""Limits on the signs of a network's weights, which make its mean monotone in some columns.

Each input, hidden unit and output may rise, may fall, may do both or may do neither, as a column moves in its
stated direction. A weight may only have a sign that keeps to that, and the activation never falls.
"""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from likelynet.data.messages import on_command_line
from likelynet.data.names import find_column
from likelynet.data.schema import Schema
from likelynet.families import Family
from likelynet.models.choice import Choice
from likelynet.tabular.network import Ensemble

# Whether it may rise, and whether it may fall, for each of `Family.mean_directions`.
_FREEDOMS = {1: (True, False), -1: (False, True), 0: (True, True), None: (False, False)}
# Eight hidden units. The last two serve the outputs that the mean does not depend on, if there are any.
_HIDDEN = (1, -1, None, 1, -1, None, 0, 0)
# A monotone column's ramps cannot fit much noise, and are the easiest way to an S-shaped effect.
_OPEN_GATE = 1.0


def _subject() -> str:
    return "--increasing or --decreasing" if on_command_line() else "monotone"


def column_directions(wanted: Any, schema: Schema) -> np.ndarray:
    """1, −1 or 0 for each of the schema's numeric columns, from the argument `monotone`."""
    subject, names = _subject(), [column.name for column in schema.numeric]
    columns, directions = {column.name: column for column in schema.columns}, np.zeros(len(names), np.int64)
    if wanted is not None and not isinstance(wanted, Mapping):
        raise ValueError(f"{subject} must be a dict such as {{'age': 1, 'excess': -1}}, not {wanted!r}")
    for key, direction in (wanted or {}).items():
        if isinstance(direction, bool) or direction not in (1, -1, 0):
            raise ValueError(
                f"{subject} gives {key!r} the direction {direction!r}; use 1 (rising) or -1 (falling)"
            )
        is_position = isinstance(key, numbers.Integral) and str(key) not in schema.inputs
        name = schema.inputs[key] if is_position and 0 <= key < len(schema.inputs) else str(key)
        try:
            column = columns[name := find_column(name, list(columns))]
        except ValueError as error:
            raise ValueError(f"{subject}: {error}") from None
        if not direction or column.role == "ignored":
            continue
        if column.role != "feature":
            raise ValueError(
                f"{subject} names {name!r}, which is the {column.role} and not a feature; leave it out"
            )
        if column.kind in ("label", "date"):
            raise ValueError(
                f"{subject} names {name!r}, which holds {column.kind}s; turn it into numbers that have the order "
                "you mean"
            )
        directions[names.index(name)] = direction
    # The network's probability is that of the higher class, which an `order` may have made the first.
    return -directions if schema.target.ranks == (1, 0) else directions


def monotone_choice(choice: Choice) -> Choice:
    """Without the families whose mean cannot be kept monotone. It is an error if the user named one."""
    if choice.names or len(choice.candidates) > 1:
        raise ValueError(f"{_subject()} needs a single target; fit a model for each")
    (candidates,) = choice.candidates
    kept = candidates.those(lambda family: family.mean_directions)
    unfit = [family.name for family in candidates.families if not family.mean_directions]
    if unfit and not (choice.is_automatic and kept.families):
        raise ValueError(
            f"{_subject()} cannot be guaranteed for the family {unfit[0]}. It works for two classes, and for "
            "one number with 'auto' or a family such as 'normal', 'gamma', 'poisson' or 'beta'"
        )
    return choice._replace(candidates=[kept])


class Signs:
    def __init__(self, network: Ensemble, channels: np.ndarray, families: Sequence[Family]) -> None:
        """`channels` has the direction of each of the first channels. The others are free."""
        outputs = [own for family in families for own in family.mean_directions or ()]
        inputs = [(k < len(channels) and int(channels[k])) or None for k in network.basis.channel.tolist()]
        kinds = _HIDDEN if 0 in outputs else _HIDDEN[:-2]
        hidden = list(itertools.islice(itertools.cycle(kinds), network.shape.width))
        layers = [inputs, *[hidden] * network.shape.depth, outputs]
        self.weights, self.gates = network.weights, network.gates
        self.lowest_gates = torch.zeros_like(self.gates[0])
        self.lowest_gates[network.basis.gate[[own is not None for own in inputs]]] = _OPEN_GATE
        self.limits = [_limits(*pair).to(network.gates.device) for pair in itertools.pairwise(layers)]

    @torch.no_grad()
    def start(self) -> None:
        """Turn random weights to the side that they are allowed."""
        for weight, (low, high) in zip(self.weights, self.limits, strict=True):
            weight.copy_(torch.where((weight < low) | (weight > high), -weight, weight).clamp(low, high))

    @torch.no_grad()
    def before_step(self) -> None:
        """A weight at its limit stops pushing, as the update rule would pass the push on to the other weights."""
        for weight, (low, high) in zip(self.weights, self.limits, strict=True):
            weight.grad.masked_fill_(weight == torch.where(weight.grad > 0, low, high), 0)

    @torch.no_grad()
    def after_step(self) -> None:
        for weight, (low, high) in zip(self.weights, self.limits, strict=True):
            weight.clamp_(low, high)
        self.gates.clamp_(min=self.lowest_gates)


def _limits(before: Sequence[int | None], after: Sequence[int | None]) -> Tensor:
    """The lowest and highest weights between two layers, as (2, after, before)."""
    source, target = (
        torch.tensor([_FREEDOMS[own] for own in layer], dtype=torch.bool).view(-1, 2)
        for layer in (before, after)
    )
    negative, positive = ((target.unsqueeze(1) >= own).all(-1) for own in (source.flip(-1), source))
    return torch.stack([torch.where(negative, -torch.inf, 0.0), torch.where(positive, torch.inf, 0.0)])
