"""Dense 3-D convolution."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax

from egojax.ops.lowering import Operator

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Triple, Volume
    from egojax.ops.windows import Padding

    Kernel = Float[Array, "time height width inputs outputs"]

CHANNELS_LAST = ("NTHWC", "THWIO", "NTHWC")


def _plain(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    return lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=CHANNELS_LAST)


def _stack_taps(x: Volume, axis: int, taps: int, step: int, edges: tuple[int, int]) -> Volume:
    """Moves a convolution's taps along `axis` into the channels."""
    padded = jnp.pad(x, [edges if a == axis else (0, 0) for a in range(x.ndim)])
    starts = padded.shape[axis] - taps + 1
    shifted = [lax.slice_in_dim(padded, tap, tap + starts, step, axis) for tap in range(taps)]
    return jnp.concatenate(shifted, -1)


def _as_2d(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    """Stacks the time taps as channels, because XLA's 2-D convolution is the tuned one."""
    taps, height, width, _, outputs = kernel.shape
    stacked = _stack_taps(x, 1, taps, stride[0], padding[0])
    y = lax.conv_general_dilated(
        stacked.reshape(-1, *stacked.shape[2:]),
        kernel.transpose(1, 2, 0, 3, 4).reshape(height, width, -1, outputs),
        stride[1:],
        padding[1:],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y.reshape(len(x), -1, *y.shape[1:])


def _backward(
    stride: Triple, padding: Padding, inputs: tuple[Volume, Kernel], dy: Volume
) -> tuple[Array, Array]:
    """The kernel's gradient is one matmul over patches: as a convolution it is 20 times slower."""
    x, kernel = inputs
    window = kernel.shape[:3]
    if stride == (1, 1, 1):
        back = tuple((n - 1 - a, n - 1 - b) for n, (a, b) in zip(window, padding, strict=True))
        dx = _as_2d(dy, kernel[::-1, ::-1, ::-1].swapaxes(3, 4), stride, back)
    else:
        (dx,) = jax.linear_transpose(lambda x: _as_2d(x, kernel, stride, padding), x)(dy)
    patches = x
    for i in (2, 1, 0):
        patches = _stack_taps(patches, i + 1, window[i], stride[i], padding[i])
    d_kernel = dy.reshape(-1, dy.shape[-1]).T @ patches.reshape(-1, patches.shape[-1])
    return dx, d_kernel.T.reshape(kernel.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _windowed(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    return _as_2d(x, kernel, stride, padding)


_windowed.defvjp(lambda x, kernel, *rest: (_as_2d(x, kernel, *rest), (x, kernel)), _backward)


def _cpu(x: Volume, kernel: Kernel, stride: Triple, padding: Padding) -> Volume:
    if kernel.shape[:3] == stride == (1, 1, 1):
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0, 0]).reshape(*x.shape[:-1], -1)
    return _windowed(x, kernel, stride, padding)


conv3d = Operator(_plain, _cpu)
"""`(x, kernel, stride=, padding=)`."""
