"""Worker processes for CPU-bound preparation."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from tqdm import tqdm

from egojax.errors import UserError

Job = TypeVar("Job")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may use: under Slurm, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def become_worker(*_: object) -> None:
    """Keeps this process off the accelerator, and ends it when its parent dies."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def follow() -> None:
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def become_loader(*_: object) -> None:
    """Slurm signals every process of a job, and the trainer needs a few more batches to stop."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    become_worker()


@contextlib.contextmanager
def process_pool(workers: int | None = None) -> Iterator[ProcessPoolExecutor]:
    """Spawned, since forking a process that has loaded JAX can deadlock."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers or usable_cores(), context, become_worker)
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError(
            "a worker process was killed, perhaps for lack of memory; run it again"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress(
    pool: ProcessPoolExecutor,
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    label: str,
    size: Callable[[Job], int] = lambda job: 1,
    unit: str = "clip",
) -> list[Result]:
    """Results in the order of `jobs`. The first failure is raised as soon as it happens."""
    futures = {pool.submit(function, job): job for job in jobs}
    with tqdm(total=sum(map(size, jobs)), desc=label, unit=unit) as progress:
        for future in as_completed(futures):
            future.result()
            progress.update(size(futures[future]))
    return [future.result() for future in futures]
