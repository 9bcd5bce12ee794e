"""Gaze estimation: GLC's loss."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp

from egojax.models.contract import Outputs, log_heatmap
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
        distillation: The weight of the divergence from a module's look-ahead maps to its own.
    """

    draws_heatmaps: ClassVar[bool] = True
    uniform_when_untracked: bool = False
    kl_direction: str = "prediction_first"
    distillation: float = 1.0

    def __post_init__(self) -> None:
        require_direction(self.kl_direction)
        if not self.distillation >= 0:
            raise ValueError(f"distillation is {self.distillation}; give at least 0")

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
        return self.gaze_terms(outputs, batch), state

    def gaze_terms(self, outputs: Outputs, batch: Batch) -> dict[str, Total]:
        """Returns GLC's loss. A look-ahead pass adds its own, and teaches the causal pass."""
        logits = outputs["gaze_logits"]
        terms = {"gaze_kl": self.divergence(logits, batch)}
        if (alone := outputs.get("per_frame_logits")) is not None:
            terms["per_frame_kl"] = self.divergence(alone, batch)
        if (ahead := outputs.get("look_ahead_logits")) is not None:
            teacher = jax.lax.stop_gradient(jnp.exp(log_heatmap(ahead)))
            each = self.distillation * heatmap_divergence(logits, teacher, "target_first")
            terms["look_ahead_kl"] = self.divergence(ahead, batch)
            terms["distillation_kl"] = Total(each.sum(), jnp.float32(each.size))
        return terms

    def divergence(self, logits: Float[Array, "batch time h w"], batch: Batch) -> Total:
        tracked, cells = batch["tracked"], logits.shape[-1]
        target = jnp.where(tracked[..., None, None], gaze_target(batch["gaze"], cells), cells**-2)
        counted = (tracked | self.uniform_when_untracked).astype(jnp.float32)
        divergence = heatmap_divergence(logits, target, self.kl_direction)
        return Total((divergence * counted).sum(), counted.sum())
