"""Gradient estimators for a loss of categorical variables. They import only JAX.

    loss = estimator(loss_fn, logits, key, **settings)

`logits` is (T, K): T independent variables of K values. `loss_fn` maps a (T, K) one-hot sample to
a scalar. The result is the loss at one sample. Its gradient for `logits` estimates that of the
expected loss, and for whatever `loss_fn` closes over it is the ordinary one. With `has_aux=True`,
`loss_fn` and the estimator both return `(loss, aux)`.
"""

from egojax.estimators.direct_optimization import direct, realization_losses
from egojax.estimators.relaxations import gumbel_softmax

__all__ = ["direct", "gumbel_softmax", "realization_losses"]
