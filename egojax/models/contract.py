"""What egojax asks of a Flax module, whether it is bundled or a user's."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypedDict

import flax.linen as nn
import jax

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

TEMPERATURE = 2.0
MEMORY = "memory"
"""The collection through which a module that is run frame by frame sees earlier frames.

A layer puts an `entry` there for this frame. It is then given `recalled`: its entries from one,
two and more steps ago, oldest first, and for each whether the video had a frame at that time.
"""


class Outputs(TypedDict, total=False):
    """A module returns those that it has. A heatmap is `exp(log_heatmap(gaze_logits))`.

    Attributes:
        look_ahead_logits: In training only: gaze logits that have also seen later frames.
        per_frame_logits: In training only: those of a part of the model that must work alone.
    """

    gaze_logits: Float[Array, "batch time height width"]
    look_ahead_logits: Float[Array, "batch time height width"]
    per_frame_logits: Float[Array, "batch time height width"]
    class_logits: Float[Array, "batch classes"]
    features: Float[Array, "batch steps height width channels"]


class Module(Protocol):
    """Every task calls its module in this way. A module may leave out any argument but `rgb`."""

    def __call__(
        self,
        rgb: Volume,
        flow: Volume | None = None,
        gaze: Float[Array, "batch steps height width"] | None = None,
        *,
        clip_keys: Key[Array, "batch"] | None = None,
        sample_key: Key[Array, ""] | None = None,
    ) -> Outputs:
        """Runs the model on a batch of clips.

        Args:
            rgb: Frames, normalised by the model's pixel statistics.
            flow: Optical flow in -1..1, if the model's input has any.
            gaze: Recorded gaze on the grid of tokens, for a model that takes it.
            clip_keys: A random key for each clip in training, and None at all other times.
            sample_key: Asks for a sample of a gaze latent, in place of its most likely cells.
        """


class Encoded(NamedTuple):
    """What an encoder makes of a batch of clips. One with only `tokens` may return that array.

    Attributes:
        leading: Tokens that stand for a whole frame or clip. A class token is the last.
        skips: Earlier layers' outputs, for heads that are made for this encoder.
    """

    tokens: Float[Array, "batch steps height width channels"]
    leading: Float[Array, "batch leading channels"] | None = None
    skips: tuple[Array, ...] = ()


def log_heatmap(logits: Float[Array, "*frames h w"]) -> Float[Array, "*frames h w"]:
    """Returns each frame's log-probabilities, at GLC's temperature."""
    return jax.nn.log_softmax(logits / TEMPERATURE, axis=(-2, -1))


@functools.cache
def parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    """Returns the names of a module class's fields, or of a function's parameters, with `**`."""
    if dataclasses.is_dataclass(function):
        return frozenset(field.name for field in dataclasses.fields(function))
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters)


def accepted(module: nn.Module, **offered: Any) -> dict[str, Any]:
    """Returns those of the optional arguments that the module's `__call__` takes."""
    names = parameters_of(type(module).__call__)
    if offered.get("clip_keys") is not None and "clip_keys" not in names:
        for flag in names & {"train", "training", "is_training", "deterministic"}:
            raise TypeError(
                f"{type(module).__name__} takes `{flag}`, which egojax never passes; take "
                "`clip_keys=None` instead, which is None except in training"
            )
    return {name: value for name, value in offered.items() if names & {name, "**"}}


def instantiate(
    make: Callable[..., nn.Module], settings: Mapping[str, Any], **offered: Any
) -> nn.Module:
    """Builds a module from its settings, and those `offered` values that it has a field for."""
    return make(**{**settings, **{k: v for k, v in offered.items() if k in parameters_of(make)}})
