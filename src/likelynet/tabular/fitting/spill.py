"""Training rows that wait on disk, because they do not fit in memory."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from likelynet.tabular.fitting.rows import Rows

_ROUND_BYTES = 32_000_000


class Spill:
    """Each piece is shuffled and written once. A round of training takes a slice of every piece, so it is a fair
    sample of the whole table even if the file was sorted by its target."""

    def __init__(self, seed: int) -> None:
        self.file, self.rng = tempfile.TemporaryFile(), np.random.default_rng(seed)  # noqa: SIM115
        self.lengths: list[int] = []
        self.digest = hashlib.sha1(
            usedforsecurity=False
        )  # of the rows, so that a checkpoint can tell them from others

    @property
    def size(self) -> int:
        return sum(self.lengths)

    def extend(self, pieces: Iterable[Rows]) -> None:
        for rows in pieces:
            parts = rows._replace(block=rows.block.int())._asdict()
            self.record = np.dtype(
                [(name, part.numpy().dtype, tuple(part.shape[1:])) for name, part in parts.items()]
            )
            records, order = np.empty(rows.size, self.record), self.rng.permutation(rows.size)
            for name, part in parts.items():
                records[name] = part.numpy()[order]
            try:
                self.file.write(records.data)
            except OSError as error:
                raise OSError(
                    f"the temporary folder cannot hold the training rows ({error}); point TMPDIR to a larger disk"
                ) from None
            self.digest.update(records.data)
            self.lengths.append(rows.size)

    def shuffled(self, seed: int, device: torch.device) -> Iterator[Rows]:
        rng, lengths = np.random.default_rng(seed), np.array(self.lengths)
        starts, rounds = np.cumsum(lengths) - lengths, self.size * self.record.itemsize // _ROUND_BYTES + 1
        while True:
            for k in rng.permutation(rounds):
                slices = []
                for first, last in zip(
                    starts + lengths * k // rounds, starts + lengths * (k + 1) // rounds, strict=True
                ):
                    self.file.seek(first * self.record.itemsize)
                    slices.append(self.file.read((last - first) * self.record.itemsize))
                records = np.frombuffer(b"".join(slices), self.record)
                order = rng.permutation(len(records))
                yield Rows(*(torch.from_numpy(records[name][order]) for name in Rows._fields)).to(device)
