"""Drawing many estimates of one gradient, in a compiled loop."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from egojax.estimators.sampling import Estimator, as_table

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    Logits = Float[Array, "*batch steps values"]

Sampler = Callable[[float, dict[str, float]], tuple[np.ndarray, float]]
# The realizations of one estimate hold (T·K)² numbers.
_NUMBERS_AT_ONCE, _MOST_AT_ONCE = 2**22, 16


@dataclasses.dataclass(frozen=True)
class Problem:
    """`loss_fn(z, item)`, for each item of a batch and its logits."""

    loss_fn: Callable[..., Any]
    logits: Float[Array, "items steps values"]
    batch: Any

    @classmethod
    def of(cls, loss_fn: Callable[..., Any], logits: Logits, batch: Any, has_aux: bool) -> Problem:
        def loss(z: Array, item: Any) -> Array:
            result = loss_fn(z) if batch is None else loss_fn(z, item)
            return result[0] if has_aux else result

        if batch is None:
            return cls(loss, as_table(logits)[None], None)
        logits, lengths = jnp.asarray(logits), {np.shape(x)[:1] for x in jax.tree.leaves(batch)}
        if logits.ndim != 3 or lengths != {(len(logits),)}:
            raise ValueError(
                "with batch=, logits is (items, T, K) and each array has a row per item"
            )
        return cls(loss, jax.vmap(as_table)(logits), jax.device_put(batch))

    def surprise(self, sharpness: float) -> float:
        """How many items are expected to miss their likeliest outcome in one draw."""
        likeliest = jax.nn.log_softmax(self.logits * sharpness).max(-1).sum(-1)
        return float(-jnp.expm1(likeliest).sum())

    def sampler(
        self, estimator: Estimator, keys: Key[Array, "samples"], draws: int, varied: list[str]
    ) -> Sampler:
        """From a sharpness and the `varied` settings to estimates, and the seconds that one takes.

        There is a row for each key, which is the mean of `draws` estimates.
        """
        at_once = min(max(_NUMBERS_AT_ONCE // self.logits[0].size ** 2, 1), _MOST_AT_ONCE)

        def estimates(logits: Logits, settings: dict[str, Array], batch: Any, keys: Array) -> Array:
            def for_item(arguments: tuple[Array, Array, Any]) -> Array:
                index, table, item = arguments

                def loss(table: Array, key: Array) -> Array:
                    return estimator(lambda z: self.loss_fn(z, item), table, key, **settings)

                def mean_gradient(key: Array) -> Array:
                    each = jax.random.split(jax.random.fold_in(key, index), draws)
                    gradients = jax.lax.map(
                        lambda key: jax.grad(loss)(table, key), each, batch_size=at_once
                    )
                    return gradients.mean(0)

                return jax.lax.map(mean_gradient, keys, batch_size=max(at_once // draws, 1))

            by_item = jax.lax.map(for_item, (jnp.arange(len(logits)), logits, batch))
            return by_item.swapaxes(0, 1).reshape(len(keys), -1)

        with jax.default_matmul_precision("highest"):  # Rounding would show as bias.
            lowered = jax.jit(estimates).lower(
                self.logits, dict.fromkeys(varied, 1.0), self.batch, keys
            )
        program = lowered.compile()

        def run(sharpness: float, settings: dict[str, float]) -> tuple[np.ndarray, float]:
            logits = self.logits * sharpness
            if settings:  # The compiled program cannot refuse a value.
                jax.eval_shape(lambda: estimator(jnp.sum, logits[0], keys[0], **settings))
            for _ in range(2):  # A short first call is mostly start-up.
                start = time.perf_counter()
                result = program(logits, settings, self.batch, keys).block_until_ready()
                if (seconds := time.perf_counter() - start) > 0.1:
                    break
            return np.asarray(result, np.float64), seconds / (len(keys) * len(logits) * draws)

        return run
