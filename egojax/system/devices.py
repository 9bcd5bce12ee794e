"""Running a function on several devices. This is egojax's only call of `pmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

DEVICE_AXIS = "devices"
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
