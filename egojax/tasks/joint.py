"""Gaze and action together: GLC's loss, and the cross-entropy, through any gaze latent."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from egojax.models.layers import head_keys
from egojax.tasks.gaze import GazeTask
from egojax.tasks.latent import LatentTask
from egojax.tasks.task import Batch, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Int, Key


@dataclasses.dataclass(frozen=True)
class JointTask(GazeTask, LatentTask):
    """`kl_weight` is that of GLC's loss."""

    def __post_init__(self) -> None:
        GazeTask.__post_init__(self)
        LatentTask.__post_init__(self)

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        outputs, state = self.forward(variables, batch, clip_keys)
        terms = {
            name: Total(self.kl_weight * total.sum, total.weight)
            for name, total in self.gaze_terms(outputs, batch).items()
        }
        entropy = self.cross_entropies(variables, outputs, batch, head_keys(clip_keys), step)
        return {"cross_entropy": entropy, **terms}, state
