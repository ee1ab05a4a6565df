"""A second network, for rows with an empty cell or an unseen label where the training rows had few or none.

It starts as a copy of the first, and trains on rows in which cells have been hidden. So it learns the distribution
given the other columns, and the first network loses no accuracy on complete rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from likelynet.data.dataset import Dataset
from likelynet.tabular.fitting.rows import Rows, RowSupply
from likelynet.tabular.inputs.encoder import Encoder
from likelynet.tabular.network import Ensemble

# With this many such rows, the first network has learnt what an empty cell or a rare label means.
_ENOUGH_ROWS, _ENOUGH_SHARE, _PLENTY_OF_ROWS = 30, 0.02, 200
_PROBE_ROWS = 64
_MANY_HIDDEN = 0.15  # the share of rows in which more than one cell is hidden


@dataclass(frozen=True)
class Unknowns:
    """Which cells count as unknown, and how the second network is told of them."""

    numeric: np.ndarray  # positions among the schema's numeric columns
    labelled: np.ndarray
    unknown_codes: np.ndarray  # (2, labelled): the codes that are unknown, or −1
    owners: np.ndarray  # (numeric + labelled, channels): 1 where the channel depends on that column
    blank: np.ndarray  # the channels of a row in which everything is unknown

    def flags(self, numbers: Tensor, codes: Tensor) -> Tensor:
        parts = []
        if len(self.numeric):
            parts.append(numbers.index_select(1, torch.tensor(self.numeric)).isnan().float())
        if len(self.labelled):
            own, (other, missing) = (
                codes.index_select(1, torch.tensor(self.labelled)),
                torch.tensor(self.unknown_codes),
            )
            parts.append((own == other).float() + (own == missing).float())
        return torch.cat(parts, 1)

    def hidden(self, channels: Tensor, flags: Tensor) -> Tensor:
        """The second network's channels: the flagged columns blanked, and then the flags."""
        owners, blank = (torch.tensor(own, device=channels.device) for own in (self.owners, self.blank))
        return torch.cat([torch.where(flags @ owners > 0, blank, channels), flags], 1)


@dataclass(frozen=True)
class Fallback:
    unknowns: Unknowns
    network: Ensemble


def find_unknowns(dataset: Dataset, encoder: Encoder, columns: list[int]) -> Unknowns | None:
    """`columns` are those worth the trouble, counting the numeric ones and then the labelled ones."""
    schema, features, count = dataset.schema, dataset.features, len(dataset.schema.numeric)

    def is_unlearnt(cells: np.ndarray) -> bool:
        return bool(
            cells.sum()
            < min(max(_ENOUGH_ROWS, _ENOUGH_SHARE * dataset.rows), _PLENTY_OF_ROWS, 0.2 * dataset.rows)
        )

    numeric = [k for k in columns if k < count and is_unlearnt(np.isnan(features.numbers[:, k]))]
    labelled = {}
    for k in (k - count for k in columns if k >= count):
        codes = [schema.labelled[k].other_code, schema.labelled[k].missing_code]
        if max(own := [code if is_unlearnt(features.codes[:, k] == code) else -1 for code in codes]) >= 0:
            labelled[k] = own
    if not numeric and not labelled:
        return None
    owners = encoder.dependents([*numeric, *(count + k for k in labelled)]).astype(np.float32)
    others = torch.tensor([[column.other_code for column in schema.labelled]], dtype=torch.int64)
    blank = encoder(torch.full((1, count), torch.nan, dtype=torch.float64), others)[0].numpy()
    unknown_codes = np.array(list(labelled.values()), np.int64).reshape(-1, 2).T.copy()
    return Unknowns(
        np.array(numeric, np.int64), np.array(list(labelled), np.int64), unknown_codes, owners, blank
    )


def hiding_chances(unknowns: Unknowns, network: Ensemble, rows: Rows) -> Tensor:
    """How often to hide each column: most often those whose loss changes the outputs most."""
    channels, count = rows.channels[:: rows.size // _PROBE_ROWS + 1], len(unknowns.owners)
    hidden = unknowns.hidden(channels.repeat(count, 1), torch.eye(count).repeat_interleave(len(channels), 0))
    with torch.no_grad():
        outputs = (
            network(torch.cat([channels, hidden[:, : channels.shape[1]]]))
            .mean(0)
            .unflatten(0, (count + 1, -1))
        )
    change = (outputs[1:] - outputs[0]).square().mean((1, 2)).sqrt() + 1e-12
    return 0.8 * change / change.sum() + 0.2 / count


def with_hidden_cells(rows: Rows, unknowns: Unknowns, chances: Tensor, generator: torch.Generator) -> Rows:
    """One cell of every row, and in some rows any share of the others."""
    first = torch.multinomial(chances, rows.size, replacement=True, generator=generator)
    share, draws = (torch.rand(rows.size, size, generator=generator) for size in (2, len(chances)))
    flags = (
        (draws < share[:, :1] * (share[:, 1:] < _MANY_HIDDEN)).float().scatter_(1, first.unsqueeze(1), 1.0)
    )
    return rows._replace(channels=unknowns.hidden(rows.channels, flags.to(rows.channels.device)))


@dataclass(frozen=True)
class Hiding:
    """A supply of rows in which other cells are hidden on each pass."""

    supply: RowSupply
    unknowns: Unknowns
    chances: Tensor

    def shuffled(self, seed: int, device: torch.device) -> Iterator[Rows]:
        generator = torch.Generator().manual_seed(seed)
        for rows in self.supply.shuffled(seed, device):
            yield with_hidden_cells(rows, self.unknowns, self.chances, generator)
