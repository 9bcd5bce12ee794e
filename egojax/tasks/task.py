"""What the trainer and `load` need from a model, whichever it is."""

from __future__ import annotations

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.tasks.spec import Preprocessing

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int, Key, UInt8

Batch = dict[str, Any]
Variables = dict[str, Any]


class Total(NamedTuple):
    """A mean that is not divided yet, so that it can be added up over devices and batches."""

    sum: Float[Array, ""]
    weight: Float[Array, ""]


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    module: nn.Module
    preprocessing: Preprocessing

    def normalise(
        self, rgb: UInt8[Array, "batch time height width 3"]
    ) -> Float[Array, "batch time height width 3"]:
        return (rgb / 255 - self.preprocessing.pixel_mean) / self.preprocessing.pixel_deviation

    def init(self, key: Key[Array, ""]) -> Variables:
        clip = jax.ShapeDtypeStruct((1, *self.preprocessing.clip_shape), jnp.float32)
        return dict(self.module.lazy_init(key, clip))

    def variable_shapes(self) -> Variables:
        return jax.eval_shape(self.init, jax.random.key(0))

    def predict(self, variables: Variables, batch: Batch) -> dict[str, Array]:
        """Deterministic outputs for `batch["rgb"]`."""
        return self.module.apply(variables, self.normalise(batch["rgb"]))  # type: ignore[return-value]

    @abc.abstractmethod
    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        """The terms whose means add up to the loss, and the updated BatchNorm state."""
