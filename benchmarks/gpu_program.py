"""Counts the kernels, traffic and memory of each model's programs, as compiled for H100s.

Run `python -m benchmarks.gpu_program [CONFIG...]`. It needs no GPU, and runs nothing.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from benchmarks.batches import make_batch
from benchmarks.cuda_compiler import count, h100s
from egojax.system.devices import DEVICE_AXIS
from egojax.tasks.build import build
from egojax.training.config import load_config
from egojax.training.optimizer import make_optimizer
from egojax.training.recipe import model_spec
from egojax.training.step import State, make_train_step, trainable
from egojax.weights.patterns import matching

MODELS = "glc glc_action joint gaze_attention live_gaze vjepa_action"


def abstract_step(
    name: str, dtype: str, clips: int, remat: bool, devices: Sequence[Any]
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
    step = make_train_step(task, optimizer, devices, frozen=frozen)
    return step, State(scalar, scalar, variables, moments), batch  # type: ignore[arg-type]


def compiled(
    name: str, dtype: str, clips: int, remat: bool, devices: Sequence[Any], train: bool
) -> Any:
    """Returns the step, or inference, with `clips` on each device."""
    function, shared, batch = abstract_step(name, dtype, clips * len(devices), remat, devices)
    if not train:
        task = build(model_spec(load_config(name)), dtype)
        function, shared = task.predict, shared.variables  # type: ignore[assignment]
        batch = jax.tree.map(
            lambda x: x.update(shape=(clips * len(devices), *x.shape[1:])), task.abstract_batch()
        )
    mesh = jax.sharding.Mesh(np.array(devices), DEVICE_AXIS)
    arguments = [
        jax.tree.map(functools.partial(_placed, jax.NamedSharding(mesh, spec)), tree)
        for spec, tree in ((jax.P(), shared), (jax.P(DEVICE_AXIS), batch))
    ]
    if not train or len(devices) > 1:  # Only one device's step is jitted already.
        function = jax.jit(function, donate_argnums=(0,) if train else ())
    return function.lower(*arguments).compile()  # type: ignore[attr-defined]


def _placed(sharding: jax.NamedSharding, x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return x.update(sharding=sharding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=[f"{m}_egtea" for m in MODELS.split()])
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--clips", type=int, default=16, help="on each device")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--remat", action="store_true")
    parser.add_argument(
        "--work", nargs="+", choices=["step", "inference"], default=["step", "inference"]
    )
    parser.add_argument("--save", type=Path, help="a folder for the programs' HLO")
    args = parser.parse_args()
    devices = h100s(args.devices)
    print(f"{args.clips} clips of {args.dtype} on each of {len(devices)} H100")
    for name in args.configs:
        for work in args.work:
            program = compiled(name, args.dtype, args.clips, args.remat, devices, work == "step")
            memory, text = program.memory_analysis(), program.as_text()
            figures = count(text) | {
                "arguments_gb": memory.argument_size_in_bytes / 1e9,
                "scratch_gb": memory.temp_size_in_bytes / 1e9,
            }
            print(name, work, *(f"{k}={round(v, 2)}" for k, v in figures.items()), flush=True)
            if args.save:
                args.save.mkdir(parents=True, exist_ok=True)
                (args.save / f"{name}-{work}.hlo").write_text(text)


if __name__ == "__main__":
    main()
