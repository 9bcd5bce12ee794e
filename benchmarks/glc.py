"""Times full-size GLC beside the PyTorch baseline: inference, and a whole training step.

Run `python -m benchmarks.glc` in the checkout. It needs only JAX, Flax, Optax and PyTorch.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.baseline.torch_glc import Glc, heatmap_loss
from benchmarks.timing import Work, alternate, hardware, matmul_rate, seconds
from egojax.tasks.build import build
from egojax.tasks.heatmaps import gaze_target
from egojax.training.optimizer import AdamW
from egojax.training.step import DEVICE_AXIS, State, make_train_step, replicate
from tests.parity.glc_case import SPEC, imported_variables, released_weights

FLOPS_PER_CLIP = {"inference": 188e9, "training": 3 * 188e9}
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def make_batch(clips: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "rgb": rng.integers(256, size=(clips, *SPEC.preprocessing.clip_shape), dtype=np.uint8),
        "gaze": rng.random((clips, 8, 2), np.float32),
        "tracked": np.ones((clips, 8), bool),
    }


def ours(row: str, batch: dict[str, np.ndarray], dtype: str) -> tuple[Work, Callable[[], int]]:
    """The work, and a function that gives its peak memory by the compiler's analysis."""
    devices = jax.local_devices()[:1]
    variables = replicate(imported_variables(), devices)
    if row == "inference":
        predict = jax.jit(build(SPEC, dtype).predict)
        return lambda: predict(variables, batch), lambda: _peak_bytes(predict, variables, batch)
    optimizer = AdamW().transformation(10_000)
    step = make_train_step(build(SPEC, dtype, DEVICE_AXIS), optimizer, 0, devices)
    state = replicate(State(jnp.int32(0), variables, optimizer.init(variables["params"])), devices)

    def train() -> State:
        nonlocal state
        state, _ = step(state, batch)
        return state

    return train, lambda: _peak_bytes(jax.jit(step, donate_argnums=0), state, batch)


def _peak_bytes(function: Any, *arguments: Any) -> int:
    use = function.lower(*arguments).compile().memory_analysis()
    results = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.argument_size_in_bytes + use.temp_size_in_bytes + results


def peer(row: str, batch: dict[str, np.ndarray], dtype: str, variant: str) -> Work:
    """With fused attention and a fused optimizer, and without drop-path, which only costs time."""
    training = row == "training"
    layout = torch.contiguous_format if variant == "eager" else torch.channels_last_3d
    weights = {}
    for name, array in released_weights().items():
        tensor = torch.tensor(array, device=DEVICE)
        tensor = tensor.contiguous(memory_format=layout) if tensor.ndim == 5 else tensor
        weights[name] = tensor.requires_grad_(training and array.ndim > 0 and "running" not in name)
    forward = Glc(weights, batch_stats=training, fused=True).gaze
    forward = torch.compile(forward) if variant == "compiled" else forward
    rgb = torch.from_numpy(batch["rgb"])
    target = torch.tensor(np.asarray(gaze_target(jnp.asarray(batch["gaze"]), 64)), device=DEVICE)
    trained = [weight for weight in weights.values() if weight.requires_grad]
    optimizer = (
        torch.optim.AdamW(trained, 1e-6, weight_decay=0.05, fused=True) if training else None
    )

    def work() -> None:
        video = rgb.to(DEVICE).permute(0, 4, 1, 2, 3).contiguous(memory_format=layout)
        with (
            torch.set_grad_enabled(training),
            torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16"),
        ):
            logits = forward((video / 255 - 0.45) / 0.225)
        if optimizer:
            heatmap_loss(logits, target).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return work


def measure(row: str, clips: int, dtype: str, variants: list[str], rounds: int) -> dict[str, Any]:
    batch = make_batch(clips)
    work, peak_bytes = ours(row, batch, dtype)
    contenders = {"egojax": work} | {name: peer(row, batch, dtype, name) for name in variants}
    first_calls = {name: seconds(contender) for name, contender in contenders.items()}
    times = alternate(contenders, rounds)
    median = {name: statistics.median(values) for name, values in times.items()}
    best = min(variants, key=median.__getitem__)
    ratios = np.divide(times[best], times["egojax"])
    return {
        "row": row,
        "batch": clips,
        "dtype": dtype,
        "seconds": median,
        "best_peer": best,
        "ratio": median[best] / median["egojax"],
        "ratio_range": [ratios.min(), ratios.max()],
        "matmul_share": clips * FLOPS_PER_CLIP[row] / median["egojax"] / matmul_rate(dtype),
        "compile_seconds": {name: max(first_calls[name] - median[name], 0) for name in median},
        "peak_bytes": peak_bytes(),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    variants = ["eager", "channels_last", "compiled"]
    parser.add_argument("--rows", nargs="+", choices=[*FLOPS_PER_CLIP], default=[*FLOPS_PER_CLIP])
    parser.add_argument("--peers", nargs="+", choices=variants, default=variants)
    parser.add_argument("--batch", type=int, default=1 if DEVICE == "cpu" else 16)
    parser.add_argument("--dtype", default="float32" if DEVICE == "cpu" else "bfloat16")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, default=Path("benchmarks/results/glc.json"))
    args = parser.parse_args(arguments)
    torch.set_float32_matmul_precision(
        "high" if DEVICE == "cuda" else "highest"
    )  # As JAX's default.

    setting = f"{hardware()}; JAX {jax.__version__}, PyTorch {torch.__version__}"
    print(f"{setting}; batch {args.batch}, {args.dtype}", flush=True)
    results = []
    for row in args.rows:
        results.append(result := measure(row, args.batch, args.dtype, args.peers, args.rounds))
        print(
            f"{row}: {result['ratio']:.2f}x PyTorch {result['best_peer']} "
            "({:.2f} to {:.2f}), ".format(*result["ratio_range"])
            + f"{result['matmul_share']:.0%} of the matmul rate, "
            + f"{result['peak_bytes'] / 1e9:.2f} GB"
        )
        for name, time in result["seconds"].items():
            compiling = result["compile_seconds"][name]
            print(f"  {name:14}{time:7.3f} s, first call {compiling:.0f} s longer", flush=True)
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps({"setting": setting, "results": results}, indent=2))


if __name__ == "__main__":
    main()
