"""A model as an encoder and its heads."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.errors import UserError
from egojax.models.contract import Encoded, Outputs, accepted, log_heatmap
from egojax.models.encoders.base import Encoder
from egojax.models.heads.attention import chosen_cells
from egojax.models.layers import LastLayer

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume


@dataclasses.dataclass(frozen=True)
class Parts:
    """Each part's weights lie under its `name`. Those of an encoder with none lie at the top.

    A head takes the tokens, and any of `encoded`, `clip_keys` and `gaze` that it names. It
    returns logits. A gaze head may return `Outputs` instead.
    """

    encoder: Encoder
    gaze_head: nn.Module | None = None
    action_head: nn.Module | None = None


class Composed(nn.Module):
    """Meets `contract.Module`. In place of `rgb` it also takes what `encode` has returned.

    Attributes:
        dtype: Of the activations. Parameters stay float32.
    """

    parts: Parts
    dtype: Any = jnp.float32

    def setup(self) -> None:
        for role, part in vars(self.parts).items():
            if part is not None:
                setattr(self, part.name or role, part.clone(name=None))
        self.last_layer = LastLayer()
        if not self.parts.encoder.name:
            nn.share_scope(self, self.encoder)

    @property
    def gaze(self) -> str:
        """Where the action head's attention comes from: `latent`, `recorded` or `none`."""
        return getattr(self.parts.action_head, "gaze", "none")

    @property
    def draws_heatmaps(self) -> bool:
        """Whether its gaze logits are a heatmap for each frame, and not the latent's own."""
        head = self.parts.gaze_head
        return head is not None and getattr(head, "draws_heatmaps", True)

    @property
    def remembered_steps(self) -> int | None:
        """How many earlier steps a frame's gaze attends to; None if it may need later ones."""
        if self.parts.encoder.per_frame:
            return getattr(self.parts.gaze_head, "remembered_steps", None)
        return None

    @nn.nowrap
    def in_encoder(self, path: str) -> bool:
        """Tells whether the variable at a path such as `params/encoder/norm/scale` is its own."""
        heads = self.parts.gaze_head, self.parts.action_head
        return path.split("/")[1] not in {head.name for head in heads if head}

    def encode(
        self, rgb: Volume, flow: Volume | None = None, clip_keys: Key[Array, "batch"] | None = None
    ) -> Encoded:
        """Runs the encoder alone."""
        for name, array in (("rgb", rgb), ("flow", flow)):
            if array is not None and not jnp.issubdtype(array.dtype, jnp.floating):
                raise UserError(
                    f"{name} is {array.dtype}, and the module takes normalised floats; call the "
                    "model itself, or give the module `**model.task.inputs({'rgb': rgb})`"
                )
        flow = None if flow is None else flow.astype(self.dtype)
        arguments = accepted(self.parts.encoder, flow=flow, clip_keys=clip_keys)
        encoded = self.encoder(rgb.astype(self.dtype), **arguments)
        return encoded if isinstance(encoded, Encoded) else Encoded(encoded)

    def __call__(
        self,
        rgb: Volume | Encoded,
        flow: Volume | None = None,
        gaze: Float[Array, "batch steps height width"] | None = None,
        *,
        clip_keys: Key[Array, "batch"] | None = None,
        sample_key: Key[Array, ""] | None = None,
    ) -> Outputs:
        if isinstance(rgb, Encoded):
            encoded = jax.tree.map(lambda part: part.astype(self.dtype), rgb)
        else:
            encoded = self.encode(rgb, flow, clip_keys)

        def run(head: nn.Module) -> Any:
            arguments = accepted(head, encoded=encoded, clip_keys=clip_keys, gaze=gaze)
            return getattr(self, str(head.name))(outputs["features"], **arguments)

        outputs = Outputs(features=encoded.tokens)
        if head := self.parts.gaze_head:
            result = run(head)
            outputs |= result if isinstance(result, dict) else {"gaze_logits": result}  # type: ignore[typeddict-item]
        if head := self.parts.action_head:
            if getattr(head, "reads_grid", True):
                outputs["features"] = self.last_layer(encoded.tokens)
            if self.gaze == "latent" and gaze is None:
                gaze = chosen_cells(self.latent_logits(outputs), sample_key)
            outputs["class_logits"] = run(head)
        return outputs

    def classify(self, *arguments: Any) -> Float[Array, "classes"]:
        """Runs `AttentionHead.classify`, for one clip."""
        assert self.parts.action_head
        return getattr(self, str(self.parts.action_head.name)).classify(*arguments)

    @nn.nowrap
    def latent_logits(self, outputs: Outputs) -> Float[Array, "batch steps height width"]:
        """Returns the latent's logits. From heatmaps, they are each cell's log-probability."""
        if not self.draws_heatmaps:
            return outputs["gaze_logits"]
        batch, *grid, _ = outputs["features"].shape
        log_maps = log_heatmap(outputs["gaze_logits"])
        frames, rows, columns = (a // b for a, b in zip(log_maps.shape[1:], grid, strict=True))
        blocks = log_maps.reshape(batch, grid[0], frames, grid[1], rows, grid[2], columns)
        return jax.nn.logsumexp(blocks, (2, 4, 6), b=1 / frames)
