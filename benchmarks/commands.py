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
from egojax.data.frames import FrameSize
from egojax.training.recipe import model_spec, with_classes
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
# A command's words, and the Python function that does the same to a new path. In the words, OUT is
# such a path, and START is 1 or 2.
Case = tuple[list[object], Callable[[Path], object] | None]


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


def _data_cases(inputs: Inputs, made: Callable[[str], Path]) -> list[Case]:
    clips, height = (200, 480) if inputs.large else (20, 120)
    raw, data = made("synth"), made("prepare")
    return [
        (
            ["synth", "OUT", "--clips", clips, "--height", height],
            lambda out: egojax.synthesise(out, clips, height),
        ),
        (
            ["prepare", "egtea", raw, "--data-dir", "OUT"],
            lambda out: egojax.prepare("egtea", raw, data_dir=out),
        ),
        (["inspect", "egtea", "--data-dir", data, "--out", "OUT.png"], None),
    ]


def _run_cases(inputs: Inputs, made: Callable[[str, int], Path]) -> list[Case]:
    """The demo's GLC. Each of its three runs is on another split, so that they make folds."""
    steps, data = 100 if inputs.large else 10, made("prepare", 0)
    runs = [made("train", number) for number in range(3)]
    config = egojax.load_config("demo", {"steps": steps, "data.split": "train_split3"})
    settings = [f"--config.steps={steps}", "--config.data.split=train_splitSTART"]
    return [
        (
            ["train", "demo", "--data-dir", data, "--workdir", "OUT", *settings],
            lambda out: egojax.train(config, data_dir=data, workdir=out),
        ),
        (["eval", runs[0], "--data-dir", data], lambda _: egojax.evaluate(runs[0], data_dir=data)),
        (
            ["report", runs[0], "--data-dir", data, "--out", "OUT.html"],
            lambda out: write_report(runs[:1], f"{out}.html", data_dir=data),
        ),
        (["folds", *runs, "--data-dir", data], None),
    ]


def _model_cases(inputs: Inputs, made: Callable[[str], Path]) -> list[Case]:
    """The paper's GLC when large, and otherwise the demo's."""
    video = inputs.video(12, FrameSize(1600, 1200)) if inputs.large else inputs.video(2)
    name, gaze = "glc_egtea" if inputs.large else "demo", video.with_suffix(".csv")
    spec, released = with_classes(model_spec(egojax.load_config(name))), inputs.folder / "released"
    write_torch_files(spec, random_variables(spec), released)
    model = made("import")
    return [
        (["import", name, *released.iterdir(), "--out", "OUT"], None),
        (
            ["export", model, "--out", "OUT", "--stablehlo"],
            lambda out: egojax.export(model, out, stablehlo=True),
        ),
        (["predict", model, video, "--out", "OUT"], lambda _: egojax.load(model).predict(video)),
        (
            ["explain", model, video, "--out", "OUT"],
            lambda out: write_explanations([egojax.load(model)], video, out),
        ),
        (["gaze", gaze, "--video", video], lambda _: egojax.read_gaze(gaze, video)),
    ]


def command_results(inputs: Inputs) -> Iterator[tuple[str, dict[str, Any]]]:
    """They share a compilation cache, which starts empty. Python has none, and no imports."""

    def made(name: str, number: int = 0) -> Path:
        return inputs.folder / f"{name}-{number}"

    def filled(words: list[object], number: int) -> list[object]:
        out = str(made(str(words[0]), number))
        return [
            word.replace("START", str(number + 1)).replace("OUT", out)
            if isinstance(word, str)
            else word
            for word in words
        ]

    cases: list[Case] = [(["--help"], None), *_data_cases(inputs, made)]
    for words, function in [*cases, *_run_cases(inputs, made), *_model_cases(inputs, made)]:
        first, second = (start(filled(words, n), inputs.folder / "cache") for n in range(2))
        name = str(words[0])
        python = function and seconds(functools.partial(function, made(name, 2)))
        yield name, {"first": first, "second": second, "python_seconds": python}
