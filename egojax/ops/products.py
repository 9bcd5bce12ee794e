"""Matrix products in the activations' dtype."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from egojax.ops.lowering import Operator

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    Matrices = Float[Array, "*batch rows columns"]


def _cpu(left: Matrices, right: Matrices) -> Matrices:
    """XLA uses a CPU's bfloat16 instructions only for a product that returns float32."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32).astype(left.dtype)


_narrow = Operator(jnp.matmul, _cpu)


def matmul(left: Matrices, right: Matrices) -> Matrices:
    """Takes and returns one dtype."""
    return _narrow(left, right) if left.dtype == jnp.bfloat16 else left @ right


def bfloat16_is_faster() -> bool:
    """Tells whether these devices have instructions for it. On a CPU that is found by trying."""
    if jax.default_backend() != "cpu":
        return True
    multiply, best = jax.jit(matmul), dict.fromkeys(["float32", "bfloat16"], math.inf)
    for dtype in [*best] * 20:
        pair = jax.block_until_ready(
            [jnp.ones(shape, dtype) for shape in ((256, 1536), (1536, 384))]
        )
        start = time.perf_counter()
        multiply(*pair).block_until_ready()
        best[dtype] = min(best[dtype], time.perf_counter() - start)
    return best["bfloat16"] < 0.85 * best["float32"]
