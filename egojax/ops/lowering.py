"""Chooses between an operator's plain form and its CPU form, and how the CPU compiles them."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from platform import machine
from typing import Any

import jax

_ONLY_PLAIN = contextvars.ContextVar("only_plain", default=False)


@contextlib.contextmanager
def plain_operators() -> Iterator[None]:
    """What is traced meanwhile holds no choice of platform, which other formats cannot express."""
    token = _ONLY_PLAIN.set(True)
    try:
        yield
    finally:
        _ONLY_PLAIN.reset(token)


@dataclasses.dataclass(frozen=True)
class Operator:
    """Takes arrays by position and hashable settings by keyword.

    GPUs and TPUs get `plain`. XLA's CPU backend runs several video operators up to a hundred
    times slower than an equivalent rewrite, so it gets `cpu`.
    """

    plain: Callable[..., Any]
    cpu: Callable[..., Any]

    def __call__(self, *arrays: Any, **settings: Any) -> Any:
        if _ONLY_PLAIN.get():
            return self.plain(*arrays, **settings)
        return _dispatch(self, tuple(settings.items()), *arrays)


# Jitted so that the blocks of a stage, which have equal shapes, are traced once.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _dispatch(operator: Operator, settings: tuple[Any, ...], *arrays: Any) -> Any:
    return jax.lax.platform_dependent(
        *arrays,
        cpu=functools.partial(operator.cpu, **dict(settings)),
        default=functools.partial(operator.plain, **dict(settings)),
    )


def outermost_jit(function: Callable[..., Any], platform: str = "", **options: Any) -> Any:
    """`jax.jit` for a whole model. JAX allows no other transformation around it.

    The CPU's default schedule keeps up to twice the memory alive, which every call must page in.
    Told that the `platform` is the CPU, it also stops that compiler from undoing `jax.checkpoint`.
    """
    compiler = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    if jax.__version_info__ < (0, 11) and machine() == "x86_64":
        # Its default library runs a batch of small products, as Winograd's, on one core.
        compiler["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_REDUCE"
    if platform == "cpu":
        compiler["xla_disable_hlo_passes"] = "cse_barrier_expander"
    return jax.jit(function, compiler_options=compiler, **options)


def either(platform: str, flag: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """To select, the CPU copies the arrays that it updates in place. To branch, a GPU stalls."""
    if platform == "cpu":
        return jax.lax.cond(flag, then, otherwise)
    return jax.tree.map(functools.partial(jax.numpy.where, flag), then(), otherwise())
