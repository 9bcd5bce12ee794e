import json
import os
import queue
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from egojax.evaluation.folds import headline
from tests.helpers import EGOJAX, flags


def egojax(*words, program=EGOJAX, **options):
    """Runs the installed command, and returns what it printed and the seconds that it took."""
    start = time.perf_counter()
    command = [program, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=7200, **options)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout, time.perf_counter() - start


def scores_of(run, data_dir):
    return json.loads(egojax("eval", run, "--data-dir", data_dir, "--json")[0])


def kill_when(ready, *words):
    """Kills the command's main process outright, and checks that its workers follow."""
    command = [EGOJAX, *map(str, words)]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    while not ready():
        assert process.poll() is None, "the command ended before it could be killed"
        time.sleep(0.005)
    process.send_signal(signal.SIGKILL)
    process.wait()
    for _ in range(300):
        try:
            os.killpg(process.pid, 0)
        except ProcessLookupError:
            return
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGKILL)
    raise AssertionError("workers outlived the command")


def train_and_score(folder, runs):
    """Each of (config, settings, data) on one core: a model this small gains little from more."""
    cores = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def scores(name, config, settings, data_dir):
        core, run = cores.get(), folder / "-".join(map(str, name))
        pinned, data = ("-c", core, EGOJAX), ("--data-dir", data_dir)
        try:
            egojax(
                *pinned,
                "train",
                config,
                *flags(settings),
                *data,
                "--workdir",
                run,
                program="taskset",
            )
            result = json.loads(egojax(*pinned, "eval", run, *data, "--json", program="taskset")[0])
        finally:
            cores.put(core)
        print(
            run.name,
            headline(result),
            {k: result.get(k) for k in ("verb", "noun", "gaze_accuracy")},
            flush=True,
        )
        return result

    with ThreadPoolExecutor(cores.qsize()) as pool:
        started = {name: pool.submit(scores, name, *run) for name, run in runs.items()}
    return {name: future.result() for name, future in started.items()}
