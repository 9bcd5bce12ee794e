"""Times egojax beside PyTorch and OpenCV, and its loops beside their calls to the device.

Run `python -m benchmarks` in the checkout. The rows for inference, training steps and
realizations need only JAX, Flax, Optax and PyTorch.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import torch

from benchmarks import encoders, live_step, models
from benchmarks.timing import Row, compare, hardware, measure
from egojax.tasks.build import training_dtype

Result = dict[str, Any]


def _for_each_model(*works: str) -> list[str]:
    return [f"{name}.{work}" for name in models.SUBJECTS for work in works]


DEVICE_ROWS = [*_for_each_model("inference", "step"), "realizations"]
ROWS = [
    *DEVICE_ROWS,
    "dinov2",
    "vjepa2",
    "live",
    "flow",
    *_for_each_model("loading", "predict", "overlay", "train"),
]
ROWS += ["glc.checkpoint", "joint", "commands", "demo"]
_ONE_SIZE = [*_for_each_model("train"), "glc.checkpoint", "demo"]


def _device_row(name: str, large: bool, args: argparse.Namespace) -> Row:
    if name == "realizations":
        return models.realizations_row(24 if large else 5)
    model, work = name.split(".")
    return models.model_row(model, work == "step", large, args.batch, args.dtype, args.peers)


def _results(
    names: list[str], large: bool, args: argparse.Namespace, folder: Path
) -> Iterator[tuple[str, Result]]:
    for name in (name for name in names if name in DEVICE_ROWS):
        yield name, measure(_device_row(name, large, args), args.dtype, args.rounds)
    if "dinov2" in names:
        row = encoders.dinov2_row(large, args.batch, args.dtype)
        yield "dinov2", measure(row, args.dtype, 10 * args.rounds)  # A round is very short.
    if "vjepa2" in names:
        row = encoders.vjepa2_row(large, args.batch, args.dtype, args.peers)
        yield "vjepa2", measure(row, args.dtype, args.rounds)
    if "live" in names:
        yield "live", measure(live_step.live_row(large, args.dtype), args.dtype, 10 * args.rounds)
    skipped = [*DEVICE_ROWS, "dinov2", "vjepa2", "live", *([] if large else _ONE_SIZE)]
    if not (others := [name for name in names if name not in skipped]):
        return

    from benchmarks import commands, flow, inputs, loading, loops

    given = inputs.Inputs(folder, large, args.video, args.dtype)
    rows = {
        "flow": lambda _: flow.flow_row(given),
        "loading": lambda model: loading.loading_row(model, given),
        "predict": lambda model: loops.predict_row(model, given, overlay=False),
        "overlay": lambda model: loops.predict_row(model, given, overlay=True),
        "joint": lambda _: loops.joint_row(given),
    }
    for name in others:
        model, _, work = name.rpartition(".")
        if work == "commands":
            yield from commands.command_results(given)
        elif work == "demo":
            yield (
                name,
                {"first": commands.start(["demo", "--out", folder / name], folder / "empty")},
            )
        elif work == "train":
            clips = args.batch or models.paper_clips(model)
            times = loops.train_times(model, given, clips, args.rounds)
            yield name, compare(times) | {"input": f"batch {clips}"}
        elif work == "checkpoint":
            yield (
                name,
                compare(loops.checkpoint_times(model, given, args.rounds)) | {"input": "AdamW"},
            )
        else:
            yield name, measure(rows[work](model), args.dtype, args.rounds)


def _comparison_lines(result: Result) -> Iterator[str]:
    (least, most), share = result["ratio_range"], result.get("matmul_share")
    yield (
        f"{result['input']}: {result['ratio']:.2f}x {result['best_peer']} "
        f"({least:.2f} to {most:.2f})"
        + (f", {peak / 1e6:.0f} MB" if (peak := result.get("peak_bytes")) else "")
        + (f", {share:.0%} of the matmul rate" if share else "")
    )
    for contender, time in result["seconds"].items():
        compiling = result.get("compile_seconds", {}).get(contender, 0)
        longer = f", first call {compiling:.0f} s longer" if compiling >= 0.5 else ""
        yield f"  {contender:14}{time:8.4f} s{longer}"


def _command_lines(result: Result) -> Iterator[str]:
    parts = [
        f"{which} {start['seconds']:.2f} s, {start['compiled']} compiled, "
        f"{start['peak_bytes'] / 1e6:.0f} MB"
        for which in ("first", "second")
        if (start := result.get(which))
    ]
    python = [f"in Python {time:.2f} s"] if (time := result.get("python_seconds")) else []
    yield "; ".join(parts + python)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--sizes",
        help=f"only large has {', '.join(_ONE_SIZE)}",
        nargs="+",
        choices=["small", "large"],
        default=["large", "small"],
    )
    parser.add_argument("--peers", nargs="+", choices=models.PEERS, default=models.PEERS)
    parser.add_argument(
        "--batch", type=int, help="default when large: 1 on a CPU, else the paper's"
    )
    parser.add_argument("--dtype", default=training_dtype())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--video", type=Path, help="to take pictures from (default: generated)")
    parser.add_argument("--json", type=Path, default=Path("benchmarks/results/latest.json"))
    args = parser.parse_args(arguments)
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False  # float32 means that on both sides.

    setting = f"{hardware()}; JAX {jax.__version__}, PyTorch {torch.__version__}; {args.dtype}"
    print(setting, flush=True)
    args.json.parent.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Result]] = {size: {} for size in args.sizes}
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as folder:
            for name, result in _results(args.rows, size == "large", args, Path(folder)):
                lines = (_comparison_lines if "ratio" in result else _command_lines)(result)
                print(f"{name}, {size}, " + "\n".join(lines), flush=True)
                results[size][name] = result
                args.json.write_text(json.dumps({"setting": setting, **results}, indent=2))
