"""Direct optimization through argmax, as Min and Corso (WACV 2021, section 4) use it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from egojax.estimators.sampling import LossFn, one_hot_argmax, perturb

if TYPE_CHECKING:
    from jaxtyping import Array, Key

    from egojax.estimators.sampling import Table


def realization_losses(loss_fn: LossFn, sample: Table) -> Table:
    """F[t, k]: the loss with step t of `sample` moved to value k, in one vectorized call.

    Only the sample is batched, so all realizations share whatever `loss_fn` closes over.
    """
    steps, values = sample.shape
    moved_step = jnp.eye(steps, dtype=bool)[:, None, :, None]
    new_value = jnp.eye(values, dtype=sample.dtype)[:, None]
    realizations = jnp.where(moved_step, new_value, sample).reshape(-1, steps, values)
    return jax.vmap(loss_fn)(realizations).reshape(steps, values)


def direct(
    loss_fn: LossFn,
    logits: Table,
    key: Key[Array, ""] | None,
    *,
    epsilon: jax.typing.ArrayLike = 1.0,
    has_aux: bool = False,
    realization_fn: LossFn | None = None,
    noise: Table | None = None,
) -> Any:
    """Estimates [H(θ + g) - H(θ + g - εF)] / ε, for Gumbel noise g and the one-hot argmax H.

    The bias vanishes with `epsilon`, while the variance grows as its inverse.

    Args:
        realization_fn: Scores the realizations F in place of `loss_fn`, for example without
            dropout. It returns the loss alone.
    """
    perturbed = perturb(logits, key, noise)
    sample = one_hot_argmax(perturbed)
    result = loss_fn(sample)
    loss, aux = result if has_aux else (result, None)
    score = realization_fn or ((lambda z: loss_fn(z)[0]) if has_aux else loss_fn)
    # A custom rule may close over no traced value, integer labels included, so all are passed.
    program = jax.make_jaxpr(score)(sample)
    constants = jax.lax.stop_gradient((jnp.asarray(epsilon), list(program.consts)))
    loss = _with_estimate(program.jaxpr, loss, perturbed, *constants)
    return (loss, aux) if has_aux else loss


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_estimate(
    program: Any, loss: Array, perturbed: Table, epsilon: Array, closure: list
) -> Array:
    """It wraps the loss, not the sample: the estimate is not linear in the sample's cotangent."""
    return loss


def _forward(
    program: Any, loss: Array, perturbed: Table, epsilon: Array, closure: list
) -> tuple[Array, Table]:
    sample = one_hot_argmax(perturbed)
    losses = realization_losses(lambda z: jax.core.eval_jaxpr(program, closure, z)[0], sample)
    # Relative to each step's best, so that a large epsilon does not round the logits away.
    excess = (losses - losses.min(-1, keepdims=True)).astype(perturbed.dtype)
    estimate = (sample - one_hot_argmax(perturbed - epsilon * excess)) / epsilon
    return loss, estimate.astype(perturbed.dtype)


def _backward(program: Any, estimate: Table, cotangent: Array) -> tuple[Array, Table, None, None]:
    return cotangent, (cotangent * estimate).astype(estimate.dtype), None, None


_with_estimate.defvjp(_forward, _backward)
