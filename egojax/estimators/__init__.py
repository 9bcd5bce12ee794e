"""Gradient estimators for a loss of categorical variables. They import only JAX and NumPy.

    loss = estimator(loss_fn, logits, key, **settings)

`logits` is (T, K): T independent variables of K values, with -inf for a value that is masked.
`loss_fn` maps a (T, K) one-hot sample to a scalar. The result is the loss at one sample. Its
gradient for `logits` estimates that of the expected loss, and for whatever `loss_fn` closes over it
is the ordinary one. With `has_aux=True`, `loss_fn` and the estimator both return `(loss, aux)`.
"""

from egojax.estimators.comparison import compare, sweep
from egojax.estimators.direct_optimization import direct, direct_mean, local_expectation
from egojax.estimators.enumeration import exact
from egojax.estimators.realizations import realization_losses
from egojax.estimators.registry import get, names, register
from egojax.estimators.relaxations import gumbel_rao, gumbel_softmax, reinmax, straight_through
from egojax.estimators.sampling import sample, with_gradient
from egojax.estimators.score_function import reinforce
from egojax.estimators.statistics import Comparison

__all__ = [
    "Comparison",
    "compare",
    "direct",
    "direct_mean",
    "exact",
    "get",
    "gumbel_rao",
    "gumbel_softmax",
    "local_expectation",
    "names",
    "realization_losses",
    "register",
    "reinforce",
    "reinmax",
    "sample",
    "straight_through",
    "sweep",
    "with_gradient",
]
