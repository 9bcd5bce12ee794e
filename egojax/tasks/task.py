"""What the trainer and `load` need from a model, whichever it is."""

from __future__ import annotations

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key

Batch = dict[str, Any]
Variables = dict[str, Any]


class Total(NamedTuple):
    """A mean that is not divided yet, so that it can be added up over devices and batches."""

    sum: Float[Array, ""]
    weight: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    predicts_actions: ClassVar[bool] = False
    module: nn.Module
    preprocessing: Preprocessing

    @property
    def predicts_gaze(self) -> bool:
        return True

    @property
    def needs_recorded_gaze(self) -> bool:
        return False

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """The module's arguments, normalised on the device."""
        mean, deviation = self.preprocessing.pixel_mean, self.preprocessing.pixel_deviation
        return {"rgb": (batch["rgb"] / 255 - mean) / deviation}

    def init(self, key: Key[Array, ""]) -> Variables:
        time, *plane, _ = self.preprocessing.clip_shape
        shapes = {"rgb": (*plane, 3), "flow": (*plane, 2), "gaze": (2,), "fixating": ()}
        batch = {
            name: jax.ShapeDtypeStruct((1, time, *shape), jnp.float32 if shape else bool)
            for name, shape in shapes.items()
        }
        return dict(self.module.lazy_init(key, **jax.eval_shape(self.inputs, batch)))

    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self.init, jax.random.key(0))

    def predict(self, variables: Variables, batch: Batch) -> dict[str, Array]:
        return self.module.apply(variables, **self.inputs(batch))  # type: ignore[return-value]

    @abc.abstractmethod
    def heatmaps(self, outputs: dict[str, Array]) -> Float[Array, "batch time 64 64"]:
        """Each frame's gaze probabilities, if the task `predicts_gaze`."""

    @abc.abstractmethod
    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        """The terms whose means add up to the loss, and the updated BatchNorm state."""
