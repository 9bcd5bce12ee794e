"""Following the steps as the device finishes them: the progress bar and each line of the log."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from egojax.system import hosts
from egojax.training.logs import Line
from egojax.training.step import Metrics


class _Finished(NamedTuple):
    metrics: Metrics
    time: float


class Progress:
    """
    Attributes:
        skipped_in_a_row: Steps, up to the latest known, whose loss or gradient was not finite.
        stop: Whether any host had asked to stop by then.
    """

    def __init__(self, first_step: int, steps: int, batch_size: int) -> None:
        self.skipped_in_a_row, self.stop = 0, False
        self._batch_size = batch_size
        self._bar = tqdm(
            None, "training", steps, initial=first_step, unit="step", disable=not hosts.is_first()
        )
        self._bar.set_postfix_str("compiling")
        # A thread notes when each step ends, even while this one waits for a batch.
        self._watcher = ThreadPoolExecutor(1)
        self._running: Future[_Finished] | None = None
        self._steps: list[Metrics] = []
        self._waited = (0.0, 0.0)
        self._since: float | None = None
        self._timed, self._idle, self._latest = 0, 0.0, 0.0

    def timing(self, batches: Iterator[Any]) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited = asked, time.perf_counter()
            yield batch
            asked = time.perf_counter()

    def add(self, metrics: Metrics) -> None:
        """Waits only for the step before, which keeps the device busy."""
        self._collect()
        asked, arrived = self._waited
        if self._since is not None:
            self._idle += max(arrived - max(asked, self._latest), 0)
        self._running = self._watcher.submit(
            lambda: _Finished(jax.device_get(metrics), time.perf_counter())
        )

    def _collect(self) -> None:
        running, self._running = self._running, None
        if running is None:
            return
        metrics, self._latest = running.result()
        self.stop |= bool(metrics.pop("stop"))
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if metrics["skipped"] else 0
        self._steps.append(metrics)
        if self._since is None:  # The first step holds the compilation.
            self._since = self._latest
            self._bar.unpause()
            self._bar.set_postfix_str("")
        else:
            self._timed += 1
        self._bar.update()

    def line(self) -> Line:
        """Means over the steps since the last line, for all of which it waits."""
        self._collect()
        good = [metrics for metrics in self._steps if not metrics.pop("skipped")]
        names = good[0] if good else ()
        line: Line = {name: float(np.mean([each[name] for each in good])) for name in names}
        shown = [f"loss {line['loss']:.3f}"] if good else []
        if skipped := len(self._steps) - len(good):
            line["skipped_steps"] = skipped
            shown.append(f"{skipped} skipped")
        if self._timed and self._since is not None:
            line["clips_per_second"] = self._timed * self._batch_size / (self._latest - self._since)
            line["input_wait"] = self._idle / (self._latest - self._since)
            shown.append("{clips_per_second:.3g} clips/s, {input_wait:.0%} waiting".format(**line))
        self._bar.set_postfix_str(", ".join(shown))
        self._steps, self._since, self._timed, self._idle = [], self._latest, 0, 0.0
        return line

    def close(self) -> None:
        self._bar.close()
        self._watcher.shutdown(wait=False)
