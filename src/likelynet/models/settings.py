"""What a fit takes from its caller, and the PyTorch settings that it does not."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

Progress = Callable[[str, float], None]
"""It is told the name of the stage and the share of that stage that is done."""


def seed_of(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31))


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Gradients on, no autocast, and new tensors in single precision on the CPU. All is put back afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """NumPy's threads and PyTorch's both spin while idle, so work that alternates between them is slower with both."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
