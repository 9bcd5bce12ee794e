"""Action recognition with gaze attention: Min and Corso's loss, and the latent's target."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from egojax.models.encoders.i3d import TIME_STRIDE
from egojax.tasks.heatmaps import cell_weights
from egojax.tasks.latent import LatentTask
from egojax.tasks.task import Batch, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, Key

KL_DIRECTIONS = ("target_first", "prediction_first")
TARGET_SIGMA = 0.05
# So narrow that only the cells which hold a fixation have any of the target.
_POINT = 1e-6


def latent_target(
    gaze: Float[Array, "batch time 2"],
    fixating: Bool[Array, "batch time"],
    cells: int,
    sigma: float = TARGET_SIGMA,
    frames_per_step: int = TIME_STRIDE,
) -> Float[Array, "batch steps cells cells"]:
    """Gaussians at each step's fixations, max-pooled to the grid and normalised; 0 with none.

    A Gaussian's maximum over a cell is at the cell's nearest point, so no picture is drawn.
    """
    usable = fixating & ((gaze >= 0) & (gaze < 1)).all(-1)
    offset = jnp.abs(gaze[..., None] - (jnp.arange(cells) + 0.5) / cells)
    profiles = jnp.exp(-0.5 * (jnp.maximum(offset - 0.5 / cells, 0) / sigma) ** 2)
    maps = profiles[..., 1, :, None] * profiles[..., 0, None, :] * usable[..., None, None]
    maps = maps.reshape(len(gaze), -1, frames_per_step, cells, cells).max(2)
    return maps / jnp.maximum(maps.sum((2, 3), keepdims=True), 1)


def gaze_hits(
    logits: Float[Array, "batch steps cells cells"],
    gaze: Float[Array, "batch time 2"],
    fixating: Bool[Array, "batch time"],
) -> tuple[Int[Array, "batch"], Int[Array, "batch"]]:
    """The steps whose likeliest cell holds a fixation, and the steps that have one."""
    flat = (*logits.shape[:2], -1)
    frames = gaze.shape[1] // logits.shape[1]
    fixated = latent_target(gaze, fixating, logits.shape[-1], _POINT, frames).reshape(flat) > 0
    hits = jnp.take_along_axis(fixated, logits.reshape(flat).argmax(-1, keepdims=True), -1)
    return hits.sum((1, 2)), fixated.any(-1).sum(1)


@dataclasses.dataclass(frozen=True)
class ActionTask(LatentTask):
    """Training batches also hold `action` (B,), `gaze` (B, T, 2) and `fixating` (B, T).

    Attributes:
        kl_direction: `target_first` is KL(target ‖ prediction), as in the released code. The
            paper writes it the other way round.
        sigma: Of the target's Gaussians, in widths of the crop.
    """

    kl_direction: str = "target_first"
    sigma: float = TARGET_SIGMA

    def __post_init__(self) -> None:
        if self.kl_direction not in KL_DIRECTIONS:
            raise ValueError(f"kl_direction is {self.kl_direction!r}; use one of {KL_DIRECTIONS}")
        if self.sigma <= 0:
            raise ValueError("sigma must be positive")
        super().__post_init__()

    @property
    def steps(self) -> int:
        return self.preprocessing.frames // TIME_STRIDE

    def latent_logits(self, outputs: dict[str, Array]) -> Array | None:
        return outputs.get("gaze_logits")

    @property
    def predicts_gaze(self) -> bool:
        return self.module.gaze == "latent"

    @property
    def needs_recorded_gaze(self) -> bool:
        return self.module.gaze == "recorded"

    @staticmethod
    def flow_in_pixels(batch: Batch) -> Float[Array, "batch time height width 2"]:
        """A dataset's batches hold the stored levels, which are a quarter of the size."""
        if "flow_scale" not in batch:
            return batch["flow"]
        return (batch["flow"] - np.float32(127.5)) * batch["flow_scale"][:, :, None, None]

    def inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = super().inputs(batch)
        if self.preprocessing.flow_side:
            flow, preprocessing = self.flow_in_pixels(batch), self.preprocessing
            bound = preprocessing.flow_bound * preprocessing.resized_side / preprocessing.flow_side
            inputs["flow"] = jnp.clip(flow / bound, -1, 1)
        if self.needs_recorded_gaze:
            # With the default sigma, since a saved model keeps none of the loss's settings.
            inputs["gaze"] = latent_target(batch["gaze"], batch["fixating"], self.cells)
        return inputs

    def heatmaps(self, outputs: dict[str, Array]) -> Float[Array, "batch time 64 64"]:
        """Each step's distribution, spread between its cells' centres, for all of its frames."""
        spread = cell_weights(self.cells)
        spread /= spread.sum(0)
        probabilities = jax.nn.softmax(outputs["gaze_logits"], axis=(2, 3))
        return jnp.repeat(spread @ probabilities @ spread.T, TIME_STRIDE, 1)

    def gaze_targets(self, batch: Batch) -> Float[Array, "batch time cells cells"]:
        targets = latent_target(batch["gaze"], batch["fixating"], self.cells, self.sigma)
        return jnp.repeat(targets, TIME_STRIDE, 1)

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
        features = outputs["features"]
        terms = {
            "cross_entropy": self.cross_entropies(variables, features, gaze, batch, clip_keys, step)
        }
        if self.predicts_gaze:
            terms["gaze_kl"] = self.divergence(gaze, target)
        return terms, dict(state)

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
