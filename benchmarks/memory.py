"""The compiler's figure for the memory of each config's training step, on this machine's device.

Run `python -m benchmarks.memory [CONFIG...]`. It compiles, and runs nothing.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from benchmarks.batches import make_batch
from egojax.system.devices import DEVICE_AXIS
from egojax.tasks.build import build
from egojax.training.config import bundled_configs, load_config
from egojax.training.optimizer import make_optimizer
from egojax.training.recipe import model_spec
from egojax.training.step import State, make_train_step, trainable
from egojax.weights.patterns import matching


def abstract_step(
    name: str, dtype: str, clips: int, remat: bool = False, devices: int = 1
) -> tuple[Callable[..., Any], State, dict[str, Any]]:
    """A config's training step, and the shapes of its arguments."""
    config = load_config(name)
    task = build(model_spec(config), dtype, DEVICE_AXIS, remat, **config.loss)
    optimizer = make_optimizer(**config.optimizer).transformation(10_000)
    variables, scalar = task.variable_shapes(), jax.ShapeDtypeStruct((), jnp.int32)
    frozen = matching(config.frozen, flatten_dict(variables, sep="/"), "frozen")
    moments = jax.eval_shape(optimizer.init, trainable(variables, frozen))
    batch = make_batch(model_spec(config), clips)
    if "mixup" in config.augmentation:  # Each clip comes with a partner.
        batch = {name: np.stack([batch[name]] * 2, 1) for name in ("rgb", "action")}
        batch["share"] = np.ones(clips, np.float32)
    batch = jax.eval_shape(lambda arrays: arrays, batch)
    step = make_train_step(task, optimizer, jax.devices()[:devices], frozen=frozen)
    return step, State(scalar, scalar, variables, moments), batch  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=bundled_configs())
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--clips", type=int, default=4)
    args = parser.parse_args()
    print(f"In GB, at {args.clips} clips of {args.dtype} on {jax.devices()[0].device_kind}")
    for name in args.configs:
        for remat in (False, True):
            step, state, batch = abstract_step(name, args.dtype, args.clips, remat)
            memory = step.lower(state, batch).compile().memory_analysis()  # type: ignore[attr-defined]
            fixed = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
            rest = memory.temp_size_in_bytes + memory.argument_size_in_bytes - fixed
            each = f"{rest / args.clips / 1e9:.2f} a clip"
            print(f"{name}{', remat' * remat}: state {fixed / 1e9:.2f}, {each}", flush=True)


if __name__ == "__main__":
    main()
