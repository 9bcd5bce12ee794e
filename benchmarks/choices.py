"""Times each choice that the GPU's program makes beside its alternative. It needs a GPU."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.batches import make_batch, random_variables
from benchmarks.timing import Work, alternate
from egojax import ops
from egojax.system.devices import DEVICE_AXIS, replicate
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec
from egojax.training.optimizer import AdamW
from egojax.training.step import State, make_train_step

_DEPTHWISE = ops.depthwise_conv3d, ops.depthwise_conv3d_transpose
ALTERNATIVES: dict[str, dict[Any, Callable[..., Any]]] = {
    "default": {},
    "depthwise convolution by cuDNN": {operator: operator.plain for operator in _DEPTHWISE},
    "plain LayerNorm": {ops.layer_norm: ops.layer_norm.plain},
    "plain attention": {ops.attention: ops.attention.plain},
    "fused attention": {ops.attention: ops.fused_attention},
}


def time_choices(name: str, spec: ModelSpec, clips: int, alternatives: list[str]) -> None:
    """Prints the time of a bfloat16 step with each, and its first loss, which shows its parity."""
    variables, devices = random_variables(spec), jax.devices()[:1]
    optimizer = AdamW().transformation(10_000)
    start = State(jnp.int32(0), jnp.int32(0), variables, optimizer.init(variables["params"]))
    start, batch = replicate((start, make_batch(spec, clips)), devices)

    def prepared(alternative: str) -> Work:
        jitted: Any = make_train_step(build(spec, "bfloat16", DEVICE_AXIS), optimizer, devices)
        with ops.on_cuda(ALTERNATIVES[alternative]):
            step = jitted.lower(start, batch).compile()
        state, metrics = step(jax.tree.map(jnp.copy, start), batch)
        first = f"loss {metrics['loss']:.4f}, gradient norm {metrics['gradient_norm']:.4f}"
        print(f"{name}, {alternative}: {first}", flush=True)

        def train() -> State:
            nonlocal state
            state, _ = step(state, batch)
            return state

        return train

    with ThreadPoolExecutor(len(alternatives)) as pool:  # Compiling is most of the wait.
        steps = dict(zip(alternatives, pool.map(prepared, alternatives), strict=True))
    for alternative, times in alternate(steps, 9).items():
        print(f"{name}, {alternative}: {1000 * statistics.median(times):.1f} ms", flush=True)
