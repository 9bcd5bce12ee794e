"""Measuring estimators against the true gradient."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from egojax.estimators import registry
from egojax.estimators.enumeration import exact
from egojax.estimators.problem import Problem, Sampler
from egojax.estimators.relaxations import reinmax
from egojax.estimators.sampling import Estimator, require_positive
from egojax.estimators.statistics import Comparison, Row

if TYPE_CHECKING:
    from egojax.estimators.problem import Logits
    from egojax.estimators.sampling import OneKey

Choice = str | Estimator | Sequence[str | Estimator] | Mapping[str, str | Estimator] | None
MOST_NUMBERS = 2**26
_QUICK_OUTCOMES = 2**20
_REFERENCE_DRAWS = 16
_UNBIASED = ("exact", "local_expectation", "reinforce")
# These may be traced, so that a sweep over them compiles once.
_TRACED = ("epsilon", "temperature")


def compare(
    loss_fn: Callable[..., Any],
    logits: Logits,
    key: OneKey | None = None,
    estimators: Choice = None,
    **options: Any,
) -> Comparison:
    """Each estimator's bias, variance, squared error, cosine and time. `sweep` has the options."""
    return sweep(loss_fn, logits, key, estimators, over="sharpness", values=[1], **options)[1]


def sweep(
    loss_fn: Callable[..., Any],
    logits: Logits,
    key: OneKey | None = None,
    estimators: Choice = None,
    *,
    over: str,
    values: Iterable[float],
    samples: int = 1000,
    batch: Any = None,
    reference: str | None = None,
    has_aux: bool = False,
    **settings: Any,
) -> dict[float, Comparison]:
    """A comparison for each of `values`.

    Args:
        estimators: Names or functions, or a dict of them by label. By default, all that apply.
        over: A setting such as `epsilon`, or `sharpness`, which multiplies the logits.
        samples: Estimates to draw from each.
        batch: Arrays with a row for each item. `logits` is then (items, T, K), the loss is
            `loss_fn(z, item)`, and the figures are for all the items' gradients as one vector.
        reference: What to measure against: `exact`, or many samples of `local_expectation` or
            `reinforce`. By default the first, and past 2^20 outcomes the second.
        settings: Such as `epsilon=10.0`, for those estimators that take them.
    """
    problem, values = Problem.of(loss_fn, logits, batch, has_aux), np.ravel([*values]).tolist()
    _, steps, cells = problem.logits.shape
    reference = reference or ("exact" if cells**steps <= _QUICK_OUTCOMES else "local_expectation")
    _check(problem.logits.size, key, over, values, samples, reference)
    swept = {} if over == "sharpness" else {over: values[0]}
    chosen = _choose(estimators, settings, swept, with_exact=reference == "exact")
    truth = registry.get(reference)
    key, reference_key = jax.random.split(jax.random.key(0) if key is None else key)

    @functools.cache
    def sampler(estimator: functools.partial[Any], fixed: tuple[Any, ...]) -> Sampler:
        root, draws = (reference_key, _REFERENCE_DRAWS) if estimator is truth else (key, 1)
        count, draws = (1, 1) if estimator.func is exact else (samples, draws)
        varied = [over] if over in _TRACED and over in estimator.keywords else []
        bound = functools.partial(estimator, **dict(fixed))
        return problem.sampler(bound, jax.random.split(root, count), draws, varied)

    def draw(estimator: functools.partial[Any], value: float) -> tuple[np.ndarray, float]:
        setting = {over: value} if over in estimator.keywords else {}
        run = sampler(estimator, () if over in _TRACED else tuple(setting.items()))
        traced = {over: float(value)} if setting and over in _TRACED else {}
        estimates, seconds = run(1 if swept else value, traced)
        return np.broadcast_to(estimates, (samples, problem.logits.size)), seconds

    references = functools.lru_cache(maxsize=1)(lambda sharpness: draw(truth, sharpness))

    @functools.cache
    def row(name: str, value: float) -> Row:
        estimator, sharpness = chosen[name], 1 if swept else value
        known, is_exact = references(sharpness), estimator.func is exact
        estimates, seconds = known if is_exact and reference == "exact" else draw(estimator, value)
        surprises = np.inf if is_exact else samples * problem.surprise(sharpness)
        used = _settings(estimator, {over: value} if over in estimator.keywords else {})
        return Row.of(estimates, known[0], seconds, used, surprises)

    def comparison(value: float) -> Comparison:
        too_cold = (settings | {over: value}).get("temperature", 1) < 1
        rows = {
            name: row(name, value if over in estimator.keywords or not swept else values[0])
            for name, estimator in chosen.items()
            if not (estimators is None and estimator.func is reinmax and too_cold)
        }
        gradient = references(1 if swept else value)[0].mean(0).reshape(np.shape(logits))
        described = f"{samples * _REFERENCE_DRAWS:,} samples of {reference}"
        return Comparison(
            rows, gradient, "the exact gradient" if reference == "exact" else described
        )

    return {value: comparison(value) for value in values}


def _check(
    size: int, key: Any, over: str, values: list[float], samples: int, reference: str
) -> None:
    if not (key is None or isinstance(key, jax.Array | np.ndarray)):
        raise ValueError("the third argument is a random key; name the estimators with estimators=")
    if not 10 <= samples <= MOST_NUMBERS // size:
        raise ValueError(
            f"samples is {samples}; for {size} logits give 10 to {MOST_NUMBERS // size:,}"
        )
    if reference not in _UNBIASED:
        raise ValueError(f"reference is {reference!r}; use one that is unbiased: {_UNBIASED}")
    if not values:
        raise ValueError(f"give at least one value of {over}")
    if over in ("sharpness", *_TRACED):
        for value in values:
            require_positive(over, value)


def _settings(estimator: Estimator, swept: dict[str, float]) -> dict[str, float]:
    """The numbers that it runs with, defaults included."""
    parameters = inspect.signature(estimator).parameters.values()
    return {p.name: p.default for p in parameters if type(p.default) in (int, float)} | swept


def _label(estimator: str | Estimator) -> str:
    if isinstance(estimator, functools.partial):
        bound = ", ".join(f"{name}={value}" for name, value in estimator.keywords.items())
        return _label(estimator.func) + (f"({bound})" if bound else "")
    return estimator if isinstance(estimator, str) else getattr(estimator, "__name__", "estimator")


def _choose(
    estimators: Choice, settings: dict[str, Any], swept: dict[str, Any], with_exact: bool
) -> dict[str, functools.partial[Any]]:
    if estimators is None:
        estimators = [
            name
            for name in registry.names()
            if swept.keys() <= registry.get(name, **swept).keywords.keys()
            and (with_exact or name != "exact")
        ]
    if not isinstance(estimators, Mapping):
        listed = [estimators] if isinstance(estimators, str) or callable(estimators) else estimators
        estimators = {_label(each): each for each in listed}
        if len(estimators) < len(listed):
            raise ValueError("two estimators have one name; give a dict of them by label")
    offered = settings | swept
    chosen = {name: registry.get(each, **offered) for name, each in estimators.items()}
    if unused := set(offered).difference(*(each.keywords for each in chosen.values())):
        raise ValueError(f"none of these estimators has a setting named {min(unused)!r}")
    for name, each in chosen.items():
        if swept.keys() & getattr(estimators[name], "keywords", {}).keys() & each.keywords.keys():
            raise ValueError(f"{name} fixes the setting that is to be swept")
    return chosen
