"""Dense 3-D convolution with odd kernels, padded by half the kernel on each side."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax

from egojax.ops.lowering import Operator

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Triple, Volume

    Kernel = Float[Array, "time height width inputs outputs"]

CHANNELS_LAST = ("NTHWC", "THWIO", "NTHWC")


def _padding(kernel: Kernel) -> list[tuple[int, int]]:
    return [(size // 2, size // 2) for size in kernel.shape[:3]]


def _plain(x: Volume, kernel: Kernel, stride: Triple) -> Volume:
    return lax.conv_general_dilated(
        x, kernel, stride, _padding(kernel), dimension_numbers=CHANNELS_LAST
    )


def _stack_taps(x: Volume, axis: int, taps: int, step: int) -> Volume:
    """Moves a convolution's taps along `axis` into the channels."""
    size = x.shape[axis]
    padded = jnp.pad(x, [(taps // 2,) * 2 if a == axis else (0, 0) for a in range(x.ndim)])
    shifted = [lax.slice_in_dim(padded, tap, tap + size, step, axis) for tap in range(taps)]
    return jnp.concatenate(shifted, -1)


def _as_2d(x: Volume, kernel: Kernel, stride: Triple) -> Volume:
    """Stacks the time taps as channels, because XLA's 2-D convolution is the tuned one."""
    taps, height, width, _, outputs = kernel.shape
    stacked = _stack_taps(x, 1, taps, stride[0])
    y = lax.conv_general_dilated(
        stacked.reshape(-1, *stacked.shape[2:]),
        kernel.transpose(1, 2, 0, 3, 4).reshape(height, width, -1, outputs),
        stride[1:],
        _padding(kernel)[1:],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y.reshape(len(x), -1, *y.shape[1:])


def _cpu_backward(stride: Triple, inputs: tuple[Volume, Kernel], dy: Volume) -> tuple[Array, Array]:
    """The kernel's gradient is one matmul over patches: as a convolution it is 20 times slower."""
    x, kernel = inputs
    (dx,) = jax.linear_transpose(lambda x: _as_2d(x, kernel, stride), x)(dy)
    patches = x
    for axis in (3, 2, 1):
        patches = _stack_taps(patches, axis, kernel.shape[axis - 1], stride[axis - 1])
    d_kernel = dy.reshape(-1, dy.shape[-1]).T @ patches.reshape(-1, patches.shape[-1])
    return dx, d_kernel.T.reshape(kernel.shape)


_cpu = jax.custom_vjp(_as_2d, nondiff_argnums=(2,))
_cpu.defvjp(lambda x, kernel, stride: (_as_2d(x, kernel, stride), (x, kernel)), _cpu_backward)

conv3d = Operator(_plain, _cpu)
"""`(x, kernel, stride=)`: each side shrinks to ceil(side / stride)."""
