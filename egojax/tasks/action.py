"""Action recognition with gaze attention: Min and Corso's loss, and the latent's target."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from egojax import estimators
from egojax.models.i3d import SPACE_STRIDE, TIME_STRIDE
from egojax.tasks.heatmaps import CELLS
from egojax.tasks.task import Batch, Task, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, Key

ESTIMATORS = ("direct", "gumbel_softmax")
KL_DIRECTIONS = ("target_first", "prediction_first")
TARGET_SIGMA = 0.05


def latent_target(
    gaze: Float[Array, "batch time 2"],
    fixating: Bool[Array, "batch time"],
    cells: int,
    sigma: float = TARGET_SIGMA,
) -> Float[Array, "batch steps cells cells"]:
    """Gaussians at each step's fixations, max-pooled to the grid and normalised; 0 with none.

    A Gaussian's maximum over a cell is at the cell's nearest point, so no picture is drawn.
    """
    usable = fixating & ((gaze >= 0) & (gaze < 1)).all(-1)
    offset = jnp.abs(gaze[..., None] - (jnp.arange(cells) + 0.5) / cells)
    profiles = jnp.exp(-0.5 * (jnp.maximum(offset - 0.5 / cells, 0) / sigma) ** 2)
    maps = profiles[..., 1, :, None] * profiles[..., 0, None, :] * usable[..., None, None]
    maps = maps.reshape(len(gaze), -1, TIME_STRIDE, cells, cells).max(2)
    return maps / jnp.maximum(maps.sum((2, 3), keepdims=True), 1)


@dataclasses.dataclass(frozen=True)
class ActionTask(Task):
    """Training batches also hold `action` (B,), `gaze` (B, T, 2) and `fixating` (B, T).

    Attributes:
        estimator: How the cross-entropy's gradient reaches the latent: one of `ESTIMATORS`.
        first_epsilon: `direct`'s epsilon decays from this, by exp(-epsilon_decay * step).
        temperature: Of `gumbel_softmax`.
        kl_weight: Of the supervision by recorded gaze.
        kl_direction: `target_first` is KL(target ‖ prediction), as in the released code. The
            paper writes it the other way round.
        sigma: Of the target's Gaussians, in widths of the crop.
    """

    predicts_actions: ClassVar[bool] = True
    estimator: str = "direct"
    first_epsilon: float = 1000.0
    epsilon_decay: float = 0.001
    least_epsilon: float = 0.1
    temperature: float = 2.0
    kl_weight: float = 1.0
    kl_direction: str = "target_first"
    sigma: float = TARGET_SIGMA

    def __post_init__(self) -> None:
        for name, choices in (("estimator", ESTIMATORS), ("kl_direction", KL_DIRECTIONS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; use one of {choices}")
        if min(self.first_epsilon, self.least_epsilon, self.temperature, self.sigma) <= 0:
            raise ValueError("the epsilons, temperature and sigma must be positive")
        if min(self.epsilon_decay, self.kl_weight) < 0:
            raise ValueError("epsilon_decay and kl_weight must be at least 0")

    @property
    def predicts_gaze(self) -> bool:
        return self.module.gaze == "latent"

    @property
    def needs_recorded_gaze(self) -> bool:
        return self.module.gaze == "recorded"

    @property
    def cells(self) -> int:
        return self.preprocessing.size // SPACE_STRIDE

    def epsilon(self, step: Int[Array, ""]) -> Float[Array, ""]:
        decayed = self.first_epsilon * jnp.exp(-self.epsilon_decay * step)
        return jnp.maximum(decayed, self.least_epsilon)

    def inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = super().inputs(batch)
        if self.preprocessing.flow_side:
            flow, preprocessing = batch["flow"], self.preprocessing
            if "flow_scale" in batch:  # Stored levels travel to the device; pixels would be larger.
                flow = (flow - 127.5) * batch["flow_scale"][:, :, None, None]
            bound = preprocessing.flow_bound * preprocessing.resized_side / preprocessing.flow_side
            inputs["flow"] = jnp.clip(flow / bound, -1, 1)
        if self.needs_recorded_gaze:
            # With the default sigma, since a saved model keeps none of the loss's settings.
            inputs["gaze"] = latent_target(batch["gaze"], batch["fixating"], self.cells)
        if "key" in batch:
            inputs["sample_key"] = batch["key"]
        return inputs

    def heatmaps(self, outputs: dict[str, Array]) -> Float[Array, "batch time 64 64"]:
        """Each step's distribution, spread between its cells' centres, for all of its frames."""
        distance = np.arange(CELLS)[:, None] * self.cells / CELLS - 0.5 - np.arange(self.cells)
        spread = np.maximum(1 - np.abs(distance), 0)
        spread = (spread / spread.sum(0)).astype(np.float32)
        probabilities = jax.nn.softmax(outputs["gaze_logits"], axis=(2, 3))
        return jnp.repeat(spread @ probabilities @ spread.T, TIME_STRIDE, 1)

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        inputs = self.inputs(batch)
        outputs, state = self.module.apply(
            variables,
            inputs["rgb"],
            inputs.get("flow"),
            True,
            method="encode",
            mutable=["batch_stats"],
        )
        target = latent_target(batch["gaze"], batch["fixating"], self.cells, self.sigma)
        gaze = outputs.get("gaze_logits", inputs.get("gaze"))
        one_clip = functools.partial(self.cross_entropy, variables, self.epsilon(step))
        losses = jax.vmap(one_clip)(outputs["features"], gaze, batch["action"], clip_keys)
        terms = {"cross_entropy": Total(losses.sum(), jnp.float32(len(losses)))}
        if self.predicts_gaze:
            terms["gaze_kl"] = self.divergence(gaze, target)
        return terms, dict(state)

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

        def at(z: Array | None, dropout_key: Array | None = dropout_key) -> Array:
            logits = self.module.apply(variables, features, z, dropout_key, method="classify")
            return -jax.nn.log_softmax(logits)[action]  # type: ignore[arg-type]

        if gaze is None or not self.predicts_gaze:
            return at(gaze)
        settings: dict[str, Any] = {
            "direct": {"epsilon": epsilon, "realization_fn": lambda z: at(z, None)},
            "gumbel_softmax": {"temperature": self.temperature},
        }[self.estimator]  # type: ignore[assignment]
        estimator = getattr(estimators, self.estimator)
        return estimator(at, gaze.reshape(len(gaze), -1), sample_key, noise=noise, **settings)

    def divergence(
        self, logits: Float[Array, "batch steps h w"], target: Float[Array, "batch steps h w"]
    ) -> Total:
        """Over the steps that have a fixation."""
        log_p, has_target = jax.nn.log_softmax(logits, axis=(2, 3)), target.any((2, 3))
        if self.kl_direction == "target_first":
            cells = jax.scipy.special.xlogy(target, target) - target * log_p
        else:
            cells = jnp.exp(log_p) * (log_p - jnp.log(target + 1e-10))
        total = (cells.sum((2, 3)) * has_target).sum()
        return Total(self.kl_weight * total, has_target.sum().astype(total.dtype))
