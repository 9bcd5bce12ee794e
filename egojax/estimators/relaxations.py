"""Estimators that differentiate through a softened sample."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax

from egojax.estimators.sampling import LossFn, perturb

if TYPE_CHECKING:
    from jaxtyping import Array, Key

    from egojax.estimators.sampling import Table


def gumbel_softmax(
    loss_fn: LossFn,
    logits: Table,
    key: Key[Array, ""] | None,
    *,
    temperature: jax.typing.ArrayLike = 2.0,
    has_aux: bool = False,
    noise: Table | None = None,
) -> Any:
    """The loss at softmax((logits + noise) / temperature), as in Min and Corso's section 5.4."""
    del has_aux  # Whatever `loss_fn` returns passes straight through.
    return loss_fn(jax.nn.softmax(perturb(logits, key, noise) / temperature))
