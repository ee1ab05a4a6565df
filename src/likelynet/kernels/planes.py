"""Recognise raw outputs that are stored channel first, so that kernels can read them where they lie."""

from torch import Tensor

_SMALLEST_PLANE = 64  # rows; a smaller one does not fill a block, and is quicker to copy


def laid_out(raw: Tensor, target: Tensor) -> tuple[Tensor, Tensor, int]:
    """Raw outputs and a target that kernels can read, and how far apart one row's cells are in both.

    That distance is 1 for rows that follow one another, and the size of a plane for a channel-first map.
    """
    if not raw.is_contiguous():
        plane = raw.stride(-1)
        for axis in range(raw.ndim - 1) if plane >= _SMALLEST_PLANE else ():
            if raw.movedim(-1, axis).is_contiguous():
                if target.ndim == raw.ndim:
                    return raw, target.movedim(-1, axis).contiguous().movedim(axis, -1), plane
                return raw, target.contiguous(), plane
        raw = raw.contiguous()
    return raw, target.contiguous(), 1


def in_memory(tensor: Tensor) -> Tensor:
    """The tensor with its values as stored: PyTorch may keep a minus sign aside, in a flag."""
    return tensor.resolve_neg() if tensor.is_neg() else tensor
