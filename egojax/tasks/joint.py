"""Gaze and action together: GLC's loss, and the cross-entropy through the gaze latent."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from egojax.models import joint
from egojax.models.glc import PATCH_STRIDE
from egojax.models.layers import head_keys
from egojax.tasks.gaze import GazeTask
from egojax.tasks.latent import LatentTask
from egojax.tasks.task import Batch, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key


@dataclasses.dataclass(frozen=True)
class JointTask(GazeTask, LatentTask):
    """`kl_weight` is that of GLC's loss."""

    def __post_init__(self) -> None:
        GazeTask.__post_init__(self)
        LatentTask.__post_init__(self)

    @property
    def steps(self) -> int:
        return self.preprocessing.frames // PATCH_STRIDE[0]

    def latent_logits(self, outputs: dict[str, Array]) -> Float[Array, "batch steps cells cells"]:
        return joint.latent_logits(outputs)

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        outputs, state = self.module.apply(
            variables,
            self.inputs(batch)["rgb"],
            clip_keys,
            method="encode",
            mutable=["batch_stats"],
        )
        gaze, logits = self.divergence(outputs["gaze_logits"], batch), self.latent_logits(outputs)
        return {
            "cross_entropy": self.cross_entropies(
                variables, outputs["features"], logits, batch, head_keys(clip_keys), step
            ),
            "gaze_kl": Total(self.kl_weight * gaze.sum, gaze.weight),
        }, dict(state)
