"""Gaze estimation: GLC's loss."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp

from egojax.tasks.heatmaps import CELLS, gaze_target, heatmap_divergence, require_direction
from egojax.tasks.task import Batch, Task, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key


@dataclasses.dataclass(frozen=True)
class GazeTask(Task):
    """Batches hold `rgb`, `gaze` (B, T, 2) in the crop's coordinates, and `tracked` (B, T).

    Attributes:
        uniform_when_untracked: Train untracked frames towards a flat map, as the released code
            does, instead of leaving them out.
        kl_direction: `prediction_first` is GLC's. `target_first` is the maximum-likelihood fit,
            whose maps are as wide as the model is unsure.
    """

    draws_heatmaps: ClassVar[bool] = True
    uniform_when_untracked: bool = False
    kl_direction: str = "prediction_first"

    def __post_init__(self) -> None:
        require_direction(self.kl_direction)

    def gaze_targets(self, batch: Batch) -> Float[Array, "batch time cells cells"]:
        targets = gaze_target(batch["gaze"], CELLS)
        return targets * batch["tracked"][..., None, None]

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        outputs, state = self.forward(variables, batch, clip_keys)
        return {"gaze_kl": self.divergence(outputs["gaze_logits"], batch)}, state

    def divergence(self, logits: Float[Array, "batch time h w"], batch: Batch) -> Total:
        tracked, cells = batch["tracked"], logits.shape[-1]
        target = jnp.where(tracked[..., None, None], gaze_target(batch["gaze"], cells), cells**-2)
        counted = (tracked | self.uniform_when_untracked).astype(jnp.float32)
        divergence = heatmap_divergence(logits, target, self.kl_direction)
        return Total((divergence * counted).sum(), counted.sum())
