"""Running a function on several devices. This is egojax's only call of `pmap`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

DEVICE_AXIS = "devices"
Item = TypeVar("Item")
Devices = Sequence[Any] | None


def replicate(tree: Any, devices: Devices = None) -> Any:
    """Puts a whole copy of `tree` on each of this host's devices, as the steps return it."""
    mesh = jax.sharding.Mesh(np.array(devices or jax.local_devices()), DEVICE_AXIS)
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))


def over_devices(
    function: Callable[[Any, Any], Any],
    devices: Sequence[Any],
    out_axes: int | None,
    donate: bool,
    jit: Callable[..., Any],
) -> Callable[[Any, Any], Any]:
    """Gives each device the whole first argument, and a contiguous block of its host's batch.

    Args:
        out_axes: 0 stacks the devices' results. None returns one copy of results that are equal.
        donate: Whether the call consumes its first argument.
        jit: Compiles the program for a single device, given its platform.
    """
    donated = (0,) if donate else ()
    local = sum(device.process_index == jax.process_index() for device in devices)
    mapped = jax.pmap(
        function,
        DEVICE_AXIS,
        in_axes=(None, 0),
        out_axes=out_axes,
        devices=devices,
        donate_argnums=donated,
    )

    def spread(shared: Any, batch: Any) -> Any:
        return mapped(shared, jax.tree.map(lambda x: x.reshape(local, -1, *x.shape[1:]), batch))

    # pmap takes no compiler options. With several devices, only it knows where the batch goes.
    if len(devices) > 1:
        return spread
    return jit(spread, devices[0].platform, donate_argnums=donated)


def clips_per_device() -> int:
    """Returns the batch size for inference. One clip fills a CPU, and an accelerator needs more."""
    return 1 if jax.default_backend() == "cpu" else 8


def in_batches(
    run: Callable[[Any], Any], clips: Iterable[tuple[Item, Any]], batch_size: int
) -> Iterator[tuple[Item, Any]]:
    """Yields each clip's outputs. The last batch is padded, so that nothing compiles twice."""

    def start(group: list[tuple[Item, Any]]) -> tuple[list[Item], Any]:
        padded = group + group[-1:] * (batch_size - len(group))
        batch = jax.tree.map(lambda *rows: np.stack(rows), *(inputs for _, inputs in padded))
        return [item for item, _ in group], run(batch)

    clips = iter(clips)
    started = map(start, iter(lambda: list(itertools.islice(clips, batch_size)), []))
    # One batch ahead, so that the device works while the host reads and writes.
    for current, _ in itertools.pairwise(itertools.chain(started, [None])):
        assert current is not None
        items, outputs = current[0], jax.device_get(current[1])
        for i, item in enumerate(items):
            yield item, jax.tree.map(operator.itemgetter(i), outputs)
