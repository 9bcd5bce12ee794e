"""A 3 x 3 x 3 convolution with padding 1, by Winograd's minimal filtering (Lavin and Gray, 2016).

Along an axis, m outputs take m + 2 products instead of 3m: the kernel and each tile of the input
are evaluated at m + 2 points, multiplied there, and interpolated back. A tile of 3 x 2 x 2 takes
80 products instead of 324. Larger ones are no faster on the CPU, and round more.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from egojax.ops.lowering import with_rule
from egojax.ops.windows import frame_numbers, largest_divisor, reversed_kernel, take_frames

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int

    from egojax.ops.resampling import Volume

    Kernel = Float[Array, "3 3 3 inputs outputs"]
    Frames = Float[Array, "time height width channels"]
    AtPoints = Float[Array, "80 tiles channels"]

GEOMETRY = (3, 3, 3), (1, 1, 1), ((1, 1),) * 3
_TILE = (3, 2, 2)
_SLAB_NUMBERS = 2**23


def _powers(length: int, count: int) -> Float[np.ndarray, "points count"]:
    """Of the points for a tile of `length`. The last is infinity."""
    finite = np.vander([0, 1, -1, 0.5][: length + 1], count, increasing=True)
    return np.vstack([finite, np.eye(count)[-1]])


_FROM_KERNEL = functools.reduce(np.kron, [_powers(length, 3) for length in _TILE])
_TO_OUTPUTS = functools.reduce(np.kron, [_powers(length, length).T for length in _TILE])


def pays_for(x: Volume, kernel: Kernel) -> bool:
    """Small layers spend more on the transforms than they save, and bfloat16 rounds too much."""
    large = min(kernel.shape[3:]) >= 64 and math.prod(x.shape[1:4]) >= 512
    return large and x.dtype in (np.float32, np.float64)


def _mix(matrix: np.ndarray, x: Array) -> Array:
    return matrix.astype(x.dtype) @ x.reshape(matrix.shape[1], -1)


def _tile_counts(grid: tuple[int, ...]) -> list[int]:
    return [-(-size // length) for size, length in zip(grid, _TILE, strict=True)]


def _slabs(x: Volume, kernel: Kernel) -> Int[Array, "slabs frames"]:
    """The frames to take at once, with one more at each end. A few need far less memory."""
    steps, rows, columns = _tile_counts(x.shape[1:4])
    most = _SLAB_NUMBERS // (len(_FROM_KERNEL) * rows * columns * max(kernel.shape[3:]))
    length = _TILE[0] * largest_divisor(steps, most)
    times = np.arange(0, x.shape[1], length)[:, None] + np.arange(-1, length + 1)
    return jnp.asarray(frame_numbers(x, times).reshape(-1, length + 2))


def _spread(x: Frames) -> AtPoints:
    """Multiply-adds of shifted slices, one axis at a time, since the tiles overlap."""
    x = jnp.pad(x, [(0, 0), *((1, 1 + size % 2) for size in x.shape[1:3]), (0, 0)])[None]
    for axis, length in enumerate(_TILE, 1):
        starts = x.shape[axis] - length - 1
        terms = [
            lax.slice_in_dim(x, at, at + starts, length, axis)[:, None]
            * weights.astype(x.dtype).reshape(-1, 1, 1, 1, 1)
            for at, weights in enumerate(np.linalg.inv(_powers(length, length + 2)))
        ]
        x = functools.reduce(jnp.add, terms).reshape(-1, *terms[0].shape[2:])
    return x.reshape(len(x), -1, x.shape[-1])


def _interpolate(products: AtPoints, plane: tuple[int, ...]) -> Frames:
    _, rows, columns = _tile_counts((1, *plane))
    y = _mix(_TO_OUTPUTS, products).reshape(*_TILE, -1, rows, columns, products.shape[-1])
    y = y.transpose(3, 0, 4, 1, 5, 2, 6).reshape(-1, 2 * rows, 2 * columns, y.shape[-1])
    return y[:, : plane[0], : plane[1]]


def _at_points(kernel: Kernel) -> Float[Array, "80 inputs outputs"]:
    return _mix(_FROM_KERNEL, kernel).reshape(-1, *kernel.shape[3:])


def _join(slabs: Array, x: Volume) -> Volume:
    return slabs.reshape(len(x), -1, *slabs.shape[2:])[:, : x.shape[1]]


def _forward(x: Volume, kernel: Kernel) -> Volume:
    weights = _at_points(kernel)

    def one_slab(frames: Array) -> Frames:
        return _interpolate(_spread(take_frames(x, frames)) @ weights, x.shape[2:4])

    return _join(lax.map(one_slab, _slabs(x, kernel)), x)


def _backward(inputs: tuple[Volume, Kernel], dy: Volume) -> tuple[Volume, Kernel]:
    """The input's gradient is a convolution of `dy`, whose tiles also serve for the kernel's."""
    x, kernel = inputs
    weights = _at_points(reversed_kernel(kernel))

    def add_slab(total: Array, frames: Array) -> tuple[Array, Frames]:
        spread = _spread(take_frames(dy, frames))
        dx, transposed = jax.vjp(lambda y: _interpolate(y, x.shape[2:4]), spread @ weights)
        return total + transposed(take_frames(x, frames[1:-1]))[0].swapaxes(1, 2) @ spread, dx

    total, dx = lax.scan(add_slab, jnp.zeros_like(weights).swapaxes(1, 2), _slabs(x, kernel))
    return _join(dx, x), _mix(_FROM_KERNEL.T[::-1], total).reshape(kernel.shape)


convolve = with_rule(_forward, _backward)
