"""What the trainer and `load` need from a model, whichever it is."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from egojax.errors import UserError
from egojax.models.composition import Composed
from egojax.models.contract import Outputs, accepted
from egojax.ops import backward_rules, outermost_jit
from egojax.tasks.heatmaps import heatmap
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
class Task:
    """Feeds a module from batches, and gives its loss. Its own fields come from `config.loss`.

    Attributes:
        predicts_actions: Whether the outputs have `class_logits`. The module then gets `classes`.
        draws_heatmaps: Whether `heatmaps` are fine enough to be scored by GLC's metrics.
    """

    predicts_actions: ClassVar[bool] = False
    draws_heatmaps: ClassVar[bool] = False
    module: nn.Module
    preprocessing: Preprocessing

    @property
    def predicts_gaze(self) -> bool:
        return self.draws_heatmaps

    @property
    def needs_recorded_gaze(self) -> bool:
        return False

    @property
    def remembered_steps(self) -> int | None:
        """How many earlier steps a frame's gaze attends to; None unless it runs frame by frame."""
        if not self.draws_heatmaps or self.predicts_actions or self.preprocessing.flow_side:
            return None
        if self.preprocessing.frames == 1:
            return 0
        return getattr(self.module, "remembered_steps", None)

    @property
    def is_live(self) -> bool:
        """Whether it predicts only gaze, and needs no later frame for that."""
        return self.remembered_steps is not None

    def jit(self, function: Callable[..., Any], platform: str = "", **options: Any) -> Any:
        """Compiles a function that runs the whole module, with the options that suit it."""
        large = isinstance(self.module, Composed) and self.module.parts.encoder.large_products
        return outermost_jit(function, platform, large, **options)

    def input_layout(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype, for one clip, of each array that a user passes."""
        time, *plane, _ = self.preprocessing.clip_shape
        layout = {"rgb": ((time, *plane, 3), "uint8")}
        if self.preprocessing.flow_side:
            layout["flow"] = (time, *plane, 2), "float32"
        if self.needs_recorded_gaze:
            layout["gaze"] = (time, 2), "float32"
        return layout

    def batch_of(self, arrays: Batch) -> Batch:
        """From those arrays, in which gaze is NaN unless it is a fixation."""
        if (gaze := arrays.get("gaze")) is None:
            return arrays
        return arrays | {"gaze": jnp.nan_to_num(gaze), "fixating": jnp.isfinite(gaze).all(-1)}

    @staticmethod
    def flow_in_pixels(batch: Batch) -> Float[Array, "batch time height width 2"]:
        """Converts a dataset's flow, which travels as 8-bit levels, and leaves other flow alone."""
        if "flow_scale" not in batch:
            return batch["flow"]
        return (batch["flow"] - np.float32(127.5)) * batch["flow_scale"][:, :, None, None]

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """Returns the module's arguments, normalised on the device."""
        inputs = accepted(self.module, sample_key=batch["key"]) if "key" in batch else {}
        if "encoded" in batch:  # From the cache of a frozen encoder's features.
            return inputs | {"rgb": batch["encoded"]}
        how = self.preprocessing
        mean, deviation = (np.array(x, np.float32) for x in (how.pixel_mean, how.pixel_deviation))
        inputs["rgb"] = (batch["rgb"] / 255 - mean) / deviation
        if how.flow_side:
            bound = how.flow_bound * how.resized_side / how.flow_side
            inputs["flow"] = jnp.clip(self.flow_in_pixels(batch) / bound, -1, 1)
        return inputs

    def abstract_batch(self) -> Batch:
        """The shapes of a batch of one clip."""
        layout = self.input_layout().items()
        arrays = {name: jax.ShapeDtypeStruct((1, *shape), dtype) for name, (shape, dtype) in layout}
        return jax.eval_shape(self.batch_of, arrays)

    def init(self, key: Key[Array, ""]) -> Variables:
        """Draws the first weights."""
        inputs = jax.eval_shape(self.inputs, self.abstract_batch())
        return dict(self.module.lazy_init(key, **inputs))

    @functools.cached_property
    def _shapes(self) -> tuple[Any, Any]:
        def trace(batch: Batch) -> Any:
            return self.module.init_with_output(jax.random.key(0), **self.inputs(batch))

        return jax.eval_shape(trace, self.abstract_batch())

    def variable_shapes(self) -> Variables:
        """Returns the tree of variables, with a shape and a dtype in place of each."""
        return jax.tree.map(lambda leaf: leaf, dict(self._shapes[1]))

    def output_shapes(self) -> Any:
        """Returns the outputs for one clip, with a shape and a dtype in place of each."""
        return self._shapes[0]

    def has_output(self, name: str) -> bool:
        """Tells whether the module returns that output. `heatmaps` stands for `draws_heatmaps`."""
        declared = {"heatmaps": self.draws_heatmaps, "class_logits": self.predicts_actions}
        return declared[name] if name in declared else name in self.output_shapes()

    def predict(self, variables: Variables, batch: Batch) -> Outputs:
        """Runs the module for inference."""
        return self.infer(variables, **self.inputs(batch))

    def infer(self, variables: Variables, **arguments: Any) -> Any:
        """Runs the module's `apply` at full precision, unless the user has set JAX's own.

        By default a GPU rounds a float32 product's factors to TF32, and a TPU to bfloat16.
        """
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return self.module.apply(variables, **arguments)

    def forward(
        self, variables: Variables, batch: Batch, clip_keys: Key[Array, "batch"]
    ) -> tuple[Outputs, Variables]:
        """Runs the module for training, and also returns its updated BatchNorm state."""
        arguments = self.inputs(batch) | accepted(self.module, clip_keys=clip_keys)
        with backward_rules():
            outputs, state = self.module.apply(variables, **arguments, mutable=["batch_stats"])
        return outputs, dict(state)

    def heatmaps(self, outputs: Outputs) -> Float[Array, "batch time 64 64"]:
        """Each frame's gaze probabilities, if the task `predicts_gaze`."""
        return heatmap(outputs["gaze_logits"])

    def latent_logits(self, outputs: Outputs) -> Float[Array, "batch steps h w"] | None:
        return None

    def window_starts(self, spare: int, tile: int) -> list[int]:
        """Where to test an action, in a clip that is `spare` frames longer than a window."""
        return list(range(0, spare + 1, tile))

    def clip_logits(self, logits: Float[np.ndarray, "windows classes"]) -> np.ndarray:
        return logits.mean(0)

    def gaze_targets(self, batch: Batch) -> Float[Array, "batch time cells cells"] | None:
        """The map that training draws each frame towards, for showing; 0 where there is none."""
        return None

    def loss(
        self,
        variables: Variables,
        batch: Batch,
        clip_keys: Key[Array, "batch"],
        step: Int[Array, ""],
    ) -> tuple[dict[str, Total], Variables]:
        """Returns the terms whose means add up to the loss, and the updated BatchNorm state."""
        raise UserError("the model has no head to train, or its task has no `loss`")
