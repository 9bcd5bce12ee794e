"""Every command, started twice, and the Python function that does its work."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import egojax
from benchmarks.batches import random_variables
from benchmarks.inputs import Inputs
from benchmarks.timing import seconds
from egojax.data.video import FrameSize
from egojax.training.config import released_spec
from egojax.viz.explanations import write_explanations
from egojax.viz.report import write_report
from egojax.weights.torch_files import write_torch_files

# Through a small process, since a child of this one would start at this one's peak of memory.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
print(json.dumps({"seconds": time.perf_counter() - start, "peak_bytes": peak}))
"""
# The command, its arguments with OUT for a new path, and the Python function of such a path.
Case = tuple[str, str, Callable[[Path], object] | None]


def start(words: Sequence[object], cache: Path) -> dict[str, Any]:
    """Its seconds, its largest process's memory, and how many programs it compiled."""
    cache.mkdir(parents=True, exist_ok=True)
    before, program = set(cache.iterdir()), Path(sys.executable).with_name("egojax")
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, program, *map(str, words)],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"egojax {words}\n{done.stderr}")
    return json.loads(done.stdout) | {"compiled": len(set(cache.iterdir()) - before)}


def _cases(inputs: Inputs, made: Callable[[str], Path]) -> Iterator[Case]:
    """The demo's GLC is trained and scored. When large, the paper's is imported and run."""
    clips, height, steps = (200, 480, 100) if inputs.large else (20, 120, 10)
    video = inputs.video(12, FrameSize(1600, 1200)) if inputs.large else inputs.video(2)
    gaze = video.with_suffix(".csv")
    name = "glc_egtea" if inputs.large else "demo"
    spec, released = released_spec(egojax.load_config(name)), inputs.folder / "released"
    write_torch_files(spec, random_variables(spec), released)
    (weights,) = released.iterdir()
    raw, data, run, model = map(made, ("synth", "prepare", "train", "import"))
    config = egojax.load_config("demo", {"steps": steps})

    yield "--help", "", None
    yield (
        "synth",
        f"OUT --clips {clips} --height {height}",
        lambda out: egojax.synthesise(out, clips, height),
    )
    yield (
        "prepare",
        f"egtea {raw} --data-dir OUT",
        lambda out: egojax.prepare("egtea", raw, data_dir=out),
    )
    yield "inspect", f"egtea --data-dir {data} --out OUT.png", None
    yield (
        "train",
        f"demo --data-dir {data} --workdir OUT --config.steps={steps}",
        lambda out: egojax.train(config, data_dir=data, workdir=out),
    )
    yield "eval", f"{run} --data-dir {data}", lambda _: egojax.evaluate(run, data_dir=data)
    yield (
        "report",
        f"{run} --data-dir {data} --out OUT.html",
        lambda out: write_report([run], f"{out}.html", data_dir=data),
    )
    folds = [run, *(made(f"fold{split}") for split in (2, 3))]
    for split in (2, 3):
        egojax.train(
            egojax.load_config("demo", {"steps": steps, "data.split": f"train_split{split}"}),
            data_dir=data,
            workdir=folds[split - 1],
        )
    yield "folds", f"{' '.join(map(str, folds))} --data-dir {data}", None
    yield "import", f"{name} {weights} --out OUT", None
    yield (
        "export",
        f"{model} --out OUT --stablehlo",
        lambda out: egojax.export(model, out, stablehlo=True),
    )
    yield "predict", f"{model} {video} --out OUT", lambda _: egojax.load(model).predict(video)
    yield (
        "explain",
        f"{model} {video} --out OUT",
        lambda out: write_explanations([egojax.load(model)], video, out),
    )
    yield "gaze", f"{gaze} --video {video}", lambda _: egojax.read_gaze(gaze, video)


def command_results(inputs: Inputs) -> Iterator[tuple[str, dict[str, Any]]]:
    """They share a compilation cache, which starts empty. Python has none, and no imports."""

    def made(name: str, number: int = 0) -> Path:
        return inputs.folder / f"{name}-{number}"

    for name, arguments, function in _cases(inputs, made):
        first, second = (
            start(
                f"{name} {arguments}".replace("OUT", str(made(name, n))).split(),
                inputs.folder / "cache",
            )
            for n in range(2)
        )
        python = function and seconds(functools.partial(function, made(name, 2)))
        yield name, {"first": first, "second": second, "python_seconds": python}
