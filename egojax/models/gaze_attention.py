"""Min and Corso, "Integrating Human Gaze into Attention" (WACV 2021): figure 1."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.models.encoders.i3d import (
    SPACE_STRIDE,
    TIME_STRIDE,
    I3d,
    Layer,
    Unit,
    inception_stage,
    scaled,
)
from egojax.models.layers import LastLayer, Linear, dropped_out
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

GAZE_SOURCES = ("latent", "recorded", "none")


class GazeNetwork(Layer):
    """The logits of q(z | x): a categorical over the grid's cells for each time step."""

    @nn.compact
    def __call__(self, x: Volume) -> Float[Array, "batch steps height width"]:
        x = inception_stage(self, x, "5")
        for i, channels in enumerate((256, 64), 1):
            features = scaled(channels, self.width)
            x = Unit(*self.shared, features, (1, 3, 3), use_bias=True, name=f"conv_{i}")(x)
        return Linear(1, name="logits")(at_least_float32(x))[..., 0]


class AttentionHead(nn.Module):
    """Class logits for one clip, from its features and a gaze map.

    Attributes:
        focused: Attention starts on the gazed cell, which can count as much as its whole frame.
            In the paper's head it starts flat, and at most doubles a cell.
    """

    classes: int
    dropout: float
    focused: bool = False

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "steps height width channels"],
        gaze: Float[Array, "*cells"] | None,
        dropout_key: Key[Array, ""] | None = None,
    ) -> Float[Array, "classes"]:
        cells = at_least_float32(features).reshape(-1, features.shape[-1])
        weights = jnp.ones(len(cells), cells.dtype)
        if gaze is not None:  # The soft attention map, added to the residual's 1.
            flat = gaze.reshape(-1).astype(cells.dtype)
            prior, gain = (
                (6 * (2 * flat - 1), len(cells) / len(features)) if self.focused else (0, 1)
            )
            attention = nn.sigmoid(Linear(len(cells), name="attention")(flat) + prior)
            self.sow("intermediates", "soft_attention", attention)
            weights += gain * attention
        pooled = weights @ cells / len(cells)
        if dropout_key is not None:
            pooled = dropped_out(pooled, self.dropout, dropout_key)
        return Linear(self.classes, name="classifier")(pooled)


classify_each = nn.vmap(
    AttentionHead.__call__, variable_axes={"params": None}, split_rngs={"params": False}
)


def chosen_cells(
    logits: Float[Array, "batch steps height width"], key: Key[Array, ""] | None = None
) -> Float[Array, "batch steps cells"]:
    """One-hot: a sample of the latent, or with no key its most likely cells."""
    flat = logits.reshape(*logits.shape[:2], -1)
    return nn.one_hot(
        flat.argmax(-1) if key is None else jax.random.categorical(key, flat), flat.shape[-1]
    )


class GazeAttention(nn.Module):
    """Action recognition with gaze as attention. The defaults are the paper's model.

    Attributes:
        classes: The number of actions.
        width: Scales the number of channels.
        gaze: Where attention comes from: a `latent` that the model predicts, `recorded` gaze, or
            `none`, which leaves plain I3D.
        dropout: Before the classifier.
        momentum: Of BatchNorm's running statistics, as Flax counts it.
        dtype: Of the activations. Parameters and the head stay float32.
        axis_name: The device axis over which BatchNorm averages.
        remat: Whether blocks are recomputed in the backward pass.
    """

    classes: int = 106
    width: float = 1.0
    gaze: str = "latent"
    dropout: float = 0.7
    momentum: float = 0.99
    dtype: Any = jnp.float32
    axis_name: str | None = None
    remat: bool = False

    def __post_init__(self) -> None:
        if self.gaze not in GAZE_SOURCES:
            raise ValueError(f"gaze is {self.gaze!r}; use one of {GAZE_SOURCES}")
        if not (self.classes >= 1 and 0 < self.width <= 8):
            raise ValueError("classes must be at least 1, and width above 0 and at most 8")
        if not (0 <= self.dropout < 1 and 0 <= self.momentum < 1):
            raise ValueError("dropout and momentum must be at least 0 and below 1")
        super().__post_init__()

    @staticmethod
    def check_input(clip_shape: tuple[int, ...]) -> None:
        time, height, width, _ = clip_shape
        if time % TIME_STRIDE or height % SPACE_STRIDE or width % SPACE_STRIDE:
            raise ValueError("I3D needs frames that 8 divides and a size that 32 divides")

    def setup(self) -> None:
        self.head = AttentionHead(self.classes, self.dropout)

    @nn.compact
    def encode(self, rgb: Volume, flow: Volume | None, train: bool = False) -> dict[str, Array]:
        """`features`, and for a latent its `gaze_logits` and their input. Inputs are in -1..1."""
        self.check_input(rgb.shape[1:])
        shared = self.width, self.momentum, self.axis_name, train, self.remat
        inputs = {"rgb": rgb} if flow is None else {"rgb": rgb, "flow": flow}
        streams = [I3d(*shared, name=name)(x.astype(self.dtype)) for name, x in inputs.items()]
        pooled, features = (
            functools.reduce(jnp.add, parts) for parts in zip(*streams, strict=True)
        )
        features = LastLayer()(features)
        if self.gaze != "latent":
            return {"features": features}
        return {
            "features": features,
            "pooled": pooled,
            "gaze_logits": GazeNetwork(*shared, name="gaze_network")(pooled),
        }

    def classify(self, *arguments: Any) -> Float[Array, "classes"]:
        """`AttentionHead`, for one clip."""
        return self.head(*arguments)

    def __call__(
        self,
        rgb: Volume,
        flow: Volume | None = None,
        gaze: Float[Array, "batch steps height width"] | None = None,
        sample_key: Key[Array, ""] | None = None,
    ) -> dict[str, Array]:
        """Inference. A latent is the `gaze` given, a sample, or else its most likely cells."""
        outputs = self.encode(rgb, flow)
        outputs.pop("pooled", None)
        if self.gaze == "latent" and gaze is None:
            gaze = chosen_cells(outputs["gaze_logits"], sample_key)
        return outputs | {"class_logits": classify_each(self.head, outputs["features"], gaze)}
