"""Recognising actions through a discrete gaze latent, with any gradient estimator."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from egojax import estimators
from egojax.models.composition import Composed
from egojax.models.contract import Outputs
from egojax.tasks.latent_targets import TARGET_SIGMA, latent_target
from egojax.tasks.task import Batch, Task, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key


@dataclasses.dataclass(frozen=True)
class LatentTask(Task):
    """The cross-entropy of `class_logits`, through the latent if the attention head has one.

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
        if self.gaze_source == "latent":  # It may refuse its settings or the latent's size.
            shape = self.steps, self.cells**2
            jax.eval_shape(lambda: estimator(jnp.sum, jnp.zeros(shape), jax.random.key(0)))

    def _estimator(self, **offered: Any) -> functools.partial[Any]:
        settings = {"temperature": self.temperature} if self.temperature else {}
        return estimators.get(self.estimator, draws=self.draws, **settings, **offered)

    @property
    def gaze_source(self) -> str:
        """Where attention comes from: `latent`, `recorded` or `none`."""
        return self.module.gaze if isinstance(self.module, Composed) else "none"

    @property
    def predicts_gaze(self) -> bool:
        return self.draws_heatmaps or self.gaze_source == "latent"

    @property
    def needs_recorded_gaze(self) -> bool:
        return self.gaze_source == "recorded"

    @property
    def steps(self) -> int:
        """The latent's steps in a window."""
        return self._grid[0]

    @property
    def cells(self) -> int:
        """The cells along a side of the latent's grid."""
        return self._grid[1]

    @property
    def frames_per_step(self) -> int:
        return self.preprocessing.frames // self.steps

    @property
    def _grid(self) -> tuple[int, int]:
        encoder = self.module.parts.encoder
        if not (grid := encoder.grid(self.preprocessing.frames, self.preprocessing.size)):
            raise ValueError(f"gaze as attention needs {type(encoder).__name__} to declare `grid`")
        return grid

    def latent_logits(self, outputs: Outputs) -> Float[Array, "batch steps cells cells"] | None:
        return self.module.latent_logits(outputs) if self.gaze_source == "latent" else None

    def recorded_map(
        self, batch: Batch, sigma: float = TARGET_SIGMA
    ) -> Float[Array, "batch steps cells cells"]:
        """Returns the batch's fixations on the latent's grid."""
        gaze, fixating = batch["gaze"], batch["fixating"]
        return latent_target(gaze, fixating, self.cells, sigma, self.frames_per_step)

    def epsilon(self, step: Int[Array, ""]) -> Float[Array, ""]:
        decayed = self.first_epsilon * jnp.exp(-self.epsilon_decay * step)
        return jnp.maximum(decayed, self.least_epsilon)

    def inputs(self, batch: Batch) -> dict[str, Any]:
        # With the default sigma, since a saved model keeps none of the loss's settings.
        recorded = {"gaze": self.recorded_map(batch)} if self.needs_recorded_gaze else {}
        return super().inputs(batch) | recorded

    def cross_entropies(
        self,
        variables: Variables,
        outputs: Outputs,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> Total:
        """Returns the sum over the clips. A latent is sampled by the estimator."""
        if (logits := self.latent_logits(outputs)) is None:
            losses = optax.softmax_cross_entropy_with_integer_labels(
                outputs["class_logits"], batch["action"]
            )
        else:
            one_clip = functools.partial(self.cross_entropy, variables, self.epsilon(step))
            losses = jax.vmap(one_clip)(outputs["features"], logits, batch["action"], clip_keys)
        return Total(losses.sum(), jnp.float32(len(losses)))

    def cross_entropy(
        self,
        variables: Variables,
        epsilon: Float[Array, ""],
        features: Float[Array, "steps cells cells channels"],
        logits: Float[Array, "steps cells cells"],
        action: Int[Array, ""],
        key: Key[Array, ""],
        noise: Float[Array, "steps values"] | None = None,
    ) -> Float[Array, ""]:
        """Takes one clip, so that its realizations can only ever see its own features."""
        sample_key, dropout_key = jax.random.split(key)
        at = functools.partial(self.loss_at, variables, features, action)
        given = {} if noise is None else {"noise": noise}
        estimator = self._estimator(epsilon=epsilon, realization_fn=at, **given)
        return estimator(lambda z: at(z, dropout_key), logits.reshape(len(logits), -1), sample_key)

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
