"""Running a causal model one frame at a time, as a pure function of a state of fixed size.

The state has slots for recent frames' keys and values, and for each the steps that it has `left`
before no frame can attend to it. All zeros is the empty state. It holds no absolute time, so
float32 serves for a stream of any length.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.models.contract import MEMORY, Outputs
from egojax.tasks.task import Batch, Task, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float

State = dict[str, Any]
_KEPT_A_SECOND = 41.0  # Every frame of a 30 fps camera, with its jitter; some of a faster one's.
_OFF_TIES = 0.013  # Rounding must not choose between two frames that are equally near.


def with_matrices_in(dtype: str, variables: Variables) -> Variables:
    """Casts the linear layers' kernels once. To do it for each frame costs a third of its time."""

    def cast(path: Any, leaf: Array) -> Array:
        is_matrix = (
            path[-1] == jax.tree_util.DictKey("kernel") and leaf.ndim == 2 and min(leaf.shape) > 1
        )
        return leaf.astype(dtype) if is_matrix else leaf

    return jax.tree.map_with_path(cast, variables)


@dataclasses.dataclass(frozen=True)
class FrameByFrame:
    """On frames at the training's spacing it gives what the module gives for their window."""

    task: Task

    @property
    def _wanted_ages(self) -> Float[np.ndarray, "past"]:
        return (np.arange(self.task.remembered_steps or 0, 0, -1) + _OFF_TIES).astype(np.float32)

    @property
    def _life(self) -> float:
        return len(self._wanted_ages) + 0.5 + _OFF_TIES

    @property
    def _least_gap(self) -> float:
        how = self.task.preprocessing
        return 1 / max(_KEPT_A_SECOND * how.interval, 1.37 * how.frame_stride)

    def empty(self, variables: Variables) -> State:
        """Returns the state before the first frame."""
        if not self.task.remembered_steps:
            return {}
        frame = np.zeros((1, 1, *self.task.preprocessing.clip_shape[1:]), np.uint8)
        entries = jax.eval_shape(lambda v: self._apply(v, {"rgb": frame}, {})[1], variables)
        slots = math.ceil(self._life / self._least_gap) + 1  # One is always free.
        stores = {k: jnp.zeros((slots, *x.shape), x.dtype) for k, x in entries.items()}
        return {"left": jnp.zeros(slots, jnp.float32), **stores}

    def __call__(
        self, variables: Variables, state: State, frame: Batch, elapsed: Float[Array, ""]
    ) -> tuple[Outputs, State]:
        """Takes a batch of one clip of one frame, and the seconds since the frame before."""
        if not state:
            return self.task.predict(variables, frame), state
        stores = dict(state)
        left = jnp.maximum(stores.pop("left") - elapsed / self.task.preprocessing.interval, 0)
        ages = jnp.where(left > 0, self._life - left, 2 * self._life)
        misses = jnp.abs(ages - self._wanted_ages[:, None])
        nearest, known = misses.argmin(1), misses.min(1) <= 0.5
        recalled = {f"{k}/recalled": (store[nearest], known) for k, store in stores.items()}
        outputs, entries = self._apply(variables, frame, unflatten_dict(recalled, sep="/"))
        free, life = left.argmin(), jnp.where(ages.min() >= self._least_gap, self._life, 0)
        stores = {
            name: jax.lax.dynamic_update_index_in_dim(store, entries[name], free, 0)
            for name, store in stores.items()
        }
        return outputs, {"left": jnp.where(np.arange(len(left)) == free, life, left), **stores}

    def _apply(self, variables: Variables, frame: Batch, recalled: Any) -> tuple[Outputs, State]:
        outputs, changed = self.task.infer(
            variables | {MEMORY: recalled}, **self.task.inputs(frame), mutable=[MEMORY]
        )
        flat = flatten_dict(changed[MEMORY]).items()
        return outputs, {"/".join(path[:-1]): x for path, x in flat if path[-1] == "entry"}
