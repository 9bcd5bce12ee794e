"""Timing things side by side."""

from __future__ import annotations

import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from egojax.system.processes import usable_cores

Work = Callable[[], object]
Times = dict[str, list[float]]


class Row(NamedTuple):
    label: str
    ours: Work
    peers: dict[str, Work]
    peak_bytes: Callable[[], int] | None = None
    flops: float | None = None


def peak_bytes(jitted: Any, *arguments: Any) -> int:
    """By the compiler's analysis, arguments included."""
    use = jitted.lower(*arguments).compile().memory_analysis()
    results = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.argument_size_in_bytes + use.temp_size_in_bytes + results


def seconds(work: Work) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def alternate(contenders: dict[str, Work], rounds: int) -> Times:
    """Each one's times. They take turns, so that noise hits all alike.

    Every turn starts with an untimed call. A virtual machine takes back memory that lies idle
    during the others' turns, which a real loop never pays for.
    """
    times: Times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            seconds(work)
            times[name].append(seconds(work))
    return times


def compare(times: Times) -> dict[str, Any]:
    """`egojax` with the fastest of the others."""
    median = {name: statistics.median(values) for name, values in times.items()}
    best = min(median.keys() - {"egojax"}, key=median.__getitem__)
    ratios = [theirs / ours for theirs, ours in zip(times[best], times["egojax"], strict=True)]
    return {
        "seconds": median,
        "best_peer": best,
        "ratio": median[best] / median["egojax"],
        "ratio_range": [min(ratios), max(ratios)],
    }


def measure(row: Row, dtype: str, rounds: int) -> dict[str, Any]:
    contenders = {"egojax": row.ours} | row.peers
    first_calls = {name: seconds(contender) for name, contender in contenders.items()}
    result = compare(alternate(contenders, rounds))
    median = result["seconds"]
    return result | {
        "input": row.label,
        "matmul_share": row.flops and row.flops / median["egojax"] / matmul_rate(dtype),
        "compile_seconds": {name: max(first_calls[name] - median[name], 0) for name in median},
        "peak_bytes": row.peak_bytes and row.peak_bytes(),
    }


def matmul_rate(dtype: str) -> float:
    """Operations a second on a large product, in JAX or on a CPU in PyTorch if that is faster."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, multiply = jnp.ones((side, side), dtype), jax.jit(jnp.matmul)
    products: dict[str, Work] = {"jax": lambda: multiply(matrix, matrix)}
    if jax.default_backend() == "cpu":
        import torch

        tensor = torch.ones(side, side, dtype=getattr(torch, dtype))
        products["torch"] = lambda: tensor @ tensor
    return 2 * side**3 / min(map(min, alternate(products, 15).values()))


def hardware() -> str:
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{usable_cores()} cores of {name[1] if name else platform.processor()}"
