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

from egojax.processes import usable_cores

Work = Callable[[], object]


class Row(NamedTuple):
    batch: int
    ours: Work
    peers: dict[str, Work]
    peak_bytes: Callable[[], int]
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


def alternate(contenders: dict[str, Work], rounds: int) -> dict[str, list[float]]:
    """Each one's times. They take turns, so that noise hits all alike.

    Every turn starts with an untimed call. A virtual machine takes back memory that lies idle
    during the others' turns, which a real loop never pays for.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            seconds(work)
            times[name].append(seconds(work))
    return times


def matmul_rate(dtype: str) -> float:
    """Operations a second on a large product: the most that a model could reach."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, multiply = jnp.ones((side, side), dtype), jax.jit(jnp.matmul)
    times = alternate({"matmul": lambda: multiply(matrix, matrix)}, 15)["matmul"]
    return 2 * side**3 / statistics.median(times)


def hardware() -> str:
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{usable_cores()} cores of {name[1] if name else platform.processor()}"
