"""Times egojax beside PyTorch and OpenCV.

Run `python -m benchmarks.run` in the checkout. All rows but `flow` need only JAX, Flax, Optax and
PyTorch.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs the GPU too.

import jax
import numpy as np
import torch

from benchmarks.flow import flow_row
from benchmarks.models import DEVICE, PEERS, SUBJECTS, model_row, realizations_row
from benchmarks.timing import Row, alternate, hardware, matmul_rate, seconds

MODEL_ROWS = [f"{name}_{work}" for name in SUBJECTS for work in ("inference", "training")]
ROWS = [*MODEL_ROWS, "realizations", "flow"]


def _make_row(name: str, args: argparse.Namespace) -> Row:
    if name in MODEL_ROWS:
        model, work = name.rsplit("_", 1)
        return model_row(model, work == "training", args.batch, args.dtype, args.peers)
    return flow_row(args.video) if name == "flow" else realizations_row()


def measure(row: Row, dtype: str, rounds: int) -> dict[str, Any]:
    contenders = {"egojax": row.ours} | row.peers
    first_calls = {name: seconds(contender) for name, contender in contenders.items()}
    times = alternate(contenders, rounds)
    median = {name: statistics.median(values) for name, values in times.items()}
    best = min(row.peers, key=median.__getitem__)
    ratios = np.divide(times[best], times["egojax"])
    return {
        "batch": row.batch,
        "seconds": median,
        "best_peer": best,
        "ratio": median[best] / median["egojax"],
        "ratio_range": [ratios.min(), ratios.max()],
        "matmul_share": row.flops and row.flops / median["egojax"] / matmul_rate(dtype),
        "compile_seconds": {name: max(first_calls[name] - median[name], 0) for name in median},
        "peak_bytes": row.peak_bytes(),
    }


def _show(name: str, result: dict[str, Any]) -> None:
    (least, most), share = result["ratio_range"], result["matmul_share"]
    print(
        f"{name}, batch {result['batch']}: {result['ratio']:.2f}x {result['best_peer']} "
        f"({least:.2f} to {most:.2f}), {result['peak_bytes'] / 1e6:.0f} MB"
        + (f", {share:.0%} of the matmul rate" if share else "")
    )
    for contender, time in result["seconds"].items():
        compiling = result["compile_seconds"][contender]
        print(f"  {contender:14}{time:7.3f} s, first call {compiling:.0f} s longer", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--batch", type=int, help="default: 1 on a CPU, the paper's on a GPU")
    parser.add_argument("--dtype", default="float32" if DEVICE == "cpu" else "bfloat16")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--video", type=Path, help="a short one for `flow` (default: generated)")
    parser.add_argument("--json", type=Path, default=Path("benchmarks/results/latest.json"))
    args = parser.parse_args(arguments)
    # As JAX's default.
    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")

    setting = f"{hardware()}; JAX {jax.__version__}, PyTorch {torch.__version__}; {args.dtype}"
    print(setting, flush=True)
    results = {}
    for name in args.rows:
        results[name] = measure(_make_row(name, args), args.dtype, args.rounds)
        _show(name, results[name])
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps({"setting": setting, "results": results}, indent=2))


if __name__ == "__main__":
    main()
