"""Run a training step as one CUDA graph: its hundred small kernels cost far more to launch than to run."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP = 3  # steps that compile kernels and set up workspaces, which a capture may not do


class Replay:
    """It is handed the step at each call. Holding it would make a cycle, collected at any time, even mid-capture."""

    @staticmethod
    def is_wanted() -> bool:
        return os.environ.get("LIKELYNET_CUDA_GRAPHS") == "1"  # opt-in, as it has not yet run on a GPU

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls = 0

    def __call__(self, step: Callable[[list[Tensor]], None], batch: list[Tensor]) -> None:
        self.calls += 1
        if self.calls <= _WARM_UP or (self.graph and len(batch[0]) != len(self.inputs[0])):
            step(batch)
            return
        with torch.cuda.device(batch[0].device):
            if self.graph is None:
                self.inputs, self.graph = [part.clone() for part in batch], torch.cuda.CUDAGraph()
                stream = torch.cuda.Stream()
                stream.wait_stream(torch.cuda.current_stream())
                # `torch.cuda.graph` would also empty the allocator's cache, which takes longer than a small fit.
                with torch.cuda.stream(stream):
                    self.graph.capture_begin(capture_error_mode="thread_local")
                    try:
                        step(self.inputs)
                    finally:
                        self.graph.capture_end()
                torch.cuda.current_stream().wait_stream(stream)
            torch._foreach_copy_(self.inputs, batch)
            self.graph.replay()
