"""What sliding windows share. With either padding, a side becomes ceil(side / stride)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

    from egojax.ops.resampling import Volume

Padding = tuple[tuple[int, int], ...]


def centred_padding(window: Sequence[int]) -> Padding:
    """PyTorch's custom: half an odd window on each side."""
    return tuple((size // 2, size // 2) for size in window)


def same_padding(grid: Sequence[int], window: Sequence[int], stride: Sequence[int]) -> Padding:
    """TensorFlow's: as little as possible, with the odd cell at the far end."""
    return tuple(lax.padtype_to_pads(grid, window, stride, "SAME"))


def frame_numbers(x: Volume, times: Int[np.ndarray, "*places"]) -> Int[np.ndarray, "batch *places"]:
    """For `take_frames`: those times in each clip, and -1 where they lie beyond it."""
    batch, length = x.shape[:2]
    numbers = np.add.outer(length * np.arange(batch), times)
    return np.where((times >= 0) & (times < length), numbers, -1).astype(np.int32)


def take_frames(x: Volume, numbers: Int[Array, "*places"]) -> Float[Array, "*places h w channels"]:
    """Zeros stand for -1, which saves a padded copy of the clips."""
    frames = jnp.asarray(x).reshape(-1, *x.shape[2:])
    return frames.at[numbers].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def largest_divisor(count: int, most: int) -> int:
    return max(n for n in range(1, max(most, 1) + 1) if count % n == 0)


def reversed_kernel(
    kernel: Float[Array, "t h w inputs outputs"],
) -> Float[Array, "t h w outputs inputs"]:
    """An input's gradient is the convolution of the output's with this."""
    return kernel[::-1, ::-1, ::-1].swapaxes(3, 4)
