"""Chooses between an operator's forms for each platform, and how the CPU compiles them."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from platform import machine
from typing import Any

import jax

_ONLY_PLAIN = contextvars.ContextVar("only_plain", default=False)
_WITH_RULES = contextvars.ContextVar("with_rules", default=False)
_ON_CUDA = contextvars.ContextVar[tuple[Any, ...]]("on_cuda", default=())


@contextlib.contextmanager
def _switched_on(switch: contextvars.ContextVar[Any], value: Any = True) -> Iterator[None]:
    token = switch.set(value)
    try:
        yield
    finally:
        switch.reset(token)


def plain_operators() -> Any:
    """What is traced meanwhile holds no choice of platform, which other formats cannot express."""
    return _switched_on(_ONLY_PLAIN)


def backward_rules() -> Any:
    """What is traced meanwhile has a faster `jax.grad`, and no `jax.jvp`. Training uses it."""
    return _switched_on(_WITH_RULES)


def on_cuda(forms: dict[Operator, Callable[..., Any]]) -> Any:
    """What is traced meanwhile gives CUDA these forms of these operators, to time them."""
    return _switched_on(_ON_CUDA, tuple(forms.items()))


def with_rule(
    function: Callable[..., Any],
    backward: Callable[..., Any],
    forward: Callable[..., Any] | None = None,
    arrays: int | None = None,
) -> Callable[..., Any]:
    """Returns the function, as a `jax.custom_vjp` under `backward_rules`.

    Args:
        forward: Also returns what `backward` needs. By default that is the arrays.
        arrays: How many of the first arguments are arrays, if others follow.
    """
    count = len(inspect.signature(function).parameters)
    ruled = jax.custom_vjp(function, tuple(range(arrays or count, count)))
    ruled.defvjp(forward or (lambda *given: (function(*given), given[:arrays])), backward)
    return lambda *given, **named: (ruled if _WITH_RULES.get() else function)(*given, **named)


@dataclasses.dataclass(frozen=True)
class Operator:
    """Takes arrays by position and hashable settings by keyword.

    XLA's CPU backend runs several video operators up to a hundred times slower than an equivalent
    rewrite, so it gets `cpu`. TPUs get `plain`, as do GPUs where there is no `cuda`.
    """

    plain: Callable[..., Any]
    cpu: Callable[..., Any]
    cuda: Callable[..., Any] | None = None

    def __call__(self, *arrays: Any, **settings: Any) -> Any:
        if _ONLY_PLAIN.get():
            return self.plain(*arrays, **settings)
        cuda = dict(_ON_CUDA.get()).get(self, self.cuda or self.plain)
        forms = self.cpu, cuda, self.plain
        return _dispatch(forms, tuple(settings.items()), _WITH_RULES.get(), *arrays)


# Jitted so that the blocks of a stage, which have equal shapes, are traced once.
@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _dispatch(
    forms: tuple[Any, ...], settings: tuple[Any, ...], _with_rules: bool, *arrays: Any
) -> Any:
    # JAX traces a form that two platforms share only once, if it is the same object.
    bound = {form: functools.partial(form, **dict(settings)) for form in forms}
    cpu, cuda, plain = (bound[form] for form in forms)
    own = {"cpu": cpu} if cuda is plain else {"cpu": cpu, "cuda": cuda}
    return jax.lax.platform_dependent(*arrays, default=plain, **own)


def outermost_jit(
    function: Callable[..., Any], platform: str = "", large_products: bool = False, **options: Any
) -> Any:
    """`jax.jit` for a whole model. JAX allows no other transformation around it.

    The CPU's default schedule keeps up to twice the memory alive, which every call must page in.
    Told that the `platform` is the CPU, it also stops that compiler from undoing `jax.checkpoint`.

    Args:
        large_products: The model's time goes into those, at which the default library is best.
    """
    compiler = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    if jax.__version_info__ < (0, 11) and machine() == "x86_64" and not large_products:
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
