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
_OVER_QUERIES = "bhqk,bhqd->bhkd"


def _inner(rows: Queries, columns: Keys) -> Scores:
    wide = jnp.promote_types(rows.dtype, jnp.float32)
    return jnp.einsum("bhqd,bhkd->bhqk", rows, columns, preferred_element_type=wide)


def _scores(query: Queries, key: Keys, bias: Bias) -> Scores:
    scores = _inner(query, key * key.shape[-1] ** -0.5)  # There are fewer keys than scores.
    return scores if bias is None else scores + bias


def attention_weights(query: Queries, key: Keys, bias: Bias = None) -> Scores:
    return jax.nn.softmax(_scores(query, key, bias))


def _narrow_weights(query: Queries, key: Keys, bias: Bias) -> Scores:
    return attention_weights(query, key, bias).astype(key.dtype)


def _weights_forward(query: Queries, key: Keys, bias: Bias) -> tuple[Scores, tuple]:
    weights = _narrow_weights(query, key, bias)
    return weights, (query, key, bias, weights)


def _weights_backward(
    saved: tuple, d_weights: Scores, row_term: Array | None = None
) -> tuple[Queries, Keys, Bias]:
    """Autodiff would keep float32 weights as well, and multiply in float32."""
    query, key, bias, weights = saved
    if row_term is None:
        row_term = (at_least_float32(d_weights) * weights).sum(-1, keepdims=True)
    d_scores = weights * (d_weights - row_term)
    d_bias = None if bias is None else d_scores.sum((0, 1)).astype(bias.dtype)
    d_scores, scale = d_scores.astype(query.dtype), key.shape[-1] ** -0.5
    return d_scores @ (key * scale), jnp.einsum(_OVER_QUERIES, d_scores, query) * scale, d_bias


narrow_attention_weights = with_rule(_narrow_weights, _weights_backward, _weights_forward)
"""`(query, key, bias)`: `attention_weights` in the keys' dtype."""


def _plain(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    return matmul(_narrow_weights(query, key, bias), value)


def _cpu(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    """With many tokens, one head's scores stay in cache where those of all heads would not."""
    if min(query.shape[2], key.shape[2]) < _MANY_TOKENS:
        return _plain(query, key, value, bias)
    by_head = [x.reshape(-1, 1, 1, *x.shape[2:]) for x in (query, key, value)]
    return jax.lax.map(lambda x: _plain(x[0], x[1], x[2], bias), by_head).reshape(query.shape)


def _forward(query: Queries, key: Keys, value: Keys, bias: Bias) -> tuple[Queries, tuple]:
    weights, saved = _weights_forward(query, key, bias)
    mixed = matmul(weights, value)
    return mixed, (saved, value, mixed)


def _backward(kept: tuple, dy: Queries) -> tuple[Queries, Keys, Keys, Bias]:
    """The softmax's row term comes from the output, which is far smaller than the weights."""
    saved, value, mixed = kept
    row_term = (at_least_float32(dy) * mixed).sum(-1, keepdims=True)
    d_query, d_key, d_bias = _weights_backward(saved, _inner(dy, value), row_term)
    return d_query, d_key, jnp.einsum(_OVER_QUERIES, saved[-1], dy), d_bias


_ruled = with_rule(_plain, _backward, _forward)


def _in_whole_tiles(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    """cuBLAS wants multiples of 8. Left to it, each matrix of scores is copied to be padded."""
    queries, keys = query.shape[2], key.shape[2]
    query, key, value = (
        jnp.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % 8), (0, 0)]) for x in (query, key, value)
    )
    if bias is not None:
        bias = jnp.pad(bias, [(0, -queries % 8), (0, -keys % 8)])
    if keys % 8:
        unused = jnp.where(jnp.arange(key.shape[2]) < keys, 0.0, -jnp.inf)
        bias = jnp.broadcast_to(unused, (query.shape[2], len(unused))) + (
            0 if bias is None else bias
        )
    return _ruled(query, key, value, bias)[:, :, :queries]


def fused_attention(query: Queries, key: Keys, value: Keys, bias: Bias) -> Queries:
    """cuDNN's, where it applies. It is no default, since only a GPU can show that it is right."""
    depth = query.shape[-1]
    if bias is not None or query.dtype != jnp.bfloat16 or depth % 8 or depth > 128:
        return _in_whole_tiles(query, key, value, bias)
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    return jax.nn.dot_product_attention(query, key, value, implementation="cudnn").swapaxes(1, 2)


attention = Operator(_plain, with_rule(_cpu, _backward, _forward), _in_whole_tiles)
"""`(query, key, value, bias)`: heads come before tokens; `bias` may be None."""
