"""Dense 3-D convolution."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from egojax.ops import winograd
from egojax.ops.lowering import Operator, with_rule
from egojax.ops.pointwise import at_least_float32
from egojax.ops.windows import frame_numbers, largest_divisor, reversed_kernel, take_frames

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Triple, Volume
    from egojax.ops.windows import Padding

    Kernel = Float[Array, "time height width inputs outputs"]

CHANNELS_LAST = ("NTHWC", "THWIO", "NTHWC")
_CACHED_NUMBERS = 2**20


def _plain(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    return lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=CHANNELS_LAST)


def _space_to_depth(
    x: Volume, kernel: Kernel, axis: int, step: int, edges: tuple[int, int]
) -> tuple[Volume, Kernel, tuple[int, int]]:
    """The same convolution at stride 1 along `axis`, with each `step` cells as channels."""
    size, taps = x.shape[axis], kernel.shape[axis - 1]
    outputs = (size + sum(edges) - taps) // step + 1

    def fold(array: Array, at: int, before: int, channels: int) -> Array:
        after = -(array.shape[at] + before) % step
        array = jnp.pad(array, [(before, after) if a == at else (0, 0) for a in range(5)])
        array = array.reshape(*array.shape[:at], -1, step, *array.shape[at + 1 :])
        array = jnp.moveaxis(array, at + 1, channels)
        return array.reshape(*array.shape[:channels], -1, *array.shape[channels + 2 :])

    x, kernel = fold(x, axis, 0, 4), fold(kernel, axis - 1, -edges[0] % step, 3)
    before = -(-edges[0] // step)
    return x, kernel, (before, outputs + kernel.shape[axis - 1] - 1 - before - x.shape[axis])


def _shifts(x: Array, axis: int, taps: int, edges: tuple[int, int]) -> list[Array]:
    config = [(*edges, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    padded = lax.pad(x, jnp.zeros((), x.dtype), config)
    length = padded.shape[axis] - taps + 1
    return [lax.slice_in_dim(padded, tap, tap + length, axis=axis) for tap in range(taps)]


@dataclasses.dataclass(frozen=True)
class _Plan:
    """A convolution at stride 1 in space, as one matmul for each few output frames.

    A few frames' patches stay in cache, where a whole clip's would take gigabytes. The taps of the
    first `late` of the two space axes go beside the outputs, and are added up afterwards: that
    moves less memory where there are few outputs.
    """

    sources: np.ndarray
    padding: Padding
    late: int

    @classmethod
    def of(cls, x: Volume, kernel: Kernel, time_step: int, padding: Padding) -> _Plan:
        batch, time, height, width, inputs = x.shape
        taps, *plane, _, outputs = kernel.shape
        starts = np.arange(-padding[0][0], time + padding[0][1] - taps + 1, time_step)
        frames = frame_numbers(x, starts[:, None] + np.arange(taps))
        count = batch * len(starts)
        per_frame = [
            height
            * width
            * (taps * math.prod(plane[late:]) * inputs + math.prod(plane[:late]) * outputs)
            for late in range(3)
        ]
        # Late taps also mean a reordered copy of the kernel.
        late = min(
            range(3), key=lambda late: count * per_frame[late] + 4 * bool(late) * kernel.size
        )
        most = max(_CACHED_NUMBERS, 4 * kernel.size) // per_frame[late]
        chunk = largest_divisor(count, most)
        return cls(frames.reshape(-1, chunk, taps), padding[1:], late)

    def matrix(self, kernel: Kernel) -> Float[Array, "patch outputs"]:
        order = [(0, 1, 2, 3, 4), (0, 2, 3, 1, 4), (0, 3, 1, 2, 4)][self.late]
        return kernel.transpose(order).reshape(
            -1, math.prod(kernel.shape[1 : 1 + self.late]) * kernel.shape[4]
        )

    def patches(self, x: Volume, sources: Array, window: tuple[int, ...]) -> Array:
        patches = take_frames(x, sources).transpose(0, 2, 3, 1, 4)
        for axis in range(2, self.late, -1):
            shifts = _shifts(patches, axis, window[axis], self.padding[axis - 1])
            patches = jnp.concatenate(shifts, -1)
        return patches.reshape(*patches.shape[:3], -1)

    def add_late_taps(self, products: Array, window: tuple[int, ...]) -> Array:
        for axis in range(1, 1 + self.late):
            parts = jnp.split(products, window[axis], -1)
            shifted = [
                _shifts(p, axis, len(parts), self.padding[axis - 1])[i] for i, p in enumerate(parts)
            ]
            products = functools.reduce(jnp.add, shifted)
        return products

    def spread_late_taps(self, dy: Array, window: tuple[int, ...]) -> Array:
        """The transpose of `add_late_taps`."""
        for axis in range(self.late, 0, -1):
            edges = _reversed_edges(window[axis], self.padding[axis - 1])
            dy = jnp.concatenate(_shifts(dy, axis, window[axis], edges)[::-1], -1)
        return dy


def _reversed_edges(taps: int, edges: tuple[int, int]) -> tuple[int, int]:
    return taps - 1 - edges[0], taps - 1 - edges[1]


def _by_frames(x: Volume, kernel: Kernel, time_step: int, padding: Padding) -> Volume:
    plan = _Plan.of(x, kernel, time_step, padding)
    matrix = plan.matrix(kernel)

    def some_frames(sources: Array) -> Array:
        patches = plan.patches(x, sources, kernel.shape)
        products = patches.reshape(-1, len(matrix)) @ matrix
        return plan.add_late_taps(products.reshape(*patches.shape[:3], -1), kernel.shape)

    y = lax.map(some_frames, plan.sources)
    return y.reshape(len(x), -1, *y.shape[2:])


def _by_frames_backward(
    time_step: int, padding: Padding, inputs: tuple[Volume, Kernel], dy: Volume
) -> tuple[Volume, Kernel]:
    x, kernel = inputs
    plan = _Plan.of(x, kernel, time_step, padding)

    def add_frames(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        patches = plan.patches(x, chunk[0], kernel.shape).reshape(-1, len(total))
        spread = plan.spread_late_taps(chunk[1], kernel.shape).reshape(len(patches), -1)
        return total + jnp.matmul(patches.T, spread, preferred_element_type=total.dtype), None

    chunks = jnp.asarray(plan.sources), dy.reshape(*plan.sources.shape[:2], *dy.shape[2:])
    total, _ = lax.scan(add_frames, at_least_float32(jnp.zeros_like(plan.matrix(kernel))), chunks)
    (d_kernel,) = jax.linear_transpose(plan.matrix, kernel)(total.astype(kernel.dtype))

    back = [
        _reversed_edges(taps, edges) for taps, edges in zip(kernel.shape, padding, strict=False)
    ]
    dy = lax.pad(
        dy, jnp.zeros((), dy.dtype), [(0, 0, (time_step - 1) * (a == 1)) for a in range(5)]
    )
    back[0] = back[0][0], x.shape[1] + padding[0][0] - dy.shape[1]
    return _by_frames(dy, reversed_kernel(kernel), 1, tuple(back)), d_kernel


_windowed = with_rule(_by_frames, _by_frames_backward, arrays=2)


def _cpu(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    if kernel.shape[:3] == stride == (1, 1, 1):
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0, 0]).reshape(*x.shape[:-1], -1)
    if (kernel.shape[:3], stride, padding) == winograd.GEOMETRY and winograd.pays_for(x, kernel):
        return winograd.convolve(x, kernel)
    edges = list(padding)
    for axis in (3, 2):
        if stride[axis - 1] > 1:
            x, kernel, edges[axis - 1] = _space_to_depth(
                x, kernel, axis, stride[axis - 1], edges[axis - 1]
            )
    return _windowed(x, kernel, stride[0], tuple(edges))


conv3d = Operator(_plain, _cpu)
"""`(x, kernel, stride=, padding=)`."""
