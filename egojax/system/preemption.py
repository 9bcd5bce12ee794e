"""SIGTERM, which Slurm and Cloud TPU send shortly before they take a machine away."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

from egojax.errors import Preempted, UserError


@contextlib.contextmanager
def watching_for_preemption() -> Iterator[threading.Event]:
    """Yields an event that the signal sets. Only the main thread can receive it."""
    noticed = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: noticed.set())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        try:
            yield noticed
        except UserError as error:
            if noticed.is_set():  # The signal also ends a worker or a host that is still starting.
                raise Preempted(f"preempted before it could save ({error})") from None
            raise
