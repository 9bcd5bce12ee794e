"""Several hosts that run one command. With one host, everything here is trivial."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from egojax.errors import UserError, first_line

Item = TypeVar("Item")
_LOST = re.compile(r"(UNAVAILABLE|DEADLINE_EXCEEDED):|[A-Z_]+: .*(?i:gloo|nccl)", re.DOTALL)
_EXPLICIT = re.compile(r"(.+:\d+),(\d+),(\d+)")


def join_cluster(place: str | None = None) -> None:
    """Connects this process to the others. Call it before anything else uses JAX.

    Args:
        place: `HOST:PORT,COUNT,INDEX`: the address of host 0, the number of hosts and this one's
            index. By default they come from Slurm, or from Cloud TPU's metadata server.
    """
    options: dict[str, Any] = {}
    if place:
        match = _EXPLICIT.fullmatch(place.replace(" ", ""))
        if not match or int(match[3]) >= int(match[2]):
            raise UserError(
                f"--distributed {place}: give HOST:PORT,COUNT,INDEX, as in node1:9000,4,0, "
                "with INDEX from 0 to COUNT - 1"
            )
        options = {
            "coordinator_address": match[1],
            "num_processes": int(match[2]),
            "process_id": int(match[3]),
            "cluster_detection_method": "deactivate",
        }
        if match[1].startswith(("localhost:", "127.")):  # Otherwise it listens on every interface.
            options["coordinator_bind_address"] = match[1]
    elif "SLURM_STEP_NODELIST" in os.environ:
        options = {"cluster_detection_method": "slurm"}
    elif "SLURM_JOB_ID" in os.environ:
        raise UserError(
            "--distributed: this Slurm job has started only one process; put `srun` before the "
            "command, or leave out --distributed"
        )
    # JAX's own service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"could not join the cluster ({first_line(error)}); outside Cloud TPU and `srun`, "
            "give --distributed HOST:PORT,COUNT,INDEX"
        ) from None


def is_first() -> bool:
    """Whether this is the host that writes."""
    return jax.process_index() == 0


def on_this_machine() -> int:
    """How many of the hosts are processes of this machine, as Slurm's tasks can be."""
    return gather(socket.gethostname()).count(socket.gethostname())


def share(items: Sequence[Item]) -> list[Item]:
    return list(items[jax.process_index() :: jax.process_count()])


def gather(value: Any) -> list[Any]:
    """Every host's value, which must be one that JSON can hold."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    room = 1 << int(process_allgather(np.int32(len(text))).max()).bit_length()
    rows = process_allgather(np.frombuffer(text.ljust(room), np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


def union(part: dict[str, Item]) -> dict[str, Item]:
    """Every host's entries, in an order that does not depend on which host had them."""
    return dict(sorted(entry for each in gather(part) for entry in each.items()))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Around work with no collective in it. If any host fails, all stop, and all say why."""
    if jax.process_count() == 1:
        yield
        return
    problem = None
    try:
        yield
    except (UserError, OSError) as error:
        problem = str(error)
    except Exception as error:
        gather(f"{type(error).__name__}: {first_line(error)}")
        raise
    for host, message in enumerate(gather(problem)):
        if message is not None:
            raise UserError(f"host {host}: {message}")


@contextlib.contextmanager
def explaining_device_errors() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # JAX raises some of the runtime's errors as ValueError, with the status at the start.
        if "RESOURCE_EXHAUSTED:" in str(error):
            raise UserError(
                "a device ran out of memory; to train the same batch in less, raise "
                "--config.accumulation or set --config.remat=True"
            ) from None
        if jax.process_count() > 1 and _LOST.match(str(error)):
            raise UserError(
                f"lost contact with another host ({first_line(error)}); "
                "the same command continues from the last checkpoint"
            ) from None
        raise
