"""Matrix products in the activations' dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING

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
