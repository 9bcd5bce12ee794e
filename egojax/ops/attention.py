"""Multi-head attention. Scores, the bias and the softmax are at least float32."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from egojax.ops.lowering import Operator, with_rule
from egojax.ops.pointwise import at_least_float32
from egojax.ops.products import matmul

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Array, Float

    Queries = Float[Array, "batch heads queries depth"]
    Keys = Float[Array, "batch heads keys depth"]
    Scores = Float[Array, "batch heads queries keys"]
    Bias = Float[Array | np.ndarray, "queries keys"] | None

_MANY_TOKENS = 1024


def _inner(rows: Queries, columns: Keys) -> Scores:
    wide = jnp.promote_types(rows.dtype, jnp.float32)
    return jnp.einsum("bhqd,bhkd->bhqk", rows, columns, preferred_element_type=wide)


def _scores(query: Queries, key: Keys, bias: Bias) -> Scores:
    scores = _inner(query, key * key.shape[-1] ** -0.5)  # There are fewer keys than scores.
    return scores if bias is None else scores + bias


def attention_weights(query: Queries, key: Keys, bias: Bias = None) -> Scores:
    return jax.nn.softmax(_scores(query, key, bias))


def _plain(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    return matmul(attention_weights(query, key, bias).astype(value.dtype), value)


def _cpu(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    """With many tokens, one head's scores stay in cache where those of all heads would not."""
    if min(query.shape[2], key.shape[2]) < _MANY_TOKENS:
        return _plain(query, key, value, bias)
    by_head = [x.reshape(-1, 1, 1, *x.shape[2:]) for x in (query, key, value)]
    return jax.lax.map(lambda x: _plain(x[0], x[1], x[2], bias), by_head).reshape(query.shape)


def _cpu_forward(query: Queries, key: Keys, value: Keys, bias: Bias) -> tuple[Queries, tuple]:
    weights = attention_weights(query, key, bias).astype(value.dtype)
    mixed = matmul(weights, value)
    return mixed, (query, key, value, bias, weights, mixed)


def _cpu_backward(saved: tuple, dy: Queries) -> tuple[Queries, Keys, Keys, Bias]:
    """The softmax's row term comes from the output, which is far smaller than the weights."""
    query, key, value, bias, weights, mixed = saved
    row_term = (at_least_float32(dy) * mixed).sum(-1, keepdims=True)
    d_scores = weights * (_inner(dy, value) - row_term)
    d_bias = None if bias is None else d_scores.sum((0, 1)).astype(bias.dtype)
    d_scores, scale = d_scores.astype(query.dtype), key.shape[-1] ** -0.5
    over_queries = "bhqk,bhqd->bhkd"
    d_key = jnp.einsum(over_queries, d_scores, query) * scale
    return d_scores @ (key * scale), d_key, jnp.einsum(over_queries, weights, dy), d_bias


attention = Operator(_plain, with_rule(_cpu, _cpu_backward, _cpu_forward))
"""`(query, key, value, bias)`: heads come before tokens; `bias` may be None."""
