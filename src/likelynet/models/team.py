"""The processes that `torchrun` started for one fit. Alone, a process is a team of one."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from likelynet.data.files.sheet import Share


@dataclass(frozen=True)
class Team:
    """The processes that train one model together: give `fit` the team from `Team.joined()`."""

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this process is the first, which writes the files."""
        return self.rank == 0

    @property
    def share(self) -> Share:
        """Which part of a large table this process reads."""
        return Share(self.rank, self.count, self.gather)

    def gather[T](self, own: T) -> list[T]:
        """Collect one value from each process."""
        if self.count == 1:
            return [own]
        everyones: list[Any] = [None] * self.count
        distributed.all_gather_object(everyones, own)
        return everyones

    def agree[T](self, own: T) -> T:
        """The leader's value. Machines may round differently, and must not decide differently."""
        values = [own if self.leads else None]
        if self.count > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]  # type: ignore[return-value]

    def averaging(self, network: torch.nn.Module) -> torch.nn.Module:
        """The network, with its gradients averaged over the team."""
        if self.count == 1:
            return network
        return torch.nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)

    @staticmethod
    @contextlib.contextmanager
    def joined(device: str = "cpu") -> Iterator[Team]:
        """Under `with`, the team that `torchrun` started. The device "cuda" then means this process's own GPU."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
            yield Team()
            return
        if device == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.startswith("cuda") else "gloo")
        try:
            yield Team(distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()
