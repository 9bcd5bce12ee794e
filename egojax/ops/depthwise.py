"""Depthwise 3 x 3 x 3 convolution with padding 1, and its transpose.

On CPUs and GPUs three routines serve both operators and both gradients: `_gather` is the
convolution, `_scatter` is its transpose, and `_correlate` is the gradient for the kernel.
"""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax

from egojax.ops.convolution import CHANNELS_LAST
from egojax.ops.lowering import Operator, with_rule
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Triple, Volume

    Kernel = Float[Array, "3 3 3 channels"]

_HALO = ((0, 0), (1, 1), (1, 1), (1, 1), (0, 0))


def keep_pooled_cells(x: Volume, stride: Triple) -> tuple[Volume, Triple]:
    """Drops the cells that a convolution at `stride` skips, and returns the stride to use then.

    Anything done cell by cell in between, such as a projection, has that much less to do.
    """
    for axis, step in enumerate(stride, 1):
        size = x.shape[axis]
        if step <= 3 or size <= 2:
            continue
        windows = -(-size // step)
        edges = [(1, windows * step - size - 1, 0) if a == axis else (0, 0, 0) for a in range(5)]
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        x = lax.pad(x, jnp.zeros((), x.dtype), edges).reshape(*before, windows, step, *after)
        x = lax.slice_in_dim(x, 0, 3, axis=axis + 1).reshape(*before, windows * 3, *after)
        # Padding must stay outside: a projection would turn its zeros into the bias.
        overhang = (windows - 1) * step + 1 >= size
        x = lax.slice_in_dim(x, 1, windows * 3 - overhang, axis=axis)
    time, height, width = (min(step, 3) for step in stride)
    return x, (time, height, width)


def _plain(x: Volume, kernel: Kernel, stride: Triple) -> Volume:
    return lax.conv_general_dilated(
        x,
        kernel[:, :, :, None],
        stride,
        [(1, 1)] * 3,
        dimension_numbers=CHANNELS_LAST,
        feature_group_count=x.shape[-1],
    )


def _plain_transpose(x: Volume, kernel: Kernel, stride: Triple) -> Volume:
    return lax.conv_general_dilated(
        x,
        kernel[::-1, ::-1, ::-1, None],
        (1, 1, 1),
        [(1, step) for step in stride],
        lhs_dilation=stride,
        dimension_numbers=CHANNELS_LAST,
        feature_group_count=x.shape[-1],
    )


def _gather(fine: Volume, kernel: Kernel, stride: Triple) -> Volume:
    """27 shifted multiply-adds, which XLA fuses into one pass."""
    padded, weights = jnp.pad(fine, _HALO), at_least_float32(kernel)
    batch, *grid, channels = fine.shape
    terms = []
    for tap in itertools.product(range(3), repeat=3):
        limit = (batch, *np.add(tap, grid).tolist(), channels)
        shifted = lax.slice(padded, (0, *tap, 0), limit, (1, *stride, 1))
        terms.append(shifted * weights[tap])
    return functools.reduce(jnp.add, terms).astype(fine.dtype)


def _scatter(coarse: Volume, kernel: Kernel, stride: Triple, grid: tuple[int, ...]) -> Volume:
    """Computes each output phase from the coarse cells that reach it, with no dilation by zeros.

    Along an axis, fine cell `step * i + phase` takes tap `phase + 1 - step * offset` of coarse
    cell `i + offset`.
    """
    batch, time, height, width, channels = coarse.shape
    padded = jnp.pad(coarse, _HALO)
    margin = [(step, 2 * step) for step in stride]
    weights = jnp.pad(at_least_float32(kernel), [*margin, (0, 0)])
    terms = []
    for offsets in itertools.product(*[(-1, 0, 1) if step == 1 else (0, 1) for step in stride]):
        t, h, w = (1 + offset for offset in offsets)
        cells = padded[:, t : t + time, None, h : h + height, None, w : w + width, None]
        first = [step + 1 - step * offset for step, offset in zip(stride, offsets, strict=True)]
        phases = lax.slice(weights, (*first, 0), (*np.add(first, stride).tolist(), channels))
        terms.append(cells * phases[:, None, :, None])
    fine = functools.reduce(jnp.add, terms).astype(coarse.dtype)
    fine = fine.reshape(batch, time * stride[0], height * stride[1], width * stride[2], channels)
    return fine[:, : grid[0], : grid[1], : grid[2]]


def _correlate_at_once(fine: Volume, coarse: Volume, stride: Triple) -> Kernel:
    """One reduction, into which XLA fuses the windows. It would store a stack of 27 slices."""
    windows = jnp.pad(fine, _HALO)
    for axis in (3, 2, 1):
        # Three copies of a row, read as rows that are one longer, each start one cell later.
        before, (size, *after) = windows.shape[:axis], windows.shape[axis:]
        copies = jnp.broadcast_to(jnp.expand_dims(windows, axis), (*before, 3, size, *after))
        edges = [(0, 3 * (a == axis)) for a in range(windows.ndim)]
        skewed = jnp.pad(copies.reshape(*before, -1, *after), edges).reshape(*before, 3, -1, *after)
        windows = lax.slice_in_dim(skewed, 0, size - 2, stride[axis - 1], axis + 1)
    # With the taps in any other place, the compiler stores a transposed copy of the products.
    windows = at_least_float32(windows.transpose(0, 2, 4, 6, 1, 3, 5, 7))
    products = (windows * coarse[..., None, None, None, :]).reshape(-1, 27 * fine.shape[-1])
    return products.sum(0).reshape(3, 3, 3, -1).astype(coarse.dtype)


def _correlate_by_row(fine: Volume, coarse: Volume, stride: Triple) -> Kernel:
    """Accumulates row by row, which stays in cache; 27 whole reductions would not."""
    padded = jnp.pad(fine, _HALO)
    batch, time, height, width, channels = coarse.shape
    take = functools.partial(lax.dynamic_slice, allow_negative_indices=False)

    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        b, t, h = lax.div(row, time * height), lax.rem(lax.div(row, height), time), row % height
        corner = (b, t * stride[0], h * stride[1], 0, 0)
        window = take(padded, corner, (1, 3, 3, *padded.shape[3:]))[0]
        cells = at_least_float32(take(coarse, (b, t, h, 0, 0), (1, 1, 1, width, channels))[0])
        return [
            total + window[:, :, tap : tap + fine.shape[3] : stride[2]] * cells
            for tap, total in enumerate(sums)
        ]

    zeros = [at_least_float32(jnp.zeros((3, 3, width, channels), coarse.dtype))] * 3
    sums = lax.fori_loop(0, batch * time * height, add_row, zeros)
    return jnp.stack([total.sum(2) for total in sums], 2).astype(coarse.dtype)


_correlate = Operator(_correlate_at_once, _correlate_by_row)


def _backward(stride: Triple, inputs: tuple[Volume, Kernel], dy: Volume) -> tuple[Array, Array]:
    x, kernel = inputs
    return _scatter(dy, kernel, stride, x.shape[1:4]), _correlate(x, dy, stride=stride)


def _transpose(x: Volume, kernel: Kernel, stride: Triple) -> Volume:
    return _scatter(x, kernel, stride, tuple(np.multiply(x.shape[1:4], stride).tolist()))


def _transpose_backward(
    stride: Triple, inputs: tuple[Volume, Kernel], dy: Volume
) -> tuple[Array, Array]:
    x, kernel = inputs
    return _gather(dy, kernel, stride), _correlate(dy, x, stride=stride)


_shifted = with_rule(_gather, _backward, arrays=2)
depthwise_conv3d = Operator(_plain, _shifted, _shifted)
"""`(x, kernel, stride=)`: each side shrinks to ceil(side / stride)."""

_by_phase = with_rule(_transpose, _transpose_backward, arrays=2)
depthwise_conv3d_transpose = Operator(_plain_transpose, _by_phase, _by_phase)
"""`(x, kernel, stride=)`: each side grows to side * stride."""
