"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), with the defaults of OpenCV's DualTVL1."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from egojax.ops.lowering import Operator

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Plane = Float[Array, "height width"]
    Field = Float[Array, "2 height width"]

TAU, LAMBDA, THETA = 0.25, 0.15, 0.3
SCALES, SCALE_STEP, SMALLEST_SIDE = 5, 0.8, 16
WARPS, OUTER_ITERATIONS, INNER_ITERATIONS, TOLERANCE = 5, 10, 30, 0.01


def _shifted(x: Array, axis: int, by: int) -> Array:
    """The value `by` cells further along the axis, and 0 past the edge."""
    edges = [(-by, by, 0) if a == x.ndim + axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)


def _resize(x: Array, shape: tuple[int, ...]) -> Array:
    size = (*x.shape[:-2], *shape)
    return jax.image.resize(x, size, "linear", antialias=False, precision=lax.Precision.HIGHEST)


def _sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort, as pairs of places to put in order."""
    for run in (1 << level for level in range((size - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for start in range(gap % run, size - gap, 2 * gap):
                for i in range(start, min(start + gap, size - gap)):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        yield i, i + gap


def median_filter(field: Field) -> Field:
    """Over 5 x 5 cells, as minima and maxima that fuse into one pass; a sort would not."""
    _, height, width = field.shape
    padded = jnp.pad(field, ((0, 0), (2, 2), (2, 2)), "edge")
    cells = [padded[:, i : i + height, j : j + width] for i in range(5) for j in range(5)]
    for low, high in _sorting_network(25):
        cells[low], cells[high] = lax.min(cells[low], cells[high]), lax.max(cells[low], cells[high])
    return cells[12]


def _cubic_weights(t: Plane) -> list[Plane]:
    def near(d: Plane) -> Plane:
        return (1.25 * d - 2.25) * d * d + 1

    return [-0.75 * t * (1 - t) ** 2, near(t), near(1 - t), -0.75 * (1 - t) * t**2]


def _warp(planes: Float[Array, "3 height width"], flow: Field) -> Float[Array, "3 height width"]:
    """Bicubic samples at each pixel plus its flow. Outside the frame they are 0."""
    _, height, width = planes.shape
    x = jnp.clip(jnp.arange(width) + flow[0], -2, width + 1)
    y = jnp.clip(jnp.arange(height)[:, None] + flow[1], -2, height + 1)
    column, row = jnp.floor(x), jnp.floor(y)
    line = width + 7
    table = jnp.pad(planes, ((0, 0), (3, 4), (3, 4))).reshape(3, -1)
    corner = (row.astype(jnp.int32) + 2) * line + column.astype(jnp.int32) + 2
    across, down = _cubic_weights(x - column), _cubic_weights(y - row)

    def sample(plane: Array) -> Plane:
        def tap(offset: int) -> Plane:
            return plane.at[corner + offset].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )

        rows = [sum(tap(i * line + j) * across[j] for j in range(4)) for i in range(4)]
        return functools.reduce(jnp.add, [rows[i] * down[i] for i in range(4)])

    return jnp.stack([sample(plane) for plane in table])


def _refine(first: Plane, second: Plane, flow: Field) -> Field:
    """Solves one scale, by alternating steps on the flow and on its dual variables."""
    height, width = first.shape
    edged = jnp.pad(second, 1, "edge")
    slopes = [edged[1:-1, 2:] - edged[1:-1, :-2], edged[2:, 1:-1] - edged[:-2, 1:-1]]
    planes = jnp.stack([second, 0.5 * slopes[0], 0.5 * slopes[1]])
    has_right, has_below = np.arange(width) < width - 1, np.arange(height)[:, None] < height - 1

    def unsettled(limit: int, state: tuple) -> Array:
        return (state[0] < limit) & (state[1] > TOLERANCE**2)

    def linearise_and_solve(_: int, variables: tuple) -> tuple:
        warped = _warp(planes, variables[0])
        slope = warped[1:]
        constant = warped[0] - slope[0] * variables[0][0] - slope[1] * variables[0][1] - first
        inverse_norm = 1 / jnp.maximum(slope[0] ** 2 + slope[1] ** 2, 1e-7)

        def iterate(state: tuple) -> tuple:
            count, _, flow, dual_x, dual_y = state
            residual = constant + slope[0] * flow[0] + slope[1] * flow[1]
            pull = jnp.clip(-residual * inverse_norm, -LAMBDA * THETA, LAMBDA * THETA)
            divergence = dual_x - _shifted(dual_x, -1, -1) + dual_y - _shifted(dual_y, -2, -1)
            change = pull * slope + THETA * divergence
            flow = flow + change
            along_x = jnp.where(has_right, _shifted(flow, -1, 1) - flow, 0) * (TAU / THETA)
            along_y = jnp.where(has_below, _shifted(flow, -2, 1) - flow, 0) * (TAU / THETA)
            shrink = 1 + jnp.sqrt(along_x**2 + along_y**2)
            error = jnp.vdot(change, change, precision=lax.Precision.HIGHEST) / first.size
            return count + 1, error, flow, (dual_x + along_x) / shrink, (dual_y + along_y) / shrink

        def filter_and_iterate(state: tuple) -> tuple:
            count, error, flow, *duals = state
            inner = (0, error, median_filter(flow), *duals)
            inner = lax.while_loop(functools.partial(unsettled, INNER_ITERATIONS), iterate, inner)
            return count + 1, *inner[1:]

        outer = (0, jnp.float32(jnp.inf), *variables)
        keep_going = functools.partial(unsettled, OUTER_ITERATIONS)
        return lax.while_loop(keep_going, filter_and_iterate, outer)[2:]

    zeros = jnp.zeros_like(flow)
    return lax.fori_loop(0, WARPS, linearise_and_solve, (flow, zeros, zeros))[0]


def _pair(images: Float[Array, "2 height width"]) -> Float[Array, "height width 2"]:
    pyramid = [images.astype(jnp.float32)]
    while len(pyramid) < SCALES:
        shape = tuple(round(side * SCALE_STEP) for side in pyramid[-1].shape[1:])
        if min(shape) < SMALLEST_SIDE:
            break
        pyramid.append(_resize(pyramid[-1], shape))
    flow = jnp.zeros_like(pyramid[-1])
    for level in reversed(pyramid):
        growth = np.divide(level.shape[:0:-1], flow.shape[:0:-1], dtype=np.float32)
        flow = _refine(level[0], level[1], _resize(flow, level.shape[1:]) * growth[:, None, None])
    return flow.transpose(1, 2, 0)


# Each pair stops on its own. On the CPU they go in turn, so that one pair stays in cache.
tv_l1 = Operator(jax.vmap(_pair), functools.partial(lax.map, _pair))
"""`(pairs)`: grey levels 0..255 of shape (B, 2, H, W), to (B, H, W, 2) of (dx, dy) in pixels."""
