"""Action recognition with gaze attention: Min and Corso's loss."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from egojax import ops
from egojax.models.contract import Outputs
from egojax.tasks.heatmaps import CELLS, kl_divergence, require_direction
from egojax.tasks.latent import LatentTask
from egojax.tasks.latent_targets import TARGET_SIGMA
from egojax.tasks.task import Batch, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key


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
        require_direction(self.kl_direction)
        if self.sigma <= 0:
            raise ValueError("sigma must be positive")
        super().__post_init__()

    def heatmaps(self, outputs: Outputs) -> Float[Array, "batch time 64 64"]:
        """Spreads each step's distribution between its cells' centres, for all of its frames."""
        spread = ops.cell_weights(self.cells, CELLS)
        spread /= spread.sum(0)
        probabilities = jax.nn.softmax(outputs["gaze_logits"], axis=(2, 3))
        maps = jnp.einsum("yr,btrc,xc->btyx", spread, probabilities, spread, precision="highest")
        return jnp.repeat(maps, self.frames_per_step, 1)

    def gaze_targets(self, batch: Batch) -> Float[Array, "batch time cells cells"] | None:
        if self.gaze_source == "none":
            return None
        return jnp.repeat(self.recorded_map(batch, self.sigma), self.frames_per_step, 1)

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        outputs, state = self.forward(variables, batch, clip_keys)
        terms = {"cross_entropy": self.cross_entropies(variables, outputs, batch, clip_keys, step)}
        if (logits := self.latent_logits(outputs)) is not None:
            terms["gaze_kl"] = self.divergence(logits, self.recorded_map(batch, self.sigma))
        return terms, state

    def divergence(
        self, logits: Float[Array, "batch steps h w"], target: Float[Array, "batch steps h w"]
    ) -> Total:
        """Returns the weighted KL divergence over the steps that have a fixation."""
        log_p, has_target = jax.nn.log_softmax(logits, axis=(2, 3)), target.any((2, 3))
        total = (kl_divergence(log_p, target, self.kl_direction) * has_target).sum()
        return Total(self.kl_weight * total, has_target.sum().astype(total.dtype))
