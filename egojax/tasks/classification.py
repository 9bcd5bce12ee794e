"""Action recognition with no latent: the loss and the test protocol of GLC's action variant."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from egojax.tasks.task import Batch, Task, Total, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key

_TEST_WINDOWS = 10


@dataclasses.dataclass(frozen=True)
class ClassificationTask(Task):
    """A mixed batch has two samples for each clip, and the `share` of each that is its `action`."""

    predicts_actions: ClassVar[bool] = True
    smoothing: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing < 1:
            raise ValueError("smoothing must be at least 0 and below 1")

    def window_starts(self, spare: int, tile: int) -> list[int]:
        return sorted({k * (spare // (_TEST_WINDOWS - 1)) for k in range(_TEST_WINDOWS)})

    def clip_logits(self, logits: Float[np.ndarray, "windows classes"]) -> np.ndarray:
        """Of the mean of the windows' probabilities."""
        log_p = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        return np.logaddexp.reduce(log_p, 0) - np.log(len(logits))

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        action, mixed = batch["action"], "share" in batch
        if mixed:
            pairs = batch["rgb"], jax.vmap(jax.random.split)(clip_keys)
            rgb, clip_keys = (each.reshape(-1, *each.shape[2:]) for each in pairs)
            batch = batch | {"rgb": rgb}
        outputs, state = self.forward(variables, batch, clip_keys)
        logits = outputs["class_logits"]
        targets = jax.nn.one_hot(action, logits.shape[-1])
        if mixed:
            share = batch["share"][:, None, None]
            targets = (share * targets + (1 - share) * targets[:, ::-1]).reshape(logits.shape)
        losses = optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, self.smoothing))
        return {"cross_entropy": Total(losses.sum(), jnp.float32(len(losses)))}, state
