"""Recognising actions through a discrete gaze latent, with any gradient estimator."""

from __future__ import annotations

import abc
import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp

from egojax import estimators
from egojax.models.encoders.i3d import SPACE_STRIDE
from egojax.tasks.task import Batch, Task, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key


@dataclasses.dataclass(frozen=True)
class LatentTask(Task):
    """For a module whose `classify` takes one clip's features and gaze map.

    Attributes:
        estimator: How the cross-entropy's gradient reaches the latent: one of `estimators.names()`.
            It gets those of `epsilon`, `temperature` and `draws` that it takes.
        first_epsilon: Epsilon decays from this, by exp(-epsilon_decay * step).
        temperature: 0 leaves the estimator's own.
        kl_weight: Of the supervision by recorded gaze.
    """

    predicts_actions: ClassVar[bool] = True
    estimator: str = "direct"
    first_epsilon: float = 1000.0
    epsilon_decay: float = 0.001
    least_epsilon: float = 0.1
    temperature: float = 0.0
    draws: int = 8
    kl_weight: float = 1.0

    def __post_init__(self) -> None:
        if min(self.first_epsilon, self.least_epsilon) <= 0:
            raise ValueError("the epsilons must be positive")
        if min(self.epsilon_decay, self.temperature, self.kl_weight) < 0:
            raise ValueError("epsilon_decay, temperature and kl_weight must be at least 0")
        estimator = self._estimator(epsilon=self.first_epsilon)
        if self.predicts_gaze:  # It may refuse its settings or the latent's size.
            shape = self.steps, self.cells**2
            jax.eval_shape(lambda: estimator(jnp.sum, jnp.zeros(shape), jax.random.key(0)))

    def _estimator(self, **offered: Any) -> functools.partial[Any]:
        settings = {"temperature": self.temperature} if self.temperature else {}
        return estimators.get(self.estimator, draws=self.draws, **settings, **offered)

    @property
    @abc.abstractmethod
    def steps(self) -> int:
        """Of the latent, in a window."""

    @property
    def cells(self) -> int:
        return self.preprocessing.size // SPACE_STRIDE

    def epsilon(self, step: Int[Array, ""]) -> Float[Array, ""]:
        decayed = self.first_epsilon * jnp.exp(-self.epsilon_decay * step)
        return jnp.maximum(decayed, self.least_epsilon)

    def inputs(self, batch: Batch) -> dict[str, Any]:
        return super().inputs(batch) | ({"sample_key": batch["key"]} if "key" in batch else {})

    def cross_entropies(
        self,
        variables: Variables,
        features: Float[Array, "batch steps cells cells channels"],
        gaze: Float[Array, "batch steps cells cells"] | None,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> Total:
        one_clip = functools.partial(self.cross_entropy, variables, self.epsilon(step))
        losses = jax.vmap(one_clip)(features, gaze, batch["action"], clip_keys)
        return Total(losses.sum(), jnp.float32(len(losses)))

    def cross_entropy(
        self,
        variables: Variables,
        epsilon: Float[Array, ""],
        features: Float[Array, "steps cells cells channels"],
        gaze: Float[Array, "steps cells cells"] | None,
        action: Int[Array, ""],
        key: Key[Array, ""],
        noise: Float[Array, "steps values"] | None = None,
    ) -> Float[Array, ""]:
        """For one clip, so that its realizations can only ever see its own features.

        `gaze` is the latent's logits, or the recorded map.
        """
        sample_key, dropout_key = jax.random.split(key)
        at = functools.partial(self.loss_at, variables, features, action)
        if gaze is None or not self.predicts_gaze:
            return at(gaze, dropout_key)
        given = {} if noise is None else {"noise": noise}
        estimator = self._estimator(epsilon=epsilon, realization_fn=at, **given)
        return estimator(lambda z: at(z, dropout_key), gaze.reshape(len(gaze), -1), sample_key)

    def loss_at(
        self,
        variables: Variables,
        features: Float[Array, "steps cells cells channels"],
        action: Int[Array, ""],
        gaze: Float[Array, "*cells"] | None,
        dropout_key: Key[Array, ""] | None = None,
    ) -> Float[Array, ""]:
        """One clip's cross-entropy at one gaze map."""
        logits: Any = self.module.apply(variables, features, gaze, dropout_key, method="classify")
        return -jax.nn.log_softmax(logits)[action]
