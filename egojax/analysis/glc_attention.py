"""What GLC's global token reads, and which tokens read it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.models.composition import Composed
from egojax.models.contract import Outputs
from egojax.models.encoders.mvit import MViT
from egojax.tasks.task import Task, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float, UInt8

    Clips = UInt8[np.ndarray, "batch time height width 3"]
    Maps = Float[np.ndarray, "batch heads steps rows columns"]


def global_attention(model: Model, rgb: Clips) -> list[Maps]:
    """Returns for each encoder block the global token's weights on the pooled local tokens.

    What they leave of 1 is its weight on itself and on any class token.
    """
    encoder = _required_encoder(model)

    def first_rows(sown: dict[str, Any], outputs: Outputs) -> list[Array]:
        steps, blocks = outputs["features"].shape[1], range(sum(encoder.depths))
        rows = (sown[f"encoder/block_{i}/attention"][0][:, :, 0] for i in blocks)
        flat = (row[..., 1 + encoder.class_token :] for row in rows)
        return [x.reshape(*x.shape[:2], steps, math.isqrt(x.shape[2] // steps), -1) for x in flat]

    return _for_each_clip(model, rgb, first_rows)


def correlation_maps(model: Model, rgb: Clips) -> Maps:
    """Returns the global-local correlation: each head's weights on the global token."""
    if _required_encoder(model).correlation == "none":
        raise UserError(f"{model.name}: was built with no correlation block")
    return _for_each_clip(model, rgb, functools.partial(correlation, model.task))


def correlation(task: Task, sown: dict[str, Any], outputs: Outputs) -> Array | None:
    """Picks those maps from a call's flattened `intermediates`, if the model has them."""
    if not (_encoder(task) and (weights := sown.get("encoder/correlation/attention"))):
        return None
    grid = outputs["features"].shape[1:4]
    on_global_token = weights[0][:, :, -math.prod(grid) :, 0]
    return on_global_token.reshape(*on_global_token.shape[:2], *grid)


def _encoder(task: Task) -> MViT | None:
    encoder = task.module.parts.encoder if isinstance(task.module, Composed) else None
    return encoder if isinstance(encoder, MViT) and encoder.global_token else None


def _required_encoder(model: Model) -> MViT:
    if not (encoder := _encoder(model.task)):
        raise UserError(f"{model.name}: is not a GLC with a global token")
    return encoder


def _for_each_clip(model: Model, rgb: Clips, pick: Callable[[dict[str, Any], Outputs], Any]) -> Any:
    @jax.jit
    def picked(variables: Variables, rgb: Clips) -> Any:
        outputs, state = model.task.infer(
            variables, **model.task.inputs({"rgb": rgb}), mutable=["intermediates"]
        )
        return pick(flatten_dict(state["intermediates"], sep="/"), outputs)

    each = [picked(model.variables, clip[None]) for clip in model.checked_batch(rgb)["rgb"]]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *each)
