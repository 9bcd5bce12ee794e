"""The two ways to pad a sliding window. With either, a side becomes ceil(side / stride)."""

from __future__ import annotations

from collections.abc import Sequence

from jax import lax

Padding = tuple[tuple[int, int], ...]


def centred_padding(window: Sequence[int]) -> Padding:
    """PyTorch's custom: half an odd window on each side."""
    return tuple((size // 2, size // 2) for size in window)


def same_padding(grid: Sequence[int], window: Sequence[int], stride: Sequence[int]) -> Padding:
    """TensorFlow's: as little as possible, with the odd cell at the far end."""
    return tuple(lax.padtype_to_pads(grid, window, stride, "SAME"))
