"""The compiled training step, spread over devices."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from egojax.ops import either
from egojax.system.devices import DEVICE_AXIS, Devices, over_devices
from egojax.tasks.task import Batch, Task, Variables
from egojax.weights.patterns import merged, split

if TYPE_CHECKING:
    from jaxtyping import Array, Int

Metrics = dict[str, Any]


class State(NamedTuple):
    """The seed is here, not in the program, so that runs with other seeds compile nothing."""

    seed: Int[Array, ""]
    step: Int[Array, ""]
    variables: Variables
    optimizer: optax.OptState


def trainable(variables: Variables, frozen: Collection[str] = ()) -> Any:
    """The parameters that the optimizer is given."""
    return split(variables, frozen)[1]["params"]


def make_train_step(
    task: Task,
    optimizer: optax.GradientTransformation,
    devices: Devices = None,
    accumulation: int = 1,
    frozen: Collection[str] = (),
) -> Callable[[State, Batch], tuple[State, Metrics]]:
    """The step consumes the state that it is given. `task` must be built with `DEVICE_AXIS`.

    It takes this host's block of the batch. If that has `stop`, a flag for each clip, the metric
    of that name tells every host whether any had one set.

    Args:
        devices: By default, those of all hosts.
        accumulation: Micro-batches in a step.
        frozen: Paths of variables that do not change, such as `params/head/classifier/bias`.
    """
    devices = devices or sorted(jax.devices(), key=lambda device: device.process_index)
    update = jax.jit(optimizer.update)  # Both outcomes of a step need it, and it is traced once.

    def step(state: State, batch: Batch) -> tuple[State, Metrics]:
        batch = dict(batch)
        stop = batch.pop("stop", jnp.zeros(1, bool)).sum()
        # A clip's key follows from its place in the whole batch, whichever device has it.
        clips = len(jax.tree.leaves(batch)[0])
        places = jax.lax.axis_index(DEVICE_AXIS) * clips + jnp.arange(clips)
        step_key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        clip_keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, places)

        fixed, free = split(state.variables, frozen)
        params = free.pop("params")
        if "batch_stats" in fixed:  # Tells BatchNorm to use these, not the batch's.
            fixed["frozen"] = fixed["batch_stats"]

        def loss(params: Any, statistics: Variables, part: tuple[Batch, Array]) -> Any:
            variables = merged(fixed, statistics, {"params": params})
            totals, updated = task.loss(variables, *part, state.step)
            return totals, merged(statistics, split(updated, frozen)[1])

        grads, shares, statistics = _gradient(loss, params, free, (batch, clip_keys), accumulation)
        grads, terms, stop = jax.lax.psum((grads, shares, stop), DEVICE_AXIS)
        metrics = {"loss": sum(terms.values()), **terms, "gradient_norm": optax.tree.norm(grads)}
        # As one array: a test of each would double the time to compile.
        finite = jnp.isfinite(ravel_pytree((metrics, statistics))[0]).all()

        def updated() -> Any:
            updates, moments = update(grads, state.optimizer, params)
            kept = optax.tree.cast_like(statistics, free)
            return optax.apply_updates(params, updates), kept, moments

        def skipped() -> Any:
            # Counters advance even so, which keeps the schedule to the step.
            return jax.tree.map(
                lambda new, old: new if new.dtype.kind == "i" else old,
                updated(),
                (params, free, state.optimizer),
            )

        params, statistics, moments = either(devices[0].platform, finite, updated, skipped)
        variables = merged(state.variables, statistics, {"params": params})
        flags = {"skipped": ~finite, "stop": stop > 0}
        return State(state.seed, state.step + 1, variables, moments), metrics | flags

    return over_devices(step, devices, None, True, task.jit)


def _gradient(
    loss: Callable[[Any, Variables, Any], Any],
    params: Any,
    statistics: Variables,
    clips: Any,
    accumulation: int,
) -> tuple[Any, Metrics, Variables]:
    """This device's share of the whole batch's gradient and terms, and the new statistics."""

    def weights_of(totals: Metrics) -> Metrics:
        weights = jax.lax.psum({name: total.weight for name, total in totals.items()}, DEVICE_AXIS)
        return jax.tree.map(lambda weight: jnp.where(weight > 0, weight, 1), weights)

    # Every micro-batch divides by the whole batch's weights. The compiler keeps only as much of
    # this pass as they depend on.
    whole = weights_of(loss(params, statistics, clips)[0]) if accumulation > 1 else None

    def local_share(params: Any, statistics: Variables, part: Any) -> Any:
        totals, updated = loss(params, statistics, part)
        weights = whole or weights_of(totals)
        shares = {name: total.sum / weights[name] for name, total in totals.items()}
        return sum(shares.values(), jnp.zeros(())), (shares, updated)

    gradient = jax.grad(local_share, has_aux=True)
    if whole is None:
        grads, (shares, statistics) = gradient(params, statistics, clips)
        return grads, shares, statistics

    def add(so_far: Any, part: Any) -> tuple[Any, Metrics]:
        grads, (shares, updated) = gradient(params, so_far[1], part)
        return (jax.tree.map(jnp.add, so_far[0], grads), updated), shares

    # Taking every n-th clip puts the same ones together on any number of devices.
    parts = jax.tree.map(lambda x: x.reshape(-1, accumulation, *x.shape[1:]).swapaxes(0, 1), clips)
    start = jax.tree.map(jnp.zeros_like, params), statistics
    (grads, statistics), shares = jax.lax.scan(add, start, parts)
    return grads, jax.tree.map(jnp.sum, shares), statistics
