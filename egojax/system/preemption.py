"""Signals to stop, such as the SIGTERM that Slurm and Cloud TPU send before they take a machine."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

from egojax.errors import Preempted, UserError

_CLEANING_SECONDS = 5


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


@contextlib.contextmanager
def interrupted_once() -> Iterator[None]:
    """Ctrl-C, SIGTERM or SIGHUP raises `KeyboardInterrupt`. Later ones let the cleaning up end."""
    signals = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    before = {each: was for each in signals if (was := signal.getsignal(each)) != signal.SIG_IGN}
    latest = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal latest
        if time.monotonic() > latest + _CLEANING_SECONDS:
            latest = time.monotonic()
            raise KeyboardInterrupt

    for each in before:
        signal.signal(each, interrupt)
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)
